//! Typed rows, which become CSV, Parquet or a table for SQL.

use std::borrow::Cow;

use gpuledger_model::time::{Month, Timestamp};
use rust_decimal::Decimal;

/// The type of a column's values.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Text,
    /// A decimal number with at least this many decimal places.
    Number(u32),
    Flag,
    Time,
    Date,
}

/// The type of hours, and of other figures that have six decimal places.
pub const HOURS: Type = Type::Number(6);
/// The type of a sum of money, which has as many decimal places as its currency.
pub const MONEY: Type = Type::Number(0);

/// One value as text, or `None` if it is unknown.
pub struct Value(pub Option<String>);

/// A column's name, its type, and the function that takes its value from a row.
pub type Column<T> = (&'static str, Type, fn(&T) -> Value);

/// A table of values as text, with the name and the type of each column.
pub struct Sheet {
    pub columns: Vec<(&'static str, Type)>,
    pub rows: Vec<Vec<Option<String>>>,
}

macro_rules! impl_value_from {
    ($($kind:ty),*) => {
        $(impl From<$kind> for Value {
            fn from(value: $kind) -> Self {
                Value(Some(value.to_string()))
            }
        })*
    };
}
impl_value_from!(&str, String, &String, Decimal, bool, u32, Month, Timestamp);

impl Value {
    /// Takes an empty text to mean that the value is unknown.
    pub(super) fn unless_empty(text: &str) -> Value {
        if text.is_empty() { Value(None) } else { text.into() }
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value(None), Into::into)
    }
}

impl Sheet {
    pub(crate) fn new<T>(columns: &[Column<T>], sources: impl IntoIterator<Item = T>) -> Sheet {
        let mut rows = Vec::new();
        for source in sources {
            let values = columns.iter().map(|(_, _, value_of)| value_of(&source));
            rows.push(values.map(|Value(text)| text).collect());
        }
        Sheet { columns: columns.iter().map(|&(name, kind, _)| (name, kind)).collect(), rows }
    }

    /// Writes the sheet as CSV with a header. An unknown value is an empty field.
    pub fn csv(&self) -> Result<Vec<u8>, csv::Error> {
        self.csv_with_line_end(csv::Terminator::Any(b'\n'))
    }

    pub(super) fn csv_with_line_end(&self, line_end: csv::Terminator) -> Result<Vec<u8>, csv::Error> {
        let mut writer = csv::WriterBuilder::new().terminator(line_end).from_writer(Vec::new());
        writer.write_record(self.columns.iter().map(|(name, _)| name))?;
        for row in &self.rows {
            for (value, (_, kind)) in row.iter().zip(&self.columns) {
                let value = value.as_deref().unwrap_or_default();
                let field = if *kind == Type::Text { escape_formula(value) } else { value.into() };
                writer.write_field(field.as_bytes())?;
            }
            // An empty record ends the row that the fields have begun.
            writer.write_record(None::<&[u8]>)?;
        }
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

/// Puts an apostrophe in front of a name that a spreadsheet would take for a formula.
pub fn escape_formula(name: &str) -> Cow<'_, str> {
    let looks_like_formula =
        name.starts_with(['\t', '\r', '\n']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if looks_like_formula { format!("'{name}").into() } else { name.into() }
}
