//! One entry of a tenant's `match`: what a workload must be, and when.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use strum::{VariantArray, VariantNames};

use crate::config::{Glob, Moment, in_force};
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::workload::{Attribute, Tag, Workload, WorkloadKind};

#[derive(Clone, Debug)]
pub(crate) struct Match<Time = Timestamp> {
    /// By the attribute's key in a workload. All must match.
    pub globs: BTreeMap<String, Glob>,
    pub from: Option<Time>,
    pub until: Option<Time>,
    /// Where the configuration has it, for a tenant's entry.
    pub line: usize,
}

impl Match<Moment> {
    /// `outer` is the tenant's own `from` and `until`, which bound those of each entry.
    pub fn resolve(&self, outer: [Option<Timestamp>; 2], zone: &Zone) -> Result<Match, String> {
        let [from, until] = in_force("rule", [self.from, self.until], zone)?;
        let both = [from.max(outer[0]), until.into_iter().chain(outer[1]).min()];
        let [from, until] = in_force("rule", both.map(|time| time.map(Moment::Instant)), zone)?;
        Ok(Match { globs: self.globs.clone(), from, until, line: 0 })
    }
}

impl Match {
    pub fn in_force(&self, at: Timestamp) -> bool {
        at.is_within(self.from, self.until)
    }

    /// Whatever the date.
    pub fn fits(&self, cluster: &str, workload: &Workload) -> bool {
        // A file has already said who pays: only a rule about that very name overrides it.
        if workload.kind == WorkloadKind::Imported && !self.globs.contains_key(Attribute::ImportedTenant.key()) {
            return false;
        }
        self.globs.iter().all(|(key, glob)| match workload.attributes.get(key) {
            _ if key == Attribute::Cluster.key() => glob.matches(cluster),
            value => value.is_some_and(|value| glob.matches(value)),
        })
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let globs = self.globs.iter().map(|(key, glob)| format!("{key} = {:?}", glob.as_str()));
        let dates = [("from", self.from), ("until", self.until)];
        let dates = dates.into_iter().filter_map(|(key, time)| Some(format!("{key} = {}", time?)));
        write!(f, "{{ {} }}", globs.chain(dates).collect::<Vec<_>>().join(", "))
    }
}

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
                Key::Attribute(attribute) => drop(self.globs.insert(attribute.to_string(), map.next_value()?)),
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
