//! A day on one GPU under MPS: a victim that trains throughout, and a neighbour's jobs that come and go. It is a
//! closed loop, since the caller says what limit a client that starts gets, and when one is restarted.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::caps::{Curve, Pair};
use super::measured::Measured;
use super::script::{Actor, Writer};
use super::steps::Steps;
use super::{Gauges, Said, Seen, WINDOW_SECONDS};

pub const DAY_SECONDS: f64 = 86_400.0;
const MEMORY_BYTES: f64 = 12.0 * (1_u64 << 30) as f64;
/// A job also restarts by itself, as after a fault or a change of its code.
const SECONDS_BETWEEN_OWN_RESTARTS: f64 = 14_400.0;

/// One of the neighbour's jobs.
pub struct Stay<'a> {
    pub during: Range<f64>,
    pub pair: Pair,
    actor: Actor<'a>,
}

/// One start of it.
struct Client {
    number: u32,
    percent: f64,
    works_from: f64,
}

pub struct Duel<'a> {
    pub stays: Vec<Stay<'a>>,
    pub has_gpm: bool,
    pub is_erratic: bool,
    pub at: f64,
    /// What each has done, in seconds of running alone with no cap.
    pub work: [f64; 2],
    victim: (Actor<'a>, Curve, Steps<'a>),
    /// The victim's: how often, for how long, and whether it says so.
    checkpoints: (f64, f64, bool),
    client: Option<Client>,
    starts: u32,
    next_start: f64,
    /// The neighbour's work at its last start.
    saved: f64,
    /// For the neighbour's own restarts, which are the same whatever is done to it.
    fate: ChaCha8Rng,
    random: ChaCha8Rng,
}

/// One window.
pub struct Round {
    pub seen: [Option<Seen>; 2],
    /// The stay that it is in, while the neighbour works.
    pub contended: Option<usize>,
    /// The limit that the neighbour's client has.
    pub percent: f64,
}

impl<'a> Duel<'a> {
    pub fn new(measured: &'a Measured, seed: u64) -> Duel<'a> {
        let mut writer = Writer { random: ChaCha8Rng::seed_from_u64(seed), measured };
        let (victim, curve) = (writer.actor(), Curve(writer.random.random()));
        let (mut stays, mut start) = (Vec::new(), writer.between(1_200.0..2_400.0));
        while start < DAY_SECONDS - 3_600.0 {
            let (actor, seconds) = (writer.actor(), writer.between(3_600.0..14_400.0));
            let Some(uncapped) = measured.mps[victim.job][actor.job].zip(measured.mps[actor.job][victim.job]) else {
                continue;
            };
            let pair = Pair::draw(curve, uncapped.into(), &mut writer.random);
            stays.push(Stay { during: start..(start + seconds).min(DAY_SECONDS), pair, actor });
            start += seconds * writer.between(1.3..1.7);
        }
        let steps = Steps::new(victim.run, writer.random.random());
        Duel {
            stays,
            has_gpm: writer.chance(0.67),
            is_erratic: victim.erratic,
            at: 0.0,
            work: [0.0; 2],
            victim: (victim, curve, steps),
            checkpoints: (writer.between(600.0..1_800.0), writer.between(10.0..60.0), writer.chance(0.5)),
            client: None,
            starts: 0,
            next_start: 0.0,
            saved: 0.0,
            fate: ChaCha8Rng::seed_from_u64(!seed),
            random: writer.random,
        }
    }

    /// The neighbour is away for a while, and loses what it did since its own last checkpoint.
    pub fn restart(&mut self) {
        if self.client.take().is_some() {
            self.next_start = self.at + self.random.random_range(20.0..120.0);
            self.work[1] = (self.work[1] - self.random.random_range(0.0..120.0)).max(self.saved);
        }
    }

    /// `caps` are the victim's, and that of a client of the neighbour's that starts now.
    pub fn advance(&mut self, caps: [f64; 2]) -> Round {
        let (start, stay) = (self.at, self.stays.iter().position(|own| own.during.contains(&self.at)));
        if self.fate.random_bool(WINDOW_SECONDS / SECONDS_BETWEEN_OWN_RESTARTS) {
            self.restart();
        }
        self.client.take_if(|_| stay.is_none());
        if stay.is_some() && self.client.is_none() && start >= self.next_start {
            (self.starts, self.saved) = (self.starts + 1, self.work[1]);
            let works_from = start + self.random.random_range(0.0..60.0);
            self.client = Some(Client { number: self.starts, percent: caps[1], works_from });
        }
        self.at += WINDOW_SECONDS;
        let contended = stay.filter(|_| self.client.as_ref().is_some_and(|own| own.works_from <= start));
        let (stay, percent) =
            (contended.map(|own| &self.stays[own]), self.client.as_ref().map_or(100.0, |own| own.percent));

        let (victim, curve, steps) = &mut self.victim;
        let (every, lasts, says) = self.checkpoints;
        let is_saving = start > every && start % every < lasts;
        let shared = stay.map(|own| own.pair.slowdowns([caps[0], percent]));
        let slowdown = shared.map_or(curve.cost(caps[0]), |own| own[0]);
        let neighbours =
            stay.zip(shared).map(|(stay, own)| if is_saving { stay.pair.curves[1].cost(percent) } else { own[1] });
        let speeds = [if is_saving { 0.0 } else { 1.0 / slowdown }, neighbours.map_or(0.0, f64::recip)];
        self.work.iter_mut().zip(speeds).for_each(|(work, speed)| *work += speed * WINDOW_SECONDS);
        steps.advance(speeds[0], WINDOW_SECONDS, self.at);
        let mut said = Vec::from_iter(steps.last.take().map(|(at, count)| Said::Steps(at, count)));
        said.extend((is_saving && says && start % every < WINDOW_SECONDS).then_some(Said::Checkpoint(start)));

        let active = [
            (!is_saving).then_some((&*victim, caps[0], slowdown)),
            stay.zip(neighbours).map(|(own, by)| (&own.actor, percent, by)),
        ];
        // What slows a job stretches its kernels, and not the time between them.
        let union = |of: fn(&Actor, f64, f64) -> f64| {
            let each = active.iter().flatten().map(|&(own, cap, by)| of(own, cap / 100.0, 1.0 - (1.0 - own.busy) / by));
            1.0 - each.map(|own| 1.0 - own).product::<f64>()
        };
        let mut gauges = Gauges {
            busy: union(|_, _, busy| busy),
            sm: union(|own, cap, busy| busy * own.per_busy[0].min(cap)),
            dram: union(|own, _, _| own.busy * own.per_busy[1]),
            power: 0.15 + 0.75 * union(|own, cap, _| own.per_busy[3] * cap.sqrt()),
            clock_mhz: 1_980.0,
            cores: 1.0,
            ..Gauges::default()
        };
        gauges.each().into_iter().take(5).for_each(|own| *own = (*own * self.random.random_range(0.96..1.04)).min(1.0));
        let seen = |process, said, slowdown| Seen {
            process,
            memory_bytes: MEMORY_BYTES,
            gauges,
            said,
            slowdown,
            ..Seen::default()
        };
        let neighbour = self.client.as_ref().map(|own| seen(own.number, Vec::new(), neighbours.unwrap_or(1.0)));
        Round { seen: [Some(seen(0, said, slowdown)), neighbour], contended, percent }
    }
}
