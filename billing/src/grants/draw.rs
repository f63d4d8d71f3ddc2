//! Decides which grant a charge draws on.
//!
//! A charge can draw on the grants of its tenant and of that tenant's ancestors that are in force on its day. Of each
//! measure, the one that ends first is drawn first. Among those that end together, the nearest tenant's comes first,
//! and then the order of the file decides. What none of them can cover overdraws the last.

use std::collections::{BTreeSet, HashMap};

use chrono::NaiveDate;
use gpuledger_model::config::{Grant, GrantMeasure};

use super::days::DayCharge;

pub(super) const MEASURES: [GrantMeasure; 2] = [GrantMeasure::Money, GrantMeasure::GpuTime];

/// What has been drawn on one grant, in the unit of its size.
#[derive(Clone)]
pub(super) struct Account<'a> {
    pub grant: &'a Grant,
    pub used: i128,
    pub overdrawn: i128,
    pub ran_out_on: Option<NaiveDate>,
    /// What was drawn and overdrawn on the days that set the pace.
    pub recently_drawn: i128,
    pub unpriced_part_ms: i128,
    pub unconverted: BTreeSet<&'a str>,
    /// Whether any charge that could have drawn on it has a known cost.
    has_priced_charges: bool,
}

impl Account<'_> {
    /// Whether `used` means anything, which it does not if the cost of all the charges is unknown.
    pub fn is_known(&self) -> bool {
        self.has_priced_charges || (self.unpriced_part_ms == 0 && self.unconverted.is_empty())
    }

    fn add_used(&mut self, amount: i128, day: NaiveDate) {
        self.used += amount;
        self.ran_out_on = (self.used == self.grant.size).then(|| self.ran_out_on.unwrap_or(day));
    }
}

/// The accounts of all grants, in the order of the configuration.
#[derive(Clone)]
pub(super) struct Accounts<'a> {
    accounts: Vec<Account<'a>>,
    by_tenant: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Accounts<'a> {
    pub fn new(grants: &'a [Grant]) -> Self {
        let mut accounts = Vec::new();
        let mut by_tenant: HashMap<&str, Vec<usize>> = HashMap::new();
        for (position, grant) in grants.iter().enumerate() {
            by_tenant.entry(&grant.tenant).or_default().push(position);
            accounts.push(Account {
                grant,
                used: 0,
                overdrawn: 0,
                ran_out_on: None,
                recently_drawn: 0,
                unpriced_part_ms: 0,
                unconverted: BTreeSet::new(),
                has_priced_charges: false,
            });
        }
        Accounts { accounts, by_tenant }
    }

    pub fn all(&self) -> &[Account<'a>] {
        &self.accounts
    }

    /// Returns the positions of the grants that a tenant with this lineage draws on, in the order of drawing. They
    /// need not be in force.
    pub fn order<'n>(&self, lineage: impl Iterator<Item = &'n str>, measure: GrantMeasure) -> Vec<usize> {
        let mut order: Vec<usize> = lineage.filter_map(|name| self.by_tenant.get(name)).flatten().copied().collect();
        order.retain(|&position| self.accounts[position].grant.measure == measure);
        order.sort_by_key(|&position| self.accounts[position].grant.until.unwrap_or(NaiveDate::MAX));
        order
    }

    /// Keeps those of `order` that are in force on `day`.
    pub fn in_force(&self, order: &[usize], day: NaiveDate) -> Vec<usize> {
        order.iter().copied().filter(|&position| self.accounts[position].grant.is_in_force(day)).collect()
    }

    /// Draws one day's charge in both measures. The days from `pace_from` on count towards the pace.
    pub fn draw(&mut self, charge: &DayCharge<'a>, pace_from: NaiveDate) {
        for measure in MEASURES {
            let order = self.in_force(&self.order(charge.lineage.iter().map(String::as_str), measure), charge.day);
            let drawn = |account: &Account| account.used + account.overdrawn;
            let before: Vec<i128> = order.iter().map(|&position| drawn(&self.accounts[position])).collect();
            match charge.amount(measure) {
                amount if amount < 0 => self.give_back(&order, -amount, charge.day),
                amount => self.take(&order, amount, charge.day),
            }

            for (&position, before) in order.iter().zip(before) {
                let account = &mut self.accounts[position];
                if charge.day >= pace_from {
                    account.recently_drawn += drawn(account) - before;
                }
                if measure == GrantMeasure::Money {
                    account.has_priced_charges |= charge.cost.is_some();
                    account.unpriced_part_ms += charge.unpriced_part_ms;
                    account.unconverted.extend(&charge.unconverted);
                }
            }
        }
    }

    /// Takes `amount` from the grants of `order`, which are in force on `day`.
    pub fn take(&mut self, order: &[usize], mut amount: i128, day: NaiveDate) {
        for &position in order {
            let account = &mut self.accounts[position];
            let part = amount.min(account.grant.size - account.used);
            account.add_used(part, day);
            amount -= part;
        }
        if let Some(&last) = order.last() {
            self.accounts[last].overdrawn += amount;
        }
    }

    /// Undoes the latest draws, for a day whose credits exceed its charges. No grant grows beyond its size.
    fn give_back(&mut self, order: &[usize], mut amount: i128, day: NaiveDate) {
        for &position in order.iter().rev() {
            let account = &mut self.accounts[position];
            let of_overdraft = amount.min(account.overdrawn);
            let of_used = (amount - of_overdraft).min(account.used);
            account.overdrawn -= of_overdraft;
            account.add_used(-of_used, day);
            amount -= of_overdraft + of_used;
        }
    }
}
