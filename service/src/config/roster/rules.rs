//! Turns the patterns in a row into tenant rules.
//!
//! Each pattern is a rule of its own, since a team's namespaces, Slurm accounts and users are alternatives. The
//! exceptions are the attributes that only narrow others down: the cluster, the details of a pod, and those of a job.

use std::collections::BTreeMap;

use gpuledger_model::workload::{Attribute, Tag};
use strum::VariantArray;
use toml::{Table, Value};

use super::MAX_RULES;
use super::field::Field;
use super::values::SEPARATORS;
use crate::tabular::cell::normalise;
use crate::tabular::input::LINE_BREAK;

/// What a pattern is for: an attribute, or a table such as `labels` and a name in it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    name: &'static str,
    tag: Option<String>,
}

/// How a key combines with the others in its row.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It says whose a pod is.
    PodOwner,
    PodDetail,
    /// It says whose a job is.
    JobOwner,
    JobDetail,
    Cluster,
    Alone,
}

impl Key {
    /// Parses `namespace` or `labels.team`.
    fn parse(text: &str) -> Option<Key> {
        if let Some((table, name)) = text.split_once('.') {
            let tag = Tag::VARIANTS.iter().find(|tag| tag.table() == table)?;
            return Some(Key { name: tag.table(), tag: Some(name.to_owned()) });
        }
        let attribute: Attribute = text.to_lowercase().replace([' ', '-'], "_").parse().ok()?;
        Some(Key { name: attribute.key(), tag: None })
    }

    fn role(&self) -> Role {
        use Attribute::*;
        match self.name.parse() {
            Ok(Namespace | Vcluster) => Role::PodOwner,
            Err(_) if self.name == Tag::NamespaceLabel.table() => Role::PodOwner,
            Ok(VclusterNamespace | VclusterPod | Pod | Controller | Queue | Container | Image) | Err(_) => {
                Role::PodDetail
            }
            Ok(SlurmAccount | User | Uid) => Role::JobOwner,
            Ok(SlurmPartition | SlurmQos) => Role::JobDetail,
            Ok(Cluster) => Role::Cluster,
            Ok(_) => Role::Alone,
        }
    }

    fn insert(&self, rule: &mut Table, pattern: &str) {
        let Some(tag) = &self.tag else {
            rule.insert(self.name.to_owned(), pattern.into());
            return;
        };
        if let Value::Table(tags) = rule.entry(self.name).or_insert(Table::new().into()) {
            tags.insert(tag.clone(), pattern.into());
        }
    }
}

/// The patterns of one row.
#[derive(Default)]
pub(super) struct Patterns {
    by_key: BTreeMap<Key, Vec<String>>,
    /// The rules that a `match` column gives as TOML.
    whole_rules: Vec<Table>,
}

