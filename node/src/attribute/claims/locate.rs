//! Finds the slices that a scheduler's name for one stands for.

use gpuledger_model::config::{Config, GpuNumbering};

use crate::attribute::inventory::{DeviceState, Instance, Inventory};
use crate::input::view::{Amount, DeviceName, Target};

/// Translates schedulers' names into this node's slices.
#[derive(Clone, Copy)]
pub(super) struct Locator<'a> {
    pub inventory: &'a Inventory,
    pub config: &'a Config,
}

impl Locator<'_> {
    /// Returns the indexes of the device's slices that `target` names. A device without MIG has the one index 0.
    pub fn find_slices(&self, target: &Target, amount: Amount, state: &DeviceState) -> Vec<usize> {
        let instances = |is_wanted: &dyn Fn(&Instance) -> bool| {
            let indexed = state.instances.iter().flatten().enumerate();
            indexed.filter(|(_, instance)| is_wanted(instance)).map(|(index, _)| index).collect()
        };
        let with_uuid = |uuid: &str| {
            instances(&|instance| instance.uuid.as_ref().is_some_and(|known| known.eq_ignore_ascii_case(uuid)))
        };
        match target {
            Target::Device(name) if self.is_named(name, state) => match (&state.instances, name) {
                (None, _) => vec![0],
                // Whoever is granted a whole device has all its instances. An index may be meant for one of them.
                (Some(_), DeviceName::Uuid(_) | DeviceName::Minor(_)) if amount == Amount::WHOLE => {
                    instances(&|_| true)
                }
                (Some(_), _) => Vec::new(),
            },
            Target::Mig(uuid) => with_uuid(uuid),
            Target::DeviceOrMig { device, uuid } if self.is_named(device, state) => {
                state.instances.as_ref().map_or(vec![0], |_| with_uuid(uuid))
            }
            Target::Detected(gpu) => gpu.find_slice(state, self.inventory).into_iter().collect(),
            Target::WhereItRuns(_) => state.instances.as_ref().map_or(vec![0], |_| instances(&|_| true)),
            Target::Instance { device, gpu_instance, compute_instance } if self.is_named(device, state) => {
                instances(&|instance| {
                    instance.gpu_instance == *gpu_instance && compute_instance.is_none_or(|id| id == instance.id)
                })
            }
            Target::Profile { device, profile, .. } if self.is_named(device, state) => {
                instances(&|instance| *instance.profile == **profile)
            }
            Target::MigIndex { device, index } if self.is_named(device, state) => {
                instances(&|instance| instance.index == Some(*index))
            }
            _ => Vec::new(),
        }
    }

    fn is_named(&self, name: &DeviceName, state: &DeviceState) -> bool {
        let facts = &state.facts;
        match name {
            DeviceName::Uuid(uuid) => uuid.eq_ignore_ascii_case(state.device.uuid.as_str()),
            DeviceName::Minor(minor) => facts.minor == Some(*minor),
            DeviceName::Index(index) => facts.index == Some(*index),
            DeviceName::Pci(address) => facts.pci_address.as_ref() == Some(address),
            DeviceName::IommuGroup(group) => facts.iommu_group == Some(*group),
            // Slurm counts MIG instances among the GPUs, in an order that cannot be known here.
            DeviceName::SlurmIndex(_) if self.inventory.devices.values().any(|device| device.instances.is_some()) => {
                false
            }
            DeviceName::SlurmIndex(index) => match self.config.slurm.gpu_numbering {
                GpuNumbering::Nvml => facts.index == Some(*index),
                GpuNumbering::Minor => facts.minor == Some(*index),
            },
        }
    }
}
