//! Where workloads' progress comes from, and what a tenant expects of it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;
use super::values::some_duration;
use crate::tenant::Match;
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::workload::Workload;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Progress {
    /// Empty for none.
    pub socket: PathBuf,
    /// Between scrapes of one workload: 10 ms to a day. Half of `detect.window` unless it is set.
    #[serde(deserialize_with = "some_duration")]
    pub scrape_interval: Option<Duration>,
    /// Whether a pod may ask to be scraped.
    pub pod_annotations: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self { socket: "/run/gpuledger/progress.sock".into(), scrape_interval: None, pod_annotations: true }
    }
}

/// What a tenant expects of each of its workloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Targets {
    pub latency_seconds: Option<f64>,
    pub percentile: Option<f64>,
    pub work_per_second: Option<f64>,
}

impl Targets {
    pub fn is_empty(&self) -> bool {
        *self == Targets::default()
    }

    /// The quantile that "tail latency" means for the tenant.
    pub fn quantile(&self) -> f64 {
        self.percentile.unwrap_or(95.0) / 100.0
    }
}

/// Which of a serving engine's latencies counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LatencyOf {
    #[default]
    Request,
    FirstToken,
    Token,
}

/// What to take from a workload's metrics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    /// Without one, the page must be a known engine's.
    pub counter: Option<String>,
    pub unit: Option<String>,
    pub latency: LatencyOf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Url(String),
    /// At the pod's own address.
    Pod {
        port: u16,
        path: String,
    },
}

impl Address {
    pub fn of_pod(port: u16, path: Option<&str>) -> Result<Address, String> {
        let path = path.unwrap_or("/metrics");
        let plain = path.starts_with('/') && path.len() <= 256 && path.bytes().all(|byte| byte.is_ascii_graphic());
        match (port, plain) {
            (0, _) => Err("a port is from 1 to 65535".to_owned()),
            (_, false) => Err("a path begins with / and has up to 256 characters, none of them a space".to_owned()),
            _ => Ok(Address::Pod { port, path: path.to_owned() }),
        }
    }
}

/// A `[[scrape]]` entry.
#[derive(Clone, Debug)]
pub struct Scrape {
    rule: Match,
    pub address: Address,
    pub wanted: Wanted,
}

impl Scrape {
    pub fn is_for(&self, cluster: &str, workload: &Workload, at: Timestamp) -> bool {
        self.rule.in_force(at) && self.rule.fits(cluster, workload)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    #[serde(rename = "match")]
    rule: Match<Moment>,
    url: Option<String>,
    port: Option<u16>,
    path: Option<String>,
    counter: Option<String>,
    unit: Option<String>,
    #[serde(default)]
    latency: LatencyOf,
}

/// Units are labels and cells, so they are plain.
pub fn check_word(word: &str) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let fits = (1..=32).contains(&word.len()) && word.bytes().all(plain);
    fits.then_some(()).ok_or_else(|| "a unit or a phase is 1 to 32 letters, digits, _ or -".to_owned())
}

impl Wanted {
    pub fn checked(self) -> Result<Wanted, String> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_:".contains(&byte);
        if self.counter.as_ref().is_some_and(|name| !(1..=256).contains(&name.len()) || !name.bytes().all(plain)) {
            return Err("a counter is the name of a metric, with no labels".to_owned());
        }
        if self.unit.is_some() && self.counter.is_none() {
            return Err("a unit needs a counter".to_owned());
        }
        self.unit.as_deref().map_or(Ok(()), check_word).map(|()| self)
    }
}

impl Entry {
    pub(super) fn resolve(&self, zone: &Zone) -> Result<Scrape, String> {
        let address = match (&self.url, self.port, &self.path) {
            (Some(url), None, None) if super::is_url(url, &["http"]) => Address::Url(url.clone()),
            (Some(_), None, None) => return Err("this url is not one such as http://127.0.0.1:8000/metrics".into()),
            (None, Some(port), path) => Address::of_pod(port, path.as_deref())?,
            _ => return Err("this scrape needs either a url, or a pod's port and perhaps a path".into()),
        };
        let wanted = Wanted { counter: self.counter.clone(), unit: self.unit.clone(), latency: self.latency };
        Ok(Scrape { rule: self.rule.resolve([None; 2], zone)?, address, wanted: wanted.checked()? })
    }
}
