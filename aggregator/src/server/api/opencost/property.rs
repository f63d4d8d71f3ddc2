//! Maps OpenCost's properties, such as `controllerKind` or `team`, to the ledger's dimensions.

use std::collections::BTreeMap;
use std::str::FromStr;

use gpuledger_model::workload::Tag;

use crate::ledger::usage::Dimension;
use crate::server::request::FromParam;

/// OpenCost's value for a property that a workload does not have.
pub(super) const UNALLOCATED: &str = "__unallocated__";

/// How many real label names one sanitized name may stand for. Tenants choose their labels, so this needs a bound.
const MAX_SPELLINGS: usize = 8;

/// The value of each dimension in one row of usage.
pub(super) type DimensionValues = BTreeMap<String, Option<String>>;

/// Something that OpenCost can aggregate or filter by.
#[derive(Clone)]
pub(super) struct Property {
    dimension: Dimension,
    /// The dimensions that are tried, in order, if a workload has no value for `dimension`.
    fallbacks: Vec<Dimension>,
    projection: Projection,
}

/// Which part of its dimension's value a property has. The ledger stores a controller as `KIND/NAME`.
#[derive(Clone)]
enum Projection {
    /// The value as it is stored.
    Whole,
    /// A controller in OpenCost's form, `kind:NAME`.
    KindAndName,
    Kind,
    Name,
    /// A controller's name, but only if the controller is of this kind.
    NameIfKind(String),
}

impl FromStr for Property {
    type Err = String;

    fn from_str(text: &str) -> Result<Property, String> {
        let (dimension, projection) = match text.to_lowercase().as_str() {
            "controller" => ("controller".to_owned(), Projection::KindAndName),
            "controllerkind" => ("controller".to_owned(), Projection::Kind),
            "controllername" => ("controller".to_owned(), Projection::Name),
            kind @ ("deployment" | "statefulset" | "daemonset" | "job") => {
                ("controller".to_owned(), Projection::NameIfKind(kind.to_owned()))
            }
            "product" => ("label:app".to_owned(), Projection::Whole),
            "environment" => ("label:env".to_owned(), Projection::Whole),
            label @ ("department" | "owner" | "team") => (format!("label:{label}"), Projection::Whole),
            _ => (text.to_owned(), Projection::Whole),
        };

        // In OpenCost a pod has its namespace's labels, and a short name such as `team` also finds an annotation.
        let mut fallbacks = Vec::new();
        if let Some(label) = dimension.strip_prefix("label:") {
            fallbacks.push(Dimension::tag(Tag::NamespaceLabel, label));
            if !text.contains(':') {
                fallbacks.push(Dimension::tag(Tag::Annotation, label));
            }
        }
        Ok(Property { dimension: dimension.parse()?, fallbacks, projection })
    }
}

impl FromParam for Property {
    fn from_param(text: &str) -> Result<Property, String> {
        text.parse()
    }
}

/// Spells a label's name as Prometheus does, which is how OpenCost knows it.
fn sanitized(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// Gives a row each label of its namespace that the pod does not have itself.
pub(super) fn inherit_namespace_labels(values: &mut DimensionValues) {
    let mut inherited = Vec::new();
    for (dimension, value) in values.iter() {
        if let Some(label) = dimension.strip_prefix("namespace_label:")
            && let Some(value) = value
        {
            inherited.push((Tag::Label.key(label), value.clone()));
        }
    }

    for (label, value) in inherited {
        if let Some(pod_value) = values.get_mut(&label) {
            pod_value.get_or_insert(value);
        }
    }
}

impl Property {
    /// Returns the properties that name an allocation when the request has no `aggregate`.
    pub fn defaults() -> Vec<Property> {
        let column = |name| Property {
            dimension: Dimension::column(name),
            fallbacks: Vec::new(),
            projection: Projection::Whole,
        };
        ["cluster", "node", "namespace", "pod", "container"].map(column).into()
    }

    pub fn dimension(&self) -> &Dimension {
        &self.dimension
    }

    /// Returns every dimension that the property reads, in the order in which they are tried.
    pub fn sources(&self) -> impl Iterator<Item = &Dimension> {
        std::iter::once(&self.dimension).chain(&self.fallbacks)
    }

    /// Whether this is a label or an annotation whose `_` may stand for another character.
    pub fn may_be_sanitized(&self) -> bool {
        self.dimension.name().split_once(':').is_some_and(|(_, name)| name.contains('_'))
    }

    /// Adds fallbacks from `attribute_names`, so that
    /// `label:app_kubernetes_io_name` finds `label:app.kubernetes.io/name`.
    pub fn add_real_names(&mut self, attribute_names: &[String]) {
        if !self.may_be_sanitized() {
            return;
        }

        let mut sources = Vec::new();
        for source in self.sources() {
            let real_names = attribute_names.iter().filter(|name| sanitized(name) == sanitized(source.name()));
            sources.push(source.clone());
            sources.extend(real_names.filter_map(|name| name.parse().ok()).take(MAX_SPELLINGS));
        }
        // The first source is `self.dimension` itself.
        self.fallbacks = sources.split_off(1);
    }

    /// Returns the property's value in a row, if the row has one.
    pub fn value_in(&self, values: &DimensionValues) -> Option<String> {
        let value = self.sources().find_map(|source| values.get(source.name())?.as_deref())?;
        match (&self.projection, value.split_once('/')) {
            (Projection::Whole, _) => Some(value.to_owned()),
            (_, None) => None,
            (Projection::KindAndName, Some((kind, name))) => Some(format!("{}:{name}", kind.to_lowercase())),
            (Projection::Kind, Some((kind, _))) => Some(kind.to_lowercase()),
            (Projection::Name, Some((_, name))) => Some(name.to_owned()),
            (Projection::NameIfKind(wanted), Some((kind, name))) => {
                (kind.to_lowercase() == *wanted).then(|| name.to_owned())
            }
        }
    }
}
