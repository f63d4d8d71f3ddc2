//! Cuts a statement down to one tenant and its descendants.
//!
//! A team that has moved is a descendant of each parent for a part of the month. A parent's statement has only the
//! team's lines of that time, so the statements of all the parents still add up to the whole.

use std::collections::BTreeMap;

use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::{Payer, Statement, TenantTotal};
use crate::exact::{QUANTITY_PLACES, SECOND_PLACES, with_places};

impl Statement {
    /// Keeps only the charges of the tenant `name` and its descendants, and makes the totals theirs.
    pub(super) fn retain_under(&mut self, name: &str) {
        self.tenants.retain(|tenant| tenant.is_under(name));
        for tenant in self.tenants.iter_mut().filter(|tenant| tenant.tenant != name) {
            tenant.retain_under(name);
            tenant.update_totals(&self.currency, self.total.scale());
        }
        self.gpu_hours = with_places(self.tenants.iter().map(|tenant| tenant.gpu_hours).sum(), QUANTITY_PLACES);
        self.gpu_seconds = with_places(self.tenants.iter().map(|tenant| tenant.gpu_seconds).sum(), SECOND_PLACES);
        self.coverage.basis = sum_by_basis(self.tenants.iter().map(|tenant| &tenant.basis));
        self.update_totals();
    }
}

impl TenantTotal {
    /// Removes all that is about a time in which the tenant was not a descendant of `ancestor`.
    fn retain_under(&mut self, ancestor: &str) {
        let has_ancestor = |ancestors: &[String]| ancestors.iter().any(|name| name == ancestor);
        let is_member_now = has_ancestor(&self.ancestors);
        let is_member =
            |payer: &Option<Payer>| payer.as_ref().map_or(is_member_now, |payer| has_ancestor(&payer.ancestors));

        let line_count = self.lines.len();
        self.lines.retain(|line| is_member(&line.payer));
        self.corrections.retain(|correction| is_member(&correction.line.payer));
        if self.lines.len() < line_count {
            self.gpu_hours = with_places(self.lines.iter().map(|line| line.gpu_hours).sum(), QUANTITY_PLACES);
            self.gpu_seconds = with_places(self.lines.iter().map(|line| line.gpu_seconds).sum(), SECOND_PLACES);
            self.basis = sum_by_basis(self.lines.iter().map(|line| &line.basis));
        }

        let payers: Vec<&Payer> = self.lines.iter().filter_map(|line| line.payer.as_ref()).collect();
        if self.lines.len() < line_count || !is_member_now {
            let is_visible = |time: Timestamp| payers.iter().any(|payer| time.is_within(payer.from, payer.until));
            self.throttles.retain(|throttle| is_visible(throttle.start));
            self.limits.retain(|limit| is_visible(limit.start));
        }

        // A former parent is not told where the tenant has gone, or who pays for it there.
        let last_correction = || self.corrections.last()?.line.payer.as_ref();
        if !is_member_now && let Some(last) = payers.into_iter().max().or_else(last_correction).cloned() {
            self.parent = last.ancestors.first().cloned();
            self.cost_centre = last.only_cost_centre().cloned();
            self.ancestors = last.ancestors;
        }
    }
}

fn sum_by_basis<'a>(hours: impl Iterator<Item = &'a BTreeMap<Basis, Decimal>>) -> BTreeMap<Basis, Decimal> {
    let mut sums = BTreeMap::new();
    for (&basis, &hours) in hours.flatten() {
        *sums.entry(basis).or_default() += hours;
    }
    sums
}
