//! Applies reservations hour by hour.
//!
//! A reservation pays for a number of GPUs whether or not they are used, and what one hour leaves unused is lost. In
//! each hour it first covers its tenant's usage. What is left of it pays for idle time of the same GPUs, so that the
//! idle time is not charged again. What is still left is waived, as far as such GPUs were down. Reservations take
//! their turns in the order of the configuration, and all times are in part-milliseconds.

use std::collections::{BTreeMap, HashMap};

use gpuledger_model::time::{HOUR_MS, Timestamp};

use super::charge::Piece;
use crate::exact::apportion;
use crate::terms::{Cell, HourlyUse, Period, Terms, reservations_for};

/// What the reservations come to in a month.
pub(super) struct Reserved {
    /// For each cell, how much of its time the reservations took.
    pub covered_by_cell: Vec<i128>,
    /// The fee of each reservation.
    pub fees: Vec<Fee>,
}

/// The time that one reservation is charged for, and what became of it.
#[derive(Clone, Default)]
pub(super) struct Fee {
    /// The charged, used and waived time, by the start of the period.
    pub pieces: BTreeMap<Timestamp, Piece>,
    /// The held, idle and down time that the reservation took, by the index of the cell.
    pub taken_by_cell: BTreeMap<usize, i128>,
}

/// The time of one cell in one hour that no reservation has taken yet.
struct Available {
    cell: usize,
    part_ms: i128,
}

/// Applies all the reservations to a month. `hours` must be sorted by hour.
pub(super) fn apply(terms: &Terms, periods: &[Period], cells: &[Cell], hours: &[HourlyUse]) -> Reserved {
    let reservations = &terms.config.reservations;
    let rows_by_hour: HashMap<i64, &[HourlyUse]> =
        hours.chunk_by(|row, next| row.hour == next.hour).map(|rows| (rows[0].hour, rows)).collect();
    let reservations_by_cell: Vec<Vec<usize>> =
        cells.iter().map(|cell| reservations_for(terms.config, cell).collect()).collect();
    let mut fees = vec![Fee::default(); reservations.len()];

    let hour_starts = (terms.range.start.0..terms.range.end.0).step_by(HOUR_MS as usize).map(Timestamp);
    for (hour, hour_start) in (0..).zip(hour_starts) {
        let rows = rows_by_hour.get(&hour).copied().unwrap_or_default();
        let mut available: Vec<Available> =
            rows.iter().map(|row| Available { cell: row.cell, part_ms: row.held }).collect();
        let mut rows_by_reservation = vec![Vec::new(); reservations.len()];
        for (row_index, row) in rows.iter().enumerate() {
            for &reservation in &reservations_by_cell[row.cell] {
                rows_by_reservation[reservation].push(row_index);
            }
        }

        let hour_end = hour_start + HOUR_MS;
        for ((reservation, fee), matching_rows) in reservations.iter().zip(&mut fees).zip(rows_by_reservation) {
            let until = reservation.until.map_or(hour_end, |until| until.min(hour_end));
            let in_force = terms.elapsed(Some(reservation.from.max(hour_start)), Some(until));
            if in_force.is_empty() {
                continue;
            }
            let Some(period) = periods.iter().find(|period| period.range.contains(&in_force.start)) else { continue };

            let rows_where = |is_wanted: fn(&Cell) -> bool| -> Vec<usize> {
                matching_rows.iter().copied().filter(|&row| is_wanted(&cells[rows[row].cell])).collect()
            };
            let capacity = i128::from(reservation.parts.0) * i128::from(in_force.end - in_force.start);
            let used = fee.take(capacity, &rows_where(|cell| cell.tenant.is_some()), &mut available);
            let idle = fee.take(capacity - used, &rows_where(Cell::is_idle), &mut available);
            let waived = fee.take(capacity - used - idle, &rows_where(Cell::is_down), &mut available);

            let piece = fee.pieces.entry(period.range.start).or_default();
            piece.period = period.range.start;
            *piece.amount.get_or_insert(0) += capacity - waived;
            piece.reserved_part_ms += used;
            piece.waived_part_ms += waived;
        }
    }

    let mut covered_by_cell = vec![0; cells.len()];
    for (&cell, &time) in fees.iter().flat_map(|fee| &fee.taken_by_cell) {
        covered_by_cell[cell] += time;
    }
    Reserved { covered_by_cell, fees }
}

impl Fee {
    /// Takes up to `wanted` from these rows of `available`, in proportion to what each has, and returns what it took.
    fn take(&mut self, wanted: i128, rows: &[usize], available: &mut [Available]) -> i128 {
        let weights: Vec<i128> = rows.iter().map(|&row| available[row].part_ms).collect();
        let taken = wanted.min(weights.iter().sum());
        for (&row, share) in rows.iter().zip(apportion(taken, &weights)) {
            available[row].part_ms -= share;
            *self.taken_by_cell.entry(available[row].cell).or_default() += share;
        }
        taken
    }
}
