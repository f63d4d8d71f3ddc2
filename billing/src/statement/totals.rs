//! Adds a statement's tenants up to its totals, its parents and its cost centres.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::usage::record::Basis;
use rust_decimal::Decimal;

use super::{Group, Line, Statement, TenantTotal};
use crate::exact::{QUANTITY_PLACES, gpu_hours, known_sum, with_places};

/// A group's name and its `within`.
type GroupKey = (Option<String>, Option<String>);

/// What one tenant adds to one group.
struct Contribution {
    key: GroupKey,
    gpu_hours: Decimal,
    cost: Option<Decimal>,
}

impl Statement {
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

    /// Returns the cost and the GPU-hours of a parent together with its descendants, each for the time in which it was
    /// one. A name that is nobody's parent has none.
    pub fn family_totals(&self, name: &str) -> Option<(Option<Decimal>, Decimal)> {
        // A parent that has itself moved has several groups.
        let groups: Vec<&Group> = self.parents.iter().filter(|group| group.name.as_deref() == Some(name)).collect();
        let gpu_hours = known_sum(groups.iter().map(|group| Some(group.gpu_hours)))?;
        Some((known_sum(groups.iter().map(|group| group.cost)), gpu_hours))
    }

    /// Returns a group for each ancestor of any tenant, and last a group of the tenants that are in no family.
    ///
    /// A parent that has itself moved has a group for each of its own parents, so that the groups still form a tree.
    fn parent_groups(&self) -> Vec<Group> {
        let lineages = self.tenants.iter().flat_map(TenantTotal::distinct_ancestors);
        let parents: BTreeSet<&String> = lineages.flatten().collect();
        self.groups(|tenant| {
            let is_parent = parents.contains(&tenant.tenant);
            let mut lineages_by_key: BTreeMap<GroupKey, Vec<&[String]>> = BTreeMap::new();
            for ancestors in tenant.distinct_ancestors() {
                let family: Vec<&String> = is_parent.then_some(&tenant.tenant).into_iter().chain(ancestors).collect();
                let name_at = |index: usize| family.get(index).map(|&name| name.clone());
                for index in 0..family.len().max(1) {
                    lineages_by_key.entry((name_at(index), name_at(index + 1))).or_default().push(ancestors);
                }
            }
            let contribution = |(key, lineages): (GroupKey, Vec<&[String]>)| {
                let is_member = |ancestors: &[String]| lineages.contains(&ancestors);
                let gpu_hours = tenant.gpu_hours_while(is_member);
                Contribution { key, gpu_hours, cost: tenant.cost_while(&self.currency, is_member) }
            };
            lineages_by_key.into_iter().map(contribution).collect()
        })
    }

    /// Returns a group for each cost centre, and last a group of the charges that fall on none.
    fn cost_centre_groups(&self) -> Vec<Group> {
        self.groups(|tenant| {
            let totals = tenant.cost_centres(&self.currency).into_iter();
            totals
                .map(|total| Contribution { key: (total.name, None), gpu_hours: total.gpu_hours, cost: total.cost })
                .collect()
        })
    }

    /// Adds up what each tenant contributes. The groups are in order of name, and the one without a name is last.
    fn groups(&self, contributions: impl Fn(&TenantTotal) -> Vec<Contribution>) -> Vec<Group> {
        let mut by_key: BTreeMap<GroupKey, Group> = BTreeMap::new();
        for tenant in &self.tenants {
            for Contribution { key, gpu_hours, cost } in contributions(tenant) {
                let (name, within) = key.clone();
                let empty = Group { name, within, tenants: Vec::new(), gpu_hours: Decimal::ZERO, cost: None };
                let group = by_key.entry(key).or_insert(empty);
                group.tenants.push(tenant.tenant.clone());
                group.gpu_hours = with_places(group.gpu_hours + gpu_hours, QUANTITY_PLACES);
                group.cost = known_sum([group.cost, cost]).map(|cost| with_places(cost, self.total.scale()));
            }
        }
        let mut groups: Vec<Group> = by_key.into_values().collect();
        groups.sort_by_key(|group| group.name.is_none());
        groups
    }
}

impl TenantTotal {
    /// Works out the cost and the unpriced hours from the lines. Money has `places` decimal places.
    pub(crate) fn update_totals(&mut self, currency: &str, places: u32) {
        let cost = known_sum(self.charges(currency).map(|line| line.cost));
        let unpriced_gpu_hours = self.lines.iter().map(Line::unpriced_gpu_hours).sum();
        self.cost = cost.map(|cost| with_places(cost, places));
        self.unpriced_gpu_hours = with_places(unpriced_gpu_hours, QUANTITY_PLACES);
    }
}
