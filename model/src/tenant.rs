//! Who pays: the rules that map a workload to a tenant.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use toml::Spanned;

use crate::config::Glob;
use crate::workload::{Attribute, Workload, WorkloadKind};

/// A tenant's name for a workload, and where that name came from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub source: TenantSource,
}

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Priority {
    BestEffort,
    #[default]
    Normal,
    Protected,
}

/// One `[[tenant]]` entry.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TenantRule {
    name: Spanned<String>,
    /// Any one of these makes a workload this tenant's.
    #[serde(rename = "match", default)]
    matches: Vec<Match>,
    #[serde(default)]
    pub priority: Priority,
}

/// Attributes that must all match.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "BTreeMap<Attribute, Glob>")]
struct Match(BTreeMap<Attribute, Glob>);

impl TryFrom<BTreeMap<Attribute, Glob>> for Match {
    type Error = &'static str;

    fn try_from(globs: BTreeMap<Attribute, Glob>) -> Result<Self, Self::Error> {
        if globs.is_empty() {
            return Err("this match is empty; to match every workload write { cluster = \"*\" }");
        }
        Ok(Match(globs))
    }
}

impl Match {
    fn matches(&self, cluster: &str, workload: &Workload) -> bool {
        // A file has already said who pays: only a rule about that very name overrides it.
        if workload.kind == WorkloadKind::Imported && !self.0.contains_key(&Attribute::ImportedTenant) {
            return false;
        }
        self.0.iter().all(|(&attribute, glob)| {
            let value = if attribute == Attribute::Cluster { Some(cluster) } else { workload.get(attribute) };
            value.is_some_and(|value| glob.matches(value))
        })
    }
}

/// The `[[tenant]]` entries, in order.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct TenantRules(Vec<TenantRule>);

impl TenantRules {
    /// The node's name for a workload's tenant. `None` leaves it unattributed.
    pub fn name_on_node(&self, cluster: &str, workload: &Workload) -> Option<Tenant> {
        const FALLBACKS: [(Attribute, TenantSource); 4] = [
            (Attribute::Vcluster, TenantSource::Vcluster),
            (Attribute::Namespace, TenantSource::Namespace),
            (Attribute::SlurmAccount, TenantSource::SlurmAccount),
            (Attribute::User, TenantSource::User),
        ];
        let fallback = FALLBACKS
            .iter()
            .find_map(|&(attribute, source)| Some(Tenant { name: workload.get(attribute)?.to_owned(), source }));
        self.decide(cluster, workload, fallback)
    }

    /// The first matching rule's tenant, or else `named`. A name that only describes the workload,
    /// such as its user's, is kept apart from a configured tenant of that name by a prefix.
    pub fn decide(&self, cluster: &str, workload: &Workload, named: Option<Tenant>) -> Option<Tenant> {
        // Nothing is known of an unseen process, so not even a rule for its whole cluster owns it.
        if workload.kind == WorkloadKind::Unknown {
            return None;
        }
        if let Some(rule) = self.0.iter().find(|rule| rule.matches.iter().any(|m| m.matches(cluster, workload))) {
            return Some(Tenant { name: rule.name.get_ref().clone(), source: TenantSource::Rule });
        }
        let mut tenant = named?;
        if !matches!(tenant.source, TenantSource::Rule | TenantSource::Import) {
            while self.0.iter().any(|rule| *rule.name.get_ref() == tenant.name) {
                tenant.name = format!("{}:{}", <&str>::from(tenant.source), tenant.name);
            }
        }
        Some(tenant)
    }

    /// Whether any rule looks at `attribute`.
    pub fn uses(&self, attribute: Attribute) -> bool {
        self.0.iter().flat_map(|rule| &rule.matches).any(|m| m.0.contains_key(&attribute))
    }

    /// The first fault among the names, with its byte offset in the configuration.
    pub(crate) fn fault(&self) -> Option<(usize, String)> {
        let mut seen = HashSet::new();
        self.0.iter().find_map(|rule| {
            let name = rule.name.get_ref();
            let fault = if name.trim().is_empty() || name.len() > crate::span::MAX_TEXT_BYTES / 2 {
                format!("a tenant's name has 1 to {} bytes", crate::span::MAX_TEXT_BYTES / 2)
            } else if !seen.insert(name) {
                format!("the tenant {name:?} is defined twice; list all its matches in one entry")
            } else {
                return None;
            };
            Some((rule.name.span().start, fault))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn rules() -> TenantRules {
        let text = r#"
            [[tenant]]
            name = "vision"
            match = [{ namespace = "vision-*" }, { uid = 2001 }, { imported_tenant = "11cb48" }]
            [[tenant]]
            name = "east"
            match = [{ cluster = "east", user = "svc-*" }, { cluster = "edge" }]
        "#;
        Config::parse(text).unwrap().tenants
    }

    fn user(uid: &str, name: &str) -> Workload {
        Workload::new(WorkloadKind::User, uid).with(Attribute::Uid, uid).with(Attribute::User, name)
    }

    #[test]
    fn the_first_matching_rule_wins_and_the_workload_names_the_rest() {
        let pod = |namespace| Workload::new(WorkloadKind::Pod, "p").with(Attribute::Namespace, namespace);
        for (cluster, workload, expected) in [
            ("east", user("2001", "svc-a"), Some("vision")),
            ("east", user("2002", "svc-a"), Some("east")),
            ("west", user("2002", "svc-a"), Some("svc-a")),
            ("west", user("20011", "vision"), Some("user:vision")),
            ("west", pod("vision-prod"), Some("vision")),
            ("west", pod("vision"), Some("namespace:vision")),
            ("west", pod("x").with(Attribute::Vcluster, "lab"), Some("lab")),
            ("west", Workload::new(WorkloadKind::Pod, "p"), None),
            ("edge", Workload::unknown(), None),
        ] {
            let tenant = rules().name_on_node(cluster, &workload);
            assert_eq!(tenant.map(|tenant| tenant.name).as_deref(), expected, "{workload:?}");
        }
    }

    #[test]
    fn the_nodes_name_stands_where_no_rule_matches() {
        let decide = |name: &str, source| {
            rules().decide("west", &user("7", "x"), Some(Tenant { name: name.into(), source })).unwrap().name
        };
        assert_eq!(decide("audio", TenantSource::Rule), "audio");
        assert_eq!(decide("vision", TenantSource::Rule), "vision");
        assert_eq!(decide("vision", TenantSource::User), "user:vision");
    }

    #[test]
    fn only_a_rule_about_imports_renames_an_imported_tenant() {
        let decide = |name: &str| {
            let workload = Workload::new(WorkloadKind::Imported, name).with(Attribute::ImportedTenant, name);
            let named = Tenant { name: name.into(), source: TenantSource::Import };
            rules().decide("edge", &workload, Some(named)).unwrap().name
        };
        assert_eq!([decide("11cb48"), decide("audio"), decide("vision")], ["vision", "audio", "vision"]);
    }
}
