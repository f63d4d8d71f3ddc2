//! Points out the names of tenants or models that look alike.

use std::collections::{BTreeSet, HashMap, HashSet};

use gpuledger_service::tabular::cell::fold;

/// The distinct names in one field. Names that fold to the same text may be typing mistakes, or may really differ, so
/// they are kept apart and pointed out.
#[derive(Default)]
pub(super) struct Spellings {
    names: HashSet<String>,
}

impl Spellings {
    pub fn add(&mut self, name: &str) {
        // Most rows repeat a name, and this check saves an allocation for each of them.
        if !self.names.contains(name) {
            self.names.insert(name.to_owned());
        }
    }

    /// Returns a warning about the names that look alike, if there are any. `plural` is a word such as "tenants".
    pub fn warning(&self, plural: &str) -> Option<String> {
        const MAX_PAIRS_SHOWN: usize = 5;
        let sorted: BTreeSet<&String> = self.names.iter().collect();
        let mut by_folded_name = HashMap::new();
        let mut pairs = Vec::new();
        for name in sorted {
            if let Some(similar) = by_folded_name.insert(fold(name), name) {
                pairs.push(format!("{similar:?} and {name:?}"));
            }
        }
        if pairs.is_empty() {
            return None;
        }
        pairs.truncate(MAX_PAIRS_SHOWN);
        Some(format!("Warning: these look alike, but count as different {plural}: {}.", pairs.join("; ")))
    }
}
