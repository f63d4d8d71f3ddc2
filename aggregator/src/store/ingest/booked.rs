//! Each device's booked time. No moment is booked twice, whoever sends it under whatever name.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use duckdb::Connection;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Basis, Measure};
use gpuledger_model::usage::span::Span;
use strum::VariantArray;

use crate::store::staging::stage;
use crate::store::{StoreError, rows};

/// Stretches that neither overlap nor touch, by their start: their end and their board energy.
type Stretches = BTreeMap<Timestamp, (Timestamp, u64)>;

pub(super) struct Bookings {
    devices: HashMap<GpuUuid, Stretches>,
    /// The starts of those that were loaded.
    stored: Vec<(GpuUuid, Timestamp)>,
}

impl Bookings {
    pub fn load<'a>(connection: &Connection, spans: impl Iterator<Item = &'a Span>) -> Result<Bookings, StoreError> {
        let mut earliest: HashMap<&str, i64> = HashMap::new();
        for span in spans {
            let from_ms = earliest.entry(span.device.uuid.as_str()).or_insert(span.start.0);
            *from_ms = span.start.0.min(*from_ms);
        }
        stage(connection, "arrived_device (gpu_uuid VARCHAR, from_ms BIGINT)", earliest)?;
        let mut devices: HashMap<GpuUuid, Stretches> = HashMap::new();
        // Those that the spans could overlap or extend.
        let sql = "SELECT gpu_uuid, start_ms, end_ms, board_energy_mj FROM booked JOIN arrived_device USING (gpu_uuid)
                   WHERE end_ms >= from_ms";
        let stored = rows(connection, sql, |row| {
            let (uuid, start) = (GpuUuid::new(&row.get::<_, String>(0)?), Timestamp(row.get(1)?));
            devices.entry(uuid.clone()).or_default().insert(start, (Timestamp(row.get(2)?), row.get(3)?));
            Ok((uuid, start))
        })?;
        Ok(Bookings { devices, stored })
    }

    /// Books as much of each span as is free. Returns that with the span's position, and what was not, in words.
    pub fn book<'a>(&mut self, spans: &'a [Span]) -> (Vec<(usize, Cow<'a, Span>)>, Option<String>) {
        let (mut booked, mut overlap_ms, mut first_overlap) = (Vec::with_capacity(spans.len()), 0, None);
        for (position, span) in spans.iter().enumerate() {
            let stretches = self.devices.entry(span.device.uuid.clone()).or_default();
            if stretches.range(..span.end).next_back().is_none_or(|(_, (end, _))| *end <= span.start) {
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
        (booked, overlap)
    }

    pub fn save(&self, connection: &Connection) -> Result<(), StoreError> {
        let stretches = self.devices.iter().flat_map(|(uuid, stretches)| {
            stretches.iter().map(move |(start, &(end, energy_mj))| (uuid.as_str(), start.0, Some(end.0), energy_mj))
        });
        let absorbed = self.stored.iter().filter(|(uuid, start)| !self.devices[uuid].contains_key(start));
        let all = stretches.chain(absorbed.map(|(uuid, start)| (uuid.as_str(), start.0, None, 0)));
        stage(connection, "stretch AS FROM booked LIMIT 0", all)?;
        Ok(connection.execute_batch(
            "MERGE INTO booked USING stretch USING (gpu_uuid, start_ms)
             WHEN MATCHED AND stretch.end_ms IS NULL THEN DELETE
             WHEN MATCHED THEN UPDATE SET end_ms = stretch.end_ms, board_energy_mj = stretch.board_energy_mj
             WHEN NOT MATCHED THEN INSERT",
        )?)
    }
}

/// The parts of `span` that no stretch covers, the latest first.
fn free_pieces(stretches: &Stretches, span: &Span) -> Vec<Span> {
    let (mut pieces, mut rest) = (Vec::new(), span.clone());
    for (&start, &(end, _)) in stretches.range(..span.end).rev().take_while(|(_, (end, _))| *end > span.start) {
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

/// A piece of a span is its pro-rata share, which nobody measured.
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

fn add(stretches: &mut Stretches, span: &Span) {
    let (end, later_mj) = stretches.remove(&span.end).unwrap_or((span.end, 0));
    let energy_mj = span.board_energy_mj.unwrap_or(0) + later_mj;
    match stretches.range_mut(..span.start).next_back().filter(|(_, (end, _))| *end == span.start) {
        Some((_, earlier)) => *earlier = (end, earlier.1 + energy_mj),
        None => drop(stretches.insert(span.start, (end, energy_mj))),
    }
}
