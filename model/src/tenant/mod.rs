//! Who pays: the rules that map a workload to a tenant, and what each tenant has declared.
//!
//! The first rule that matches a workload names its tenant. If none does, the tenant is named after the workload's
//! virtual cluster, namespace, Slurm account or user. A node applies the rules when it meters, and the aggregator
//! applies its own again when it bills, so that correcting a rule also corrects the open month.

mod dated;
mod entry;
mod index;
mod ineffective;
mod matching;
mod policy;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use self::dated::DatedTerms;
pub use self::dated::Share;
pub(crate) use self::dated::{BudgetEntry, DatedEntries, DiscountEntry, FundingEntry, ParentEntry};
pub(crate) use self::entry::Entry;
pub use self::entry::is_mail_address;
use self::index::{Index, Position};
pub(crate) use self::matching::Match;
use self::policy::Terms;
pub use self::policy::{Consent, Guarantee, Policy, Priority, Targets};
use crate::ids::Digest;
use crate::money::BillingVersion;
use crate::time::Timestamp;
use crate::values::Glob;
use crate::workload::{Attribute, Workload, WorkloadKind};

/// The trust domain of every tenant that declares none.
pub const DEFAULT_TRUST_DOMAIN: &str = "default";

/// The name of a workload's tenant, and where that name came from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub source: TenantSource,
}

/// Where a tenant's name came from: a rule, an imported file, or one of the workload's attributes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TenantSource {
    Rule,
    Import,
    Vcluster,
    Namespace,
    SlurmAccount,
    User,
}

/// One resolved `[[tenant]]` entry.
#[derive(Clone, Debug)]
struct TenantRule {
    name: String,
    /// Any one of these makes a workload this tenant's.
    matches: Vec<Match>,
    /// The line of its name, if it has a `from` or an `until`.
    dated_on_line: Option<usize>,
    policy: Policy,
    terms: Terms,
}

/// The `[[tenant]]` entries, in order.
#[derive(Clone, Debug, Default)]
pub struct TenantRules {
    rules: Vec<TenantRule>,
    by_name: HashMap<String, usize>,
    index: Index,
    /// The names that are some tenant's parent at some time. They need no entry of their own.
    parent_names: BTreeSet<String>,
    dated: HashMap<String, DatedTerms>,
}

/// Names a tenant after the workload itself, for when no rule matches.
fn fallback(workload: &Workload) -> Option<Tenant> {
    const FALLBACKS: [(Attribute, TenantSource); 4] = [
        (Attribute::Vcluster, TenantSource::Vcluster),
        (Attribute::Namespace, TenantSource::Namespace),
        (Attribute::SlurmAccount, TenantSource::SlurmAccount),
        (Attribute::User, TenantSource::User),
    ];
    FALLBACKS.iter().find_map(|&(attribute, source)| Some(Tenant { name: workload.get(attribute)?.to_owned(), source }))
}

impl TenantRules {
    fn new(rules: Vec<TenantRule>, by_name: HashMap<String, usize>) -> TenantRules {
        let mut index = Index::default();
        for (rule_position, rule) in rules.iter().enumerate() {
            for (entry_position, entry) in rule.matches.iter().enumerate() {
                index.add(Position { rule: rule_position, entry: entry_position }, entry);
            }
        }
        let parent_names = rules.iter().filter_map(|rule| rule.terms.parent.clone()).collect();
        TenantRules { rules, by_name, index, parent_names, dated: HashMap::new() }
    }

    /// Returns the tenant that a node records for a workload. `None` leaves the workload unattributed.
    pub fn name_on_node(&self, cluster: &str, workload: &Workload, at: Timestamp) -> Option<Tenant> {
        self.decide(cluster, workload, fallback(workload), at)
    }

    /// Returns the first matching rule's tenant, or else the one that was `recorded`. A name that only describes the
    /// workload, such as its user's, gets a prefix if a configured tenant has the same name.
    pub fn decide(
        &self,
        cluster: &str,
        workload: &Workload,
        recorded: Option<Tenant>,
        at: Timestamp,
    ) -> Option<Tenant> {
        self.decide_by(BillingVersion::LATEST, cluster, workload, recorded, at)
    }

