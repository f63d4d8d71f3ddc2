//! A toy job with a toy shim, advanced a millisecond at a time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use gpuledger_node::bench;
use gpuledger_node::control::{PaceKind, PaceLimit, PaceOrder};
use gpuledger_node::input::launches::{LaunchReport, Tick};
use gpuledger_node::input::reading::Process;

const LAUNCHES_PER_MS: f64 = 10.0;

/// Returns a number from 0 to 1 that depends only on `subject`.
fn chance(subject: impl Hash) -> f64 {
    let mut hasher = DefaultHasher::new();
    subject.hash(&mut hasher);
    hasher.finish() as f64 / u64::MAX as f64
}

/// When a job begins a burst of work.
#[derive(Clone, Copy)]
pub enum Arrivals {
    /// This many milliseconds after the last one has ended.
    AfterGap(i64),
    /// At random, this many milliseconds apart on average.
    Random(f64),
    /// Exactly this many milliseconds apart.
    Even(i64),
    Never,
}

/// One process, which is a workload and a tenant of its own.
pub struct Job {
    pub name: &'static str,
    pub pid: u32,
    /// The time that a burst takes alone.
    pub burst_ms: f64,
    pub arrivals: Arrivals,
    /// Its work takes this many times as long while another job has work on the device.
    pub slowed_by: f64,
    /// Whether its work slows others.
    pub is_harmful: bool,
    /// Stands for its mix of kernels.
    pub kernel: u8,
    /// Makes each launch this many times as long, which nothing shows.
    pub kernel_length: f64,
    /// Whether it waits for each burst in a way that the shim sees.
    pub waits: bool,
    pub has_shim: bool,
    pub is_paceable: bool,
    pub order: Option<PaceOrder>,

    /// The work that it has done, in milliseconds alone, and how long it has been held.
    pub done_ms: f64,
    pub held_ms: i64,
    pub last_busy_ms: i64,

    queued: u32,
    left_ms: f64,
    burst: Tick,
    tick: Tick,
    unlaunched: f64,
    gated_ms: i64,
    ticks: Vec<Tick>,
    holds: Vec<Range<i64>>,
}

fn is_closed(limit: &PaceLimit, now_ms: i64) -> bool {
    let open_ms = limit.share * limit.period_ms as f64;
    let offset = if limit.seed == 0 { 0.0 } else { chance((limit.seed, now_ms / limit.period_ms)) };
    let start_ms = offset * (limit.period_ms as f64 - open_ms);
    !(start_ms..start_ms + open_ms).contains(&((now_ms % limit.period_ms) as f64))
}

impl Job {
    fn new(name: &'static str, burst_ms: f64, arrivals: Arrivals) -> Job {
        Job {
            name,
            pid: name.bytes().map(u32::from).sum(),
            burst_ms,
            arrivals,
            slowed_by: 1.6,
            is_harmful: true,
            kernel: 1,
            kernel_length: 1.0,
            waits: true,
            has_shim: true,
            is_paceable: true,
            order: None,
            done_ms: 0.0,
            held_ms: 0,
            last_busy_ms: 0,
            queued: 0,
            left_ms: 0.0,
            burst: Tick::default(),
            tick: Tick::default(),
            unlaunched: 0.0,
            gated_ms: 0,
            ticks: Vec::new(),
            holds: Vec::new(),
        }
    }

    pub fn trainer(name: &'static str) -> Job {
        Job::new(name, 130.0, Arrivals::AfterGap(8))
    }

    pub fn server(name: &'static str) -> Job {
        Job::new(name, 12.0, Arrivals::Random(50.0))
    }

    pub fn has_work(&self) -> bool {
        self.left_ms > 0.0
    }

    pub fn take_arrivals(&mut self, now_ms: i64) {
        self.queued += u32::from(match self.arrivals {
            Arrivals::AfterGap(gap_ms) => !self.has_work() && now_ms - self.last_busy_ms > gap_ms,
            Arrivals::Random(mean_ms) => chance((self.pid, now_ms)) * mean_ms < 1.0,
            Arrivals::Even(interval_ms) => now_ms % interval_ms == 0,
            Arrivals::Never => false,
        });
        if !self.has_work() && self.queued > 0 {
            self.queued -= 1;
            self.left_ms = self.burst_ms;
        }
        if self.has_work() {
            self.last_busy_ms = now_ms;
        }
    }

