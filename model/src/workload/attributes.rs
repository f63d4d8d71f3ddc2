//! A workload's attributes. A node holds each workload in several places, so copies share their text.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A map from text to text, in the order of its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attributes(Arc<[(Arc<str>, Arc<str>)]>);

impl Attributes {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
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
        // The shared list is copied only if there is something to add.
        let mut changed: Option<Vec<_>> = None;
        for (key, value) in more {
            let pairs = changed.get_or_insert_with(|| self.0.to_vec());
            let value: Arc<str> = value.as_ref().into();
            match pairs.binary_search_by(|(name, _)| (**name).cmp(key.as_ref())) {
                Ok(index) => {
                    let (_, old_value) = &mut pairs[index];
                    *old_value = value;
                }
                Err(index) => pairs.insert(index, (key.as_ref().into(), value)),
            }
        }
        if let Some(pairs) = changed {
            self.0 = pairs.into();
        }
    }
}

impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pairs = BTreeMap::<Arc<str>, Arc<str>>::deserialize(deserializer)?;
        Ok(Self(pairs.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::Attributes;

    #[test]
    fn the_order_of_insertion_makes_no_difference_and_a_copy_is_independent() {
        let mut first = Attributes::default();
        first.extend([("b", "1"), ("c", "2"), ("a", "3"), ("b", "4")]);
        let mut copy = first.clone();
        copy.retain(|key| key != "a");
        assert_eq!(serde_json::to_string(&first).unwrap(), r#"{"a":"3","b":"4","c":"2"}"#);
        assert_eq!(serde_json::from_str::<Attributes>(r#"{"c":"2","b":"4"}"#).unwrap(), copy);
        assert_eq!([first.get("a"), copy.get("a")], [Some("3"), None]);
    }
}
