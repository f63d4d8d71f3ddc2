//! A span: one device over one interval, divided among its holders so that every GPU-second is counted once.
//!
//! The held time of a span's records adds up to exactly one device for the whole interval, and their energy to what
//! the board used. Splitting and merging spans preserves both sums, so every GPU-second is counted exactly once.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::record::{Basis, Measure, Record, Sharing};
use crate::ids::GpuUuid;
use crate::time::{QUARTER_MS, Timestamp};
use crate::units::{Parts, apportion};

/// This is far above any device's memory, and low enough that a day's sums fit in 64 bits.
pub const MAX_MEMORY_KIB: u64 = 1 << 34;
const MAX_ENERGY_MJ: u64 = 1 << 36;

/// A physical GPU and its model.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Device {
    pub uuid: GpuUuid,
    pub model: Arc<str>,
}

/// The records of one device from `start` until `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub device: Device,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The energy that the board used, over as much of the span as that is known for.
    pub board_energy_mj: Option<u64>,
    pub records: Vec<Record>,
}

/// The accounting rule that a span breaks.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpanError {
    #[error("its times are not in order, or not between the years 2000 and 2099")]
    Time,
    #[error("it crosses a quarter of an hour")]
    CrossesQuarter,
    #[error("its records hold {held} part-ms, where one device has {capacity}")]
    Unbalanced { held: u128, capacity: u64 },
    #[error("its records' energy does not add up to the board's")]
    Energy,
    #[error("its {0} is more than a device can have")]
    TooLarge(&'static str),
    #[error("a slice weighs nothing, or more than a device")]
    SliceWeight,
    #[error("its held time has the basis `imported`, or `reported` outside MPS, which a meter never gives")]
    Basis,
}

impl Span {
    pub fn duration_ms(&self) -> u64 {
        (self.end - self.start) as u64
    }

    /// Returns one device × the interval, in parts × milliseconds.
    pub fn capacity(&self) -> u64 {
        Parts::DEVICE.0 * self.duration_ms()
    }

    /// Checks the balance and the bounds that the ledger relies on.
    pub fn check(&self) -> Result<(), SpanError> {
        if self.start >= self.end || ![self.start, self.end].iter().all(|time| Timestamp::PLAUSIBLE.contains(time)) {
            return Err(SpanError::Time);
        }
        if self.end > self.quarter() + QUARTER_MS {
            return Err(SpanError::CrossesQuarter);
        }
        if self.records.iter().any(|record| !(1..=Parts::DEVICE.0).contains(&record.slice.weight.0)) {
            return Err(SpanError::SliceWeight);
        }
        let has_wrong_basis = |record: &Record| match record.held.basis {
            Basis::Imported => true,
            Basis::Reported => record.holder.sharing() != Some(Sharing::Mps),
            _ => false,
        };
        if self.records.iter().any(has_wrong_basis) {
            return Err(SpanError::Basis);
        }
        let held = self.records.iter().map(|record| u128::from(record.held.amount)).sum();
        if held != u128::from(self.capacity()) {
            return Err(SpanError::Unbalanced { held, capacity: self.capacity() });
        }
        for &measure in Measure::VARIANTS {
            let amounts = self.records.iter().filter_map(|record| record.figures.amount(measure));
            let total: u128 = amounts.map(u128::from).sum();
            let limit = match measure {
                Measure::Energy if total != self.board_energy_mj.unwrap_or(0).into() => return Err(SpanError::Energy),
                Measure::Energy => MAX_ENERGY_MJ,
                Measure::Memory => MAX_MEMORY_KIB * self.duration_ms(),
                _ => self.capacity(),
            };
            if total > limit.into() {
                return Err(SpanError::TooLarge(measure.amount_column()));
            }
        }
        if self.records.iter().any(|record| record.memory_peak_bytes > Some(MAX_MEMORY_KIB * 1_024)) {
            return Err(SpanError::TooLarge("memory_peak_bytes"));
        }
        Ok(())
    }

    /// Cuts the span at `at`, which lies strictly inside it, and returns the later piece. Figures are
    /// divided by time. Both pieces balance, and together they equal the span.
    #[must_use]
    pub fn split_off(&mut self, at: Timestamp) -> Span {
        let head_ms = (at - self.start) as u128;
        let whole_ms = u128::from(self.duration_ms());
        let head_of = |amount: u64| (u128::from(amount) * head_ms / whole_ms) as u64;
        let mut tail = Span { start: at, ..self.clone() };
        self.end = at;
        self.board_energy_mj = self.board_energy_mj.map(head_of);
        tail.board_energy_mj = tail.board_energy_mj.map(|energy| energy - head_of(energy));

        let weights = |amount_of: fn(&Record) -> u64| self.records.iter().map(amount_of).collect::<Vec<_>>();
        let held = apportion(self.capacity(), &weights(|record| record.held.amount));
        let energy = apportion(
            self.board_energy_mj.unwrap_or(0),
            &weights(|record| record.figures.amount(Measure::Energy).unwrap_or(0)),
        );
        for (index, (head, tail)) in self.records.iter_mut().zip(&mut tail.records).enumerate() {
            head.held.amount = held[index];
            tail.held.amount -= held[index];
            for &measure in Measure::VARIANTS {
                if let (Some(head), Some(tail)) = (&mut head.figures[measure], &mut tail.figures[measure]) {
                    head.amount = if measure == Measure::Energy { energy[index] } else { head_of(head.amount) };
                    tail.amount -= head.amount;
                }
            }
        }
        tail
    }

    fn quarter(&self) -> Timestamp {
        self.start.floor(QUARTER_MS)
    }

    fn continues_with(&self, next: &Span) -> bool {
        self.end == next.start && self.quarter() == next.quarter() && self.device == next.device
    }

    fn absorb(&mut self, next: Span) {
        self.end = next.end;
        if let Some(energy) = next.board_energy_mj {
            *self.board_energy_mj.get_or_insert(0) += energy;
        }
        for record in next.records {
            match self.records.iter_mut().find(|existing| existing.same_series(&record)) {
                Some(existing) => existing.add(&record),
                None => self.records.push(record),
            }
        }
    }
}

/// Merges spans into as few as possible: one for each device and unbroken part of a quarter of an hour.
#[derive(Debug, Default)]
pub struct SpanSet {
    spans: Vec<Span>,
    latest: HashMap<GpuUuid, usize>,
}

impl SpanSet {
    pub fn add(&mut self, mut span: Span) {
        while span.end > span.quarter() + QUARTER_MS {
            let rest = span.split_off(span.quarter() + QUARTER_MS);
            self.add_within_quarter(std::mem::replace(&mut span, rest));
        }
        self.add_within_quarter(span);
    }

    fn add_within_quarter(&mut self, span: Span) {
        match self.latest.get(&span.device.uuid).map(|&index| &mut self.spans[index]) {
            Some(latest) if latest.continues_with(&span) => latest.absorb(span),
            _ => {
                self.latest.insert(span.device.uuid.clone(), self.spans.len());
                self.spans.push(span);
            }
        }
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn take(&mut self) -> Vec<Span> {
        std::mem::take(self).spans
    }
}

impl Extend<Span> for SpanSet {
    fn extend<I: IntoIterator<Item = Span>>(&mut self, spans: I) {
        for span in spans {
            self.add(span);
        }
    }
}

pub fn record_count(spans: &[Span]) -> usize {
    spans.iter().map(|span| span.records.len()).sum()
}
