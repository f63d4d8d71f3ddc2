//! One entry of a tenant's `match`: what a workload must be, and when.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use strum::{VariantArray, VariantNames};

use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::values::{Glob, Moment, Period};
use crate::workload::{Attribute, Tag, Workload, WorkloadKind};

/// Patterns that a workload's attributes must all match, between two dates. `Time` is [`Moment`] until the dates have
/// been resolved in the configured zone.
#[derive(Clone, Debug)]
pub(crate) struct Match<Time = Timestamp> {
    /// The patterns, by the key of the attribute that each must match.
    pub globs: BTreeMap<String, Glob>,
    pub from: Option<Time>,
    pub until: Option<Time>,
    /// The line of the configuration that a tenant's entry is on.
    pub line: usize,
}

impl Match<Moment> {
    /// Resolves the dates. `outer` is the tenant's own `from` and `until`, which bound those of each entry.
    pub fn resolve(&self, outer: Period, zone: &Zone) -> Result<Match, String> {
        let Period { from, until } = Period::resolve("rule", self.from, self.until, zone)?.intersect(outer, "rule")?;
        Ok(Match { globs: self.globs.clone(), from, until, line: 0 })
    }
}

impl Match {
    pub fn period(&self) -> Period {
        Period { from: self.from, until: self.until }
    }

    pub fn in_force(&self, at: Timestamp) -> bool {
        self.period().contains(at)
    }

    /// Whether every pattern matches the workload, regardless of the dates.
    pub fn matches(&self, cluster: &str, workload: &Workload) -> bool {
        // An imported file has already said who pays, and only a rule about that name overrides it.
        if workload.kind == WorkloadKind::Imported && !self.globs.contains_key(Attribute::ImportedTenant.key()) {
            return false;
        }
        self.globs.iter().all(|(key, glob)| {
            let value = if key == Attribute::Cluster.key() { Some(cluster) } else { workload.attributes.get(key) };
            value.is_some_and(|value| glob.matches(value))
        })
    }
}

/// This text is part of [`TenantRules::digest`](super::TenantRules::digest), which releases compare with one another.
impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let globs = self.globs.iter().map(|(key, glob)| format!("{key} = {:?}", glob.as_str()));
        let dates = [("from", self.from), ("until", self.until)];
        let dates = dates.into_iter().filter_map(|(key, time)| Some(format!("{key} = {}", time?)));
        write!(f, "{{ {} }}", globs.chain(dates).collect::<Vec<_>>().join(", "))
    }
}

/// A key that an entry of `match` may have.
#[derive(Deserialize)]
#[serde(try_from = "String")]
enum Key {
    Attribute(Attribute),
    Tags(Tag),
    From,
    Until,
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(name: String) -> Result<Key, String> {
        let tags = Tag::VARIANTS.iter().find(|tag| tag.table() == name).map(|&tag| Key::Tags(tag));
        match name.as_str() {
            "from" => Ok(Key::From),
            "until" => Ok(Key::Until),
            _ => tags.or(name.parse().ok().map(Key::Attribute)).ok_or_else(|| {
                let others = Tag::VARIANTS.iter().map(|tag| tag.table()).chain(["from", "until"]);
                let known: Vec<&str> = Attribute::VARIANTS.iter().copied().chain(others).collect();
                format!("unknown key `{name}`, expected one of `{}`", known.join("`, `"))
            }),
        }
    }
}

impl<'de> Deserialize<'de> for Match<Moment> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Match { globs: BTreeMap::new(), from: None, until: None, line: 0 })
    }
}

impl<'de> Visitor<'de> for Match<Moment> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table such as { namespace = \"vision-*\" }")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key()? {
            match key {
                Key::From => self.from = Some(map.next_value()?),
                Key::Until => self.until = Some(map.next_value()?),
                Key::Attribute(attribute) => {
                    self.globs.insert(attribute.to_string(), map.next_value()?);
                }
                Key::Tags(tag) => {
                    let table: BTreeMap<String, Glob> = map.next_value()?;
                    self.globs.extend(table.into_iter().map(|(name, glob)| (tag.key(&name), glob)));
                }
            }
        }
        if self.globs.is_empty() {
            return Err(serde::de::Error::custom(
                "this match is empty; to match every workload write { cluster = \"*\" }",
            ));
        }
        Ok(self)
    }
}
