//! Tenants added up by parent or by cost centre. Each tenant is in one row, so the rows add up to the total.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use crate::{Group, TenantTotal};

/// What some tenants come to.
#[derive(Clone, Copy, Default)]
pub struct Subtotal {
    pub tenants: u32,
    pub gpu_hours: Decimal,
    /// `None` if nothing of theirs has a price.
    pub cost: Option<Decimal>,
}

pub struct GroupRow<'a> {
    /// `None` for the tenants that have no parent, or no cost centre.
    pub name: Option<&'a String>,
    /// The parent's own parent.
    pub within: Option<&'a String>,
    /// The tenants that have this very parent or cost centre.
    pub members: Subtotal,
    /// A parent itself with all its descendants. These overlap, and so do not add up.
    pub family: Option<Subtotal>,
}

/// A plain sum that comes to nothing loses its decimal places, and may have a sign.
fn sum(one: Decimal, other: Decimal) -> Decimal {
    let mut sum = if one == -other { Decimal::ZERO } else { one + other };
    sum.rescale(one.scale().max(other.scale()));
    sum
}

impl Subtotal {
    fn add(&mut self, tenant: &TenantTotal) {
        self.tenants += 1;
        self.gpu_hours = sum(self.gpu_hours, tenant.gpu_hours);
        self.cost = self.cost.into_iter().chain(tenant.cost).reduce(sum);
    }

    fn of(group: &Group) -> Subtotal {
        Subtotal { tenants: group.tenants.len() as u32, gpu_hours: group.gpu_hours, cost: group.cost }
    }
}

/// `families` are the statement's `parents`. A parent that has only grandchildren with usage has no members.
pub fn by_parent<'a>(tenants: &[TenantTotal], families: &'a [Group]) -> Vec<GroupRow<'a>> {
    let mut members: BTreeMap<Option<&String>, Subtotal> = BTreeMap::new();
    for tenant in tenants {
        members.entry(tenant.parent.as_ref()).or_default().add(tenant);
    }
    let parents = families.iter().filter(|family| family.name.is_some()).map(|family| GroupRow {
        name: family.name.as_ref(),
        within: family.within.as_ref(),
        members: members.get(&family.name.as_ref()).copied().unwrap_or_default(),
        family: Some(Subtotal::of(family)),
    });
    let rest = members.get(&None).map(|&members| GroupRow { name: None, within: None, members, family: None });
    parents.chain(rest).collect()
}

pub fn by_cost_centre(centres: &[Group]) -> Vec<GroupRow<'_>> {
    let rows = centres.iter().map(|centre| GroupRow {
        name: centre.name.as_ref(),
        within: None,
        members: Subtotal::of(centre),
        family: None,
    });
    rows.collect()
}
