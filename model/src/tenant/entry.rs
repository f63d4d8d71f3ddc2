//! A `[[tenant]]` entry as it is written, and the checks that need all of them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::matching::Match;
use super::{Consent, Guarantee, Policy, Priority, TenantRule, TenantRules, Terms};
use crate::config::{Moment, Targets, in_force, some_duration};
use crate::money::{Amount, Currency, Percent};
use crate::text::MAX_TEXT_BYTES;
use crate::time::zone::Zone;
use crate::units::Parts;

const MAX_NAME_BYTES: usize = MAX_TEXT_BYTES / 2;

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
    trust_domain: Option<Spanned<String>>,
    guarantee: Option<Guarantee>,
    gpu_quota: Option<Spanned<f64>>,
    #[serde(default)]
    priority: Priority,
    discount: Option<Percent>,
    budget: Option<Spanned<Amount>>,
    fair_share: Option<u32>,
    #[serde(default, deserialize_with = "some_duration")]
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

/// A message, and its byte offset in the configuration.
type Fault = (usize, String);
/// Gives the line of a byte offset.
type LineOf<'a> = &'a dyn Fn(usize) -> usize;

fn text(value: &Spanned<String>, what: &str) -> Result<String, Fault> {
    if value.get_ref().trim().is_empty() || value.get_ref().len() > MAX_NAME_BYTES {
        return Err((value.span().start, format!("a tenant's {what} has 1 to {MAX_NAME_BYTES} bytes")));
    }
    Ok(value.get_ref().clone())
}

impl Entry {
    fn targets(&self) -> Result<Targets, Fault> {
        let within = |value: &Option<Spanned<f64>>, range: std::ops::RangeInclusive<f64>, fault: &str| match value {
            Some(own) if !range.contains(own.get_ref()) => Err((own.span().start, fault.to_owned())),
            _ => Ok(value.as_ref().map(|own| *own.get_ref())),
        };
        Ok(Targets {
            latency_seconds: self.latency_target.map(|target| target.as_secs_f64()),
            percentile: within(&self.latency_percentile, 50.0..=99.9, "a latency_percentile is from 50 to 99.9")?,
            work_per_second: within(&self.rate_target, 1e-9..=1e15, "a rate_target is work a second, above 0")?,
        })
    }

    fn consent(&self) -> Result<Consent, Fault> {
        let cappable = self.cappable.unwrap_or(self.priority == Priority::BestEffort);
        let restartable = self.restartable.as_ref().filter(|own| *own.get_ref());
        if let Some(own) = restartable.filter(|_| !cappable) {
            let fault = "a restart serves a cap, so set cappable = true or priority = \"best-effort\" as well";
            return Err((own.span().start, fault.to_owned()));
        }
        if let Some(own) = self.cap_floor.as_ref().filter(|own| !(1..=100).contains(own.get_ref())) {
            return Err((own.span().start, "a cap_floor is a percentage from 1 to 100".to_owned()));
        }
        let is_name = |name: &str| {
            let is_letter = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
            (1..=64).contains(&name.len()) && name.bytes().all(is_letter) && name != "default"
        };
        if let Some(own) = self.mps_namespace.as_ref().filter(|own| !is_name(own.get_ref())) {
            let fault = "an mps_namespace has 1 to 64 of a-z, 0-9 and _, and is not `default`, which all tenants share";
            return Err((own.span().start, fault.to_owned()));
        }
        Ok(Consent {
            cappable,
            restartable: restartable.is_some(),
            restart_across_nodes: self.restart_across_nodes,
            floor: self.cap_floor.as_ref().map(|own| *own.get_ref()),
            mps_namespace: self.mps_namespace.as_ref().map(|own| own.get_ref().clone()),
        })
    }

