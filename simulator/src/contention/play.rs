//! Plays a script, a window at a time.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::WINDOW_SECONDS;
use super::device::{Gauges, MOST_TENANTS};
use super::queue::{Queue, tail};
use super::script::{Innocent, SECONDS, Script};
use super::steps::Steps;

const TICKS: usize = 5;
const GIB: f64 = (1_u64 << 30) as f64;

/// What a workload sends, with the second at which it does.
#[derive(Clone, Debug)]
pub enum Said {
    Steps(f64, f64),
    Checkpoint(f64),
    /// The latencies of the requests that it has finished, and the length of its queue.
    Served(f64, Vec<f64>, usize),
}

/// One tenant in one window.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// Goes up when it restarts.
    pub process: u32,
    pub memory_bytes: f64,
    pub gauges: Gauges,
    pub said: Vec<Said>,
    /// The truth: its time for a unit of work, or its tail latency, over what that would be without neighbours. A
    /// declared target stands in for the latter where it is higher. It is 1 for a tenant that has no work.
    pub slowdown: f64,
    /// How much each tenant adds to that.
    pub causes: [f64; MOST_TENANTS],
}

/// By tenant. One that is not there is `None`.
pub type Frame = Vec<Option<Seen>>;

pub struct Play<'a> {
    script: &'a Script<'a>,
    random: ChaCha8Rng,
    at: f64,
    steps: Vec<Steps<'a>>,
    queue: Option<Queue<'a>>,
    /// The first tenant's declared 95th percentile, in seconds.
    pub latency_target: Option<f64>,
}

impl<'a> Play<'a> {
    pub fn new(script: &'a Script<'a>) -> Self {
        let (mut random, first) = (ChaCha8Rng::seed_from_u64(!script.seed), &script.actors[0]);
        let steps = script.actors.iter().map(|actor| Steps::new(actor.run, random.random())).collect();
        let queue = || first.service.as_ref().map(|service| Queue::new(service, first.run));
        let latency_target =
            first.service.as_ref().and_then(|own| own.slack).zip(queue()).and_then(|(slack, mut alone)| {
                alone.advance(0.0..600.0, 1.0, [1.0; 2], &mut random);
                Some(slack * tail(&mut alone.latencies[0])?)
            });
        Self { script, random, at: 0.0, steps, queue: queue(), latency_target }
    }

    fn first_tenant(&mut self, seen: &mut Seen, start: f64) {
        for twist in &self.script.twists {
            match twist.what {
                Innocent::OwnCap if twist.during.start <= self.at => seen.process += 1,
                Innocent::PhaseChange if twist.shows && twist.during.contains(&self.at) => seen.memory_bytes *= 1.3,
                Innocent::Checkpoint if twist.shows && (start..self.at).contains(&twist.during.start) => {
                    let at = seen
                        .said
                        .partition_point(|own| matches!(own, Said::Steps(at, _) if *at <= twist.during.start + 2.0));
                    let after = if let Some(Said::Steps(at, _)) = seen.said[..at].last() { *at } else { 0.0 };
                    seen.said.insert(at, Said::Checkpoint(twist.during.start.max(after)));
                }
                _ => {}
            }
        }
        let Some(queue) = &mut self.queue else { return };
        let [shared, alone] = std::mem::take(&mut queue.latencies).map(|mut own| tail(&mut own));
        let ratio = shared.zip(alone).map(|(shared, alone)| shared / alone.max(self.latency_target.unwrap_or(0.0)));
        let (latencies, waiting) = queue.finish(self.at);
        (seen.slowdown, seen.said) = (ratio.unwrap_or(1.0), vec![Said::Served(self.at, latencies, waiting)]);
    }
}

impl Iterator for Play<'_> {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let (start, tick) = (Some(self.at).filter(|&at| at < SECONDS)?, WINDOW_SECONDS / TICKS as f64);
        let mut all = vec![Seen::default(); self.script.actors.len()];
        for _ in 0..TICKS {
            let (states, from) = (self.script.at(self.at + tick / 2.0), self.at);
            self.at += tick;
            for (index, (seen, mut state)) in all.iter_mut().zip(states).enumerate() {
                match self.queue.as_mut().filter(|_| index == 0) {
                    Some(queue) => queue.advance(
                        from..self.at,
                        state.load,
                        [state.own * state.slowdown, state.own],
                        &mut self.random,
                    ),
                    None => self.steps[index].advance(state.duty / state.own / state.slowdown, tick, self.at),
                }
                seen.said.extend(self.steps[index].last.take().map(|(at, count)| Said::Steps(at, count)));
                seen.slowdown += if state.duty > 0.0 { state.slowdown } else { 1.0 } / TICKS as f64;
                seen.causes.iter_mut().zip(state.causes).for_each(|(sum, own)| *sum += own / TICKS as f64);
                seen.gauges
                    .each()
                    .into_iter()
                    .zip(state.gauges.each())
                    .for_each(|(sum, own)| *sum += *own / TICKS as f64);
            }
        }
        for (seen, actor) in all.iter_mut().zip(&self.script.actors) {
            // It loads its model while it prepares.
            let loaded = if actor.prepares > 0.0 {
                ((self.at - actor.stay.start) / actor.prepares).clamp(0.05, 1.0)
            } else {
                1.0
            };
            seen.memory_bytes = 12.0 * GIB * loaded;
            // The ratios that are sampled are a little off.
            seen.gauges
                .each()
                .into_iter()
                .take(8)
                .for_each(|own| *own = (*own * self.random.random_range(0.96..1.04)).min(1.0));
            seen.said.retain(|_| actor.reports);
        }
        self.first_tenant(&mut all[0], start);
        Some(
            all.into_iter()
                .zip(&self.script.actors)
                .map(|(seen, actor)| (actor.stay.start < self.at && self.at <= actor.stay.end).then_some(seen))
                .collect(),
        )
    }
}
