//! The sums that the caller has made, and the checks that they fit the plan.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gpuledger_model::time::{HOUR_MS, Month};
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::Basis;
use serde::Deserialize;

use super::PriceError;
use super::ledger::MonthToPrice;
use crate::pricing::{BalanceRow, PricedMonth, price};
use crate::statement::STATES;
use crate::terms::{Cell, HourlyUse, Period};

/// The sums that are taken. The limit is far above what a million GPUs hold in a month, and far below an overflow.
const VALID_SUMS: RangeInclusive<i128> = 0..=10_i128.pow(25);

/// One aggregator's usage, grouped as its plan says.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LedgerUsage {
    /// The sums of each month, with one for each of its passes.
    months: BTreeMap<Month, Vec<PassUsage>>,
    /// The devices' time in service in the statement's month. It is needed only while that month is open.
    pub service: Option<ServiceTime>,
}

/// The sums of one pass over a month.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PassUsage {
    /// A tie in rounding goes to the earlier cell, so these must be in the order of `queries/steps/owned_usage.sql`.
    cells: Vec<Cell>,
    /// The time in each hour of the cells that `reserved-cells` named.
    hours: Vec<HourlyUse>,
}

/// The time for which devices were in service, summed over the devices.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServiceTime {
    /// The time that the ledger has records for.
    booked_ms: u64,
    /// The time for which a device's node sent nothing.
    silent_ms: u64,
    /// Whether any of the devices is simulated.
    simulated: bool,
}

impl LedgerUsage {
    /// Takes out the sums of a month, and prices them once for each of its passes.
    pub fn price(&mut self, aggregator: &str, month: &MonthToPrice) -> Result<Vec<PricedMonth>, PriceError> {
        let invalid = |cause: String| {
            PriceError::Invalid(format!("in the usage of {aggregator} for {}, {cause}", month.terms.month))
        };
        let passes = self.months.remove(&month.terms.month).unwrap_or_default();
        if passes.len() != month.passes.len() {
            let cause = format!("the number of passes is {}, and the plan has {}", passes.len(), month.passes.len());
            return Err(invalid(cause));
        }

        let periods = month.periods();
        let hours_in_month = (month.terms.range.end - month.terms.range.start + HOUR_MS - 1) / HOUR_MS;
        let mut priced = Vec::new();
        for PassUsage { cells, mut hours } in passes {
            for (index, cell) in cells.iter().enumerate() {
                check_cell(cell, &periods).map_err(|cause| invalid(format!("cell {index} {cause}")))?;
            }
            check_hours(&hours, &cells, hours_in_month).map_err(invalid)?;
            hours.sort_by_key(|row| (row.hour, row.cell));
            priced.push(price(&month.terms, &periods, cells, &hours));
        }
        Ok(priced)
    }

    /// Returns a month whose sums have not been taken out, and so would be left out of the bill.
    pub fn unpriced_month(&self) -> Option<Month> {
        self.months.keys().next().copied()
    }
}

fn check_cell(cell: &Cell, periods: &[Period]) -> Result<(), String> {
    if !STATES.contains(&cell.state.as_str()) {
        return Err(format!("has the unknown state {:?}", cell.state));
    }
    if cell.tenant.is_some() && cell.state != "held" {
        return Err(format!("has a tenant, but is {}", cell.state));
    }
    if !periods.iter().any(|period| period.range.start == cell.period) {
        return Err(format!("has the period {}, which is not the start of a planned period", cell.period.0));
    }
    let optional_sums = [cell.active, cell.energy_mj, cell.memory_kib_ms].map(Option::unwrap_or_default);
    let mut sums = [cell.slice_parts, cell.held, cell.larger].into_iter().chain(optional_sums);
    match sums.find(|sum| !VALID_SUMS.contains(sum)) {
        Some(sum) => Err(format!("has the sum {sum}, which is negative or too large")),
        None => Ok(()),
    }
}

fn check_hours(hours: &[HourlyUse], cells: &[Cell], hours_in_month: i64) -> Result<(), String> {
    let mut remaining: Vec<i128> = cells.iter().map(|cell| cell.held).collect();
    for HourlyUse { hour, cell, held } in hours {
        if !(0..hours_in_month).contains(hour) {
            return Err(format!("hour {hour} is outside the month"));
        }
        let Some(remaining) = remaining.get_mut(*cell) else {
            return Err(format!("hour {hour} names cell {cell}, which does not exist"));
        };
        if !(0..=*remaining).contains(held) {
            return Err(format!("the hours of cell {cell} are negative, or add up to more than the cell"));
        }
        *remaining -= held;
    }
    Ok(())
}

impl ServiceTime {
    /// Returns the balance of all the metered devices together, which is all that the coverage needs.
    pub fn balance(&self, cells: &[Cell]) -> BalanceRow {
        let device_parts = i128::from(Parts::DEVICE.0);
        let silent_part_ms = i128::from(self.silent_ms) * device_parts;
        let time_in = |state: &str| {
            let metered = cells.iter().filter(|cell| cell.state == state && cell.basis != Basis::Imported);
            let recorded: i128 = metered.map(|cell| cell.held).sum();
            if state == "unobserved" { recorded + silent_part_ms } else { recorded }
        };
        BalanceRow {
            model: String::new(),
            gpus: 0,
            simulated: self.simulated,
            capacity_part_ms: i128::from(self.booked_ms) * device_parts + silent_part_ms,
            part_ms: STATES.map(time_in),
            energy_mj: None,
        }
    }
}
