//! A `[[tenant]]` entry as it is written, and the checks that need all the entries.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::matching::Match;
use super::{Consent, Guarantee, Policy, Priority, Share, Targets, TenantRule, TenantRules, Terms};
use crate::money::{Amount, Currency, Percent};
use crate::text::MAX_TEXT_BYTES;
use crate::time::zone::Zone;
use crate::units::Parts;
use crate::values::{Moment, Period, optional_duration};

const MAX_NAME_BYTES: usize = MAX_TEXT_BYTES / 2;
/// The longest address that SMTP can carry.
const MAX_ADDRESS_BYTES: usize = 254;

/// A `[[tenant]]` entry as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    name: Spanned<String>,
    #[serde(rename = "match", default)]
    matches: Vec<Spanned<Match<Moment>>>,
    from: Option<Moment>,
    until: Option<Moment>,
    parent: Option<Spanned<String>>,
    #[serde(alias = "cost_center")]
    cost_centre: Option<Spanned<String>>,
    account: Option<Spanned<String>>,
    #[serde(default)]
    owners: Vec<Spanned<String>>,
    trust_domain: Option<Spanned<String>>,
    guarantee: Option<Guarantee>,
    gpu_quota: Option<Spanned<f64>>,
    #[serde(default)]
    priority: Priority,
    discount: Option<Percent>,
    budget: Option<Spanned<Amount>>,
    fair_share: Option<u32>,
    #[serde(default, deserialize_with = "optional_duration")]
    latency_target: Option<Duration>,
    latency_percentile: Option<Spanned<f64>>,
    rate_target: Option<Spanned<f64>>,
    cappable: Option<bool>,
    restartable: Option<Spanned<bool>>,
    #[serde(default)]
    restart_across_nodes: bool,
    cap_floor: Option<Spanned<u32>>,
    mps_namespace: Option<Spanned<String>>,
}

/// What is wrong with an entry, and where.
pub(crate) struct EntryError {
    /// The byte offset of the faulty value in the configuration.
    pub offset: usize,
    pub message: String,
}

impl EntryError {
    pub(super) fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        EntryError { offset: value.span().start, message: message.into() }
    }
}

/// Gives the line of a byte offset.
pub(super) type LineOf<'a> = &'a dyn Fn(usize) -> usize;

pub(super) fn check_name(name: &str, description: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(format!("a tenant's {description} must have 1 to {MAX_NAME_BYTES} bytes"));
    }
    Ok(())
}

fn checked_name(value: &Spanned<String>, description: &str) -> Result<String, EntryError> {
    check_name(value.get_ref(), description).map_err(|message| EntryError::at(value, message))?;
    Ok(value.get_ref().clone())
}

/// Whether `text` is one bare mail address, with nothing that would mean something else in a header.
pub fn is_mail_address(text: &str) -> bool {
    let is_forbidden =
        |character: char| character.is_whitespace() || character.is_control() || "@,;:<>()[]\"\\".contains(character);
    let is_dotted_words = |part: &str| part.split('.').all(|word| !word.is_empty() && !word.contains(is_forbidden));
    let parts = text.split_once('@');
    text.len() <= MAX_ADDRESS_BYTES
        && parts.is_some_and(|(user, domain)| is_dotted_words(user) && is_dotted_words(domain))
}

fn checked_address(value: &Spanned<String>) -> Result<String, EntryError> {
    let address = value.get_ref();
    if !is_mail_address(address) {
        return Err(EntryError::at(value, format!("{address:?} is not a mail address such as lead@example.org")));
    }
    Ok(address.clone())
}

fn checked_number<T: Copy + PartialOrd>(
    value: Option<&Spanned<T>>,
    range: RangeInclusive<T>,
    message: &str,
) -> Result<Option<T>, EntryError> {
    match value {
        Some(number) if range.contains(number.get_ref()) => Ok(Some(*number.get_ref())),
        Some(number) => Err(EntryError::at(number, message)),
        None => Ok(None),
    }
}

fn is_private_mps_namespace(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (1..=64).contains(&name.len()) && name.bytes().all(is_allowed) && name != "default"
}

impl Entry {
    fn targets(&self) -> Result<Targets, EntryError> {
        Ok(Targets {
            latency_seconds: self.latency_target.map(|target| target.as_secs_f64()),
            percentile: checked_number(
                self.latency_percentile.as_ref(),
                50.0..=99.9,
                "latency_percentile must be from 50 to 99.9",
            )?,
            work_per_second: checked_number(
                self.rate_target.as_ref(),
                1e-9..=1e15,
                "rate_target is the work done in a second, and must be above 0",
            )?,
        })
    }

    fn consent(&self) -> Result<Consent, EntryError> {
        let cappable = self.cappable.unwrap_or(self.priority == Priority::BestEffort);
        let restartable = self.restartable.as_ref().filter(|flag| *flag.get_ref());
        if let Some(flag) = restartable
            && !cappable
        {
            let message = "a workload is restarted only to apply a cap, \
                           so set cappable = true or priority = \"best-effort\" as well";
            return Err(EntryError::at(flag, message));
        }
        let floor = checked_number(self.cap_floor.as_ref(), 1..=100, "cap_floor must be a percentage from 1 to 100")?;
        if let Some(namespace) = &self.mps_namespace
            && !is_private_mps_namespace(namespace.get_ref())
        {
            let message = "mps_namespace must have 1 to 64 of the characters a-z, 0-9 and _, \
                           and must not be `default`, which all tenants share";
            return Err(EntryError::at(namespace, message));
        }
        Ok(Consent {
            cappable,
            restartable: restartable.is_some(),
            restart_across_nodes: self.restart_across_nodes,
            floor,
            mps_namespace: self.mps_namespace.clone().map(Spanned::into_inner),
        })
    }

