//! What really happened on a simulated machine, for a test to compare the product's figures with.

use std::io;
use std::ops::Range;
use std::path::Path;

use crate::device::log::{Log, now_ns};
use crate::device::timeline::Timeline;

pub(crate) const ILLEGAL_CALLS_FILE: &str = "illegal-calls";

/// A kernel or a graph that the driver has accepted. Times are those of [`now_ns`].
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub pid: u32,
    pub device: u8,
    /// The serial number that the program gave the kernel. A graph has none.
    pub serial: Option<u32>,
    /// The time that it needs on a GPU of its own.
    pub work_ns: u64,
    pub submitted_ns: u64,
    pub finished_ns: Option<u64>,
}

/// The history of a machine until now.
#[derive(Debug)]
pub struct Truth {
    /// The launches of all processes, in the order in which the driver accepted them.
    pub launches: Vec<Launch>,
    /// One line for each call that used a stale handle or broke a rule of stream capture.
    pub illegal_calls: Vec<String>,
}

impl Truth {
    pub fn read(folder: &Path) -> io::Result<Truth> {
        let submissions = Log::open(folder)?.read_new()?;
        let mut timeline = Timeline::default();
        let numbers: Vec<usize> = submissions.iter().map(|submission| timeline.submit(submission)).collect();
        timeline.advance(now_ns());

        let launches = submissions.iter().zip(numbers).map(|(submission, number)| Launch {
            pid: submission.pid,
            device: submission.device,
            serial: submission.serial,
            work_ns: submission.work_ns,
            submitted_ns: submission.at_ns,
            finished_ns: timeline.finished_ns(submission.pid, submission.device, number),
        });
        let illegal_calls = std::fs::read_to_string(folder.join(ILLEGAL_CALLS_FILE))?;
        Ok(Truth { launches: launches.collect(), illegal_calls: illegal_calls.lines().map(str::to_owned).collect() })
    }

    pub fn launches_of(&self, pid: u32) -> impl Iterator<Item = &Launch> {
        self.launches.iter().filter(move |launch| launch.pid == pid)
    }

    /// Returns how many times as long as alone a process's launches took on its one GPU, for those that finished in a
    /// span. The host's gaps are left out, so a busy machine changes this little.
    pub fn slowdown(&self, pid: u32, span_ns: &Range<u64>) -> Option<f64> {
        let mut work_ns = 0;
        let mut took_ns = 0;
        let mut free_ns = 0;
        for launch in self.launches_of(pid) {
            let Some(finished_ns) = launch.finished_ns else { break };
            if span_ns.contains(&finished_ns) {
                work_ns += launch.work_ns;
                took_ns += finished_ns - launch.submitted_ns.max(free_ns);
            }
            free_ns = finished_ns;
        }
        (work_ns > 0).then(|| took_ns as f64 / work_ns as f64)
    }

    /// Returns the work that a process finished in a span, as a share of what a whole GPU does in that time.
    pub fn share(&self, pid: u32, span_ns: &Range<u64>) -> f64 {
        let is_in_span = |launch: &&Launch| launch.finished_ns.is_some_and(|at_ns| span_ns.contains(&at_ns));
        let work_ns: u64 = self.launches_of(pid).filter(is_in_span).map(|launch| launch.work_ns).sum();
        work_ns as f64 / (span_ns.end - span_ns.start) as f64
    }
}