fn items(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(SEPARATORS).flat_map(|part| part.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

impl Patterns {
    /// Adds a cell's patterns. An error continues a text that quotes the cell.
    pub fn add(&mut self, field: Field, cell: &str) -> Result<(), String> {
        match field {
            Field::Attribute(attribute) => {
                for item in items(cell) {
                    self.push(Key { name: attribute.key(), tag: None }, item)?;
                }
            }
            Field::Tags(tag) => {
                let key = |name: &str| Some(Key { name: tag.table(), tag: Some(name.to_owned()) });
                self.add_pairs(cell, key, "team=vision")?;
            }
            _ if cell.starts_with(['{', '[']) => {
                let rules = cell.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(cell);
                let array = format!("[{}]", rules.replace(LINE_BREAK, "\n"));
                let rules = array.parse::<Value>().and_then(Value::try_into::<Vec<Table>>);
                self.whole_rules.extend(rules.map_err(|error| format!("is no list of rules: {}", error.message()))?);
            }
            _ => self.add_pairs(cell, Key::parse, "namespace=vision-*; slurm_account=cv")?,
        }
        Ok(())
    }

    /// Adds a list of `KEY=PATTERN`. An item with no key is another pattern for the key before it.
    fn add_pairs(&mut self, cell: &str, key_of: impl Fn(&str) -> Option<Key>, example: &str) -> Result<(), String> {
        let mut key = None;
        for item in items(cell) {
            let pair = item.split_once('=').or_else(|| item.split_once(':').filter(|(name, _)| key_of(name).is_some()));
            let pattern = match pair {
                Some((name, pattern)) => {
                    key = key_of(name.trim());
                    pattern
                }
                None => item,
            };
            let key = key.clone().filter(|_| !pattern.contains('='));
            self.push(key.ok_or_else(|| format!("is not of a form such as {example}"))?, pattern)?;
        }
        Ok(())
    }

    fn push(&mut self, key: Key, item: &str) -> Result<(), String> {
        let item = normalise(item.trim().trim_matches(['"', '\'']));
        if item.is_empty() {
            return Err("has an empty pattern".to_owned());
        }
        // Only these can have a space in them.
        let is_free_text = key.tag.is_some() || key.name == Attribute::ImportedTenant.key();
        let patterns = self.by_key.entry(key).or_default();
        if is_free_text {
            patterns.push(item.into_owned());
        } else {
            patterns.extend(item.split_whitespace().map(str::to_owned));
        }
        Ok(())
    }

    /// Returns the row's rules. `has_other_columns` says that the roster has columns of patterns beside the cluster.
    pub fn into_rules(self, has_other_columns: bool) -> Result<Vec<Table>, String> {
        let with_role = |role| self.by_key.keys().filter(move |key| key.role() == role);
        let mut combinations: Vec<Vec<&Key>> = Vec::new();
        for (owner_role, detail_role) in [(Role::PodOwner, Role::PodDetail), (Role::JobOwner, Role::JobDetail)] {
            let details: Vec<&Key> = with_role(detail_role).collect();
            let (labels, attributes): (Vec<&Key>, Vec<&Key>) = with_role(owner_role).partition(|key| key.tag.is_some());
            let mut owners: Vec<Vec<&Key>> = attributes.into_iter().map(|key| vec![key]).collect();
            if !labels.is_empty() || (owners.is_empty() && !details.is_empty()) {
                owners.push(labels);
            }
            combinations.extend(owners.into_iter().map(|owner| [owner, details.clone()].concat()));
        }
        combinations.extend(with_role(Role::Alone).map(|key| vec![key]));

        let mut rules = self.whole_rules.clone();
        for keys in combinations {
            rules.extend(self.narrow(vec![Table::new()], keys)?);
        }
        let Some(cluster) = with_role(Role::Cluster).next() else { return Ok(rules) };
        if rules.is_empty() {
            // The other cells were more likely left blank than meant to give the tenant a whole cluster.
            if has_other_columns && self.by_key[cluster] != ["*"] {
                return Err(
                    "the row has a cluster and no other pattern, so it would match all of that cluster; clear \
                            the cell, or write that rule in a [[tenant]]"
                        .to_owned(),
                );
            }
            rules.push(Table::new());
        }
        let (mut complete, open): (Vec<Table>, Vec<Table>) =
            rules.into_iter().partition(|rule| rule.contains_key(cluster.name));
        complete.extend(self.narrow(open, vec![cluster])?);
        Ok(complete)
    }

    /// Returns each rule once for each choice of one pattern for every key.
    fn narrow(&self, mut rules: Vec<Table>, keys: Vec<&Key>) -> Result<Vec<Table>, String> {
        for key in keys {
            let patterns = &self.by_key[key];
            if rules.len() * patterns.len() > MAX_RULES {
                return Err(format!("the row is over the limit of {MAX_RULES} tenant rules"));
            }
            let mut narrowed = Vec::new();
            for rule in &rules {
                for pattern in patterns {
                    let mut rule = rule.clone();
                    key.insert(&mut rule, pattern);
                    narrowed.push(rule);
                }
            }
            rules = narrowed;
        }
        Ok(rules)
    }
}
