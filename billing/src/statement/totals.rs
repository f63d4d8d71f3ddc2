//! Adds a statement's tenants up to its totals, its parents and its cost centres.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::usage::record::Basis;

use super::{Group, Statement, TenantTotal};
use crate::exact::{QUANTITY_PLACES, SECOND_PLACES, gpu_hours, known_sum, with_places};

impl Statement {
    /// Keeps only the tenant `name` and its descendants, and makes the totals theirs.
    pub(super) fn retain_under(&mut self, name: &str) {
        self.tenants.retain(|tenant| tenant.is_under(name));
        self.gpu_hours = with_places(self.tenants.iter().map(|tenant| tenant.gpu_hours).sum(), QUANTITY_PLACES);
        self.gpu_seconds = with_places(self.tenants.iter().map(|tenant| tenant.gpu_seconds).sum(), SECOND_PLACES);
        self.coverage.basis.clear();
        for (&basis, &hours) in self.tenants.iter().flat_map(|tenant| &tenant.basis) {
            *self.coverage.basis.entry(basis).or_default() += hours;
        }
        self.update_totals();
    }

    /// Works out the sums of money, the unpriced and imported hours, and the groups. `total` gives the decimal places.
    pub(crate) fn update_totals(&mut self) {
        let money_places = self.total.scale();
        let corrections = self.tenants.iter().flat_map(|tenant| &tenant.corrections);
        let in_currency = corrections.filter(|correction| correction.currency == self.currency);
        let corrections_total = in_currency.filter_map(|correction| correction.line.cost).sum();
        let total = self.tenants.iter().filter_map(|tenant| tenant.cost).sum();
        let unpriced_gpu_hours = self.tenants.iter().map(|tenant| tenant.unpriced_gpu_hours).sum();

        self.corrections_total = with_places(corrections_total, money_places);
        self.total = with_places(total, money_places);
        self.unpriced_gpu_hours = with_places(unpriced_gpu_hours, QUANTITY_PLACES);
        self.imported_gpu_hours = self.coverage.basis.get(&Basis::Imported).copied().unwrap_or(gpu_hours(0));
        self.parents = self.parent_groups();
        self.cost_centres = self.cost_centre_groups();
    }

    /// Returns a group for each ancestor of any tenant, and last a group of the tenants that are in no family.
    fn parent_groups(&self) -> Vec<Group> {
        let mut parent_by_ancestor: BTreeMap<&String, Option<&String>> = BTreeMap::new();
        for tenant in &self.tenants {
            for (index, ancestor) in tenant.ancestors.iter().enumerate() {
                parent_by_ancestor.insert(ancestor, tenant.ancestors.get(index + 1));
            }
        }
        let families = parent_by_ancestor
            .iter()
            .map(|(&ancestor, &within)| self.group(Some(ancestor), within, |tenant| tenant.is_under(ancestor)));
        let others = self
            .group(None, None, |tenant| tenant.parent.is_none() && !parent_by_ancestor.contains_key(&tenant.tenant));
        families.chain([others]).filter(|group| !group.tenants.is_empty()).collect()
    }

    /// Returns a group for each cost centre, and last a group of the tenants that have none.
    fn cost_centre_groups(&self) -> Vec<Group> {
        let centres: BTreeSet<&String> = self.tenants.iter().filter_map(|tenant| tenant.cost_centre.as_ref()).collect();
        let names = centres.into_iter().map(Some).chain([None]);
        let groups = names.map(|name| self.group(name, None, |tenant| tenant.cost_centre.as_ref() == name));
        groups.filter(|group| !group.tenants.is_empty()).collect()
    }

    fn group(&self, name: Option<&String>, within: Option<&String>, is_member: impl Fn(&TenantTotal) -> bool) -> Group {
        let members: Vec<&TenantTotal> = self.tenants.iter().filter(|tenant| is_member(tenant)).collect();
        let cost = known_sum(members.iter().map(|member| member.cost));
        Group {
            name: name.cloned(),
            within: within.cloned(),
            tenants: members.iter().map(|member| member.tenant.clone()).collect(),
            gpu_hours: with_places(members.iter().map(|member| member.gpu_hours).sum(), QUANTITY_PLACES),
            cost: cost.map(|cost| with_places(cost, self.total.scale())),
        }
    }
}
