//! What the statements gain or lose by an import or its undoing: the usage that counts afterwards, less that which
//! counted before.

use std::collections::BTreeMap;

use gpuledger_billing::gpu_hours;
use gpuledger_model::time::Month;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::ledger::statement::{BillingContext, job_payer, months_between};
use crate::store::StoreError;
use crate::store::imports::{ChangedRows, MonthPeriod};

/// The change in billed usage. It is negative where usage is lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gain {
    pub gpu_hours: Decimal,
    /// The months in which any tenant's usage changes.
    pub months: Vec<MonthGain>,
    /// The GPU-hours that each node had metered already and that are so left out, the largest first.
    pub clipped: Vec<(String, Decimal)>,
}

/// The change in one month's billed usage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MonthGain {
    pub month: Month,
    /// If the month is closed, this is the month whose statement has the correction.
    pub corrected_in: Option<Month>,
    /// The GPU-hours, by the tenant that the rules give them to.
    pub tenants: Vec<(String, Decimal)>,
}

/// Running sums, in part-milliseconds.
#[derive(Default)]
struct Totals {
    by_tenant: BTreeMap<Month, BTreeMap<String, i128>>,
    clipped_by_node: BTreeMap<String, i128>,
}

/// Has the store work out the `changed` rows again, and returns the difference that this makes.
pub(super) fn recount(context: &BillingContext, mut changed: ChangedRows) -> Result<Gain, StoreError> {
    let mut totals = Totals::default();
    totals.add(context, &changed, -1)?;
    changed.recount()?;
    totals.add(context, &changed, 1)?;

    let part_ms = totals.by_tenant.values().flat_map(BTreeMap::values).sum();
    let in_hours = |sums: BTreeMap<String, i128>| -> Vec<(String, Decimal)> {
        sums.into_iter().filter(|(_, sum)| *sum != 0).map(|(name, sum)| (name, gpu_hours(sum))).collect()
    };
    let months = totals.by_tenant.into_iter().map(|(month, tenants)| MonthGain {
        month,
        corrected_in: context.chain.months.get(month).map(|_| context.chain.months.next_open(month)),
        tenants: in_hours(tenants),
    });
    let mut clipped = in_hours(totals.clipped_by_node);
    clipped.retain(|(_, hours)| hours.is_sign_positive());
    clipped.sort_by_key(|(_, hours)| -*hours);
    Ok(Gain {
        gpu_hours: gpu_hours(part_ms),
        months: months.filter(|gain| !gain.tenants.is_empty()).collect(),
        clipped,
    })
}

impl Totals {
    /// Adds the changed rows as they are now, or subtracts them if `sign` is -1.
    fn add(&mut self, context: &BillingContext, changed: &ChangedRows, sign: i128) -> Result<(), StoreError> {
        let &BillingContext { ref chain, config, now, .. } = context;
        let Some(usage) = changed.usage()? else { return Ok(()) };

        // A closed month keeps its time zone and its rules. Its zone may move usage to a neighbouring month.
        let first = Month::containing(usage.range.start, &config.timezone).previous();
        let last = Month::containing(usage.range.end, &config.timezone).next();
        let mut frozen = BTreeMap::new();
        let mut periods = Vec::new();
        for month in months_between(first, last) {
            if let Some(closed) = chain.months.get(month) {
                frozen.insert(month, chain.config(closed)?);
            }
            for period in chain.months.terms(month, frozen.get(&month).unwrap_or(config), now).periods(false) {
                periods.push(MonthPeriod { month, range: period.range, rules_from: period.rules_from });
            }
        }

        usage.sum_by_month(&periods, |month, job, part_ms| {
            let tenant = job_payer(&frozen.get(&month).unwrap_or(config).tenants, &job)?;
            *self.by_tenant.entry(month).or_default().entry(tenant).or_default() += sign * part_ms;
            Ok(())
        })?;
        for (node, part_ms) in usage.clipped_by_node()? {
            *self.clipped_by_node.entry(node).or_default() += sign * part_ms;
        }
        Ok(())
    }
}
