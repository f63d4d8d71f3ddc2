//! OpenCost's properties, as our dimensions.

use std::collections::BTreeMap;
use std::str::FromStr;

use gpuledger_model::workload::Tag;

use crate::ledger::usage::Dimension;

pub(super) type Values = BTreeMap<String, Option<String>>;

const MAX_SPELLINGS: usize = 8;

#[derive(Clone)]
pub(super) struct Property {
    dimension: Dimension,
    /// Where else its value is looked for, in order, if a workload has none for `dimension`.
    fallbacks: Vec<Dimension>,
    part: Part,
}

/// Of a controller, which we keep as `KIND/NAME`.
#[derive(Clone)]
enum Part {
    Whole,
    Both,
    Kind,
    Name,
    /// Its name, if it is of this kind.
    NameOf(String),
}

impl FromStr for Property {
    type Err = String;

    fn from_str(text: &str) -> Result<Property, String> {
        let (dimension, part) = match text.to_lowercase().as_str() {
            "controller" => ("controller".to_owned(), Part::Both),
            "controllerkind" => ("controller".to_owned(), Part::Kind),
            "controllername" => ("controller".to_owned(), Part::Name),
            kind @ ("deployment" | "statefulset" | "daemonset" | "job") => {
                ("controller".to_owned(), Part::NameOf(kind.to_owned()))
            }
            "product" => ("label:app".to_owned(), Part::Whole),
            "environment" => ("label:env".to_owned(), Part::Whole),
            label @ ("department" | "owner" | "team") => (format!("label:{label}"), Part::Whole),
            _ => (text.to_owned(), Part::Whole),
        };
        // In OpenCost a pod has its namespace's labels, and a short name such as `team` also finds an annotation.
        let mut fallbacks = Vec::new();
        if let Some(label) = dimension.strip_prefix("label:") {
            fallbacks.push(Dimension::tag(Tag::NamespaceLabel, label));
            if !text.contains(':') {
                fallbacks.push(Dimension::tag(Tag::Annotation, label));
            }
        }
        Ok(Property { dimension: dimension.parse()?, fallbacks, part })
    }
}

/// A label's name as Prometheus has it, which is how OpenCost knows it.
fn sanitized(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Gives a row each label of its namespace that the pod does not have itself.
pub(super) fn inherit_namespace_labels(values: &mut Values) {
    let of_namespace = values
        .iter()
        .filter_map(|(name, value)| Some((Tag::Label.key(name.strip_prefix("namespace_label:")?), value.clone()?)));
    for (label, value) in of_namespace.collect::<Vec<_>>() {
        if let Some(of_pod) = values.get_mut(&label) {
            of_pod.get_or_insert(value);
        }
    }
}

impl Property {
    /// What names an allocation when nothing is aggregated.
    pub fn usual() -> Vec<Property> {
        let whole = |name| Property { dimension: Dimension::column(name), fallbacks: Vec::new(), part: Part::Whole };
        ["cluster", "node", "namespace", "pod", "container"].map(whole).into()
    }

    pub fn dimension(&self) -> &Dimension {
        &self.dimension
    }

    /// Every dimension that it reads, in order.
    pub fn sources(&self) -> impl Iterator<Item = &Dimension> {
        std::iter::once(&self.dimension).chain(&self.fallbacks)
    }

    /// Whether it is a label or an annotation whose `_` may stand for another character.
    pub fn may_be_sanitized(&self) -> bool {
        self.dimension.name().split_once(':').is_some_and(|(_, name)| name.contains('_'))
    }

    /// Lets `label:app_kubernetes_io_name` find `label:app.kubernetes.io/name`.
    pub fn add_real_names(&mut self, attribute_names: &[String]) {
        if !self.may_be_sanitized() {
            return;
        }
        let mut sources = Vec::new();
        for source in self.sources() {
            let real_names = attribute_names.iter().filter(|name| sanitized(name) == sanitized(source.name()));
            sources.push(source.clone());
            // Tenants choose their labels, so the number of spellings must have a bound.
            sources.extend(real_names.filter_map(|name| name.parse().ok()).take(MAX_SPELLINGS));
        }
        self.fallbacks = sources.split_off(1);
    }

    pub fn of(&self, values: &Values) -> Option<String> {
        let value = self.sources().find_map(|source| values.get(source.name())?.as_deref())?;
        let controller = value.split_once('/').map(|(kind, name)| (kind.to_lowercase(), name.to_owned()));
        match &self.part {
            Part::Whole => Some(value.to_owned()),
            Part::Both => controller.map(|(kind, name)| format!("{kind}:{name}")),
            Part::Kind => controller.map(|own| own.0),
            Part::Name => controller.map(|own| own.1),
            Part::NameOf(kind) => controller.filter(|own| own.0 == *kind).map(|own| own.1),
        }
    }
}
