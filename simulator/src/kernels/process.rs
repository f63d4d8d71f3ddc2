//! The host's side of one job: it prepares a step, launches it as far as it may, and waits.

use super::EPSILON;
use super::pacer::{Pacer, Restraint};
use super::random::Random;
use super::scenario::Scenario;
use super::shim::{Report, Shim};
use super::stream::Stream;
use super::tally::Tally;
use super::work::{Step, Work};

/// A held thread takes this long to notice that it may go on.
const WAKE_SECONDS: f64 = 200e-6;
/// The shim lets a launch go after it has held it for this long.
const MAX_HOLD_SECONDS: f64 = 5.0;
/// Bounding the work in flight costs the device this much for each bound's worth of work, which is 1% at 2 ms.
const REFILL_SECONDS: f64 = 20e-6;

/// What the job's thread is doing.
#[derive(Clone, Copy)]
enum Host {
    /// It is about to ask for its next step.
    Free,
    /// It rests or works on the CPU, and then launches this step.
    Preparing {
        until: f64,
        step: Step,
        follows_rest: bool,
    },
    /// It has been launching since this time. It can finish at `fast_end`, once the device has done `needed_work`.
    Launching {
        since: f64,
        fast_end: f64,
        needed_work: f64,
    },
    Held {
        since: f64,
    },
    Waking {
        until: f64,
    },
    /// It is blocked until the device has done all its work.
    Waiting,
    Finished,
}

pub(super) struct Process {
    pub job: usize,
    pub tenant: usize,
    pub pacer: Pacer,
    pub stream: Stream,
    /// How much its neighbours slow its work on the device at present.
    pub contention: f64,
    work: Work,
    shim: Shim,
    host: Host,
    restraint: Restraint,
    /// The restraint must be reviewed at this time.
    restraint_until: f64,
    /// The launches that had been made when the host's state began.
    launched: u64,
    /// The device may work up to here. While the host is launching it keeps ahead, so this is its step's end.
    submitted: f64,
    /// What a launch of the present step costs the host, its mean work, and whether the step ends in a wait.
    launch_seconds: f64,
    launch_work: f64,
    waits: bool,
    held_seconds: f64,
}

