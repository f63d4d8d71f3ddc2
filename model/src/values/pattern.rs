//! Patterns that match text: globs and regular expressions.

use serde::Deserialize;

/// A pattern with `*`, `?` and `[a-z]`. It must match the whole text, and is case-sensitive.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Glob(glob::Pattern);

impl Glob {
    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }

    pub fn matches_in_any_case(&self, text: &str) -> bool {
        self.0.matches_with(text, glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() })
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// Returns the text that everything it [matches](Glob::matches) begins with.
    pub(crate) fn literal_prefix(&self) -> &str {
        self.as_str().split(['*', '?', '[']).next().unwrap_or_default()
    }
}

impl TryFrom<toml::Value> for Glob {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = match value {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) if number >= 0 => number.to_string(),
            other => return Err(format!("expected a pattern in quotes or a whole number, found {other}")),
        };
        text.parse()
    }
}

impl std::str::FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        glob::Pattern::new(text).map(Glob).map_err(|error| format!("{text:?} is not a pattern: {}", error.msg))
    }
}

/// A regular expression, which may match any part of a text.
#[derive(Clone, Debug)]
pub struct Expression(pub regex_lite::Regex);

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl std::str::FromStr for Expression {
    type Err = regex_lite::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Expression)
    }
}
