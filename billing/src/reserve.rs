//! Applies reservations hour by hour: what one hour leaves unused is lost.

use std::collections::{BTreeMap, HashMap};

use gpuledger_model::time::{HOUR_MS, Timestamp};

use super::exact::apportion;
use super::{Cell, HourlyUse, Period, Terms};

/// In part-milliseconds.
pub(super) struct Reserved {
    /// By cell: held time that is covered, or idle time that is paid for as unused reservation.
    pub covered: Vec<i128>,
    /// By reservation.
    pub fees: Vec<Fee>,
}

#[derive(Clone, Default)]
pub(super) struct Fee {
    /// By the start of the period.
    pub charged: BTreeMap<Timestamp, i128>,
    /// The held, idle and down time that it took, by cell.
    pub taken: BTreeMap<usize, i128>,
    pub used: i128,
    pub waived: i128,
}

/// `hours` are in order.
pub(super) fn reserve(terms: &Terms, periods: &[Period], cells: &[Cell], hours: &[HourlyUse]) -> Reserved {
    let reservations = &terms.config.reservations;
    let mut reserved = Reserved { covered: vec![0; cells.len()], fees: vec![Fee::default(); reservations.len()] };
    let by_hour: HashMap<i64, &[HourlyUse]> =
        hours.chunk_by(|a, b| a.hour == b.hour).map(|own| (own[0].hour, own)).collect();
    let concerned: Vec<Vec<usize>> = cells
        .iter()
        .map(|cell| (0..reservations.len()).filter(|&own| terms.concerns(&reservations[own], cell)).collect())
        .collect();

    for (hour, start) in (terms.range.start.0..terms.range.end.0).step_by(HOUR_MS as usize).enumerate() {
        let rows = by_hour.get(&(hour as i64)).copied().unwrap_or_default();
        let mut left: Vec<i128> = rows.iter().map(|row| row.held).collect();
        let mut rows_of = vec![Vec::new(); reservations.len()];
        for (index, row) in rows.iter().enumerate() {
            concerned[row.cell].iter().for_each(|&reservation| rows_of[reservation].push(index));
        }
        for ((reservation, fee), own) in reservations.iter().zip(&mut reserved.fees).zip(rows_of) {
            let until = reservation.until.into_iter().fold(Timestamp(start + HOUR_MS), Ord::min);
            let during = terms.elapsed([Some(reservation.from.max(Timestamp(start))), Some(until)]);
            let Some(period) = periods.iter().find(|own| own.all.contains(&during.start) && !during.is_empty()) else {
                continue;
            };
            let capacity = i128::from(reservation.parts.0) * i128::from(during.end - during.start);
            let mut unmet = capacity;
            let mut take = |wanted: fn(&Cell) -> bool| {
                let from: Vec<usize> = own.iter().copied().filter(|&index| wanted(&cells[rows[index].cell])).collect();
                let weights: Vec<i128> = from.iter().map(|&index| left[index]).collect();
                let taken = unmet.min(weights.iter().sum());
                for (index, piece) in from.into_iter().zip(apportion(taken, &weights)) {
                    left[index] -= piece;
                    reserved.covered[rows[index].cell] += piece;
                    *fee.taken.entry(rows[index].cell).or_default() += piece;
                }
                unmet -= taken;
                taken
            };
            fee.used += take(|cell| cell.tenant.is_some());
            take(Cell::is_idle);
            // What was neither used nor free to be used is waived, as far as devices were down.
            let waived = take(Cell::is_down);
            fee.waived += waived;
            *fee.charged.entry(period.all.start).or_default() += capacity - waived;
        }
    }
    reserved
}
