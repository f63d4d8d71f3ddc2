//! Turns the billing crate's sheets into DuckDB tables and Parquet files.

use std::collections::BTreeSet;

use duckdb::{Connection, appender_params_from_iter};
use gpuledger_billing::render::sheet::{Sheet, Type};

use super::sql::{quoted_name, quoted_path, rows};
use super::staging::stage;
use super::{StoreError, database};

/// Stages the sheet as text, and returns the query that reads it with its columns' types.
pub(super) fn stage_sheet(connection: &Connection, sheet: &Sheet) -> Result<String, StoreError> {
    let names: Vec<String> = sheet.columns.iter().map(|(name, _)| format!("\"{name}\" VARCHAR")).collect();
    stage(connection, &format!("sheet ({})", names.join(", ")), sheet.rows.iter().map(appender_params_from_iter))?;
    let column = |(index, &(name, kind)): (usize, &(&str, Type))| {
        let kind = match kind {
            Type::Text => "VARCHAR".to_owned(),
            Type::Flag => "BOOLEAN".to_owned(),
            Type::Date => "DATE".to_owned(),
            Type::Time => "TIMESTAMP".to_owned(),
            Type::Number(min_places) => {
                let places = sheet.rows.iter().filter_map(|row| Some(row[index].as_ref()?.split_once('.')?.1.len()));
                format!("DECIMAL(38, {})", places.fold(min_places as usize, usize::max))
            }
        };
        format!("\"{name}\"::{kind} AS \"{name}\"")
    };
    let columns: Vec<String> = sheet.columns.iter().enumerate().map(column).collect();
    Ok(format!("SELECT {} FROM sheet", columns.join(", ")))
}

fn temporary_file_failed(error: std::io::Error) -> StoreError {
    StoreError::Refused(format!("cannot write a temporary file: {error}"))
}

/// Returns the sheet as the bytes of a Parquet file.
pub fn parquet(sheet: &Sheet) -> Result<Vec<u8>, StoreError> {
    let connection = database::open_in_memory()?;
    let query = stage_sheet(&connection, sheet)?;
    let folder = tempfile::tempdir().map_err(temporary_file_failed)?;
    let path = folder.path().join("sheet.parquet");
    connection.execute_batch(&format!("COPY ({query}) TO {} (FORMAT parquet)", quoted_path(&path)?))?;
    std::fs::read(path).map_err(temporary_file_failed)
}

/// Returns the distinct values in a column of a Parquet file, as text. A null becomes the empty text.
pub fn parquet_column(bytes: &[u8], column: &str) -> Result<BTreeSet<String>, StoreError> {
    let file = tempfile::NamedTempFile::new().map_err(temporary_file_failed)?;
    std::fs::write(&file, bytes).map_err(temporary_file_failed)?;
    let column = quoted_name(column);
    let path = quoted_path(file.path())?;
    let sql = format!("SELECT DISTINCT coalesce({column}::VARCHAR, '') FROM read_parquet({path})");
    let values = rows(&database::open_in_memory()?, &sql, |row| Ok(row.get(0)?))?;
    Ok(values.into_iter().collect())
}
