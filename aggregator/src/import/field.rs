//! The fields of an imported job, and where each comes from.

use strum::{Display, EnumCount, EnumString, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumCount, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Field {
    Tenant,
    Start,
    End,
    Duration,
    Gpus,
    Model,
    Id,
    Workload,
    Node,
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Column(String),
    Value(String),
}

impl Field {
    /// Reads `FIELD=TEXT`.
    pub fn assignment(text: &str) -> Result<(Field, String), String> {
        let (name, value) = text.split_once('=').ok_or("expected a field, `=`, and its column or value")?;
        let field = name.trim().parse().map_err(|_| {
            let all: Vec<String> = Field::VARIANTS.iter().map(Field::to_string).collect();
            format!("{name:?} is not a field; the fields are {}", all.join(", "))
        })?;
        Ok((field, value.to_owned()))
    }
}
