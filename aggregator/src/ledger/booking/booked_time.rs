//! Each device's booked time. No moment is booked twice, whoever sends it and under whatever name.

use std::borrow::Cow;
use std::collections::HashMap;

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Basis, Measure};
use gpuledger_model::usage::span::Span;
use strum::VariantArray;

use crate::store::batches::{Stretch, Stretches};
use crate::store::{StoreError, Transaction};

/// The stretches of booked time that concern one group of batches.
pub(super) struct BookedTime {
    devices: HashMap<GpuUuid, Stretches>,
    /// The starts of the stretches that were loaded from the store.
    stored: Vec<(GpuUuid, Timestamp)>,
}

/// What came of booking one batch's spans.
pub(super) struct Booking<'a> {
    /// The spans and pieces of spans that were booked, each with the position of its span in the batch.
    pub booked: Vec<(usize, Cow<'a, Span>)>,
    /// A description of the time that was booked already, if there was any.
    pub overlap: Option<String>,
}

impl BookedTime {
    pub fn load<'a>(transaction: Transaction, spans: impl Iterator<Item = &'a Span>) -> Result<BookedTime, StoreError> {
        let devices = transaction.stretches_near(spans)?;
        let stored =
            devices.iter().flat_map(|(uuid, stretches)| stretches.keys().map(|&start| (uuid.clone(), start))).collect();
        Ok(BookedTime { devices, stored })
    }

    /// Books as much of each span as is free.
    pub fn book<'a>(&mut self, spans: &'a [Span]) -> Booking<'a> {
        let mut booked = Vec::with_capacity(spans.len());
        let mut overlap_ms = 0;
        let mut first_overlap = None;
        for (position, span) in spans.iter().enumerate() {
            let stretches = self.devices.entry(span.device.uuid.clone()).or_default();
            if stretches.range(..span.end).next_back().is_none_or(|(_, stretch)| stretch.end <= span.start) {
                add(stretches, span);
                booked.push((position, Cow::Borrowed(span)));
                continue;
            }

            let pieces = free_pieces(stretches, span);
            overlap_ms += span.duration_ms() - pieces.iter().map(Span::duration_ms).sum::<u64>();
            first_overlap.get_or_insert(span);
            for mut piece in pieces {
                mark_estimated(&mut piece);
                add(stretches, &piece);
                booked.push((position, Cow::Owned(piece)));
            }
        }

        let overlap = first_overlap.map(|span| {
            format!(
                "{:.3} GPU-seconds were booked already, the first on {} around {}; do two exporters meter it?",
                overlap_ms as f64 / 1e3,
                span.device.uuid,
                span.start
            )
        });
        Booking { booked, overlap }
    }

    pub fn save(&self, transaction: Transaction) -> Result<(), StoreError> {
        // A stretch whose start has gone was joined to an earlier one.
        let absorbed = self.stored.iter().filter(|(uuid, start)| !self.devices[uuid].contains_key(start));
        transaction.save_stretches(&self.devices, absorbed)
    }
}

/// Returns the parts of `span` that no stretch covers, the latest first.
fn free_pieces(stretches: &Stretches, span: &Span) -> Vec<Span> {
    let mut pieces = Vec::new();
    let mut rest = span.clone();
    for (&start, &Stretch { end, .. }) in
        stretches.range(..span.end).rev().take_while(|(_, stretch)| stretch.end > span.start)
    {
        if end < rest.end {
            pieces.push(rest.split_off(end));
        }
        if start <= rest.start {
            return pieces;
        }
        drop(rest.split_off(start));
    }
    pieces.push(rest);
    pieces
}

/// Marks a piece's figures as estimated. They are a pro-rata share of its span's, which nobody measured.
fn mark_estimated(piece: &mut Span) {
    for record in &mut piece.records {
        if record.held.basis != Basis::Bridged {
            record.held.basis = Basis::Estimated;
        }
        for &measure in Measure::VARIANTS {
            if let Some(figure) = &mut record.figures[measure] {
                figure.basis = Basis::Estimated;
            }
        }
    }
}

/// Adds a span whose time is free, and joins it to the stretches that it touches.
fn add(stretches: &mut Stretches, span: &Span) {
    let mut joined = Stretch { end: span.end, board_energy_mj: span.board_energy_mj.unwrap_or(0) };
    if let Some(later) = stretches.remove(&span.end) {
        joined.end = later.end;
        joined.board_energy_mj += later.board_energy_mj;
    }
    match stretches.range_mut(..span.start).next_back() {
        Some((_, earlier)) if earlier.end == span.start => {
            earlier.end = joined.end;
            earlier.board_energy_mj += joined.board_energy_mj;
        }
        _ => {
            stretches.insert(span.start, joined);
        }
    }
}