    /// `ancestors` are the configured ones, nearest first. What an entry leaves out it takes from them.
    fn resolve(
        &self,
        ancestors: &[&Entry],
        currency: Currency,
        zone: &Zone,
        line_of: LineOf,
    ) -> Result<TenantRule, Fault> {
        let line = || std::iter::once(self).chain(ancestors.iter().copied());
        let inherited = |what, of: fn(&Entry) -> &Option<Spanned<String>>| {
            line().find_map(|entry| of(entry).as_ref()).map(|value| text(value, what)).transpose()
        };
        let dates = in_force("rule", [self.from, self.until], zone).map_err(|fault| (self.name.span().start, fault))?;
        let matches = self.matches.iter().map(|entry| -> Result<Match, Fault> {
            let offset = entry.span().start;
            let resolved = entry.get_ref().resolve(dates, zone).map_err(|fault| (offset, fault))?;
            Ok(Match { line: line_of(offset), ..resolved })
        });
        if let Some(quota) = self.gpu_quota.as_ref().filter(|quota| !(0.0..=1e9).contains(quota.get_ref())) {
            return Err((quota.span().start, "a gpu_quota is a number of GPUs, from 0 up".to_owned()));
        }
        let policy = Policy {
            ancestors: line()
                .flat_map(|entry| &entry.parent)
                .map(|name| text(name, "parent"))
                .collect::<Result<_, _>>()?,
            cost_centre: inherited("cost centre", |entry| &entry.cost_centre)?,
            trust_domain: inherited("trust domain", |entry| &entry.trust_domain)?,
            guarantee: line().find_map(|entry| entry.guarantee).unwrap_or_default(),
            gpu_quota: self.gpu_quota.as_ref().map(|quota| Parts::DEVICE.scaled(*quota.get_ref())),
            priority: self.priority,
            targets: self.targets()?,
            consent: self.consent()?,
        };
        let budget = self.budget.as_ref();
        let budget = budget.map(|own| own.get_ref().minor_units(currency).map_err(|fault| (own.span().start, fault)));
        let terms = Terms {
            discount: line().find_map(|entry| entry.discount).unwrap_or_default(),
            budget_minor_units: budget.transpose()?,
            fair_share: self.fair_share,
        };
        let dated_on_line = self.from.or(self.until).map(|_| line_of(self.name.span().start));
        Ok(TenantRule {
            name: text(&self.name, "name")?,
            dated_on_line,
            matches: matches.collect::<Result<_, _>>()?,
            policy,
            terms,
        })
    }
}

impl TenantRules {
    pub(crate) fn resolve(
        entries: &[Entry],
        currency: Currency,
        zone: &Zone,
        line_of: LineOf,
    ) -> Result<TenantRules, Fault> {
        let mut by_name = HashMap::new();
        for (position, Entry { name, .. }) in entries.iter().enumerate() {
            if by_name.insert(name.get_ref().clone(), position).is_some() {
                let fault =
                    format!("the tenant {:?} is defined twice; list all its matches in one entry", name.get_ref());
                return Err((name.span().start, fault));
            }
        }
        let mut namespaces = HashSet::new();
        if let Some(name) =
            entries.iter().flat_map(|own| &own.mps_namespace).find(|own| !namespaces.insert(own.get_ref()))
        {
            return Err((
                name.span().start,
                "two tenants have this mps_namespace, so a cap on it would hit both".into(),
            ));
        }
        let parent = |entry: &&Entry| Some(&entries[*by_name.get(entry.parent.as_ref()?.get_ref())?]);
        let rule = |entry: &Entry| {
            let ancestors: Vec<&Entry> = std::iter::successors(parent(&entry), parent).take(entries.len()).collect();
            match &entry.parent {
                Some(name) if ancestors.len() == entries.len() => {
                    Err((name.span().start, format!("the parents of {:?} run in a circle", entry.name.get_ref())))
                }
                _ => entry.resolve(&ancestors, currency, zone, line_of),
            }
        };
        Ok(TenantRules::of(entries.iter().map(rule).collect::<Result<_, _>>()?, by_name))
    }
}
