//! Sheets as DuckDB tables, and as Parquet.

use std::collections::BTreeSet;

use duckdb::{Connection, appender_params_from_iter};
use gpuledger_billing::render::sheet::{Sheet, Type};

use super::catalogue::quoted_name;
use super::staging::stage;
use super::{StoreError, quoted_path, rows, settings};

/// Stages the sheet as text, and gives the query that reads it with its types.
pub(super) fn typed(connection: &Connection, sheet: &Sheet) -> Result<String, StoreError> {
    let names: Vec<String> = sheet.columns.iter().map(|(name, _)| format!("\"{name}\" VARCHAR")).collect();
    stage(connection, &format!("sheet ({})", names.join(", ")), sheet.rows.iter().map(appender_params_from_iter))?;
    let column = |(index, &(name, kind)): (usize, &(&str, Type))| {
        let kind = match kind {
            Type::Text => "VARCHAR".to_owned(),
            Type::Flag => "BOOLEAN".to_owned(),
            Type::Time => "TIMESTAMP".to_owned(),
            Type::Number(least) => {
                let places = sheet.rows.iter().filter_map(|row| Some(row[index].as_ref()?.split_once('.')?.1.len()));
                format!("DECIMAL(38, {})", places.fold(least as usize, usize::max))
            }
        };
        format!("\"{name}\"::{kind} AS \"{name}\"")
    };
    Ok(format!("SELECT {} FROM sheet", sheet.columns.iter().enumerate().map(column).collect::<Vec<_>>().join(", ")))
}

pub fn parquet(sheet: &Sheet) -> Result<Vec<u8>, StoreError> {
    let failed = |error: std::io::Error| StoreError::Refused(format!("cannot write a temporary file: {error}"));
    let (connection, folder) =
        (Connection::open_in_memory_with_flags(settings()?)?, tempfile::tempdir().map_err(failed)?);
    let (query, path) = (typed(&connection, sheet)?, folder.path().join("sheet.parquet"));
    connection.execute_batch(&format!("COPY ({query}) TO {} (FORMAT parquet)", quoted_path(&path)?))?;
    std::fs::read(path).map_err(failed)
}

/// The distinct values of a column of a Parquet file, as text. Null is the empty text.
pub fn parquet_column(bytes: &[u8], column: &str) -> Result<BTreeSet<String>, StoreError> {
    let failed = |error: std::io::Error| StoreError::Refused(format!("cannot write a temporary file: {error}"));
    let file = tempfile::NamedTempFile::new().map_err(failed)?;
    std::fs::write(&file, bytes).map_err(failed)?;
    let (column, path) = (quoted_name(column), quoted_path(file.path())?);
    let sql = format!("SELECT DISTINCT coalesce({column}::VARCHAR, '') FROM read_parquet({path})");
    let values = rows(&Connection::open_in_memory_with_flags(settings()?)?, &sql, |row| Ok(row.get(0)?))?;
    Ok(values.into_iter().collect())
}
