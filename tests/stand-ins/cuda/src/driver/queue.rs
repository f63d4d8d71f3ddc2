//! Hands work to the GPUs, and waits for it.

use std::path::Path;
use std::time::Duration;

use super::objects::Mark;
use super::status::{Error, Result};
use crate::SLOWDOWN_VARIABLE;
use crate::device::log::{Log, Submission, now_ns};
use crate::device::timeline::Timeline;

/// A launch blocks while its process has this many unfinished ones on the GPU.
const MAX_QUEUED: usize = 1024;
/// A thread that waits for a rendezvous looks this often.
const RENDEZVOUS_POLL: Duration = Duration::from_millis(2);

/// One process's view of the GPUs.
pub struct Gpus {
    pid: u32,
    slowdown: Option<f32>,
    log: Log,
    timeline: Timeline,
    /// The number of this process's launches on each GPU.
    launches: [usize; 256],
    /// When each rendezvous was met. Only the last can still be waiting.
    rendezvous_ns: Vec<Option<u64>>,
}

impl Gpus {
    pub fn open(folder: &Path) -> Result<Gpus> {
        let slowdown = std::env::var(SLOWDOWN_VARIABLE).ok();
        let parse = |text: String| text.parse().ok().filter(|&slowdown| slowdown >= 1.0).ok_or(Error::InvalidValue);
        Ok(Gpus {
            pid: std::process::id(),
            slowdown: slowdown.map(parse).transpose()?,
            log: Log::open(folder)?,
            timeline: Timeline::default(),
            launches: [0; 256],
            rendezvous_ns: Vec::new(),
        })
    }

    /// Puts work on a GPU behind `tail`, and returns the point at which it has finished.
    pub fn submit(&mut self, tail: Mark, work_ns: u64, serial: Option<u32>) -> Result<Mark> {
        let Gpus { pid, slowdown, .. } = *self;
        self.log.append(&Submission { at_ns: now_ns(), work_ns, pid, serial, slowdown, device: tail.device })?;
        self.catch_up()?;
        Ok(Mark { launch: self.launches[usize::from(tail.device)], ..tail })
    }

    /// Starts a kernel behind `tail` that meets the one that is waiting, or else waits itself.
    pub fn rendezvous(&mut self, tail: Mark) -> Mark {
        let count = self.rendezvous_ns.len();
        match self.rendezvous_ns.last_mut() {
            // It is queued behind the kernel that waits for it, so it never starts.
            Some(None) if tail.rendezvous == count => {}
            Some(waiting @ None) => *waiting = Some(now_ns()),
            _ => self.rendezvous_ns.push(None),
        }
        Mark { rendezvous: self.rendezvous_ns.len(), ..tail }
    }

    /// Returns the point that a GPU must reach for its queue to have room.
    pub fn room(&self, device: u8) -> Mark {
        Mark { device, launch: (self.launches[usize::from(device)] + 1).saturating_sub(MAX_QUEUED), rendezvous: 0 }
    }

    /// Returns when a point was reached, or `NotReady`.
    pub fn reached_ns(&mut self, mark: Mark) -> Result<u64> {
        self.catch_up()?;
        let met_ns = if mark.rendezvous == 0 { Some(0) } else { self.rendezvous_ns[mark.rendezvous - 1] };
        let finished_ns =
            if mark.launch == 0 { Some(0) } else { self.timeline.finished_ns(self.pid, mark.device, mark.launch) };
        Ok(met_ns.ok_or(Error::NotReady)?.max(finished_ns.ok_or(Error::NotReady)?))
    }

    fn catch_up(&mut self) -> Result {
        let now_ns = now_ns();
        for submission in self.log.read_new()? {
            let number = self.timeline.submit(&submission);
            if submission.pid == self.pid {
                self.launches[usize::from(submission.device)] = number;
            }
        }
        self.timeline.advance(now_ns);
        Ok(())
    }
}

/// Sleeps until a point is reached. Other threads can call the driver meanwhile.
pub fn wait_for(mark: Mark) -> Result {
    loop {
        let mut driver = super::lock()?;
        match driver.gpus.reached_ns(mark) {
            Err(Error::NotReady) => {}
            result => return result.map(drop),
        }
        let unfinished_ns = driver.gpus.timeline.unfinished_for_ns(driver.gpus.pid, mark.device, mark.launch);
        drop(driver);
        std::thread::sleep(unfinished_ns.map_or(RENDEZVOUS_POLL, Duration::from_nanos));
    }
}
