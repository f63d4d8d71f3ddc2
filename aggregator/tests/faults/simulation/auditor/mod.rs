//! Holds the ledger against what really happened. Nothing here uses the product's code.
//!
//! A quarter of each GPU is held by a new workload at every tick, whose name can be found in a file's bytes and in the
//! ledger's rows. So each tick can be followed, whatever date it is given and however it is merged.

mod books;
mod checks;
mod journal;
mod watch;

use std::ops::Range;

pub use self::books::{Books, Row, read_books};
pub use self::journal::{Answer, Journal};
pub use self::watch::Watch;

/// Of every board.
pub const WATTS: i64 = 100;
pub const PRICE_A_GPU_SECOND: f64 = 2.0;
const PARTS: i64 = 5_040_000;

/// A GPU, and the tick that ends an interval.
pub type Tick = (usize, i64);

/// It holds half of its GPU, through reboots too, as a claim may.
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

    /// Each workload with its tenant, and its quarters of the GPU.
    pub fn holders(&self, gpu: usize, tick: i64) -> Vec<(String, String, i64)> {
        let job = self.job(gpu, tick).map(|job| (job.name(), format!("{}-{}", self.cluster, job.tenant), 2));
        job.into_iter().chain([(tick_name((gpu, tick)), format!("{}-ticks", self.cluster), 1)]).collect()
    }
}

fn tick_name((gpu, tick): Tick) -> String {
    format!("tick/{gpu}/{tick}/")
}

/// Of a workload's name less its kind: its GPU, and its first tick.
fn place(name: &str) -> Option<Tick> {
    let mut numbers = name.splitn(3, '/');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?)).filter(|_| numbers.next().is_some())
}

fn ticks_in(bytes: &[u8]) -> Vec<Tick> {
    let mut ticks = Vec::from_iter(String::from_utf8_lossy(bytes).split("tick/").skip(1).filter_map(place));
    ticks.sort();
    ticks.dedup();
    ticks
}
