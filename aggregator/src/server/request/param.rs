//! The types of the fields in a handler's parameter struct.
//!
//! A query parameter is a [`Param`], a [`Repeated`] or a [`CommaList`]. For each of them a blank value counts as none,
//! because that is what an HTML form sends for an empty field. A value is read by its type's [`FromParam`].

use std::borrow::Cow;

use clap::ValueEnum;
use gpuledger_billing::render::focus;
use gpuledger_model::config::Moment;
use gpuledger_model::finding::Severity;
use gpuledger_model::time::Month;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use uuid::Uuid;

use crate::ledger::statement_files::{Format, GroupBy};
use crate::ledger::usage::{Dimension, Step};

pub(super) const EXPECTED_TIME: &str = "expected a date or a time, such as 2026-01-31 or 2026-01-31T12:00:00Z";

/// A type that can be the value of a parameter.
pub(crate) trait FromParam: Sized {
    /// Parses one value. Unlike many an error of `FromStr`, the error says what was expected and never quotes `text`.
    fn from_param(text: &str) -> Result<Self, String>;
}

/// An optional parameter that may be given at most once.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>", bound = "T: FromParam")]
pub(crate) struct Param<T>(Option<T>);

/// A parameter that may be given any number of times.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>", bound = "T: FromParam")]
pub(crate) struct Repeated<T>(pub Vec<T>);

/// A parameter whose values are separated by commas. It may also be repeated.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>", bound = "T: FromParam")]
pub(crate) struct CommaList<T> {
    pub items: Vec<T>,
    /// Whether the query names the parameter at all, even with a blank value.
    pub is_present: bool,
}

impl<T: Copy> Param<T> {
    pub fn value(&self) -> Option<T> {
        self.0
    }
}

impl Param<String> {
    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

impl Param<bool> {
    pub fn is_true(&self) -> bool {
        self.0 == Some(true)
    }
}

impl Repeated<String> {
    /// Returns the first value, or an empty text if there is none.
    pub fn first_or_empty(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }
}

impl<T: FromParam> TryFrom<Vec<String>> for Param<T> {
    type Error = String;

    fn try_from(mut values: Vec<String>) -> Result<Self, String> {
        values.retain(|value| !value.is_empty());
        match values.as_slice() {
            [] => Ok(Param(None)),
            [value] => Ok(Param(Some(T::from_param(value)?))),
            _ => Err("this parameter is given twice".to_owned()),
        }
    }
}

impl<T: FromParam> TryFrom<Vec<String>> for Repeated<T> {
    type Error = String;

    fn try_from(values: Vec<String>) -> Result<Self, String> {
        Ok(Repeated(parse_all(values.iter().map(String::as_str))?))
    }
}

impl<T: FromParam> TryFrom<Vec<String>> for CommaList<T> {
    type Error = String;

    fn try_from(values: Vec<String>) -> Result<Self, String> {
        let items = values.iter().flat_map(|value| value.split(',')).map(str::trim);
        Ok(CommaList { items: parse_all(items)?, is_present: true })
    }
}

fn parse_all<'a, T: FromParam>(values: impl Iterator<Item = &'a str>) -> Result<Vec<T>, String> {
    values.filter(|value| !value.is_empty()).map(T::from_param).collect()
}

impl<T> Default for Param<T> {
    fn default() -> Self {
        Param(None)
    }
}

impl<T> Default for Repeated<T> {
    fn default() -> Self {
        Repeated(Vec::new())
    }
}

impl<T> Default for CommaList<T> {
    fn default() -> Self {
        CommaList { items: Vec::new(), is_present: false }
    }
}

/// Documents parameters as strings. The doc comment of each field gives its syntax.
macro_rules! document_as_string {
    ($($wrapper:ident),*) => {$(
        impl<T> JsonSchema for $wrapper<T> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                String::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                String::json_schema(generator)
            }
        }
    )*};
}

document_as_string!(Param, Repeated, CommaList);

/// Deserializes a segment of the path with [`FromParam`], for use in `#[serde(deserialize_with)]`.
pub(crate) fn parse_segment<'de, D: Deserializer<'de>, T: FromParam>(deserializer: D) -> Result<T, D::Error> {
    T::from_param(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

impl FromParam for String {
    fn from_param(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl FromParam for bool {
    fn from_param(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        }
    }
}

impl FromParam for u64 {
    fn from_param(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected a whole number".to_owned())
    }
}

impl FromParam for Uuid {
    fn from_param(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected a UUID".to_owned())
    }
}

impl FromParam for Month {
    fn from_param(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected a month as YYYY-MM".to_owned())
    }
}

impl FromParam for Moment {
    fn from_param(text: &str) -> Result<Self, String> {
        // The `+` of an offset arrives as a space unless the client has escaped it.
        let moment = text.parse().or_else(|_| text.replace(' ', "+").parse());
        moment.map_err(|_| EXPECTED_TIME.to_owned())
    }
}

impl FromParam for Severity {
    fn from_param(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected low, medium, high or critical".to_owned())
    }
}

impl FromParam for Step {
    fn from_param(text: &str) -> Result<Self, String> {
        text.parse::<Step>().map_err(String::from)
    }
}

impl FromParam for Dimension {
    fn from_param(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl FromParam for Format {
    fn from_param(text: &str) -> Result<Self, String> {
        parse_choice(text)
    }
}

impl FromParam for GroupBy {
    fn from_param(text: &str) -> Result<Self, String> {
        parse_choice(text)
    }
}

impl FromParam for focus::Version {
    fn from_param(text: &str) -> Result<Self, String> {
        parse_choice(text)
    }
}

/// Parses one of the values that the command line accepts, in any case, and with `_` allowed for `-`.
fn parse_choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(&text.replace('_', "-"), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<String> = choices.map(|choice| choice.get_name().to_owned()).collect();
        format!("expected {}", names.join(", "))
    })
}
