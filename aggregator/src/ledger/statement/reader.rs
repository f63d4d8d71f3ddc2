//! Reads a month's usage from the store and has it priced.
//!
//! The reader takes the store's steps for a month, which [`crate::store::month`] explains, and makes two choices on the
//! way. It reads cohorts when nothing tells their jobs apart, because they are far fewer than workloads. When it must
//! read single workloads, it takes a large fleet's month a few days at a time, so that memory does not grow with the
//! fleet. Neither choice changes the result.

use std::ops::Range;
use std::slice;

use gpuledger_billing::{Period, PricedMonth, Terms};
use gpuledger_model::config::BillBy;
use gpuledger_model::time::Timestamp;

use super::payers::{job_payer, workload_payer};
use crate::store::cohorts::PER_JOB_ATTRIBUTES;
use crate::store::month::{BillingPeriods, FleetTime, OwnedUsage, Piece, Pieces, PlaceUsage, Reassignments, Rollups};
use crate::store::{StoreError, Transaction};

/// The memory that the steps need for one workload's day, over all their tables and sorts.
const BYTES_PER_ROW: u64 = 3_500;

/// How finely the caller will look at the month.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::ledger) enum Depth {
    /// It needs only the statement's lines.
    Lines,
    /// It needs the statement's lines, day by day.
    Days,
    /// It needs single workloads and devices, which takes far longer.
    Workloads,
    /// It needs single workloads and devices, day by day.
    Detail,
}

/// One month that is being read.
pub(in crate::ledger) struct MonthReader<'a, 't> {
    transaction: Transaction<'t>,
    terms: &'a Terms<'a>,
    periods: Vec<Period>,
    staged_periods: BillingPeriods<'t>,
    reassignments: Reassignments,
    /// The parts in which single workloads are read. If there are several, each is some whole days.
    parts: Vec<Range<Timestamp>>,
    /// The rollups from which the lines are found most quickly.
    rollups_for_lines: Rollups,
    /// The whole month's workloads, if the last pass has left them in the store. The next pass uses them again.
    loaded: Option<(OwnedUsage<'t>, PlaceUsage<'t>)>,
}

/// What a pass over the whole month leaves.
pub(in crate::ledger) struct Pass<'t> {
    cell_count: usize,
    pub place_usage: PlaceUsage<'t>,
}

impl<'a, 't> MonthReader<'a, 't> {
    pub fn new(
        transaction: Transaction<'t>,
        terms: &'a Terms<'a>,
        depth: Depth,
        reassignments: Reassignments,
    ) -> Result<Self, StoreError> {
        let cohorts_suffice = cohorts_suffice(transaction, terms)?;
        let only_cohorts = cohorts_suffice && matches!(depth, Depth::Lines | Depth::Days);
        let part_count = if only_cohorts { 1 } else { count_parts(transaction, terms)? };
        // If the workloads have to be read anyway and fit in one part, the lines come from that same reading.
        let by_cohort = only_cohorts || (cohorts_suffice && part_count > 1);

        let periods = terms.periods(matches!(depth, Depth::Days | Depth::Detail) || part_count > 1);
        Ok(MonthReader {
            transaction,
            terms,
            staged_periods: transaction.stage_periods(&periods)?,
            reassignments,
            parts: divide_into_parts(&periods, part_count),
            periods,
            rollups_for_lines: if by_cohort { Rollups::Cohorts } else { Rollups::Workloads },
            loaded: None,
        })
    }

    /// Calls `work` with the usage of each part of the month. Both kinds of rollups give cells the same numbers.
    pub fn for_each_part(
        &mut self,
        rollups: Rollups,
        mut work: impl FnMut(&OwnedUsage<'t>) -> Result<(), StoreError>,
    ) -> Result<Pass<'t>, StoreError> {
        if rollups == Rollups::Workloads
            && let Some((usage, place_usage)) = &self.loaded
        {
            work(usage)?;
            return Ok(Pass { cell_count: usage.next_cell()?, place_usage: *place_usage });
        }
        self.loaded = None;

        let terms = self.terms;
        let parts = match rollups {
            Rollups::Cohorts => slice::from_ref(&terms.range),
            Rollups::Workloads => &self.parts,
        };
        let is_divided = parts.len() > 1;
        let mut cell_count = 0;
        let mut summed = None;
        for part in parts {
            let payers = self.staged_periods.usage(part, rollups)?.find_payers(
                terms.month,
                self.reassignments,
                |workload| workload_payer(terms.config, workload),
                |job| job_payer(&terms.config.tenants, job),
            )?;
            let usage = payers.owned_usage(cell_count)?;
            if is_divided {
                payers.discard()?;
            }
            let place_usage = usage.sum_by_place(summed)?;
            summed = Some(place_usage);

            work(&usage)?;
            cell_count = usage.next_cell()?;
            if is_divided {
                usage.discard()?;
            } else if rollups == Rollups::Workloads {
                self.loaded = Some((usage, place_usage));
            }
        }
        let place_usage = summed.ok_or_else(|| StoreError::unreadable(format!("{} has no days", terms.month)))?;
        Ok(Pass { cell_count, place_usage })
    }

