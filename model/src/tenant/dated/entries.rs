//! The entries `[[parent]]`, `[[discount]]`, `[[funding]]` and `[[budget]]` as they are written, and their checks.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::{Dated, DatedTerms, Share, shares};
use crate::money::{Amount, Currency, Percent};
use crate::tenant::TenantRules;
use crate::tenant::entry::{EntryError, LineOf, check_name};
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::values::{Moment, Period};

/// A `[[parent]]` entry, which moves a tenant to another parent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ParentEntry {
    tenant: String,
    parent: String,
    from: Option<Moment>,
    until: Option<Moment>,
}

/// A `[[discount]]` entry.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DiscountEntry {
    tenant: String,
    percent: Percent,
    from: Option<Moment>,
    until: Option<Moment>,
}

/// A `[[funding]]` entry, which says who pays a tenant's charges.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FundingEntry {
    tenant: String,
    shares: Option<BTreeMap<String, toml::Value>>,
    #[serde(alias = "cost_center")]
    cost_centre: Option<String>,
    from: Option<Moment>,
    until: Option<Moment>,
}

/// A `[[budget]]` entry, whose amount is for each month.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BudgetEntry {
    tenant: String,
    amount: Amount,
    from: Option<Moment>,
    until: Option<Moment>,
}

/// All the dated entries of a configuration.
pub(crate) struct DatedEntries<'a> {
    pub parents: &'a [Spanned<ParentEntry>],
    pub discounts: &'a [Spanned<DiscountEntry>],
    pub funding: &'a [Spanned<FundingEntry>],
    pub budgets: &'a [Spanned<BudgetEntry>],
}

/// What the four kinds of entry have in common.
trait DatedEntry {
    type Value;
    /// The name of the entry's table.
    const TABLE: &str;

    fn tenant(&self) -> &str;
    /// Returns `from` and `until`.
    fn dates(&self) -> [Option<Moment>; 2];
    fn value(&self, currency: Currency) -> Result<Self::Value, String>;
    /// Returns the list that entries of this kind are kept in.
    fn list(terms: &mut DatedTerms) -> &mut Vec<Dated<Self::Value>>;
}

impl DatedEntry for ParentEntry {
    type Value = String;
    const TABLE: &str = "[[parent]]";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn dates(&self) -> [Option<Moment>; 2] {
        [self.from, self.until]
    }

    fn value(&self, _: Currency) -> Result<String, String> {
        check_name(&self.parent, "parent").map(|()| self.parent.clone())
    }

    fn list(terms: &mut DatedTerms) -> &mut Vec<Dated<String>> {
        &mut terms.parents
    }
}

impl DatedEntry for DiscountEntry {
    type Value = Percent;
    const TABLE: &str = "[[discount]]";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn dates(&self) -> [Option<Moment>; 2] {
        [self.from, self.until]
    }

    fn value(&self, _: Currency) -> Result<Percent, String> {
        Ok(self.percent)
    }

    fn list(terms: &mut DatedTerms) -> &mut Vec<Dated<Percent>> {
        &mut terms.discounts
    }
}

impl DatedEntry for FundingEntry {
    type Value = Vec<Share>;
    const TABLE: &str = "[[funding]]";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn dates(&self) -> [Option<Moment>; 2] {
        [self.from, self.until]
    }

    fn value(&self, _: Currency) -> Result<Vec<Share>, String> {
        match (&self.shares, &self.cost_centre) {
            (Some(written), None) => shares::resolve(written),
            (None, Some(name)) => check_name(name, "cost centre").map(|()| vec![Share::whole(name.clone())]),
            _ => Err("this [[funding]] needs either `shares` or one `cost_centre`".to_owned()),
        }
    }

    fn list(terms: &mut DatedTerms) -> &mut Vec<Dated<Vec<Share>>> {
        &mut terms.funding
    }
}

impl DatedEntry for BudgetEntry {
    type Value = i128;
    const TABLE: &str = "[[budget]]";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn dates(&self) -> [Option<Moment>; 2] {
        [self.from, self.until]
    }

    fn value(&self, currency: Currency) -> Result<i128, String> {
        self.amount.minor_units(currency)
    }

    fn list(terms: &mut DatedTerms) -> &mut Vec<Dated<i128>> {
        &mut terms.budgets
    }
}

impl TenantRules {
    /// Checks the dated entries, and adds them to the tenants' terms.
    pub(crate) fn add_dated(
        &mut self,
        entries: DatedEntries,
        currency: Currency,
        zone: &Zone,
        line_of: LineOf,
    ) -> Result<(), EntryError> {
        self.parent_names.extend(entries.parents.iter().map(|entry| entry.get_ref().parent.clone()));
        self.add_each(entries.parents, currency, zone, line_of)?;
        for entry in entries.parents {
            self.check_no_cycle(entry.get_ref(), zone).map_err(|message| EntryError::at(entry, message))?;
        }
        self.add_each(entries.discounts, currency, zone, line_of)?;
        self.add_each(entries.funding, currency, zone, line_of)?;
        self.add_each(entries.budgets, currency, zone, line_of)
    }

    /// Fails unless terms can be given to this name. `table` is that of the entry which names it.
    pub(crate) fn check_known(&self, table: &str, name: &str) -> Result<(), String> {
        if self.is_known(name) {
            return Ok(());
        }
        Err(format!("this {table} is for {name:?}, which is neither a configured tenant nor the parent of one"))
    }

    fn add_each<Entry: DatedEntry>(
        &mut self,
        entries: &[Spanned<Entry>],
        currency: Currency,
        zone: &Zone,
        line_of: LineOf,
    ) -> Result<(), EntryError> {
        for entry in entries {
            let line = line_of(entry.span().start);
            self.add(entry.get_ref(), line, currency, zone).map_err(|message| EntryError::at(entry, message))?;
        }
        Ok(())
    }

    fn add<Entry: DatedEntry>(
        &mut self,
        entry: &Entry,
        line: usize,
        currency: Currency,
        zone: &Zone,
    ) -> Result<(), String> {
        let tenant = entry.tenant();
        self.check_known(Entry::TABLE, tenant)?;
        let [from, until] = entry.dates();
        let period = Period::resolve(Entry::TABLE, from, until, zone)?;
        let value = entry.value(currency)?;

        let list = Entry::list(self.dated.entry(tenant.to_owned()).or_default());
        if let Some(earlier) = list.iter().find(|earlier| earlier.period.overlaps(period)) {
            return Err(format!(
                "this {} for {tenant:?} overlaps the one on line {}; end one of them with `until` when the other \
                 begins",
                Entry::TABLE,
                earlier.line
            ));
        }
        list.push(Dated { line, period, value });
        Ok(())
    }

    /// A cycle can only begin when some tenant gets another parent, which is when an entry starts or ends.
    fn check_no_cycle(&self, entry: &ParentEntry, zone: &Zone) -> Result<(), String> {
        let period = Period::resolve(ParentEntry::TABLE, entry.from, entry.until, zone)?;
        let start = period.from.unwrap_or(Timestamp(i64::MIN));
        for (time, when) in [(Some(start), "begins"), (period.until, "ends")] {
            // A lineage with more ancestors than there are parents must repeat one.
            if time.is_some_and(|time| self.lineage(&entry.tenant, time).nth(self.parent_names.len() + 1).is_some()) {
                return Err(format!("the parents of {:?} form a cycle when this [[parent]] {when}", entry.tenant));
            }
        }
        Ok(())
    }
}
