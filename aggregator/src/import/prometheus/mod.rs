//! Reads who held each GPU from the samples of dcgm-exporter that a Prometheus has kept.

mod client;
mod labels;
mod tracks;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use gpuledger_model::ids::Digest;
use gpuledger_model::time::{HOUR_MS, Timestamp};

pub use self::client::Server;
use self::client::{Failure, Series};
use self::tracks::Tracks;
use super::{ImportError, Parsed};

/// Any of these shows a GPU or an instance with its pod, in the names of 4.8 and of 4.9.
const METRICS: &str =
    "DCGM_FI_DEV_FB_USED(_BYTES)?|DCGM_FI_DEV_GPU_UTIL(_RATIO)?|DCGM_FI_PROF_GR_ENGINE_(ACTIVE|UTIL_RATIO)";
const LONGEST_PAGE_MS: i64 = 6 * HOUR_MS;
const SHORTEST_PAGE_MS: i64 = 10_000;

pub struct Request {
    pub during: Range<Timestamp>,
    /// More label matchers, such as `cluster="east"`.
    pub matchers: Option<String>,
    /// Instead of the series' own `cluster` label.
    pub cluster: Option<String>,
    /// The longest silence through which a pod that is seen on both sides held its GPU.
    pub longest_gap_ms: i64,
    /// KAI and Run:ai hold a GPU with a pod of their own there, which does not show whose fractions are on it.
    pub reservation_namespaces: Vec<String>,
}

/// `progress` is told how far it has come.
pub fn read(server: &Server, request: &Request, mut progress: impl FnMut(Timestamp)) -> Result<Parsed, ImportError> {
    let matchers = request.matchers.as_deref().unwrap_or_default().trim().trim_start_matches('{').trim_end_matches('}');
    let (mut tracks, mut page_ms) = (Tracks::new(request), HOUR_MS);
    // The scrapes just outside say what held at the edges.
    let (mut from, last) =
        (request.during.start + -request.longest_gap_ms, request.during.end + request.longest_gap_ms);
    let mut most_ms = LONGEST_PAGE_MS;
    while from < last {
        let until = last.min(from + page_ms);
        match page(server, matchers, from..until) {
            Ok((series, targets)) => {
                tracks.add(&series, &targets, from..until)?;
                (from, page_ms) = (until, most_ms.min(2 * page_ms));
                progress(from);
            }
            Err(Failure::TooLarge(_)) if page_ms > SHORTEST_PAGE_MS => (page_ms, most_ms) = (page_ms / 2, page_ms / 2),
            Err(Failure::TooLarge(cause)) => {
                return Err(ImportError::Unreadable(format!(
                    "even {} s are too much ({cause}); narrow it with --match",
                    page_ms / 1_000
                )));
            }
            Err(Failure::Other(cause)) => return Err(ImportError::Unreadable(cause)),
        }
    }
    let mut notes = BTreeSet::new();
    let (tables, rows) = tracks.finish(&mut notes)?.finish()?;
    let identity = serde_json::json!([server.name(), matchers, request.during.start, request.during.end]);
    let digest = Digest::of(identity.to_string().as_bytes());
    Ok(Parsed { tables, rows, digest, mapping: "the labels of dcgm-exporter".to_owned(), used_zone: false, notes })
}

/// The pod names that each `instance` which was scraped has itself.
type Targets = HashMap<String, HashSet<String>>;

fn page(server: &Server, matchers: &str, during: Range<Timestamp>) -> Result<(Vec<Series>, Targets), Failure> {
    let length = format!("[{}ms]", during.end - during.start);
    let selector = [&format!("__name__=~\"{METRICS}\""), matchers].join(",");
    let series = server.query(&format!("{{{selector}}}{length}"), during.end)?;
    let has_pod = |own: &&Series| ["pod", "pod_name"].iter().any(|name| own.metric.contains_key(*name));
    let jobs: BTreeSet<&String> = series.iter().filter(has_pod).filter_map(|own| own.metric.get("job")).collect();
    let mut targets = Targets::new();
    for job in jobs {
        let query = format!(
            "count by (instance, pod, pod_name) (count_over_time(up{{job={}}}{length}))",
            serde_json::json!(job)
        );
        for Series { mut metric, .. } in server.query(&query, during.end)? {
            targets.entry(metric.remove("instance").unwrap_or_default()).or_default().extend(metric.into_values());
        }
    }
    Ok((series, targets))
}
