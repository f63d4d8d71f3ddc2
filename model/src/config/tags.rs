//! Which labels and annotations may be kept. Some hold tokens, so none is unless the operator names it.

use std::collections::BTreeSet;

use crate::config::{Config, Metadata};
use crate::workload::Tag;

/// A value that is longer is no name, and is left out.
const MAX_VALUE_BYTES: usize = 256;
/// For all of one object's labels, or annotations, as JSON. A batch takes 16 KiB for a workload.
const MAX_TOTAL_BYTES: usize = 3_072;
/// These hold service-account tokens, or a whole manifest with its environment.
const NEVER: [&str; 2] = ["vcluster.loft.sh/token-", "kubectl.kubernetes.io/last-applied-configuration"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllowList {
    patterns: Metadata,
    /// The attribute keys that tenant rules look at.
    named: BTreeSet<String>,
}

impl AllowList {
    pub fn new(config: &Config) -> Self {
        let named = config.tenants.patterns().map(|(key, _)| key).filter(|key| key.contains(':'));
        Self { patterns: config.metadata.clone(), named: named.map(str::to_owned).collect() }
    }

    pub fn wants_any(&self, tag: Tag) -> bool {
        !self.patterns(tag).is_empty() || self.named.iter().any(|key| key.starts_with(&tag.key("")))
    }

    /// Those of `all` that are allowed, as attributes. Where room is short, those that rules name go first.
    pub fn keep<'a>(&self, tag: Tag, all: impl IntoIterator<Item = (&'a String, &'a String)>) -> Vec<(String, String)> {
        let mut kept: Vec<(String, String)> = all
            .into_iter()
            .filter(|(name, value)| value.len() <= MAX_VALUE_BYTES && !NEVER.iter().any(|own| name.starts_with(own)))
            .filter(|(name, _)| {
                self.named.contains(&tag.key(name))
                    || self.patterns(tag).iter().any(|glob| glob.matches(name))
                    || (tag == Tag::Label && self.patterns.label_expressions.iter().any(|own| own.0.is_match(name)))
            })
            .map(|(name, value)| (tag.key(name), value.clone()))
            .collect();
        kept.sort_by_key(|(key, _)| !self.named.contains(key));
        let mut bytes = 0;
        kept.retain(|pair| {
            bytes += serde_json::json!(pair).to_string().len();
            bytes <= MAX_TOTAL_BYTES
        });
        kept
    }

    fn patterns(&self, tag: Tag) -> &[crate::config::Glob] {
        match tag {
            Tag::Label => &self.patterns.labels,
            Tag::Annotation => &self.patterns.annotations,
            Tag::NamespaceLabel => &self.patterns.namespace_labels,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn kept(config: &str, tag: Tag, all: &[(&str, &str)]) -> Vec<String> {
        let all: BTreeMap<String, String> = all.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        AllowList::new(&Config::parse(config).unwrap()).keep(tag, &all).into_iter().map(|(key, _)| key).collect()
    }

    #[test]
    fn only_what_is_listed_or_named_by_a_rule_is_kept_and_never_a_token() {
        let all = [("app", "x"), ("team", "x"), ("other", "x"), ("vcluster.loft.sh/token-abcd", "secret")];
        let config = "[metadata]\nlabels = ['ap*']\nannotations = ['*']\n\
            [[tenant]]\nname = 'a'\nmatch = [{ labels = { team = 'a' } }]";
        assert_eq!(kept("", Tag::Label, &all), [""; 0]);
        assert_eq!(kept(config, Tag::Label, &all), ["label:team", "label:app"]);
        assert_eq!(kept(config, Tag::NamespaceLabel, &all), [""; 0]);
        assert_eq!(kept(config, Tag::Annotation, &all), ["annotation:app", "annotation:other", "annotation:team"]);
    }

    #[test]
    fn a_flood_of_labels_cannot_push_out_the_one_that_names_the_tenant() {
        let names: Vec<String> = (0..500).map(|n| format!("a{n}")).collect();
        let (escaped, long) = ("\u{1}".repeat(200), "x".repeat(257));
        let mut all: Vec<(&str, &str)> = names.iter().map(|name| (name.as_str(), escaped.as_str())).collect();
        all.extend([("team", "a"), ("a", long.as_str())]);
        let config = "[metadata]\nlabels = ['*']\n[[tenant]]\nname = 'a'\nmatch = [{ labels = { team = 'a' } }]";
        assert_eq!(kept(config, Tag::Label, &all), ["label:team", "label:a0", "label:a1"]);
    }
}
