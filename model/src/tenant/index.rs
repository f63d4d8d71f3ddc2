//! An index of the entries of `match`, so that finding a workload's tenant is as fast with 500 tenants as with five.
//!
//! Each entry is filed under the literal prefix of one of its patterns. A lookup then tries only the entries whose
//! prefix the workload's attribute begins with.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Match;
use crate::workload::{Attribute, Workload};

/// Where an entry of `match` is in the configuration. Positions sort in the order in which entries are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub rule: usize,
    pub entry: usize,
}

/// The entries that are filed under one attribute.
#[derive(Clone, Debug, Default)]
struct Prefixes {
    /// The entries by their pattern's literal prefix, which may be empty.
    entries: HashMap<String, Vec<Position>>,
    lengths: BTreeSet<usize>,
}

/// All the entries, by the key of the attribute that each is filed under.
#[derive(Clone, Debug, Default)]
pub(super) struct Index(BTreeMap<String, Prefixes>);

impl Index {
    /// Files an entry under its most selective pattern. All its patterns must match, so any one would be correct.
    pub fn add(&mut self, position: Position, entry: &Match) {
        let candidates = entry.globs.iter().map(|(key, glob)| (key, glob.literal_prefix()));
        let best = candidates.max_by_key(|(key, prefix)| (*key != Attribute::Cluster.key(), prefix.len()));
        if let Some((key, prefix)) = best {
            let prefixes = self.0.entry(key.clone()).or_default();
            prefixes.entries.entry(prefix.to_owned()).or_default().push(position);
            prefixes.lengths.insert(prefix.len());
        }
    }

    /// Returns the first entry for which `matches` is true. Only entries whose prefix the workload has are tried.
    pub fn first(&self, cluster: &str, workload: &Workload, matches: impl Fn(Position) -> bool) -> Option<Position> {
        let first_by_attribute = self.0.iter().filter_map(|(key, prefixes)| {
            let value = if key == Attribute::Cluster.key() { cluster } else { workload.attributes.get(key)? };
            let lengths = prefixes.lengths.range(..=value.len());
            let lists = lengths.filter_map(|&length| prefixes.entries.get(value.get(..length)?));
            lists.filter_map(|list| list.iter().copied().find(|&position| matches(position))).min()
        });
        first_by_attribute.min()
    }
}
