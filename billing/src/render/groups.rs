//! Adds tenants up by parent or by cost centre. Each charge is in one row, so the rows add up to the total.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;

use crate::exact::with_places;
use crate::statement::{Group, Statement};

/// The total of some tenants.
#[derive(Clone, Copy, Default)]
pub struct Subtotal {
    pub tenants: u32,
    pub gpu_hours: Decimal,
    /// It is `None` if nothing of theirs has a price.
    pub cost: Option<Decimal>,
}

/// The row of one parent or one cost centre.
pub struct GroupRow<'a> {
    /// It is `None` for the tenants that have no parent, or no cost centre.
    pub name: Option<&'a String>,
    /// The parent's own parent.
    pub within: Option<&'a String>,
    /// The tenants that have this parent or cost centre directly.
    pub members: Subtotal,
    /// The total of a parent itself and all its descendants. These totals overlap, and so do not add up.
    pub family: Option<Subtotal>,
}

/// Adds two figures, and keeps their decimal places even if the sum is zero.
fn sum(left: Decimal, right: Decimal) -> Decimal {
    with_places(left + right, left.scale().max(right.scale()))
}

impl Subtotal {
    fn add_tenant(&mut self, gpu_hours: Decimal, cost: Option<Decimal>) {
        self.tenants += 1;
        self.gpu_hours = sum(self.gpu_hours, gpu_hours);
        if let Some(cost) = cost {
            self.cost = Some(self.cost.map_or(cost, |so_far| sum(so_far, cost)));
        }
    }

    fn from_group(group: &Group) -> Subtotal {
        Subtotal { tenants: group.tenants.len() as u32, gpu_hours: group.gpu_hours, cost: group.cost }
    }
}

/// Returns the parent and the parent's own parent from a list of ancestors.
fn parent_and_grandparent(ancestors: &[String]) -> (Option<&String>, Option<&String>) {
    (ancestors.first(), ancestors.get(1))
}

/// Returns a row for each parent. A tenant that has moved is a member of each of its parents for that time.
///
/// A parent has no members if only its grandchildren have usage.
pub fn by_parent(statement: &Statement) -> Vec<GroupRow<'_>> {
    let mut members: BTreeMap<_, Subtotal> = BTreeMap::new();
    for tenant in &statement.tenants {
        let keys: BTreeSet<_> = tenant.distinct_ancestors().into_iter().map(parent_and_grandparent).collect();
        for key in keys {
            let is_member = |ancestors: &[String]| parent_and_grandparent(ancestors) == key;
            let cost = tenant.cost_while(&statement.currency, is_member);
            let cost = cost.map(|cost| with_places(cost, statement.total.scale()));
            members.entry(key).or_default().add_tenant(tenant.gpu_hours_while(is_member), cost);
        }
    }

    let parents = statement.parents.iter().filter(|family| family.name.is_some()).map(|family| GroupRow {
        name: family.name.as_ref(),
        within: family.within.as_ref(),
        members: members.get(&(family.name.as_ref(), family.within.as_ref())).copied().unwrap_or_default(),
        family: Some(Subtotal::from_group(family)),
    });
    let mut rows: Vec<GroupRow> = parents.collect();
    if let Some(&members) = members.get(&(None, None)) {
        rows.push(GroupRow { name: None, within: None, members, family: None });
    }
    rows
}

/// Returns a row for each of a statement's `cost_centres`.
pub fn by_cost_centre(centres: &[Group]) -> Vec<GroupRow<'_>> {
    let rows = centres.iter().map(|centre| GroupRow {
        name: centre.name.as_ref(),
        within: None,
        members: Subtotal::from_group(centre),
        family: None,
    });
    rows.collect()
}
