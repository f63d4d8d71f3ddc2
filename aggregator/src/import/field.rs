//! The fields of an imported job, and where each comes from.

use strum::{Display, EnumCount, EnumString, VariantArray};

/// A fact about a job that a file can give.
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

/// Where the operator says that a field comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The field is in the column of this name, as `--map` says.
    Column(String),
    /// The field has this value in every row, as `--set` says.
    Value(String),
}

impl Field {
    /// Parses `FIELD=TEXT`, which is the value of `--map` and of `--set`.
    pub fn parse_assignment(text: &str) -> Result<(Field, String), String> {
        let (name, value) = text.split_once('=').ok_or("expected a field, `=`, and its column or value")?;
        let field = name.trim().parse().map_err(|_| {
            let names: Vec<String> = Field::VARIANTS.iter().map(Field::to_string).collect();
            format!("{name:?} is not a field; the fields are {}", names.join(", "))
        })?;
        Ok((field, value.to_owned()))
    }
}
