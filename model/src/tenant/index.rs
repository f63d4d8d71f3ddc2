//! Finds the few entries of `match` that can fit a workload, so that 500 tenants take no longer than five.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Match;
use crate::workload::{Attribute, Workload};

/// A rule's position, and that of an entry in its `match`.
pub(super) type Position = (usize, usize);

/// The entries whose pattern for one attribute begins with plain text, by that text. It may be empty.
#[derive(Clone, Debug, Default)]
struct Beginnings {
    entries: HashMap<String, Vec<Position>>,
    lengths: BTreeSet<usize>,
}

/// By the attribute's key.
#[derive(Clone, Debug, Default)]
pub(super) struct Index(BTreeMap<String, Beginnings>);

impl Index {
    /// All of an entry's patterns must fit, so any one will do to file it under.
    pub fn add(&mut self, position: Position, entry: &Match) {
        let beginnings = entry.globs.iter().map(|(key, glob)| (key, glob.plain_beginning()));
        if let Some((key, text)) = beginnings.max_by_key(|(key, text)| (*key != Attribute::Cluster.key(), text.len())) {
            let own = self.0.entry(key.clone()).or_default();
            own.entries.entry(text.to_owned()).or_default().push(position);
            own.lengths.insert(text.len());
        }
    }

    /// The first entry that `fits`, which is asked only of those that can.
    pub fn first(&self, cluster: &str, workload: &Workload, fits: impl Fn(Position) -> bool) -> Option<Position> {
        let firsts = self.0.iter().filter_map(|(key, own)| {
            let value = if key == Attribute::Cluster.key() { cluster } else { workload.attributes.get(key)? };
            let lists = own.lengths.range(..=value.len()).filter_map(|&length| own.entries.get(value.get(..length)?));
            lists.filter_map(|list| list.iter().copied().find(|&position| fits(position))).min()
        });
        firsts.min()
    }
}
