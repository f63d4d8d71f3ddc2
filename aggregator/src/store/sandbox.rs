//! Runs a user's SQL on a copy of the views, in a DuckDB of its own that can neither write nor reach a file.

use std::path::Path;

use arrow_array::cast::AsArray;
use duckdb::{AccessMode, Connection};
use tempfile::TempDir;

use super::StoreError;
use super::database::settings;
use super::sql::rows;

/// A query that needs more memory than this spills to a temporary folder.
const MAX_MEMORY: &str = "512MiB";

/// A read-only DuckDB instance for SQL that a user has written.
pub struct Sandbox {
    connection: Connection,
    _spill: TempDir,
}

fn bad_query(error: duckdb::Error) -> StoreError {
    StoreError::Refused(match error.to_string() {
        cause if cause.contains("Expected a single SELECT") => {
            "only one read-only statement can be run, such as a SELECT".to_owned()
        }
        cause if cause.contains("Permission Error") => "a query has no access to files".to_owned(),
        // The rest of the message quotes the wrapped query, which is not what the user wrote.
        cause => format!("the query failed: {}", cause.split("\n\nLINE ").next().unwrap_or_default()),
    })
}

impl Sandbox {
    /// Opens the copy at `path`, which may be removed once this returns. Queries read `variables` with `getvariable`.
    pub fn open(path: &Path, variables: &[(String, String)]) -> Result<Sandbox, StoreError> {
        let spill = tempfile::tempdir()
            .map_err(|error| StoreError::Refused(format!("cannot make a temporary folder: {error}")))?;
        let config = settings()?.access_mode(AccessMode::ReadOnly)?.max_memory(MAX_MEMORY)?;
        let connection =
            Connection::open_with_flags(path, config.with("temp_directory", spill.path().to_string_lossy())?)?;
        for (name, value) in variables {
            connection.execute(&format!("SET VARIABLE \"{}\" = ?", name.replace('"', "\"\"")), [value])?;
        }
        connection.execute_batch("SET enable_external_access = false; SET lock_configuration = true")?;
        Ok(Sandbox { connection, _spill: spill })
    }

    /// Wraps `sql` in DuckDB's `query` function, which accepts nothing but one SELECT.
    pub fn wrapped(sql: &str) -> String {
        format!("query('{}')", sql.replace('\'', "''"))
    }

    /// Returns the name and the type of each column of the query's result.
    pub fn columns(&self, sql: &str) -> Result<Vec<(String, String)>, StoreError> {
        let described = format!("DESCRIBE FROM {}", Self::wrapped(sql));
        self.connection.prepare(&described).map_err(bad_query)?;
        rows(&self.connection, &described, |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Calls `visit` with each row of the query's result, as text, as soon as the row is ready.
    pub fn stream<E: From<StoreError>>(
        &self,
        sql: &str,
        mut visit: impl FnMut(&[Option<&str>]) -> Result<(), E>,
    ) -> Result<(), E> {
        let sql = format!("SELECT COLUMNS(*)::VARCHAR FROM {}", Self::wrapped(sql));
        let mut statement = self.connection.prepare(&sql).map_err(bad_query)?;
        // The stream's own iterator panics on an error halfway, so it is only started.
        drop(statement.stream_arrow([]).map_err(bad_query)?);
        while let Some(table) = statement.step().map_err(bad_query)? {
            let columns: Vec<_> = table.columns().iter().filter_map(|column| column.as_string_opt::<i32>()).collect();
            let mut cells: Vec<_> = columns.iter().map(|column| column.iter()).collect();
            while let Some(row) = cells.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>()
                && !row.is_empty()
            {
                visit(&row)?;
            }
        }
        Ok(())
    }
}
