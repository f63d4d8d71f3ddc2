//! Reads a period in pages that are as long as the server can handle, and tries a page again when it fails.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use gpuledger_model::time::{HOUR_MS, Timestamp};
use gpuledger_service::backoff::Backoff;

use super::client::{Failure, FailureKind, Series, Server};
use super::{BackfillError, Progress};

/// Any of these metrics shows a GPU or an instance with its pod. They are the names in dcgm-exporter 4.8, 4.9 and 1.x.
const METRICS: &str = "DCGM_FI_DEV_FB_USED(_BYTES)?|DCGM_FI_DEV_GPU_UTIL(_RATIO)?|\
                       DCGM_FI_PROF_GR_ENGINE_(ACTIVE|UTIL_RATIO)|\
                       dcgm_fb_used|dcgm_gpu_utilization|dcgm_fi_prof_gr_engine_active";
const FIRST_PAGE_MS: i64 = HOUR_MS;
const MAX_PAGE_MS: i64 = 6 * HOUR_MS;
const MIN_PAGE_MS: i64 = 10_000;
/// The limit on attempts at one page. Halving a page that exceeded a stated limit does not count as an attempt.
const MAX_ATTEMPTS: u32 = 10;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(8), jitter: 0.0 };
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const MAX_PAGES_BEFORE_GROWTH: u32 = 256;

/// The names of the pods that were scraped, by their `instance`.
pub(super) type Targets = HashMap<String, HashSet<String>>;

/// The samples of one stretch of time.
pub(super) struct Page {
    pub during: Range<Timestamp>,
    pub series: Vec<Series>,
    pub targets: Targets,
}

/// The length of the next page, which halves after a failure and doubles after a success. Each time that a doubled page
/// fails, the next doubling waits for more pages.
struct PageLength {
    ms: i64,
    has_just_grown: bool,
    pages_read: u32,
    pages_before_growth: u32,
}

impl PageLength {
    fn succeeded(&mut self) {
        if self.has_just_grown {
            self.pages_before_growth = 1;
        }
        self.pages_read += 1;
        self.has_just_grown = self.pages_read >= self.pages_before_growth && self.ms < MAX_PAGE_MS;
        if self.has_just_grown {
            self.ms = MAX_PAGE_MS.min(2 * self.ms);
            self.pages_read = 0;
        }
    }

    fn failed(&mut self, tried_ms: i64) {
        if std::mem::take(&mut self.has_just_grown) {
            self.pages_before_growth = MAX_PAGES_BEFORE_GROWTH.min(4 * self.pages_before_growth);
        }
        self.ms = MIN_PAGE_MS.max(tried_ms / 2);
        self.pages_read = 0;
    }
}

/// Reads the pages of a period in order.
pub(super) struct Pager<'a> {
    server: &'a Server,
    matchers: &'a str,
    unread: Range<Timestamp>,
    length: PageLength,
    /// The failed attempts at the page that is being read.
    failed_attempts: u32,
    progress: &'a mut dyn FnMut(Progress),
}

impl<'a> Pager<'a> {
    pub fn new(
        server: &'a Server,
        matchers: &'a str,
        during: Range<Timestamp>,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Self {
        let length = PageLength { ms: FIRST_PAGE_MS, has_just_grown: false, pages_read: 0, pages_before_growth: 1 };
        Pager { server, matchers, unread: during, length, failed_attempts: 0, progress }
    }

    /// Returns the next page, or `None` once the whole period has been read.
    pub fn next_page(&mut self) -> Result<Option<Page>, BackfillError> {
        self.failed_attempts = 0;
        while !self.unread.is_empty() {
            let length_ms = self.length.ms.min(self.unread.end - self.unread.start);
            match self.read(self.unread.start..self.unread.start + length_ms) {
                Ok(page) => {
                    self.unread.start = page.during.end;
                    self.length.succeeded();
                    (self.progress)(Progress::Reached(page.during.end));
                    return Ok(Some(page));
                }
                Err(Failure { kind: FailureKind::TooLarge, cause, .. }) if length_ms <= MIN_PAGE_MS => {
                    let seconds = length_ms / 1_000;
                    let advice = format!("even {seconds} s are too much ({cause}); narrow it with --match");
                    return Err(BackfillError::Unreadable(advice));
                }
                Err(Failure { kind: FailureKind::TooLarge, .. }) => {}
                Err(failure) => self.wait_after(failure).map_err(|failure| BackfillError::Unreadable(failure.cause))?,
            }
            self.length.failed(length_ms);
        }
        Ok(None)
    }

    fn read(&mut self, during: Range<Timestamp>) -> Result<Page, Failure> {
        let length = format!("[{}ms]", during.end - during.start);
        let selector = [&format!("__name__=~\"{METRICS}\""), self.matchers].join(",");
        let series = self.query(&format!("{{{selector}}}{length}"), during.end)?;

        // The series `up` has the labels of the target alone, which tell the exporter's own pod from a tenant's.
        let has_pod = |series: &&Series| ["pod", "pod_name"].iter().any(|name| series.metric.contains_key(*name));
        let jobs: BTreeSet<&String> =
            series.iter().filter(has_pod).filter_map(|series| series.metric.get("job")).collect();
        let mut targets = Targets::new();
        for job in jobs {
            let query = format!(
                "count by (instance, pod, pod_name) (count_over_time(up{{job={}}}{length}))",
                serde_json::json!(job)
            );
            for Series { mut metric, .. } in self.query(&query, during.end)? {
                targets.entry(metric.remove("instance").unwrap_or_default()).or_default().extend(metric.into_values());
            }
        }
        Ok(Page { during, series, targets })
    }

    /// Sends a query, and repeats it once if the server is unavailable. One such failure says nothing about the page's
    /// length.
    fn query(&mut self, query: &str, at: Timestamp) -> Result<Vec<Series>, Failure> {
        match self.server.query(query, at) {
            Err(failure) if failure.kind == FailureKind::Unavailable => {
                self.wait_after(failure)?;
                self.server.query(query, at)
            }
            outcome => outcome,
        }
    }

    /// Waits before the next attempt, or returns a permanent failure if there is to be none.
    fn wait_after(&mut self, failure: Failure) -> Result<(), Failure> {
        if failure.kind == FailureKind::Permanent {
            return Err(failure);
        }
        let wait = failure.retry_after.unwrap_or_else(|| BACKOFF.delay(self.failed_attempts));
        self.failed_attempts += 1;
        let cause = &failure.cause;
        let from = self.unread.start;
        let cause = if wait > MAX_RETRY_AFTER {
            format!("{cause}, and asks for a wait of {} s; try again after that", wait.as_secs())
        } else if self.failed_attempts >= MAX_ATTEMPTS {
            format!(
                "{MAX_ATTEMPTS} attempts at the page from {from} failed. The last time, {cause}. \
                 Try again when the server is healthy, or narrow it with --match"
            )
        } else {
            (self.progress)(Progress::Retrying { cause, wait });
            std::thread::sleep(wait);
            return Ok(());
        };
        Err(Failure { kind: FailureKind::Permanent, cause, retry_after: None })
    }
}
