//! Distinguishes a configuration file that is only half written from one that was changed on purpose.

use super::Config;
use crate::text::normalize_newlines;

impl Config {
    /// Returns why the text `after` looks like a truncated copy of `before`, as the end of a sentence about the file.
    pub fn truncation_between(before: &str, after: &str) -> Option<&'static str> {
        let [old, new] =
            [before, after].map(|text| normalize_newlines(text).parse::<toml::Table>().unwrap_or_default());
        let had = |key: &str| old.get(key).and_then(toml::Value::as_array).is_some_and(|entries| !entries.is_empty());
        let has = |key: &str| new.contains_key(key);
        if new.is_empty() && !old.is_empty() {
            Some(if after.trim().is_empty() { "is empty" } else { "has only comments" })
        } else if had("rate") && !has("rate") {
            Some("has lost every [[rate]]; if you meant to remove them, begin the file with `rate = []`")
        } else if had("tenant") && !has("tenant") && !has("roster") && !has("rate") {
            Some("has lost every [[tenant]]; if you meant to remove them, begin the file with `tenant = []`")
        } else if old.contains_key("roster") && !has("roster") && !has("tenant") {
            Some("has lost its `roster`; if you meant to remove it, begin the file with `tenant = []`")
        } else {
            None
        }
    }
}
