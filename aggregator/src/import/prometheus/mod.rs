//! Reads who held each GPU from the samples of dcgm-exporter that a Prometheus has kept.
//!
//! [`pages`] fetches the samples, and [`fleet`] sorts them by GPU. Each GPU's [`track`] turns its scrapes into
//! intervals, and [`output`] turns those into rows.

mod client;
mod fleet;
mod gpu_key;
mod labels;
mod omissions;
mod output;
mod pages;
mod scrape;
mod track;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;

pub use self::client::Server;
use self::fleet::Fleet;
pub use self::omissions::Omission;
use self::pages::Pager;
use super::{MINUTE_MS, Parsed};

/// At least this much is read on either side of the period, because those scrapes show who held a GPU at its edges.
const MIN_MARGIN_MS: i64 = 5 * MINUTE_MS;

/// What a backfill should read, and how.
pub struct Request {
    pub during: Range<Timestamp>,
    /// More label matchers, such as `cluster="east"`.
    pub matchers: Option<String>,
    /// The name that overrides the series' `cluster` label.
    pub cluster: Option<String>,
    /// A pod that is seen on both sides of a gap of up to this length held its GPU throughout.
    pub longest_gap_ms: i64,
    /// The namespaces in which KAI and Run:ai hold a GPU with a pod of their own. Such a pod does not show whose
    /// fractions are on the GPU.
    pub reservation_namespaces: Vec<String>,
    /// The kinds of unbillable usage that the operator has agreed to leave out.
    pub leave_out: BTreeSet<Omission>,
}

impl Request {
    fn with_margin(&self, margin_ms: i64) -> Range<Timestamp> {
        self.during.start + -margin_ms..self.during.end + margin_ms
    }

    /// Returns the period whose samples tell one history from another. It does not depend on the other options.
    fn fingerprint_period(&self) -> Range<Timestamp> {
        self.with_margin(MIN_MARGIN_MS)
    }
}

/// An event of a running backfill, for showing to the operator.
pub enum Progress<'a> {
    /// The samples up to this time have been read.
    Reached(Timestamp),
    /// A query has failed, and is tried again after `wait`.
    Retrying { cause: &'a str, wait: Duration },
}

/// The reason why a backfill gives no rows.
#[derive(Debug, thiserror::Error)]
pub enum BackfillError {
    /// The samples could not be fetched or understood.
    #[error("cannot read it: {0}")]
    Unreadable(String),
    /// The samples were read, and would give a wrong bill.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Table(#[from] arrow_schema::ArrowError),
}

/// Reads the requested period from `server`, and returns a row for each interval in which a pod held a GPU.
pub fn read(server: &Server, request: &Request, mut progress: impl FnMut(Progress)) -> Result<Parsed, BackfillError> {
    let matchers = request.matchers.as_deref().unwrap_or_default().trim().trim_start_matches('{').trim_end_matches('}');
    let period = request.with_margin(MIN_MARGIN_MS.max(request.longest_gap_ms));
    let mut pager = Pager::new(server, matchers, period, &mut progress);
    let mut fleet = Fleet::new(request);
    while let Some(page) = pager.next_page()? {
        fleet.add(&page)?;
    }

    // An import with the digest of an earlier one replaces it. The samples are part of the digest, so a backfill that
    // sees less, as when the server has dropped old samples, counts as another source and removes nothing.
    let samples = fleet.fingerprint.to_string();
    let source = serde_json::json!([server.name(), matchers, request.during.start, request.during.end, samples]);
    let digest = Digest::sha256(source.to_string().as_bytes());

    let (rows, notes) = fleet.finish()?.finish()?;
    let (tables, rows) = rows.finish()?;
    Ok(Parsed { tables, rows, digest, mapping: "the labels of dcgm-exporter".to_owned(), used_zone: false, notes })
}
