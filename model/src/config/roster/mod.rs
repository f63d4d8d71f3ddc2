//! The `roster` key, which names a spreadsheet of tenants, and the form in which its rows join the configuration.
//!
//! Whoever reads the configuration file reads the roster too, and appends its rows to the text as an [`Appendix`]. That
//! text then needs no other file, and the lines of the configuration keep their numbers. Parsing merges the appendix
//! into the ordinary tables, so nothing else knows where a tenant came from, and a close freezes only ordinary tables.

mod appendix;
mod merge;

use std::collections::BTreeMap;
use std::fmt;

use encoding_rs::Encoding;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::de::DeTable;

pub use self::appendix::Appendix;
pub(super) use self::appendix::Origins;
pub(super) use self::merge::parse_merged;
use super::error::Source;
use super::{Config, ConfigError};
use crate::money::Currency;
use crate::text::normalize_newlines;
use crate::time::zone::Zone;

/// Which file is the roster, and how to read it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RosterFile {
    /// A relative path starts at the folder of the configuration file.
    pub file: String,
    pub sheet: Option<String>,
    #[serde(default, deserialize_with = "encoding")]
    pub encoding: Option<&'static Encoding>,
    /// This is `dmy` or `mdy`, for dates such as 03/04/2026. The roster's reader checks it.
    pub date_order: Option<String>,
    /// The header of each field's column, where that is not one of the usual ones.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    /// The headers of columns that are not read, whatever they look like.
    #[serde(default)]
    pub ignore: Vec<String>,
}

fn encoding<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'static Encoding>, D::Error> {
    let label = String::deserialize(deserializer)?;
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok(Some(encoding)),
        None => Err(D::Error::custom(format!("{label:?} is no encoding; write one such as windows-1252 or utf-16le"))),
    }
}

/// The value of the key, which is a path or a table.
pub(super) struct Key(RosterFile);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyVisitor).map(Key)
    }
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = RosterFile;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a path such as \"teams.csv\", or a table with the key `file`")
    }

    fn visit_str<E: Error>(self, path: &str) -> Result<RosterFile, E> {
        Ok(RosterFile { file: path.to_owned(), ..RosterFile::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<RosterFile, A::Error> {
        RosterFile::deserialize(MapAccessDeserializer::new(map))
    }
}

/// What a configuration says that is needed to read its roster.
pub struct RosterSettings {
    pub roster: RosterFile,
    /// The line of the `roster` key.
    pub line: usize,
    pub currency: Currency,
    pub timezone: Zone,
}

#[derive(Deserialize)]
struct Keys {
    roster: Key,
    #[serde(default)]
    currency: Currency,
    #[serde(default)]
    timezone: Zone,
}

impl Config {
    /// Returns `None` if the configuration has no roster. The other keys are not checked yet, since they may name the
    /// roster's tenants.
    pub fn roster_settings(text: &str) -> Result<Option<RosterSettings>, ConfigError> {
        let text = &*normalize_newlines(text);
        let source = Source::new(text);
        let root = DeTable::parse(text).map_err(|error| source.toml_error(&error))?;
        let Some(value) = root.get_ref().get("roster") else { return Ok(None) };
        let line = source.line_of(value.span().start);
        let Keys { roster: Key(roster), currency, timezone } = source.deserialize(root)?;
        Ok(Some(RosterSettings { roster, line, currency, timezone }))
    }
}
