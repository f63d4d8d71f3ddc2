//! Turns successive readings of a device into spans of booked time.
//!
//! Each reading books the time since the one before it, divided as the newer reading shows. If the two are far apart,
//! or the exporter restarted between them, that time is a gap, and is booked only for those who were there on both
//! sides. The [`Timeline`] gives each span its dates, and the [`Checkpoint`] carries all of this over a restart.

mod gap;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;

use gpuledger_model::config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::{Basis, Figure, Measure, Record};
use gpuledger_model::usage::span::Span;
use serde::{Deserialize, Serialize};

use self::gap::Holding;
pub use self::timeline::Timeline;
use crate::attribute::{self, Share};
use crate::input::reading::{Board, Reading};
use crate::input::time::{Now, gap_ms};

/// No board draws this much power. A counter that implies more has given garbage.
const MAX_POWER_W: u64 = 10_000;

/// Books the time of all the devices of a node.
pub struct Meter {
    settings: config::Meter,
    checkpoint: Checkpoint,
    new_holder: bool,
}

/// All that the meter remembers, and so all that a restart needs in order to bridge its gap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    boot_id: Option<String>,
    timeline: Timeline,
    devices: BTreeMap<GpuUuid, LastSeen>,
    /// The last batch is damaged, and may have booked time beyond this checkpoint.
    #[serde(skip)]
    pub may_lag: bool,
}

impl Checkpoint {
    /// Returns whether its numbers are in the range that clocks and counters give, so that no sum of them overflows.
    fn is_plausible(&self) -> bool {
        let is_plausible = |last: &LastSeen| {
            (0..Timestamp::PLAUSIBLE.end.0).contains(&last.uptime_ms)
                && last.energy_mj.is_none_or(|(counter, _)| counter < u64::MAX / 2)
        };
        self.timeline.is_plausible() && self.devices.values().all(is_plausible)
    }

    fn latest_uptime_ms(&self) -> Option<i64> {
        self.devices.values().map(|last| last.uptime_ms).max()
    }

    /// Moves the checkpoint past a batch that was spooled after it, so that the batch's time is not booked again.
    fn advance_past(&mut self, spooled: &[Span]) {
        if let Some(first) = spooled.first()
            && let Some(saved_ms) = self.latest_uptime_ms()
        {
            let reached = self.timeline.time(saved_ms);
            // If the dates went back after the checkpoint, it cannot be told how much of the time since is booked.
            if spooled.last().is_some_and(|last| self.timeline.could_go_back(reached, last.end)) {
                self.boot_id = None;
            }
            self.timeline = self.timeline.having_booked(reached, first.start);
        }
        for span in spooled {
            let end_ms = self.timeline.uptime_ms(span.end);
            if let Some(last) = self.devices.get_mut(&span.device.uuid).filter(|last| last.uptime_ms < end_ms) {
                last.uptime_ms = end_ms;
                last.energy_mj = None;
            }
        }
    }
}

/// What the meter remembers of a device's last reading.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastSeen {
    uptime_ms: i64,
    lost: bool,
    /// The board's energy counter. It is estimated while the driver does not give it.
    energy_mj: Option<(u64, Basis)>,
    /// The counter's value before it fell. If its next move is back there, the fall was not a reset.
    #[serde(skip)]
    fell_from_mj: Option<u64>,
    holdings: Vec<Holding>,
    /// This is false once loaded from disk: however short a restart was, nobody watched it.
    #[serde(skip)]
    watched_since: bool,
}

impl Meter {
    pub fn new(settings: config::Meter, boot_id: Option<String>, now: Now) -> Self {
        Self {
            settings,
            new_holder: false,
            checkpoint: Checkpoint {
                boot_id,
                timeline: Timeline::new(now, None),
                devices: BTreeMap::new(),
                may_lag: false,
            },
        }
    }

    /// Goes on from an earlier run. `spooled` is that run's last batch, which is ahead of `saved` if the run died
    /// between writing the two. Time is bridged only within one boot, so clearing `boot_id` rules bridging out.
    pub fn resume(&mut self, mut saved: Checkpoint, spooled: &[Span], now: Now) {
        if !saved.is_plausible() {
            return;
        }
        saved.advance_past(spooled);
        // Time that may be booked already is bridged only under the same dates, by which the ledger recognises it.
        if saved.may_lag && saved.timeline.after_large_step(now).is_some() {
            saved.boot_id = None;
        }

        let latest_ms = saved.latest_uptime_ms();
        if saved.boot_id.is_some() && saved.boot_id == self.checkpoint.boot_id && latest_ms <= Some(now.uptime_ms) {
            if !std::mem::take(&mut saved.may_lag) {
                saved.timeline = saved.timeline.caught_up(now);
            }
            self.checkpoint = saved;
        } else if let Some(latest_ms) = latest_ms {
            self.checkpoint.timeline = saved.timeline.after_reboot(latest_ms, now);
        }
    }

