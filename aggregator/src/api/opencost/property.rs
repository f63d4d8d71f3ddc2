//! OpenCost's properties, as our dimensions.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::usage::Dimension;

pub(super) type Values = BTreeMap<String, Option<String>>;

#[derive(Clone)]
pub(super) struct Property {
    pub dimension: Dimension,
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
        Ok(Property { dimension: dimension.parse()?, part })
    }
}

impl Property {
    /// What names an allocation when nothing is aggregated.
    pub fn usual() -> Vec<Property> {
        let whole = |name| Property { dimension: Dimension::column(name), part: Part::Whole };
        ["cluster", "node", "namespace", "pod", "container"].map(whole).into()
    }

    pub fn of(&self, values: &Values) -> Option<String> {
        let value = values.get(self.dimension.name())?.as_deref()?;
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
