//! A workload's attributes. A node holds each workload in several places, so copies share their text.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A map from text to text, in the order of its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attributes(Arc<[(Arc<str>, Arc<str>)]>);

impl Attributes {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|own| own.0 == key).map(|own| own.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0 = self.0.iter().filter(|(key, _)| keep(key)).cloned().collect();
    }
}

/// A later value of a key replaces an earlier one.
impl<K: AsRef<str>, V: AsRef<str>> Extend<(K, V)> for Attributes {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, more: I) {
        let mut changed: Option<Vec<_>> = None;
        for (key, value) in more {
            let (all, value) = (changed.get_or_insert_with(|| self.0.to_vec()), value.as_ref().into());
            match all.binary_search_by(|(own, _)| (**own).cmp(key.as_ref())) {
                Ok(at) => all[at].1 = value,
                Err(at) => all.insert(at, (key.as_ref().into(), value)),
            }
        }
        changed.into_iter().for_each(|all| self.0 = all.into());
    }
}

impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(|all: BTreeMap<Arc<str>, Arc<str>>| Self(all.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::Attributes;

    #[test]
    fn the_order_of_insertion_makes_no_difference_and_a_copy_keeps_its_own() {
        let mut first = Attributes::default();
        first.extend([("b", "1"), ("c", "2"), ("a", "3"), ("b", "4")]);
        let mut copy = first.clone();
        copy.retain(|key| key != "a");
        assert_eq!(serde_json::to_string(&first).unwrap(), r#"{"a":"3","b":"4","c":"2"}"#);
        assert_eq!(serde_json::from_str::<Attributes>(r#"{"c":"2","b":"4"}"#).unwrap(), copy);
        assert_eq!([first.get("a"), copy.get("a")], [Some("3"), None]);
    }
}
