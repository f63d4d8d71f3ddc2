//! Decides which GPU a series belongs to, so that a GPU counts once even if two exporters label it differently.

use std::collections::HashMap;
use std::fmt;

use super::labels::Labels;

/// Identifies a GPU. The key's text begins the `track` of each row, which ledgers store, so it must not change.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum GpuKey {
    Uuid(String),
    /// The place of a GPU whose UUID no series gives.
    Position {
        cluster: String,
        machine: String,
        index: String,
    },
}

impl GpuKey {
    pub fn uuid(&self) -> Option<&str> {
        match self {
            GpuKey::Uuid(uuid) => Some(uuid),
            GpuKey::Position { .. } => None,
        }
    }

    pub fn machine(&self) -> Option<&str> {
        match self {
            GpuKey::Uuid(_) => None,
            GpuKey::Position { machine, .. } => Some(machine),
        }
    }
}

impl fmt::Display for GpuKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            GpuKey::Uuid(uuid) => formatter.write_str(uuid),
            GpuKey::Position { cluster, machine, index } if cluster.is_empty() => {
                write!(formatter, "{machine}/gpu{index}")
            }
            GpuKey::Position { cluster, machine, index } => write!(formatter, "{cluster}/{machine}/gpu{index}"),
        }
    }
}

/// Gives each series its [`GpuKey`].
pub(super) struct GpuKeys<'a> {
    /// The name that overrides the series' cluster label.
    cluster: Option<&'a str>,
    /// The UUID that was last seen at each position.
    uuid_at: HashMap<GpuKey, GpuKey>,
}

impl<'a> GpuKeys<'a> {
    pub fn new(cluster: Option<&'a str>) -> Self {
        GpuKeys { cluster, uuid_at: HashMap::new() }
    }

    /// Returns the GPU's position under each name of its machine.
    fn positions(&self, labels: &Labels) -> Vec<GpuKey> {
        let Some(index) = labels.gpu_index() else { return Vec::new() };
        let position = |machine: &str| GpuKey::Position {
            cluster: self.cluster.unwrap_or(labels.cluster()).to_owned(),
            machine: machine.to_lowercase(),
            index: index.to_owned(),
        };
        labels.machine_names().map(position).collect()
    }

    /// Remembers the series' UUID for each of its positions, and returns each position with that UUID.
    pub fn learn(&mut self, labels: &Labels) -> Vec<(GpuKey, GpuKey)> {
        let Some(uuid) = labels.gpu_uuid() else { return Vec::new() };
        let with_uuid = |position| (position, GpuKey::Uuid(uuid.to_owned()));
        let pairs: Vec<_> = self.positions(labels).into_iter().map(with_uuid).collect();
        self.uuid_at.extend(pairs.iter().cloned());
        pairs
    }

    /// Returns the series' GPU, or `None` if the labels do not tell it from other GPUs.
    pub fn resolve(&self, labels: &Labels) -> Option<GpuKey> {
        if let Some(uuid) = labels.gpu_uuid() {
            return Some(GpuKey::Uuid(uuid.to_owned()));
        }
        let position = self.positions(labels).into_iter().next()?;
        Some(self.uuid_at.get(&position).cloned().unwrap_or(position))
    }
}
