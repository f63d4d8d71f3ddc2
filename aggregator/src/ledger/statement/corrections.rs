//! Corrections: how a change to a closed month reaches a bill.
//!
//! A closed month never changes, but what is known about it does. A node delivers late, an import is added or undone,
//! or an operator reassigns a workload. The closed month is then worked out again under the terms that it was closed
//! with, and compared with all that has been billed for it so far. Each line that differs is a correction, and goes on
//! the statement of the month after the latest closed one. Credits and moves of cost go there too. No correction
//! is stored until that month closes in its turn.
//!
//! Working a month out takes time, so the ledger keeps a fingerprint of each closed month's usage as it was last
//! billed. While the fingerprint holds and no reassignment waits, the month is skipped.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use gpuledger_billing::explanation::LaterCorrection;
use gpuledger_billing::{BilledLines, ClosedMonth, Correction, Reassignment, Statement, Terms};
use gpuledger_model::config::Config;
use gpuledger_model::time::{Month, Timestamp};

use super::{BillingContext, Depth, MonthReader};
use crate::ledger::Ledger;
use crate::ledger::closing::Chain;
use crate::store::StoreError;
use crate::store::month::{OpenDetail, Reassignments};

/// The corrections and credits on one statement.
#[derive(Default)]
pub(super) struct Carried {
    /// Each correction, with its tenant.
    pub corrections: Vec<(String, Correction)>,
    /// Some of them are of simulated usage.
    pub simulated: bool,
}

/// A closed month's statement, and all that has been billed for the month by it and by later corrections.
pub(in crate::ledger) struct BilledMonth {
    pub statement: Statement,
    pub billed: BilledLines,
}

impl BilledMonth {
    pub fn load(chain: &Chain, closed: &ClosedMonth) -> Result<BilledMonth, StoreError> {
        let statement = chain.statement(closed)?;
        let later: Vec<Statement> =
            chain.months.closed_after(closed.month).map(|later| chain.statement(later)).collect::<Result<_, _>>()?;
        Ok(BilledMonth { billed: BilledLines::new(&statement, later.iter()), statement })
    }
}

