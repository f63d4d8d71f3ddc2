//! The kinds of value that configuration keys take: patterns, dates, durations, sizes and bounded numbers.
//!
//! Tenant rules and the rest of the configuration are both built from these. The functions here are for serde's
//! `deserialize_with`, and each takes its bounds as constant parameters.

mod moment;
mod pattern;

use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub use self::moment::Moment;
pub(crate) use self::moment::Period;
pub use self::pattern::{Expression, Glob};

/// Reads a duration such as `"90s"`, between two bounds in milliseconds.
pub(crate) fn duration<'de, const MIN_MS: u64, const MAX_MS: u64, D: Deserializer<'de>>(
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

/// Reads a duration from 10 ms to a day, for a key that has no fixed default.
pub(crate) fn optional_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration::<10, 86_400_000, D>(deserializer).map(Some)
}

/// Whether `text` has one of the schemes and a host, and no character that an HTTP request line cannot carry.
pub fn is_url(text: &str, schemes: &[&str]) -> bool {
    text.split_once("://").is_some_and(|(scheme, rest)| {
        schemes.contains(&scheme)
            && rest.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
            && rest.bytes().all(|byte| byte.is_ascii_graphic())
    })
}

/// Reads a size such as `"256MiB"`, of at least `MIN` bytes.
pub(crate) fn size<'de, const MIN: u64, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let ByteSize(bytes) = value.as_str().and_then(|text| text.parse::<ByteSize>().ok()).ok_or_else(|| {
        D::Error::custom(format!("{value} is not a size; write a number and a unit in quotes, such as \"256MiB\""))
    })?;
    if bytes < MIN {
        return Err(D::Error::custom(format!("{value} is less than {}", ByteSize(MIN))));
    }
    Ok(bytes)
}

/// Reads a whole number of at least `MIN`.
pub(crate) fn count<'de, const MIN: usize, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    match value.as_integer().map(usize::try_from) {
        Some(Ok(count)) if count >= MIN => Ok(count),
        _ => Err(D::Error::custom(format!("{value} is not a whole number of at least {MIN}"))),
    }
}

/// Reads a whole number from `MIN` to `MAX`.
pub(crate) fn integer<'de, const MIN: u32, const MAX: u32, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<u32, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    match value.as_integer().map(u32::try_from) {
        Some(Ok(number)) if (MIN..=MAX).contains(&number) => Ok(number),
        _ => Err(D::Error::custom(format!("{value} is not a whole number from {MIN} to {MAX}"))),
    }
}