    pub fn set_settings(&mut self, settings: config::Meter) {
        self.settings = settings;
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Returns whether a process or a claim has appeared since the last call. Only a saved checkpoint lets it be bridged.
    pub fn take_new_holder(&mut self) -> bool {
        std::mem::take(&mut self.new_holder)
    }

    pub fn timeline(&self) -> &Timeline {
        &self.checkpoint.timeline
    }

    pub fn set_timeline(&mut self, timeline: Timeline) {
        self.checkpoint.timeline = timeline;
    }

    /// Books the time since the device's last reading. The first reading only starts the count.
    pub fn observe(&mut self, reading: &Reading) -> Option<Span> {
        self.observe_divided(reading, attribute::divide_reading(reading, &self.settings))
    }

    /// Does what [`Meter::observe`] does, for a reading that has been divided into `shares` already.
    pub fn observe_divided(&mut self, reading: &Reading, mut shares: Vec<Share>) -> Option<Span> {
        let devices = &mut self.checkpoint.devices;
        let end = self.checkpoint.timeline.time(reading.uptime_ms);
        // While the clock is unset nothing can be dated. That time becomes a gap, and is bridged later.
        let too_soon = |last: &LastSeen| last.uptime_ms >= reading.uptime_ms || !Timestamp::PLAUSIBLE.contains(&end);
        if devices.get(&reading.device.uuid).is_some_and(too_soon) {
            return None;
        }
        let board = reading.board.as_ref();
        let last = devices.remove(&reading.device.uuid);
        let seen = devices.entry(reading.device.uuid.clone()).or_insert(LastSeen {
            uptime_ms: reading.uptime_ms,
            lost: board.is_none(),
            energy_mj: board.and_then(|board| Some((board.energy_mj?, Basis::Measured))),
            fell_from_mj: None,
            holdings: gap::holdings(&shares),
            watched_since: true,
        });
        let last = last?;
        self.new_holder |= gap::has_new_holder(&last.holdings, &seen.holdings);

        let elapsed_ms = reading.uptime_ms - last.uptime_ms;
        let watched = last.watched_since && elapsed_ms <= gap_ms(&self.settings);
        let stayed_lost = last.lost && board.is_none();
        if !watched && !stayed_lost {
            shares = gap::bridge(&last.holdings, &shares);
        }
        let energy = board.and_then(|board| energy_since(&last, board, elapsed_ms as u64, watched));
        seen.fell_from_mj = match (last.energy_mj, seen.energy_mj) {
            (Some((earlier, Basis::Measured)), Some((counter, _))) if counter < earlier => Some(earlier),
            // The counter goes on from where it fell to, so the fall was a reset.
            (Some((earlier, _)), Some((counter, _))) if counter > earlier => None,
            (_, counter) => last.fell_from_mj.filter(|&mark| counter.is_none_or(|(counter, _)| counter < mark)),
        };
        // One missed reading of the counter loses nothing: the next books what the estimate left over.
        if seen.energy_mj.is_none() && board.is_some() {
            let booked_mj = energy.map_or(0, |energy| energy.amount);
            seen.energy_mj = last.energy_mj.map(|(counter, _)| (counter + booked_mj, Basis::Estimated));
        }
        Some(book(reading, shares, end + -elapsed_ms, end, energy))
    }
}

/// Returns the energy that the board used. That is unknown if its counter falls, which is a reset, or leaps back from a fall.
fn energy_since(last: &LastSeen, board: &Board, elapsed_ms: u64, watched: bool) -> Option<Figure> {
    let figure = match board.energy_mj {
        Some(counter) if last.fell_from_mj.is_some_and(|mark| counter >= mark) => return None,
        Some(counter) => {
            let (earlier, basis) = last.energy_mj?;
            Figure { amount: counter.checked_sub(earlier)?, basis }
        }
        None if watched => Figure { amount: u64::from(board.power_mw?) * elapsed_ms / 1_000, basis: Basis::Estimated },
        None => return None,
    };
    // The counter moves in steps, so a short interval may hold a little more than its due.
    (figure.amount <= MAX_POWER_W * (elapsed_ms + 1_000)).then_some(figure)
}

fn book(reading: &Reading, shares: Vec<Share>, start: Timestamp, end: Timestamp, energy: Option<Figure>) -> Span {
    let elapsed_ms = (end - start) as u64;
    let parts: Vec<u64> = shares.iter().map(|share| share.parts.0).collect();
    let energies = apportion(energy.map_or(0, |energy| energy.amount), &parts);
    let records = shares.into_iter().zip(energies).map(|(share, energy_mj)| {
        let over_time = |figure: Figure| Figure { amount: figure.amount * elapsed_ms, ..figure };
        let held = over_time(Figure { amount: share.parts.0, basis: share.basis });
        let mut record = Record::new(share.holder, share.slice, held);
        for measure in Measure::ACTIVITY {
            record.figures[measure] = share.activity[measure].map(over_time);
        }
        // The board has one counter. Any split of it is a model.
        record.figures[Measure::Energy] = energy.map(|board| Figure {
            amount: energy_mj,
            basis: if share.parts == Parts::DEVICE { board.basis } else { Basis::Estimated },
        });
        record.figures[Measure::Memory] =
            share.memory_bytes.map(|bytes| over_time(Figure { amount: bytes / 1_024, basis: Basis::Measured }));
        record.memory_peak_bytes = share.memory_bytes;
        record
    });
    let board_energy_mj = energy.map(|energy| energy.amount);
    Span { device: reading.device.clone(), start, end, board_energy_mj, records: records.collect() }
}