impl BillingContext<'_> {
    /// Finds the corrections and credits that the open `month` carries, and adds their usage to `detail` if given.
    pub(super) fn carried_corrections(&self, month: Month, detail: Option<OpenDetail>) -> Result<Carried, StoreError> {
        let mut carried = Carried::default();
        let mut unbilled = self.transaction.reassignments()?;
        unbilled.retain(|reassignment| reassignment.billed_in.is_none());
        for closed in self.chain.months.carried_by(month) {
            let reassignments: Vec<Reassignment> =
                unbilled.iter().filter(|reassignment| reassignment.month == closed.month).cloned().collect();
            let found = self.correct_month(month, closed, &reassignments, detail)?;
            carried.corrections.extend(found.corrections);
            carried.simulated |= found.simulated;
        }

        let mut credits = self.transaction.credits()?;
        credits.retain(|credit| credit.billed_in.is_none() && self.chain.months.next_open(credit.month) == month);
        let mut statements_since: BTreeMap<Month, Vec<Statement>> = BTreeMap::new();
        for credit in credits {
            if let Entry::Vacant(entry) = statements_since.entry(credit.month) {
                let months = &self.chain.months;
                let since = months.get(credit.month).into_iter().chain(months.closed_after(credit.month));
                entry.insert(since.map(|closed| self.chain.statement(closed)).collect::<Result<Vec<_>, _>>()?);
            }
            let closed: Vec<&Statement> = statements_since[&credit.month].iter().collect();
            let parts = credit.into_corrections(&closed, &carried.corrections);
            carried.corrections.extend(parts);
        }

        for cost_move in self.transaction.cost_moves()? {
            if cost_move.billed_in.is_none() && self.chain.months.next_open(cost_move.month) == month {
                carried.corrections.extend(cost_move.corrections());
            }
        }

        let exchanges = gpuledger_billing::exchanges(month, self.config, &carried.corrections);
        carried.corrections.extend(exchanges);
        Ok(carried)
    }

    /// Finds the corrections of one closed month, for the statement of `month`. `reassignments` are its unbilled ones.
    fn correct_month(
        &self,
        month: Month,
        closed: &ClosedMonth,
        reassignments: &[Reassignment],
        detail: Option<OpenDetail>,
    ) -> Result<Carried, StoreError> {
        let has_changed = !self.chain.is_settled(closed)?;
        if !has_changed && reassignments.is_empty() {
            return Ok(Carried::default());
        }

        let BilledMonth { statement, mut billed } = BilledMonth::load(&self.chain, closed)?;
        let frozen = Config { ledger: self.config.ledger.clone(), ..self.chain.config(closed)? };
        let later_configs: Vec<Config> = self
            .chain
            .months
            .closed_after(closed.month)
            .map(|later| self.chain.config(later))
            .collect::<Result<_, _>>()?;
        let mut terms = self.chain.months.terms(closed.month, &frozen, self.now.max(closed.range.end));
        // Usage that had no price at the close takes the first price that it has been given since.
        for config in later_configs.iter().chain([self.config]) {
            terms.add_fallback_rates(config);
        }

        // Two passes keep the usage that came late apart from the usage that was reassigned.
        let mut corrections = Vec::new();
        if has_changed {
            corrections.extend(self.compare_with_billed(month, &terms, &mut billed, &[], detail)?);
        }
        if !reassignments.is_empty() {
            corrections.extend(self.compare_with_billed(month, &terms, &mut billed, reassignments, detail)?);
        }
        Ok(Carried { simulated: statement.simulated && !corrections.is_empty(), corrections })
    }

    /// Works a closed month out under `terms`, and returns how it differs from `billed`, which is brought up to date.
    /// Unbilled reassignments apply only if they are given.
    fn compare_with_billed(
        &self,
        month: Month,
        terms: &Terms,
        billed: &mut BilledLines,
        reassignments: &[Reassignment],
        detail: Option<OpenDetail>,
    ) -> Result<Vec<(String, Correction)>, StoreError> {
        let depth = if detail.is_some() { Depth::Detail } else { Depth::Lines };
        let applied = if reassignments.is_empty() { Reassignments::Billed } else { Reassignments::All };
        let mut reader = MonthReader::new(self.transaction, terms, depth, applied)?;
        let (priced, _) = reader.price()?;
        let lines = gpuledger_billing::tenant_lines(terms, &priced);
        let corrections = gpuledger_billing::corrections(month, billed, lines, reassignments);

        if let Some(detail) = detail
            && !corrections.is_empty()
        {
            let corrected = detail.stage_corrected(month, corrections.iter().map(|(_, correction)| correction))?;
            reader.divide_costs(&priced, |pieces, usage| pieces.write_corrected_detail(usage, &corrected))?;
        }
        Ok(corrections)
    }
}

impl Ledger {
    /// Returns the corrections that later statements carry for a closed month, those of the earliest statement first.
    /// A correction is included only if it falls under each tenant in `under`.
    pub fn later_corrections(
        &self,
        month: Month,
        under: &[String],
        config: &Config,
        now: Timestamp,
    ) -> Result<Vec<LaterCorrection>, StoreError> {
        self.store.transaction(|transaction| {
            let context = BillingContext::load(transaction, config, now)?;
            let mut found = Vec::new();
            for billed_in in context.chain.months.showing(month).into_iter().filter(|&later| later != month) {
                let statement = context.statement(billed_in)?;
                for tenant in &statement.tenants {
                    let corrections = tenant.corrections.iter().filter(|correction| {
                        correction.corrects.month == month && tenant.line_is_within(&correction.line, under)
                    });
                    found.extend(corrections.map(|correction| LaterCorrection {
                        billed_in,
                        tenant: tenant.tenant.clone(),
                        correction: correction.clone(),
                    }));
                }
            }
            Ok(found)
        })
    }
}
