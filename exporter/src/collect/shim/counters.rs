//! Turns successive copies of a counter page into what has happened between them.
//!
//! A tenant can write anything on its page. A copy that does not follow from the one before counts for nothing, and the
//! count starts again from it. So one bad word costs one report, and can never become a huge figure.

use gpuledger_node::input::launches::{Tick, Timing};
use gpuledger_node::input::limits::{MAX_KERNEL_NS, MAX_REPORTED_LAUNCHES};
use gpuledger_shim_pages::counters::{self, MIX_BUCKETS, RING_TICKS, TICK_WORDS};

pub(super) const WORD_BYTES: usize = size_of::<u64>();
/// No process launches faster than this, even on a driver that does nothing.
const MIN_LAUNCH_NS: u64 = 5;
/// A page's counts may be this much ahead of the clock, since a process's start is known only roughly.
const SLACK_NS: u64 = 1_000_000_000;
/// No shim ticks faster than this on average, apart from a few ticks in a row.
const MIN_TICK_NS: u64 = 1_000_000;
const MAX_TICKS_IN_A_ROW: u64 = 32;
/// An older tick says nothing about the present.
const MAX_TICK_AGE_NS: u64 = 60_000_000_000;

/// A copy of a counter page, which its shim may have been writing to meanwhile.
pub(super) struct Snapshot {
    /// The number of ticks that had been written before the copy was made.
    pub written_before: u64,
    pub words: Vec<[u8; WORD_BYTES]>,
    /// That number after the copy was made.
    pub written_after: u64,
}

impl Snapshot {
    pub fn word(&self, index: usize) -> u64 {
        u64::from_ne_bytes(self.words[index])
    }

    fn mix(&self) -> [u64; MIX_BUCKETS] {
        std::array::from_fn(|bucket| self.word(counters::MIX + bucket))
    }

    fn tick(&self, number: u64) -> counters::Tick {
        let start = counters::RING + (number % RING_TICKS as u64) as usize * TICK_WORDS;
        counters::Tick::decode(std::array::from_fn(|offset| self.word(start + offset)))
    }

    /// Returns the number of the oldest tick whose slot was not written again while the copy was made.
    fn oldest_whole_tick(&self) -> u64 {
        self.written_after.saturating_sub(RING_TICKS as u64 - 1)
    }
}

/// What is wrong with a copy of a page.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("a count has gone back")]
    WentBack,
    #[error("a count is more than the time allows")]
    Absurd,
    #[error("a tick is older than the one before")]
    OutOfOrder,
    #[error("a tick is in the future")]
    InTheFuture,
}

/// What a process has done between two copies of its page.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Gain {
    pub launches: u64,
    pub mix: Vec<(u8, u64)>,
    pub ticks: Vec<Tick>,
}

/// How far one page has been counted.
pub(super) struct CounterReader {
    read_at_ns: u64,
    launches: u64,
    mix: [u64; MIX_BUCKETS],
    next_tick: u64,
    /// The tick that the next one's counts start from. Without one, the next tick only takes this place.
    last_tick: Option<counters::Tick>,
    /// No tick from before this uptime is passed on, so a count that starts again cannot go back in time.
    began_at_ns: u64,
}

fn increase(earlier: u64, later: u64, most: u64) -> Result<u64, Fault> {
    let increase = later.checked_sub(earlier).ok_or(Fault::WentBack)?;
    if increase > most { Err(Fault::Absurd) } else { Ok(increase) }
}

fn most_launches(elapsed_ns: u64) -> u64 {
    (elapsed_ns.saturating_add(SLACK_NS) / MIN_LAUNCH_NS).min(MAX_REPORTED_LAUNCHES)
}

