//! Compares the ledger with what really happened. The auditor uses none of the product's code, so that it cannot
//! share the product's mistakes.
//!
//! [`Truth`] says who held each GPU at each tick, which is one sampling interval. While a seed runs, its [`Journal`]
//! records which ticks were flushed and acknowledged, and which faults could explain a loss. At the end,
//! [`Journal::audit`] compares both with the ledger's rows and statements.
//!
//! At every tick, a new workload holds a quarter of each GPU. Its name can be found in a spool file's bytes and in the
//! ledger's rows, so each tick can be followed, whatever date it is given and however it is merged.

mod checks;
mod contents;
mod flush_tracker;
mod journal;

use std::ops::Range;

pub use self::contents::{LedgerContents, Row, read_contents};
pub use self::flush_tracker::FlushTracker;
pub use self::journal::{Answer, Journal};

/// The constant power draw of every simulated GPU.
pub const WATTS: i64 = 100;
pub const PRICE_PER_GPU_SECOND: f64 = 2.0;
/// The number of parts in a whole GPU.
const PARTS: i64 = 5_040_000;

/// A GPU's number, and the number of the tick that ends an interval.
pub type Tick = (usize, i64);

/// A restart of an exporter, with a GPU's last tick before it and its first tick after it.
struct Gap {
    gpu: usize,
    before: i64,
    after: i64,
}

/// A workload that holds a part of a GPU at some tick.
pub struct Holder {
    pub workload: String,
    pub tenant: String,
    /// How many quarters of the GPU it holds.
    pub quarters: i64,
}

/// A job that holds half of its GPU. Like a real claim, it may last through a reboot.
#[derive(Clone)]
pub struct Job {
    pub gpu: usize,
    pub ticks: Range<i64>,
    pub tenant: usize,
}

impl Job {
    fn name(&self) -> String {
        format!("job/{}/{}/", self.gpu, self.ticks.start)
    }
}

/// What really ran in one seed's cluster.
pub struct Truth {
    pub cluster: String,
    pub start_ms: i64,
    pub tick_ms: i64,
    pub jobs: Vec<Job>,
}

impl Truth {
    pub fn time_ms(&self, tick: i64) -> i64 {
        self.start_ms + tick * self.tick_ms
    }

    fn job(&self, gpu: usize, tick: i64) -> Option<&Job> {
        self.jobs.iter().find(|job| job.gpu == gpu && job.ticks.contains(&tick))
    }

    /// Returns the job that is on `gpu` at `tick`, if there is one, and then the tick's own workload.
    pub fn holders(&self, gpu: usize, tick: i64) -> Vec<Holder> {
        let cluster = &self.cluster;
        let mut holders = Vec::new();
        if let Some(job) = self.job(gpu, tick) {
            holders.push(Holder { workload: job.name(), tenant: format!("{cluster}-{}", job.tenant), quarters: 2 });
        }
        holders.push(Holder { workload: tick_name((gpu, tick)), tenant: format!("{cluster}-ticks"), quarters: 1 });
        holders
    }
}

fn tick_name((gpu, tick): Tick) -> String {
    format!("tick/{gpu}/{tick}/")
}

/// Parses the GPU and the first tick from what follows `job/` or `tick/` in a workload's name.
fn parse_tick(name: &str) -> Option<Tick> {
    let (gpu, rest) = name.split_once('/')?;
    let (tick, _) = rest.split_once('/')?;
    Some((gpu.parse().ok()?, tick.parse().ok()?))
}

/// Finds the ticks whose workloads are named in a batch or a spool file.
fn ticks_in(bytes: &[u8]) -> Vec<Tick> {
    let mut ticks: Vec<Tick> = String::from_utf8_lossy(bytes).split("tick/").skip(1).filter_map(parse_tick).collect();
    ticks.sort();
    ticks.dedup();
    ticks
}
