//! The `[archive]` table: where the aggregator keeps its ledger as Parquet, and how often.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use crate::time::DAY_MS;
use crate::values::{duration, is_url};

const DAY: u64 = DAY_MS as u64;

/// The settings of the `[archive]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Archive {
    /// Where the archive is. When this is set, `serve` writes snapshots there on its own.
    pub location: Option<Location>,
    /// This aggregator's name among those that share the archive. It defaults to the `cluster`.
    pub name: Option<AggregatorName>,
    /// The time between the snapshots that `serve` takes: 1 s to 30 days.
    #[serde(deserialize_with = "duration::<1_000, { 30 * DAY }, _>")]
    pub every: Duration,
    /// How long a snapshot stays once there is a later one: up to 100 years.
    #[serde(deserialize_with = "duration::<0, { 36_525 * DAY }, _>")]
    pub keep: Duration,
    pub endpoint: Option<Endpoint>,
    pub region: Option<String>,
    pub credentials_file: Option<PathBuf>,
    /// Certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
}

impl Default for Archive {
    fn default() -> Self {
        Self {
            location: None,
            name: None,
            every: Duration::from_secs(3_600),
            keep: Duration::from_millis(DAY),
            endpoint: None,
            region: None,
            credentials_file: None,
            ca_file: None,
        }
    }
}

/// Where an archive is stored: a local folder or an S3 bucket.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Location {
    Folder(PathBuf),
    /// The prefix has no slash at either end, and may be empty.
    S3 {
        bucket: String,
        prefix: String,
    },
}

/// Whether `text` begins with a letter or a digit, and otherwise has only those, `.`, `_` and `-`.
fn is_safe_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            None if !text.trim().is_empty() => Ok(Location::Folder(text.into())),
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let prefix = prefix.trim_end_matches('/');
                let is_invalid = |part: &str| ["", ".", ".."].contains(&part) || part.contains(char::is_control);
                if !is_safe_name(bucket) {
                    Err("expected s3://BUCKET/PREFIX, where a bucket has letters, digits, `.`, `_` and `-`".to_owned())
                } else if !prefix.is_empty() && prefix.split('/').any(is_invalid) {
                    Err(format!("the prefix {prefix:?} has a part that is empty, `.`, `..` or unprintable"))
                } else {
                    Ok(Location::S3 { bucket: bucket.to_owned(), prefix: prefix.to_owned() })
                }
            }
            _ => Err("an archive is a folder, or s3://BUCKET/PREFIX; a server's URL goes in `endpoint`".to_owned()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Folder(path) => path.display().fmt(f),
            Location::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

/// An aggregator's name in a shared archive. It becomes part of a path, so it has no character that is special to a
/// file system or a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct AggregatorName(String);

impl FromStr for AggregatorName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_safe_name(text) || text.len() > 64 {
            return Err(format!(
                "{text:?} cannot name an aggregator; use up to 64 letters, digits, `.`, `_` and `-`, \
                 with a letter or a digit first"
            ));
        }
        Ok(AggregatorName(text.to_owned()))
    }
}

impl fmt::Display for AggregatorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An S3 server's URL.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint(pub String);

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_url(text, &["http", "https"]) || text.contains(['@', '?', '#']) {
            return Err("an endpoint is a URL such as https://s3.example.com:9000, with no password".to_owned());
        }
        Ok(Endpoint(text.trim_end_matches('/').to_owned()))
    }
}

macro_rules! from_string {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}
from_string!(Location, AggregatorName, Endpoint);