    /// Like [`TenantRules::decide`], for a month that may have been closed under an earlier version.
    pub fn decide_by(
        &self,
        version: BillingVersion,
        cluster: &str,
        workload: &Workload,
        recorded: Option<Tenant>,
        at: Timestamp,
    ) -> Option<Tenant> {
        // Nothing is known of an unseen process, so not even a rule for its whole cluster owns it.
        if workload.kind == WorkloadKind::Unknown {
            return None;
        }
        if let Some((rule, _)) = self.first_match(cluster, workload, at) {
            return Some(Tenant { name: rule.name.clone(), source: TenantSource::Rule });
        }
        let mut tenant = recorded?;
        // These rules override a node's for the tenants that they configure, so a corrected rule corrects the past.
        let overrules_node = |rule: &TenantRule| match version {
            BillingVersion::V1 => rule.matches.iter().any(|entry| entry.matches(cluster, workload)),
            BillingVersion::V2 => true,
        };
        if tenant.source == TenantSource::Rule && self.rule(&tenant.name).is_some_and(overrules_node) {
            tenant = fallback(workload)?;
        }
        if !matches!(tenant.source, TenantSource::Rule | TenantSource::Import) {
            while self.by_name.contains_key(&tenant.name) {
                tenant.name = format!("{}:{}", <&str>::from(tenant.source), tenant.name);
            }
        }
        Some(tenant)
    }

    /// Whether any rule matches on the attribute with this key.
    pub fn uses_attribute(&self, key: &str) -> bool {
        self.matches().any(|(_, entry)| entry.globs.contains_key(key))
    }

    /// Returns the entry of `match` that decides the workload's tenant, as text.
    pub fn explain(&self, cluster: &str, workload: &Workload, at: Timestamp) -> Option<String> {
        self.first_match(cluster, workload, at).map(|(_, entry)| entry.to_string())
    }

    /// Returns `None` for a tenant that is not configured.
    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.rule(name).map(|rule| &rule.policy)
    }

    pub fn priority(&self, name: &str) -> Priority {
        self.policy(name).map(|policy| policy.priority).unwrap_or_default()
    }

    pub fn consent(&self, name: &str) -> Option<&Consent> {
        self.policy(name).map(|policy| &policy.consent)
    }

    pub fn targets(&self, name: &str) -> Targets {
        self.policy(name).map(|policy| policy.targets).unwrap_or_default()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.name.as_str())
    }

    pub fn trust_domain(&self, name: &str) -> &str {
        self.policy(name).and_then(|policy| policy.trust_domain.as_deref()).unwrap_or(DEFAULT_TRUST_DOMAIN)
    }

    /// Returns every pattern of every rule, with the key of the attribute that it matches.
    pub fn patterns(&self) -> impl Iterator<Item = (&str, &Glob)> {
        self.matches().flat_map(|(_, entry)| &entry.globs).map(|(key, glob)| (key.as_str(), glob))
    }

    /// Returns the times at which some rule starts or ends.
    pub fn changes(&self) -> impl Iterator<Item = Timestamp> {
        self.matches().flat_map(|(_, entry)| [entry.from, entry.until]).flatten()
    }

    /// Returns a hash that is the same for the same rules, however their file is laid out. Nodes report it, and the
    /// aggregator compares it with its own, so it must not change between releases.
    pub fn digest(&self) -> String {
        let rule = |rule: &TenantRule| {
            let mut matches: Vec<String> = rule.matches.iter().map(Match::to_string).collect();
            matches.sort();
            serde_json::json!([rule.name, matches, rule.policy])
        };
        let all: serde_json::Value = self.rules.iter().map(rule).collect();
        hex::encode(&Digest::sha256(all.to_string().as_bytes()).0[..6])
    }

    fn rule(&self, name: &str) -> Option<&TenantRule> {
        self.by_name.get(name).map(|&position| &self.rules[position])
    }

    fn matches(&self) -> impl Iterator<Item = (&TenantRule, &Match)> {
        self.rules.iter().flat_map(|rule| rule.matches.iter().map(move |entry| (rule, entry)))
    }

    fn entry_at(&self, position: Position) -> (&TenantRule, &Match) {
        let rule = &self.rules[position.rule];
        (rule, &rule.matches[position.entry])
    }

    fn first_match(&self, cluster: &str, workload: &Workload, at: Timestamp) -> Option<(&TenantRule, &Match)> {
        let applies = |position| {
            let (_, entry) = self.entry_at(position);
            entry.in_force(at) && entry.matches(cluster, workload)
        };
        self.index.first(cluster, workload, applies).map(|position| self.entry_at(position))
    }
}
