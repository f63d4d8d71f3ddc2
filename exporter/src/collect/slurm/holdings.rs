//! Turns a job's record into the GPUs that it holds. It does no I/O.

use gpuledger_node::input::slurm::DetectedGpu;
use gpuledger_node::input::view::{DeviceName, Target};

use super::gres::{GresConf, NodeGres};
use super::record::Record;
use super::scontrol::{Allocation, Part};

/// One GPU or MIG instance that a job holds, in whole or in part.
pub(super) struct Holding {
    /// Slurm's index of the GPU.
    index: Option<u32>,
    pub target: Target,
    /// This is 1 for all of the GPU, and 0 for a share of unknown size.
    pub share: f64,
}

impl Holding {
    /// Whether Slurm cannot have given out both at once, because they are on one GPU and one of them is all of it.
    pub fn excludes(&self, other: &Holding) -> bool {
        let same_target = self.target == other.target && !matches!(self.target, Target::Unknown(_));
        let same_index = self.index.is_some() && self.index == other.index;
        (same_target || same_index) && self.share.max(other.share) >= 1.0
    }
}

/// All that a job holds on this node.
#[derive(Default)]
pub(super) struct Holdings {
    pub held: Vec<Holding>,
    /// The GPUs of which the job may hold more than is known.
    pub unseen: Vec<Target>,
}

impl Holdings {
    /// Uses slurmctld's allocation if the record has it, and otherwise what the prolog's environment showed.
    pub fn from_record(record: &Record) -> Holdings {
        match &record.allocation {
            Some(allocation) => Holdings::from_allocation(record, allocation),
            None => Holdings::from_environment(record),
        }
    }

    fn from_allocation(record: &Record, allocation: &[Allocation]) -> Holdings {
        let held = allocation.iter().map(|gpu| Holding {
            index: Some(gpu.index),
            target: target(record, gpu.index, gpu.gres_type.as_ref()),
            share: gpu.part.as_ref().map_or(1.0, |part| share(record, gpu.index, part)),
        });
        Holdings { held: held.collect(), unseen: Vec::new() }
    }

    fn from_environment(record: &Record) -> Holdings {
        let gres = node_gres(record);
        let has_shards =
            record.shards_per_gpu.is_some() || gres.is_some_and(|gres| gres.shared.as_deref() == Some("shard"));
        // The environment does not tell a shard from a whole GPU.
        let share = record.share.unwrap_or(if has_shards && record.lacks_allocation() { 0.0 } else { 1.0 });

        let mut holdings = Holdings::default();
        for (position, id) in record.gpus.iter().enumerate() {
            let holding = match id.parse() {
                Ok(index) => Holding { index: Some(index), target: target(record, index, None), share },
                Err(_) => {
                    let unknown = || Target::Unknown(format!("Slurm calls it {id:?}"));
                    let target = Target::from_uuid(id).unwrap_or_else(unknown);
                    Holding { index: record.indexes.get(position).copied(), target, share }
                }
            };
            holdings.held.push(holding);
        }

        // The environment shows only the last of the job's GPU types, so the job may hold any other GPU too.
        if let Some(gres) = gres
            && record.lacks_allocation()
        {
            holdings.unseen = (0..gres.gpus.len() as u32).map(|index| target(record, index, None)).collect();
            let target = Target::Unknown("slurmctld has not said what else the job has on this node".to_owned());
            holdings.held.push(Holding { index: None, target, share: 0.0 });
        }
        holdings
    }
}

fn node_gres(record: &Record) -> Option<&NodeGres> {
    match &record.gres {
        Some(GresConf::Read(gres)) => Some(gres),
        _ => None,
    }
}

/// Returns the indexes for which the prolog's environment also gave a UUID, each with that UUID.
fn known_uuids(record: &Record) -> Vec<(u32, String)> {
    if record.indexes.len() != record.gpus.len() {
        return Vec::new();
    }
    let pairs = record.indexes.iter().copied().zip(record.gpus.iter().cloned());
    pairs.filter(|(_, id)| Target::from_uuid(id).is_some()).collect()
}

/// Returns the device that one of Slurm's indexes stands for: by its UUID if the prolog saw one, or else by
/// `gres.conf`.
fn target(record: &Record, index: u32, gres_type: Option<&String>) -> Target {
    let known = known_uuids(record);
    if let Some(target) = known.iter().find(|(other, _)| *other == index).and_then(|(_, id)| Target::from_uuid(id)) {
        return target;
    }

    let unknown = |cause: &str| Target::Unknown(format!("Slurm's GPU {index}: {cause}"));
    let gres = match &record.gres {
        Some(GresConf::Read(gres)) => gres,
        Some(GresConf::Unreadable(cause)) => return unknown(cause),
        Some(GresConf::Absent) | None => return Target::Device(DeviceName::SlurmIndex(index)),
    };
    if let Some(plugin) = gres.autodetect {
        let configured = gres.gpus.clone();
        return Target::Detected(DetectedGpu { index, gres_type: gres_type.cloned(), plugin, configured, known });
    }

    let Some(gpu) = gres.gpus.get(index as usize) else { return unknown("gres.conf has no such GPU for this node") };
    match (gres_type, &gpu.gres_type, &gpu.device) {
        (Some(allocated), Some(configured), _) if allocated != configured => {
            unknown(&format!("slurmctld gives it the type {allocated}, and gres.conf {configured}"))
        }
        (.., device) => device.clone().unwrap_or_else(|| unknown("gres.conf has no file for it")),
    }
}

/// Returns the fraction of a GPU that some shards or MPS units make up. The GPU's number of them comes from slurmctld,
/// or else from Slurm's configuration, or else from the prolog's `--shards-per-gpu`.
fn share(record: &Record, index: u32, part: &Part) -> f64 {
    let configured = node_gres(record).and_then(|gres| gres.shared_counts.get(index as usize).copied());
    let setting = record.shards_per_gpu.filter(|_| part.name == "shard").map(|count| u64::from(count.get()));
    match part.capacity.or(configured).or(setting).filter(|&capacity| capacity > 0) {
        Some(capacity) => (part.count as f64 / capacity as f64).min(1.0),
        None => record.share.unwrap_or(0.0),
    }
}
