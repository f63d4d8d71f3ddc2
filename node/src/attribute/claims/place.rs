//! Finds the slices that a scheduler's name for one stands for.

use gpuledger_model::config::{Config, GpuNumbering};

use crate::attribute::inventory::{DeviceState, Instance, Inventory};
use crate::input::view::{Amount, DeviceName, Target};

#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    pub inventory: &'a Inventory,
    pub config: &'a Config,
}

impl Places<'_> {
    /// The places of `target` among the device's instances; a device without MIG has the one place 0.
    pub fn of(&self, target: &Target, amount: Amount, state: &DeviceState) -> Vec<usize> {
        let instances = |wanted: &dyn Fn(&Instance) -> bool| {
            state.instances.iter().flatten().enumerate().filter(|(_, own)| wanted(own)).map(|(at, _)| at).collect()
        };
        let with_uuid =
            |uuid: &str| instances(&|own| own.uuid.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(uuid)));
        match target {
            Target::Device(name) if self.names(name, state) => match (&state.instances, name) {
                (None, _) => vec![0],
                // Whoever is granted a whole device has all its instances. An index may be meant for one of them.
                (Some(_), DeviceName::Uuid(_) | DeviceName::Minor(_)) if amount == Amount::WHOLE => {
                    instances(&|_| true)
                }
                (Some(_), _) => Vec::new(),
            },
            Target::Mig(uuid) => with_uuid(uuid),
            Target::DeviceOrMig { device, uuid } if self.names(device, state) => {
                state.instances.as_ref().map_or(vec![0], |_| with_uuid(uuid))
            }
            Target::Detected(gpu) => Vec::from_iter(gpu.place_on(state, self.inventory)),
            Target::WhereItRuns(_) => state.instances.as_ref().map_or(vec![0], |_| instances(&|_| true)),
            Target::Instance { device, gpu_instance, compute_instance } if self.names(device, state) => {
                instances(&|own| own.gpu_instance == *gpu_instance && compute_instance.is_none_or(|id| id == own.id))
            }
            Target::Profile { device, profile, .. } if self.names(device, state) => {
                instances(&|own| *own.profile == **profile)
            }
            Target::MigIndex { device, index } if self.names(device, state) => {
                instances(&|instance| instance.index == Some(*index))
            }
            _ => Vec::new(),
        }
    }

    fn names(&self, name: &DeviceName, state: &DeviceState) -> bool {
        let facts = &state.facts;
        match name {
            DeviceName::Uuid(uuid) => uuid.eq_ignore_ascii_case(state.device.uuid.as_str()),
            DeviceName::Minor(minor) => facts.minor == Some(*minor),
            DeviceName::Index(index) => facts.index == Some(*index),
            DeviceName::Pci(address) => facts.pci_address.as_ref() == Some(address),
            DeviceName::IommuGroup(group) => facts.iommu_group == Some(*group),
            // Slurm counts MIG instances among the GPUs, in an order that cannot be known here.
            DeviceName::SlurmIndex(_) if self.inventory.devices.values().any(|own| own.instances.is_some()) => false,
            DeviceName::SlurmIndex(index) => match self.config.slurm.gpu_numbering {
                GpuNumbering::Nvml => facts.index == Some(*index),
                GpuNumbering::Minor => facts.minor == Some(*index),
            },
        }
    }
}