    /// Prices the month's cells. Also returns the usage by place, for the fleet's balance.
    pub fn price(&mut self) -> Result<(PricedMonth, PlaceUsage<'t>), StoreError> {
        let terms = self.terms;
        let mut cells = Vec::new();
        let mut hours = Vec::new();
        let pass = self.for_each_part(self.rollups_for_lines, |usage| {
            let first = cells.len();
            cells.extend(usage.cells()?);
            if terms.has_reservation_fees() {
                // Reservations apply hour by hour.
                let reserved = (first..cells.len()).filter(|&number| terms.any_reservation_applies(&cells[number]));
                hours.extend(usage.hourly_use(reserved)?);
            }
            Ok(())
        })?;
        Ok((gpuledger_billing::price(terms, &self.periods, cells, &hours), pass.place_usage))
    }

    /// Stages the lines' costs, and calls `write` with them and each part's workloads. Returns the usage by place, which
    /// this reading has for each node.
    pub fn divide_costs(
        &mut self,
        priced: &PricedMonth,
        mut write: impl FnMut(&Pieces, &OwnedUsage) -> Result<(), StoreError>,
    ) -> Result<PlaceUsage<'t>, StoreError> {
        let month = self.terms.month;
        let pieces = priced.charges.iter().flat_map(|charge| {
            let line = charge.id(month);
            let key = &charge.key;
            charge.pieces.iter().zip(charge.piece_costs(&priced.cells)).map(move |(piece, cost_minor_units)| Piece {
                line: line.clone(),
                tenant: &key.tenant,
                kind: key.kind.into(),
                model: &key.model,
                profile: if key.profile.is_empty() { None } else { Some(&key.profile) },
                sharing: key.sharing.map(Into::into),
                measure: charge.measure(),
                period: piece.period,
                cell: piece.cell,
                cost_minor_units,
            })
        });
        let pieces = self.transaction.stage_pieces(month, pieces)?;

        let pass = self.for_each_part(Rollups::Workloads, |usage| write(&pieces, usage))?;
        if pass.cell_count != priced.cells.len() {
            return Err(StoreError::Database(format!(
                "the cohorts of {month} differ from its workloads; run `gpuledger verify`"
            )));
        }
        Ok(pass.place_usage)
    }

    /// Completes the usage by place with the time for which devices have been silent.
    pub fn fleet_time(&self, place_usage: PlaceUsage<'t>) -> Result<FleetTime<'t>, StoreError> {
        place_usage.with_silence(self.staged_periods, self.terms.now, self.terms.config.meter.overdue_after_ms())
    }
}

/// Returns whether nothing in the month's terms tells one job of a cohort from another.
fn cohorts_suffice(transaction: Transaction, terms: &Terms) -> Result<bool, StoreError> {
    let reassigned = transaction.has_reassignments(terms.month)?;
    let by_job = PER_JOB_ATTRIBUTES.iter().any(|attribute| terms.config.tenants.uses_attribute(attribute.key()));
    Ok(!reassigned && !by_job && !terms.bills_by(BillBy::Larger))
}

/// Returns how many parts the month's workloads need in order to fit in `ledger.memory`.
fn count_parts(transaction: Transaction, terms: &Terms) -> Result<usize, StoreError> {
    let rows = transaction.count_usage_rows(&terms.range)?;
    Ok((rows * BYTES_PER_ROW).div_ceil(terms.config.ledger.memory).max(1) as usize)
}

/// Divides the periods into about `count` ranges of whole days.
fn divide_into_parts(periods: &[Period], count: usize) -> Vec<Range<Timestamp>> {
    let days: Vec<&[Period]> = periods.chunk_by(|period, next| period.day == next.day).collect();
    let range = |days: &[&[Period]]| Some(days.first()?.first()?.range.start..days.last()?.last()?.range.end);
    days.chunks((days.len() / count).max(1)).filter_map(range).collect()
}