impl Process {
    pub fn new(scenario: &Scenario, job: usize, tick_seconds: f64, now: f64) -> Process {
        let seed = Random::new(scenario.seed, job as u64).bits();
        let work = Work::new(&scenario.jobs[job], seed, now);
        Process {
            job,
            tenant: work.job.tenant,
            pacer: Pacer::default(),
            stream: Stream::new(work.timelines.clone(), work.job.replays_graphs, now),
            contention: 1.0,
            shim: Shim::new(work.timelines.clone(), seed, tick_seconds, scenario.is_time_sliced, now),
            work,
            host: Host::Free,
            restraint: Restraint::NONE,
            restraint_until: f64::INFINITY,
            launched: 0,
            submitted: 0.0,
            launch_seconds: 0.0,
            launch_work: 0.0,
            waits: false,
            held_seconds: 0.0,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.submitted - self.stream.done > EPSILON
    }

    fn is_held(&self) -> bool {
        matches!(self.host, Host::Held { .. } | Host::Waking { .. })
    }

    /// Returns the seconds that a second of its work takes at present.
    fn slowdown(&self) -> f64 {
        let is_bounded = self.restraint.in_flight.is_finite();
        if is_bounded { self.contention * (1.0 + REFILL_SECONDS / self.restraint.in_flight) } else { self.contention }
    }

    /// Returns the launches that the host has made by a time at which the device has done this much work.
    fn launched_at(&self, at: f64, done: f64) -> u64 {
        let Host::Launching { since, fast_end, needed_work } = self.host else { return self.launched };
        if fast_end <= at && needed_work <= done {
            return self.stream.total_launches;
        }
        let ended = self.stream.ended_by(done);
        let by_speed = self.launched + ((at - since) / self.launch_seconds) as u64;
        let mut launched = by_speed.min(ended + self.stream.depth);
        if self.restraint.in_flight.is_finite() {
            launched = launched.min(self.stream.ended_by(done + self.restraint.in_flight) + 1);
        }
        // What the device is running has been launched.
        launched.max(ended + 1).max(self.launched).min(self.stream.total_launches)
    }

    /// Goes on with the present step's launches, or is held.
    fn launch_or_hold(&mut self, now: f64) -> Host {
        let left = self.stream.total_launches - self.launched;
        if self.restraint.is_closed && left > 0 {
            self.submitted = self.stream.work_before(self.launched);
            return Host::Held { since: now };
        }
        if !self.is_busy() {
            self.shim.begin_burst(now - self.held_seconds, self.launched);
        }
        self.submitted = self.stream.total_work;
        let last = self.stream.total_launches - 1;
        let by_queue = self.stream.work_before((last + 1).saturating_sub(self.stream.depth));
        let by_bound = self.stream.work_before(last) - self.restraint.in_flight;
        let needed_work = if left > 0 { by_queue.max(by_bound) } else { 0.0 };
        Host::Launching { since: now, fast_end: now + left as f64 * self.launch_seconds, needed_work }
    }

    /// Returns what the host does next, if it is through with what it was doing.
    fn next_state(&mut self, now: f64, tally: &mut Tally) -> Option<Host> {
        let soon = now + EPSILON;
        Some(match self.host {
            Host::Free => self.work.next(now, tally).map_or(Host::Finished, |step| Host::Preparing {
                until: step.due.max(now) + step.gap,
                step,
                follows_rest: step.due > now,
            }),
            Host::Preparing { until, step, follows_rest } if until <= soon => {
                self.launch_seconds = self.work.job.launch_seconds * step.scale.min(1.0);
                let timeline = &self.work.timelines[step.timeline];
                self.launch_work = step.scale * timeline.seconds() / timeline.launches() as f64;
                self.waits = step.waits;
                self.shim.note_step(step.timeline, self.launched);
                self.stream.begin(step, self.launch_seconds, follows_rest);
                self.launch_or_hold(now)
            }
            Host::Launching { fast_end, needed_work, .. }
                if !self.is_busy() || (fast_end <= soon && needed_work <= self.stream.done + EPSILON) =>
            {
                self.launched = self.stream.total_launches;
                if self.waits { Host::Waiting } else { Host::Free }
            }
            Host::Held { .. } if !self.restraint.is_closed => Host::Waking { until: now + WAKE_SECONDS },
            Host::Held { since } if since + MAX_HOLD_SECONDS <= soon => {
                if !self.is_busy() {
                    self.shim.begin_burst(now - self.held_seconds, self.launched);
                }
                self.launched += 1;
                self.submitted = self.stream.work_before(self.launched);
                self.launch_or_hold(now)
            }
            Host::Waking { until } if until <= soon => self.launch_or_hold(now),
            Host::Waiting if !self.is_busy() => {
                self.shim.end_burst(now - self.held_seconds, self.launched);
                Host::Free
            }
            _ => return None,
        })
    }

    /// Does everything that is due at `now`. `busy_until` is as for [`Pacer::review`].
    pub fn settle(&mut self, now: f64, busy_until: &[f64], tally: &mut Tally) {
        if self.pacer.has_order() {
            let time_to_end = |ahead: f64| (ahead + self.launch_work) * self.contention;
            let (restraint, until) = self.pacer.review(now, busy_until, time_to_end);
            self.restraint_until = until;
            if restraint != self.restraint {
                self.launched = self.launched_at(now, self.stream.done);
                self.restraint = restraint;
                if matches!(self.host, Host::Launching { .. }) && self.is_busy() {
                    self.host = self.launch_or_hold(now);
                }
            }
        }
        while let Some(host) = self.next_state(now, tally) {
            self.host = host;
        }
    }

    /// Returns the next time at which it must be settled, if its contention stays as it is.
    pub fn next_event(&self, now: f64) -> f64 {
        let time_of = |work: f64| now + (work - self.stream.done) * self.slowdown();
        let host = match self.host {
            Host::Preparing { until, .. } | Host::Waking { until } => until,
            // Nothing else changes when the host goes on to wait, so that can be noticed at any later event.
            Host::Launching { .. } if self.waits => f64::INFINITY,
            Host::Launching { fast_end, needed_work, .. } => fast_end.max(time_of(needed_work)),
            Host::Held { since } => since + MAX_HOLD_SECONDS,
            Host::Free | Host::Waiting | Host::Finished => f64::INFINITY,
        };
        let drained = if self.is_busy() { time_of(self.submitted) } else { f64::INFINITY };
        let served = now + self.pacer.seconds_until_served(self.is_busy(), self.is_held());
        host.min(drained).min(served).min(self.restraint_until)
    }

    /// Lets the time pass from `now` until `until`, in which no event falls.
    pub fn advance(&mut self, now: f64, until: f64, tally: &mut Tally) {
        let is_busy = self.is_busy();
        let is_held = self.is_held();
        let slowdown = self.slowdown();
        let (start, submitted) = (self.stream.done, self.submitted);
        let done_at = |at: f64| if is_busy { submitted.min(start + (at - now) / slowdown) } else { start };
        let done = done_at(until);

        if is_busy || is_held {
            self.shim.stay_awake(now, until);
        }
        if is_busy {
            self.shim.follow_sample(&self.stream, done, now, slowdown);
        }
        while self.shim.next_tick < until {
            let at = self.shim.next_tick;
            let held_seconds = self.held_seconds + if is_held { at - now } else { 0.0 };
            if self.shim.tick(self.launched_at(at, done_at(at)), held_seconds, is_busy) && is_busy {
                self.shim.follow_sample(&self.stream, done, now, slowdown);
            }
        }

        if is_busy {
            self.stream.advance(done, now, slowdown, tally);
        }
        self.pacer.advance(until - now, is_busy, is_held);
        if is_held {
            self.held_seconds += until - now;
            if self.restraint.is_probed {
                tally.probed_seconds += until - now;
            }
        }
    }

    /// Returns its report, unless it has launched nothing yet.
    pub fn take_report(&mut self, now: f64) -> Option<Report> {
        let launched = self.launched_at(now, self.stream.done);
        (launched > 0).then(|| self.shim.take_report(self.job, launched, self.pacer.take_holds(now)))
    }
}
