//! The kinds of value that configuration keys take.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A pattern with `*`, `?` and `[a-z]`. It must match the whole text, and case counts.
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

    /// What all that it [matches](Glob::matches) begins with.
    pub(crate) fn plain_beginning(&self) -> &str {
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

/// A duration such as `"90s"`, between two bounds in milliseconds.
pub(super) fn duration<'de, const MIN_MS: u64, const MAX_MS: u64, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let duration = value.as_str().and_then(|text| crate::time::parse_duration(text).ok()).ok_or_else(|| {
        D::Error::custom(format!("{value} is not a duration; write a number and a unit in quotes, such as \"60s\""))
    })?;
    let [min, max] = [MIN_MS, MAX_MS].map(Duration::from_millis);
    if !(min..=max).contains(&duration) {
        let [min, max] = [min, max].map(humantime::format_duration);
        return Err(D::Error::custom(format!("{value} is not between {min} and {max}")));
    }
    Ok(duration)
}

/// From 10 ms to a day, for a key that has no fixed default.
pub(crate) fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration::<10, 86_400_000, D>(deserializer).map(Some)
}

/// Whether it has one of the schemes and a host, and nothing that a request's first line cannot carry.
pub fn is_url(text: &str, schemes: &[&str]) -> bool {
    text.split_once("://").is_some_and(|(scheme, rest)| {
        schemes.contains(&scheme)
            && rest.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
            && rest.bytes().all(|byte| byte.is_ascii_graphic())
    })
}

/// A size such as `"256MiB"`, of at least `MIN` bytes.
pub(super) fn size<'de, const MIN: u64, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let bytes = value.as_str().and_then(|text| text.parse::<bytesize::ByteSize>().ok()).ok_or_else(|| {
        D::Error::custom(format!("{value} is not a size; write a number and a unit in quotes, such as \"256MiB\""))
    })?;
    if bytes.0 < MIN {
        return Err(D::Error::custom(format!("{value} is less than {}", bytesize::ByteSize(MIN))));
    }
    Ok(bytes.0)
}

/// A whole number of at least `MIN`.
pub(super) fn count<'de, const MIN: usize, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let count = value.as_integer().and_then(|count| usize::try_from(count).ok()).filter(|&count| count >= MIN);
    count.ok_or_else(|| D::Error::custom(format!("{value} is not a whole number of at least {MIN}")))
}

pub(super) fn whole<'de, const MIN: u32, const MAX: u32, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<u32, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let number = value.as_integer().and_then(|own| u32::try_from(own).ok()).filter(|own| (MIN..=MAX).contains(own));
    number.ok_or_else(|| D::Error::custom(format!("{value} is not a whole number from {MIN} to {MAX}")))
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