    /// `lineage` is this entry and then its configured ancestors, from which it inherits what it leaves out.
    fn policy(&self, lineage: &[&Entry]) -> Result<Policy, EntryError> {
        let gpu_quota =
            checked_number(self.gpu_quota.as_ref(), 0.0..=1e9, "gpu_quota must be a number of GPUs, 0 or more")?;
        let parents = lineage.iter().filter_map(|entry| entry.parent.as_ref());
        let cost_centre = lineage.iter().find_map(|entry| entry.cost_centre.as_ref());
        let trust_domain = lineage.iter().find_map(|entry| entry.trust_domain.as_ref());
        Ok(Policy {
            ancestors: parents.map(|name| checked_name(name, "parent")).collect::<Result<_, _>>()?,
            cost_centre: cost_centre.map(|name| checked_name(name, "cost centre")).transpose()?,
            trust_domain: trust_domain.map(|name| checked_name(name, "trust domain")).transpose()?,
            guarantee: lineage.iter().find_map(|entry| entry.guarantee).unwrap_or_default(),
            gpu_quota: gpu_quota.map(|gpus| Parts::DEVICE.scaled(gpus)),
            priority: self.priority,
            targets: self.targets()?,
            consent: self.consent()?,
        })
    }

    fn terms(&self, currency: Currency) -> Result<Terms, EntryError> {
        let in_minor_units = |budget: &Spanned<Amount>| {
            budget.get_ref().minor_units(currency).map_err(|message| EntryError::at(budget, message))
        };
        Ok(Terms {
            parent: self.parent.clone().map(Spanned::into_inner),
            cost_centre: self.cost_centre.clone().map(Spanned::into_inner).map(Share::whole),
            account: self.account.as_ref().map(|name| checked_name(name, "account")).transpose()?,
            owners: self.owners.iter().map(checked_address).collect::<Result<_, _>>()?,
            discount: self.discount,
            budget_minor_units: self.budget.as_ref().map(in_minor_units).transpose()?,
            fair_share: self.fair_share,
        })
    }

    fn resolve(
        &self,
        lineage: &[&Entry],
        currency: Currency,
        zone: &Zone,
        line_of: LineOf,
    ) -> Result<TenantRule, EntryError> {
        let period = Period::resolve("rule", self.from, self.until, zone)
            .map_err(|message| EntryError::at(&self.name, message))?;
        let policy = self.policy(lineage)?;
        let terms = self.terms(currency)?;
        let name = checked_name(&self.name, "name")?;

        let mut matches = Vec::new();
        for written in &self.matches {
            let resolved =
                written.get_ref().resolve(period, zone).map_err(|message| EntryError::at(written, message))?;
            matches.push(Match { line: line_of(written.span().start), ..resolved });
        }
        let has_dates = self.from.is_some() || self.until.is_some();
        let dated_on_line = has_dates.then(|| line_of(self.name.span().start));
        Ok(TenantRule { name, dated_on_line, matches, policy, terms })
    }
}

impl TenantRules {
    /// Checks the entries against one another, and fills in what each inherits.
    pub(crate) fn resolve(
        entries: &[Entry],
        currency: Currency,
        zone: &Zone,
        line_of: LineOf,
    ) -> Result<TenantRules, EntryError> {
        let mut by_name = HashMap::new();
        for (position, Entry { name, .. }) in entries.iter().enumerate() {
            if by_name.insert(name.get_ref().clone(), position).is_some() {
                let message =
                    format!("the tenant {:?} is defined twice; list all its matches in one entry", name.get_ref());
                return Err(EntryError::at(name, message));
            }
        }

        let mut namespaces = HashSet::new();
        for namespace in entries.iter().filter_map(|entry| entry.mps_namespace.as_ref()) {
            if !namespaces.insert(namespace.get_ref()) {
                let message = "two tenants have this mps_namespace, so a cap on it would affect both";
                return Err(EntryError::at(namespace, message));
            }
        }

        let parent_of = |entry: &&Entry| Some(&entries[*by_name.get(entry.parent.as_ref()?.get_ref())?]);
        let mut rules = Vec::new();
        for entry in entries {
            // A lineage that is longer than the list of entries must repeat one.
            let lineage: Vec<&Entry> = std::iter::successors(Some(entry), parent_of).take(entries.len() + 1).collect();
            if let Some(parent) = &entry.parent
                && lineage.len() > entries.len()
            {
                return Err(EntryError::at(parent, format!("the parents of {:?} form a cycle", entry.name.get_ref())));
            }
            rules.push(entry.resolve(&lineage, currency, zone, line_of)?);
        }
        Ok(TenantRules::new(rules, by_name))
    }
}
