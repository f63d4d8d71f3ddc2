//! A tenant's terms at a given time: its parent, its discount, who pays its charges, and its budget.
//!
//! Each of them can be written in two ways. A key of the tenant's own entry holds at all times. A dated entry, such as
//! a `[[discount]]`, takes that key's place from its `from` to its `until`. A tenant that has neither at some time
//! inherits from the nearest ancestor that has one then, except for its budget.

mod entries;
mod shares;

pub(crate) use self::entries::{BudgetEntry, DatedEntries, DiscountEntry, FundingEntry, ParentEntry};
pub use self::shares::Share;
use super::{TenantRules, Terms};
use crate::money::Percent;
use crate::time::Timestamp;
use crate::values::Period;

/// A value that is in force for a period.
#[derive(Clone, Debug)]
struct Dated<T> {
    /// The line of the configuration that its entry begins on.
    line: usize,
    period: Period,
    value: T,
}

/// One tenant's dated entries. No two in a list overlap.
#[derive(Clone, Debug, Default)]
pub(super) struct DatedTerms {
    parents: Vec<Dated<String>>,
    discounts: Vec<Dated<Percent>>,
    funding: Vec<Dated<Vec<Share>>>,
    /// Monthly budgets, in minor units.
    budgets: Vec<Dated<i128>>,
}

fn in_force<T>(entries: &[Dated<T>], at: Timestamp) -> Option<&T> {
    entries.iter().find(|entry| entry.period.contains(at)).map(|entry| &entry.value)
}

fn bounds<T>(entries: &[Dated<T>]) -> impl Iterator<Item = Timestamp> {
    entries.iter().flat_map(|entry| [entry.period.from, entry.period.until]).flatten()
}

impl TenantRules {
    /// Whether `name` is a configured tenant, or the parent of one at some time.
    pub fn is_known(&self, name: &str) -> bool {
        self.by_name.contains_key(name) || self.parent_names.contains(name)
    }

    /// Returns the configured tenants in their order, and then the parents that have no entry of their own.
    pub fn known_names(&self) -> impl Iterator<Item = &str> {
        let parents = self.parent_names.iter().filter(|name| !self.by_name.contains_key(*name));
        self.names().chain(parents.map(String::as_str))
    }

    pub fn parent(&self, name: &str, at: Timestamp) -> Option<&str> {
        let dated = self.dated.get(name).and_then(|dated| in_force(&dated.parents, at));
        dated.or_else(|| self.undated(name)?.parent.as_ref()).map(String::as_str)
    }

    /// Returns the tenant itself, and then its ancestors.
    pub fn lineage<'a>(&'a self, name: &'a str, at: Timestamp) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(name), move |name| self.parent(name, at))
    }

    /// Whether `name` is `ancestor`, or a descendant of it.
    pub fn is_under(&self, name: &str, ancestor: &str, at: Timestamp) -> bool {
        self.lineage(name, at).any(|tenant| tenant == ancestor)
    }

    /// Whether `name` is under `ancestor` now, or was at some earlier time.
    pub fn has_been_under(&self, name: &str, ancestor: &str, now: Timestamp) -> bool {
        let mut times = self.payer_changes().filter(|&time| time <= now).chain([Timestamp(i64::MIN)]);
        times.any(|time| self.is_under(name, ancestor, time))
    }

    /// Whether `name` is under `ancestor` for the whole of a period.
    pub(crate) fn is_always_under(&self, name: &str, ancestor: &str, period: Period) -> bool {
        let start = period.from.unwrap_or(Timestamp(i64::MIN));
        let mut times = self.payer_changes().filter(|&time| period.contains(time)).chain([start]);
        times.all(|time| self.is_under(name, ancestor, time))
    }

    pub fn discount(&self, name: &str, at: Timestamp) -> Percent {
        let own_discount = |name: &str| {
            let dated = self.dated.get(name).and_then(|dated| in_force(&dated.discounts, at));
            dated.copied().or_else(|| self.undated(name)?.discount)
        };
        self.lineage(name, at).find_map(own_discount).unwrap_or_default()
    }

    /// Returns the cost centres that pay the tenant's charges, in order of name. There may be none.
    pub fn funding(&self, name: &str, at: Timestamp) -> &[Share] {
        let own_funding = |name: &str| {
            let dated = self.dated.get(name).and_then(|dated| in_force(&dated.funding, at));
            dated.map(Vec::as_slice).or_else(|| self.undated(name)?.cost_centre.as_ref().map(std::slice::from_ref))
        };
        self.lineage(name, at).find_map(own_funding).unwrap_or_default()
    }

    /// Returns the monthly budget of the tenant and its descendants together, in minor units.
    pub fn budget(&self, name: &str, at: Timestamp) -> Option<i128> {
        let dated = self.dated.get(name).and_then(|dated| in_force(&dated.budgets, at));
        dated.copied().or_else(|| self.undated(name)?.budget_minor_units)
    }

    /// Returns the account of the general ledger that the tenant's charges are an expense of.
    pub fn account(&self, name: &str, at: Timestamp) -> Option<&str> {
        self.lineage(name, at).find_map(|name| self.undated(name)?.account.as_deref())
    }

    /// Returns the mail addresses of the tenant's own owners.
    pub fn owners(&self, name: &str) -> &[String] {
        self.undated(name).map(|terms| terms.owners.as_slice()).unwrap_or_default()
    }

    /// Returns the tenant's weight among the tenants that have a fair share.
    pub fn fair_share(&self, name: &str) -> Option<u32> {
        self.undated(name)?.fair_share
    }

    /// Returns the times at which some tenant's parent or funding changes.
    pub fn payer_changes(&self) -> impl Iterator<Item = Timestamp> {
        self.dated.values().flat_map(|dated| bounds(&dated.parents).chain(bounds(&dated.funding)))
    }

    /// Returns the times at which a `[[discount]]` starts or ends.
    pub fn discount_changes(&self) -> impl Iterator<Item = Timestamp> {
        self.dated.values().flat_map(|dated| bounds(&dated.discounts))
    }

    fn undated(&self, name: &str) -> Option<&Terms> {
        self.rule(name).map(|rule| &rule.terms)
    }
}