/// Returns the tick with its counts since `earlier`.
fn difference(earlier: &counters::Tick, tick: &counters::Tick) -> Result<Tick, Fault> {
    tick.at_ns.checked_sub(earlier.at_ns).ok_or(Fault::OutOfOrder)?;
    if tick.timing.is_some_and(|timing| timing.duration_ns > MAX_KERNEL_NS) {
        return Err(Fault::Absurd);
    }
    // A burst is added when it ends, so these can be much more than the time between the two ticks would allow.
    let count = |earlier, later, most| Ok(u32::try_from(increase(earlier, later, most)?).unwrap_or(u32::MAX));
    let launches = |earlier, later| count(earlier, later, most_launches(tick.at_ns));
    let micros = |earlier_ns: u64, later_ns: u64| count(earlier_ns / 1_000, later_ns / 1_000, MAX_KERNEL_NS / 1_000);
    Ok(Tick {
        at_us: (tick.at_ns / 1_000) as i64,
        launches: launches(earlier.launches, tick.launches)?,
        burst_us: micros(earlier.burst_ns, tick.burst_ns)?,
        burst_launches: launches(earlier.burst_launches, tick.burst_launches)?,
        held_us: micros(earlier.held_ns, tick.held_ns)?,
        is_outstanding: tick.is_outstanding,
        timing: tick.timing.map(|timing| Timing { key: timing.key, duration_ns: timing.duration_ns }),
    })
}

impl CounterReader {
    /// Counts all that is on the page of a process that started at this uptime.
    pub fn from_start(started_ns: u64) -> CounterReader {
        let last_tick = Some(counters::Tick::default());
        CounterReader {
            read_at_ns: started_ns,
            launches: 0,
            mix: [0; MIX_BUCKETS],
            next_tick: 0,
            last_tick,
            began_at_ns: 0,
        }
    }

    /// Counts only what is added after this copy.
    pub fn from_now(snapshot: &Snapshot, now_ns: u64) -> CounterReader {
        CounterReader {
            read_at_ns: now_ns,
            launches: snapshot.word(counters::LAUNCHES),
            mix: snapshot.mix(),
            next_tick: snapshot.written_before,
            last_tick: None,
            began_at_ns: now_ns,
        }
    }

    /// Returns what has been added. The clock read `now_ns` after the copy was made. Ticks after `until_ns` are left
    /// for the next call.
    pub fn advance(&mut self, snapshot: &Snapshot, until_ns: u64, now_ns: u64) -> Result<Gain, Fault> {
        let gain = self.try_advance(snapshot, until_ns, now_ns);
        if gain.is_err() {
            *self = CounterReader::from_now(snapshot, now_ns);
        }
        gain
    }

    fn try_advance(&mut self, snapshot: &Snapshot, until_ns: u64, now_ns: u64) -> Result<Gain, Fault> {
        let elapsed_ns = now_ns.saturating_sub(self.read_at_ns);
        let most = most_launches(elapsed_ns);
        let launches = increase(self.launches, snapshot.word(counters::LAUNCHES), most)?;
        let mut mix = Vec::new();
        for (bucket, (earlier, later)) in self.mix.into_iter().zip(snapshot.mix()).enumerate() {
            mix.push((bucket as u8, increase(earlier, later, most)?));
        }
        mix.retain(|&(_, launches)| launches > 0);
        increase(self.next_tick, snapshot.written_before, elapsed_ns / MIN_TICK_NS + MAX_TICKS_IN_A_ROW)?;
        let ticks = self.take_ticks(snapshot, until_ns, now_ns)?;

        self.read_at_ns = until_ns;
        self.launches += launches;
        self.mix = snapshot.mix();
        Ok(Gain { launches, mix, ticks })
    }

    fn take_ticks(&mut self, snapshot: &Snapshot, until_ns: u64, now_ns: u64) -> Result<Vec<Tick>, Fault> {
        snapshot.written_after.checked_sub(snapshot.written_before).ok_or(Fault::WentBack)?;
        let first = self.next_tick.max(snapshot.oldest_whole_tick()).min(snapshot.written_before);
        if self.next_tick == 0 && first > 0 {
            // The first tick that is left would otherwise be given all that the process has ever done.
            self.last_tick = None;
        }
        self.next_tick = first;

        let mut ticks = Vec::new();
        for number in first..snapshot.written_before {
            let tick = snapshot.tick(number);
            if tick.at_ns > now_ns {
                return Err(Fault::InTheFuture);
            }
            if tick.at_ns > until_ns {
                break;
            }
            if let Some(earlier) = self.last_tick.replace(tick) {
                let counted = difference(&earlier, &tick)?;
                if tick.at_ns >= self.began_at_ns.max(until_ns.saturating_sub(MAX_TICK_AGE_NS)) {
                    ticks.push(counted);
                }
            }
            self.next_tick = number + 1;
        }
        Ok(ticks)
    }
}
