//! Reads who held each GPU from the samples of dcgm-exporter that a Prometheus has kept.

mod client;
mod labels;
mod tracks;

use std::collections::{BTreeSet, HashSet};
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
            Ok((series, own_pods)) => {
                tracks.add(&series, &own_pods, from..until)?;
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

/// A target's `instance` and `pod`.
type OwnPods = HashSet<(String, String)>;

/// The samples, and the pods that were scraped for them.
fn page(server: &Server, matchers: &str, during: Range<Timestamp>) -> Result<(Vec<Series>, OwnPods), Failure> {
    let length = format!("[{}ms]", during.end - during.start);
    let selector = [&format!("__name__=~\"{METRICS}\""), matchers].join(",");
    let series = server.query(&format!("{{{selector}}}{length}"), during.end)?;
    let jobs: BTreeSet<&String> =
        series.iter().filter(|own| own.metric.contains_key("pod")).filter_map(|own| own.metric.get("job")).collect();
    let mut own_pods = OwnPods::new();
    for job in jobs {
        let query = format!(
            "count by (instance, pod) (count_over_time(up{{job={},pod!=\"\"}}{length}))",
            serde_json::json!(job)
        );
        let label = |own: &Series, name: &str| own.metric.get(name).cloned().unwrap_or_default();
        own_pods
            .extend(server.query(&query, during.end)?.iter().map(|own| (label(own, "instance"), label(own, "pod"))));
    }
    Ok((series, own_pods))
}
