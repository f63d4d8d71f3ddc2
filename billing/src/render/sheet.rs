//! Typed rows, which become CSV, Parquet or a table for SQL.

use std::borrow::Cow;

use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Text,
    /// With at least this many decimal places.
    Number(u32),
    Flag,
    Time,
}

pub const HOURS: Type = Type::Number(6);
pub const MONEY: Type = Type::Number(0);

/// Unknown is `None`.
pub struct Value(pub Option<String>);

pub type Column<T> = (&'static str, Type, fn(&T) -> Value);

pub struct Sheet {
    pub columns: Vec<(&'static str, Type)>,
    pub rows: Vec<Vec<Option<String>>>,
}

macro_rules! values {
    ($($kind:ty),*) => {
        $(impl From<$kind> for Value {
            fn from(value: $kind) -> Self {
                Value(Some(value.to_string()))
            }
        })*
    };
}
values!(&str, String, &String, Decimal, bool, u32, Month, Timestamp);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value(None), Into::into)
    }
}

impl Sheet {
    pub fn of<T>(columns: &[Column<T>], items: impl IntoIterator<Item = T>) -> Sheet {
        let rows = items.into_iter().map(|item| columns.iter().map(|(.., cell)| cell(&item).0).collect()).collect();
        Sheet { columns: columns.iter().map(|&(name, kind, _)| (name, kind)).collect(), rows }
    }

    pub fn csv(&self) -> Result<Vec<u8>, csv::Error> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.columns.iter().map(|column| column.0))?;
        for row in &self.rows {
            for (cell, (_, kind)) in row.iter().zip(&self.columns) {
                let cell = cell.as_deref().unwrap_or_default();
                writer.write_field(&*if *kind == Type::Text { as_text(cell) } else { cell.into() })?;
            }
            writer.write_record([""; 0])?;
        }
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

/// A leading apostrophe keeps a spreadsheet from taking a name for a formula.
pub fn as_text(name: &str) -> Cow<'_, str> {
    let risky = name.starts_with(['\t', '\r', '\n']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if risky { format!("'{name}").into() } else { name.into() }
}