    /// Returns whether the shim holds the job now. `victims_busy_ms` is when one of its victims last had work.
    pub fn is_held(&mut self, now_ms: i64, victims_busy_ms: Option<i64>) -> bool {
        let Some(order) = &self.order else { return false };
        let mut is_scheduled = order.probe_us.as_ref().is_some_and(|probe| probe.contains(&(now_ms * 1_000)));
        let mut is_held = is_scheduled;
        if let Some(limit) = &order.limit {
            let is_waived = victims_busy_ms.is_some_and(|busy_ms| (now_ms - busy_ms) * 1_000 > limit.rest_us);
            if limit.kind == PaceKind::DutyCycle {
                is_scheduled |= is_closed(limit, now_ms);
                is_held |= is_closed(limit, now_ms) && !is_waived;
            } else {
                self.gated_ms = if now_ms % limit.period_ms == 0 { 0 } else { self.gated_ms };
                let is_gated = !is_waived && (self.gated_ms as f64) < (1.0 - limit.share) * limit.period_ms as f64;
                self.gated_ms += i64::from(is_gated);
                is_held |= is_gated;
            }
        }
        match self.holds.last_mut() {
            Some(last) if is_scheduled && last.end == now_ms * 1_000 => last.end += 1_000,
            _ if is_scheduled => self.holds.push(now_ms * 1_000..(now_ms + 1) * 1_000),
            _ => {}
        }
        is_held && self.has_work()
    }

    /// Advances the job by a millisecond.
    pub fn advance(&mut self, now_ms: i64, is_held: bool, is_crowded: bool, tick_ms: f64) {
        let is_running = self.has_work() && !is_held;
        if is_held {
            self.held_ms += 1;
            self.tick.held_us += 1_000;
        }
        if is_running {
            let speed = 1.0 / if is_crowded { self.slowed_by } else { 1.0 } / self.kernel_length;
            let work_ms = speed.min(self.left_ms);
            self.left_ms -= work_ms;
            self.done_ms += work_ms;
            self.unlaunched += LAUNCHES_PER_MS * work_ms;
            let launches = self.unlaunched.round();
            self.unlaunched -= launches;
            self.tick.launches += launches as u32;
            self.burst.burst_launches += launches as u32;
            self.burst.burst_us += (1e3 * work_ms / speed) as u32;
        }
        if is_running && !self.has_work() && self.waits {
            self.tick.burst_launches += self.burst.burst_launches;
            self.tick.burst_us += self.burst.burst_us;
        }
        if !self.has_work() {
            self.burst = Tick::default();
        }
        let since_tick_ms = self.ticks.last().map_or(tick_ms, |last| (now_ms + 1 - last.at_us / 1_000) as f64);
        if since_tick_ms > tick_ms * (0.5 + 5.0 * chance((now_ms, self.pid, "tick"))).min(1.5) || self.ticks.is_empty()
        {
            let tick = std::mem::take(&mut self.tick);
            self.ticks.push(Tick { at_us: (now_ms + 1) * 1_000, is_outstanding: Some(is_running), ..tick });
        }
    }

    /// Returns the process as the driver lists it.
    pub fn process(&self) -> Process {
        Process { sampled_activity: None, ..bench::of_user(self.pid, self.name, 1_024, 0.0) }
    }

    pub fn report(&mut self, uptime_ms: i64) -> LaunchReport {
        // The last tick stays, since the next one is timed from it.
        let ticks: Vec<Tick> = self.ticks.drain(..self.ticks.len().saturating_sub(1)).collect();
        let launches = ticks.iter().map(|tick| u64::from(tick.launches)).sum();
        LaunchReport {
            process: self.process().id,
            sender: self.process().owner,
            device: "1".into(),
            uptime_ms,
            launches,
            mix: if launches > 0 { vec![(self.kernel, launches)] } else { Vec::new() },
            ticks,
            holds: std::mem::take(&mut self.holds),
            is_paceable: self.is_paceable,
            is_last: false,
        }
    }
}
