//! Which labels and annotations may be kept. Some hold tokens, so none is unless the operator names it.

use std::collections::BTreeSet;

use super::{Config, Metadata};
use crate::values::{Expression, Glob};
use crate::workload::Tag;

/// A longer value cannot be a name, and is left out.
const MAX_VALUE_BYTES: usize = 256;
/// The limit for all of one object's labels, or all its annotations, as JSON. A batch allows 16 KiB for a workload.
const MAX_TOTAL_BYTES: usize = 3_072;
/// Annotations with these prefixes hold service-account tokens, or a whole manifest with its environment.
const DENIED_PREFIXES: [&str; 2] = ["vcluster.loft.sh/token-", "kubectl.kubernetes.io/last-applied-configuration"];

/// The labels and annotations that a configuration allows to be kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllowList {
    patterns: Metadata,
    /// The attribute keys that tenant rules match on.
    rule_keys: BTreeSet<String>,
}

impl AllowList {
    pub fn new(config: &Config) -> Self {
        let rule_keys = config.tenants.patterns().map(|(key, _)| key).filter(|key| key.contains(':'));
        Self { patterns: config.metadata.clone(), rule_keys: rule_keys.map(str::to_owned).collect() }
    }

    /// Whether any pattern or tenant rule asks for a tag of this kind.
    pub fn wants_any(&self, tag: Tag) -> bool {
        !self.patterns(tag).is_empty() || self.rule_keys.iter().any(|key| key.starts_with(&tag.key("")))
    }

    /// Returns the allowed ones among `tags`, as attributes. If they do not all fit, those that rules name are kept.
    pub fn keep<'a>(
        &self,
        tag: Tag,
        tags: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Vec<(String, String)> {
        let mut kept: Vec<(String, String)> = tags
            .into_iter()
            .filter(|(name, value)| value.len() <= MAX_VALUE_BYTES && self.allows(tag, name))
            .map(|(name, value)| (tag.key(name), value.clone()))
            .collect();
        kept.sort_by_key(|(key, _)| !self.rule_keys.contains(key));

        let mut bytes = 0;
        kept.retain(|attribute| {
            bytes += serde_json::json!(attribute).to_string().len();
            bytes <= MAX_TOTAL_BYTES
        });
        kept
    }

    fn allows(&self, tag: Tag, name: &str) -> bool {
        if DENIED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return false;
        }
        self.rule_keys.contains(&tag.key(name))
            || self.patterns(tag).iter().any(|glob| glob.matches(name))
            || (tag == Tag::Label
                && self.patterns.label_expressions.iter().any(|Expression(regex)| regex.is_match(name)))
    }

    fn patterns(&self, tag: Tag) -> &[Glob] {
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
        let names: Vec<String> = (0..500).map(|number| format!("a{number}")).collect();
        let escaped = "\u{1}".repeat(200);
        let long = "x".repeat(257);
        let mut all: Vec<(&str, &str)> = names.iter().map(|name| (name.as_str(), escaped.as_str())).collect();
        all.extend([("team", "a"), ("a", long.as_str())]);
        let config = "[metadata]\nlabels = ['*']\n[[tenant]]\nname = 'a'\nmatch = [{ labels = { team = 'a' } }]";
        assert_eq!(kept(config, Tag::Label, &all), ["label:team", "label:a0", "label:a1"]);
    }
}
