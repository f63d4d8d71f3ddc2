//! `[[slurm.gres]]`: what Slurm's accounting does not record about a type of GRES.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use serde::Deserialize;

use super::host_list;
use crate::mig;
use crate::text::MAX_TEXT_BYTES;

const MAX_NODES: usize = 100_000;

/// The facts about one type of generic resource (GRES), on all nodes or on some.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Entry")]
pub struct GresType {
    /// The type, in lower case. It is empty for the GRES that Slurm records without a type.
    pub name: String,
    /// The nodes' names, in lower case. The set is empty if the entry is for all nodes.
    pub nodes: BTreeSet<String>,
    pub model: Option<String>,
    /// A MIG profile. It is empty for a whole GPU.
    pub profile: Option<String>,
    pub shards_per_gpu: Option<NonZeroU32>,
    pub mps_per_gpu: Option<NonZeroU32>,
}

/// A `[[slurm.gres]]` entry as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(default, rename = "type")]
    name: String,
    nodes: Option<String>,
    model: Option<String>,
    profile: Option<String>,
    shards_per_gpu: Option<NonZeroU32>,
    mps_per_gpu: Option<NonZeroU32>,
}

impl TryFrom<Entry> for GresType {
    type Error = String;

    fn try_from(entry: Entry) -> Result<Self, String> {
        let Entry { name, nodes, model, profile, shards_per_gpu, mps_per_gpu } = entry;
        if name.contains([':', '=', '*', ',', ' ']) {
            return Err(format!("{name:?} is not the name of one type; for gres/gpu:a100, write \"a100\""));
        }
        if model.as_ref().is_some_and(|model| !(1..=MAX_TEXT_BYTES).contains(&model.trim().len())) {
            return Err(format!("a model must have 1 to {MAX_TEXT_BYTES} bytes"));
        }
        let nodes = match nodes {
            None => Vec::new(),
            Some(list) => host_list::expand_all(&list.to_lowercase(), MAX_NODES)
                .filter(|nodes| !nodes.iter().any(String::is_empty))
                .ok_or_else(|| format!("{list:?} is not a list of nodes such as \"gpu[01-08],big1\""))?,
        };
        let profile = match profile.map(|profile| profile.to_ascii_lowercase()) {
            Some(profile) if profile == "whole" => Some(String::new()),
            Some(profile) if mig::weight(model.as_ref().unwrap_or(&name), &profile).is_none() => {
                return Err(format!(
                    "{profile:?} is neither \"whole\" nor a MIG profile of this model, such as \"2g.20gb\""
                ));
            }
            profile => profile,
        };
        let nodes = nodes.into_iter().collect();
        Ok(GresType { name: name.to_lowercase(), nodes, model, profile, shards_per_gpu, mps_per_gpu })
    }
}

/// All the `[[slurm.gres]]` entries. No two are for the same type on the same node, except that an entry with nodes
/// overrides one without.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<GresType>")]
pub struct GresTypes(Vec<GresType>);

impl TryFrom<Vec<GresType>> for GresTypes {
    type Error = String;

    fn try_from(entries: Vec<GresType>) -> Result<Self, String> {
        for (index, entry) in entries.iter().enumerate() {
            let clashes = |earlier: &GresType| {
                earlier.name == entry.name && (earlier.nodes == entry.nodes || !earlier.nodes.is_disjoint(&entry.nodes))
            };
            if let Some(earlier) = entries[..index].iter().position(clashes) {
                let first = earlier + 1;
                let second = index + 1;
                return Err(format!(
                    "entries {first} and {second} of [[slurm.gres]] are for one type on the same nodes"
                ));
            }
        }
        Ok(GresTypes(entries))
    }
}

impl GresTypes {
    /// Looks up one fact about a type on a node, in the entry for that node or else in the one for all nodes.
    pub fn fact<'a, T>(&'a self, name: &str, node: &str, fact: impl Fn(&'a GresType) -> Option<T>) -> Option<T> {
        let entries = || self.0.iter().filter(|entry| entry.name.eq_ignore_ascii_case(name));
        let for_node = entries().filter(|entry| entry.nodes.contains(&node.to_lowercase()));
        for_node.chain(entries().filter(|entry| entry.nodes.is_empty())).find_map(fact)
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn an_entry_with_nodes_overrides_one_without() {
        let text =
            "[[slurm.gres]]\nmodel = 'T4'\nshards_per_gpu = 4\n[[slurm.gres]]\nnodes = 'Oak[1-2]'\nmodel = 'A40'";
        let types = Config::parse(text).unwrap().slurm.gres;
        let model = |name, node| types.fact(name, node, |entry| entry.model.as_deref());
        assert_eq!([model("", "oak2"), model("", "oak3"), model("a100", "oak2")], [Some("A40"), Some("T4"), None]);
        assert_eq!(types.fact("", "oak2", |entry| entry.shards_per_gpu).unwrap().get(), 4);
    }

    #[test]
    fn an_entry_that_cannot_apply_is_refused() {
        for (entry, cause) in [
            ("type = 'gpu:a100'", "not the name of one type"),
            ("profile = 'half'", "nor a MIG profile"),
            ("model = 'A30'\nprofile = '7g.80gb'", "nor a MIG profile"),
            ("shards_per_gpu = 0", "nonzero"),
            ("nodes = 'n[1'", "not a list of nodes"),
            ("type = 'a'\n[[slurm.gres]]\ntype = 'A'", "entries 1 and 2"),
            ("nodes = 'n[1-2]'\n[[slurm.gres]]\nnodes = 'n[2-3]'", "entries 1 and 2"),
        ] {
            let error = Config::parse(&format!("[[slurm.gres]]\n{entry}")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
