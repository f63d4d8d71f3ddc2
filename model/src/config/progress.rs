//! The `[progress]` table and `[[scrape]]` entries: where the exporter learns how fast workloads progress.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::tenant::Match;
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::values::{Moment, Period, is_url, optional_duration};
use crate::workload::Workload;

/// The settings of the `[progress]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Progress {
    /// The socket that workloads report their progress to. An empty path means no socket.
    pub socket: PathBuf,
    /// The time between scrapes of one workload: 10 ms to a day. It defaults to half of `detect.window`.
    #[serde(deserialize_with = "optional_duration")]
    pub scrape_interval: Option<Duration>,
    /// Whether a pod may ask to be scraped.
    pub pod_annotations: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self { socket: "/run/gpuledger/progress.sock".into(), scrape_interval: None, pod_annotations: true }
    }
}

/// Which of a serving engine's latencies counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LatencyKind {
    #[default]
    Request,
    FirstToken,
    Token,
}

/// Which figures to take from a workload's metrics page.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MetricSelection {
    /// The counter that measures work. Without one, the page must be that of a known serving engine.
    pub counter: Option<String>,
    pub unit: Option<String>,
    pub latency: LatencyKind,
}

/// Where a workload's metrics page is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScrapeAddress {
    Url(String),
    /// A port and a path at the pod's own IP address.
    Pod {
        port: u16,
        path: String,
    },
}

impl ScrapeAddress {
    /// Checks a pod's port and path. The path defaults to `/metrics`.
    pub fn for_pod(port: u16, path: Option<&str>) -> Result<ScrapeAddress, String> {
        let path = path.unwrap_or("/metrics");
        if port == 0 {
            return Err("a port is from 1 to 65535".to_owned());
        }
        if !path.starts_with('/') || path.len() > 256 || !path.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a path begins with / and has up to 256 characters, none of them a space".to_owned());
        }
        Ok(ScrapeAddress::Pod { port, path: path.to_owned() })
    }
}

/// A `[[scrape]]` entry.
#[derive(Clone, Debug)]
pub struct Scrape {
    rule: Match,
    pub address: ScrapeAddress,
    pub selection: MetricSelection,
}

impl Scrape {
    pub fn applies_to(&self, cluster: &str, workload: &Workload, at: Timestamp) -> bool {
        self.rule.in_force(at) && self.rule.matches(cluster, workload)
    }
}

/// A `[[scrape]]` entry as it is written.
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
    latency: LatencyKind,
}

/// Checks the name of a unit or a phase. These become metric labels and table cells, so few characters are allowed.
pub fn check_unit_or_phase(word: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=32).contains(&word.len()) || !word.bytes().all(is_allowed) {
        return Err("a unit or a phase is 1 to 32 letters, digits, _ or -".to_owned());
    }
    Ok(())
}

impl MetricSelection {
    /// Returns the selection if its counter and unit are valid.
    pub fn checked(self) -> Result<MetricSelection, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_:".contains(&byte);
        let is_metric_name = |name: &str| (1..=256).contains(&name.len()) && name.bytes().all(is_allowed);
        if self.counter.as_deref().is_some_and(|name| !is_metric_name(name)) {
            return Err("a counter is the name of a metric, with no labels".to_owned());
        }
        if let Some(unit) = &self.unit {
            if self.counter.is_none() {
                return Err("a unit needs a counter".to_owned());
            }
            check_unit_or_phase(unit)?;
        }
        Ok(self)
    }
}

impl Entry {
    pub(super) fn resolve(&self, zone: &Zone) -> Result<Scrape, String> {
        let address = match (&self.url, self.port, &self.path) {
            (Some(url), None, None) if is_url(url, &["http"]) => ScrapeAddress::Url(url.clone()),
            (Some(_), None, None) => {
                return Err("this url is not an HTTP URL such as http://127.0.0.1:8000/metrics".into());
            }
            (None, Some(port), path) => ScrapeAddress::for_pod(port, path.as_deref())?,
            _ => return Err("this scrape needs either a url, or a pod's port with an optional path".into()),
        };
        let selection =
            MetricSelection { counter: self.counter.clone(), unit: self.unit.clone(), latency: self.latency };
        Ok(Scrape { rule: self.rule.resolve(Period::default(), zone)?, address, selection: selection.checked()? })
    }
}
