//! Follows an index to its GPU on a node where Slurm finds the GPUs itself.
//!
//! slurmd lists the GPUs and the MIG instances that the driver has, keeps those that its configuration asks for, and
//! sorts them: `AutoDetect=nvidia` by device file, and `AutoDetect=nvml` by PCI address. This module does the same with
//! the exporter's inventory. It does no I/O.

use std::cmp::Reverse;

use crate::attribute::inventory::{DeviceState, Inventory};
use crate::input::slurm::{AutoDetect, DetectedGpu};
use crate::input::view::{DeviceName, Target};

/// A GPU or a compute instance, as slurmd would find it.
#[derive(Clone)]
struct SlurmGpu<'a> {
    state: &'a DeviceState,
    /// Its index among the device's slices.
    slice_index: usize,
    /// The GPU instance and the compute instance.
    instance: Option<(u32, u32)>,
    uuid: Option<&'a str>,
    /// Slurm's name for it, such as `nvidia_a100-sxm4-80gb_1g.10gb`. Any part of this name is a valid type.
    name: String,
    /// The type that Slurm's configuration gives it.
    gres_type: Option<String>,
}

impl SlurmGpu<'_> {
    fn has_type(&self, gres_type: Option<&String>) -> bool {
        match (gres_type, &self.gres_type) {
            (Some(wanted), Some(configured)) => wanted == configured,
            (Some(wanted), None) => self.name.contains(wanted),
            (None, _) => true,
        }
    }

    fn is(&self, device: &Target) -> bool {
        let minor = self.state.facts.minor.map(DeviceName::Minor);
        match (device, self.instance) {
            (Target::Device(name), None) => Some(name) == minor.as_ref(),
            (Target::Instance { device, gpu_instance, compute_instance }, Some(ids)) => {
                let (found_gpu_instance, found_compute_instance) = ids;
                Some(device) == minor.as_ref()
                    && found_gpu_instance == *gpu_instance
                    && compute_instance.is_none_or(|id| id == found_compute_instance)
            }
            _ => false,
        }
    }

    fn file_order(&self) -> (Option<u32>, Option<(u32, u32)>) {
        (self.state.facts.minor, self.instance)
    }

    fn pci_order(&self) -> (Option<String>, Option<u32>) {
        (self.state.facts.pci_address.clone(), self.state.facts.index)
    }
}

impl DetectedGpu {
    /// Returns the GPU's index among the slices of `state`, if it is on that device.
    pub fn find_slice(&self, state: &DeviceState, inventory: &Inventory) -> Option<usize> {
        let all = self.find_all(inventory);
        let gpu = match self.select(all.clone()) {
            Some(selected) => self.pick(selected)?,
            // A device's first reading can come before that of the others, and a restart is bridged by its claims.
            None if state.shares.is_empty() => self.guess(all)?,
            None => return None,
        };
        (gpu.state.device.uuid == state.device.uuid).then_some(gpu.slice_index)
    }

    /// Lists all that slurmd would find, in the order of the device files.
    fn find_all<'a>(&self, inventory: &'a Inventory) -> Vec<SlurmGpu<'a>> {
        let mut all = Vec::new();
        for state in inventory.devices.values().filter(|state| state.facts.minor.is_some()) {
            let name = state.device.model.to_lowercase().replace(' ', "_");
            let whole = SlurmGpu {
                state,
                slice_index: 0,
                instance: None,
                uuid: Some(state.device.uuid.as_str()),
                name,
                gres_type: None,
            };
            match &state.instances {
                Some(instances) if self.plugin == AutoDetect::Nvml && !instances.is_empty() => {
                    all.extend(instances.iter().enumerate().map(|(slice_index, instance)| SlurmGpu {
                        state,
                        slice_index,
                        instance: Some((instance.gpu_instance, instance.id)),
                        uuid: instance.uuid.as_deref(),
                        name: format!("{}_{}", whole.name, instance.profile),
                        gres_type: None,
                    }));
                }
                _ => all.push(whole),
            }
        }
        all.sort_by_key(SlurmGpu::file_order);
        all
    }

    /// Keeps the GPUs that Slurm's configuration asks for. Returns `None` if one of them is missing.
    fn select<'a>(&self, mut unused: Vec<SlurmGpu<'a>>) -> Option<Vec<SlurmGpu<'a>>> {
        if self.configured.is_empty() {
            return Some(unused);
        }
        // An entry with a file chooses first, and then the longest type, so that `a100` does not take an `a100_1g.10gb`.
        let mut wanted: Vec<_> = self.configured.iter().collect();
        wanted.sort_by_key(|gpu| (gpu.device.is_none(), Reverse(gpu.gres_type.as_ref().map(String::len))));
        let mut selected = Vec::new();
        for gpu in wanted {
            let position = match &gpu.device {
                Some(device) => unused.iter().position(|found| found.is(device))?,
                None => {
                    let fitting = unused.iter().enumerate().filter(|(_, found)| found.has_type(gpu.gres_type.as_ref()));
                    // For the same reason, a type takes a whole GPU before an instance that merely has it in its name.
                    let (position, _) =
                        fitting.min_by_key(|(_, found)| gpu.gres_type.is_some() && found.instance.is_some())?;
                    position
                }
            };
            selected.push(SlurmGpu { gres_type: gpu.gres_type.clone(), ..unused.remove(position) });
        }
        selected.sort_by_key(SlurmGpu::file_order);
        Some(selected)
    }

    /// Returns the GPU at this index. Slurm 22.05 sorts a MIG instance where its GPU would be, and later releases put all
    /// instances last. The release is not known here, so both orders are tried. One is ruled out if a type or a UUID
    /// contradicts it, and those that remain must agree.
    fn pick<'a>(&self, by_file: Vec<SlurmGpu<'a>>) -> Option<SlurmGpu<'a>> {
        let mut orders = [by_file.clone(), by_file];
        if self.plugin == AutoDetect::Nvml {
            orders[0].sort_by_key(SlurmGpu::pci_order);
            orders[1]
                .sort_by_key(|found| (found.instance.is_some(), found.instance.is_none().then(|| found.pci_order())));
        }
        let agrees = |order: &&Vec<SlurmGpu>| {
            self.known.iter().all(|(index, uuid)| {
                order.get(*index as usize).is_some_and(|found| found.uuid.is_none_or(|found| found == uuid))
            })
        };
        let candidates = orders.iter().filter(agrees).filter_map(|order| order.get(self.index as usize));
        let mut candidates = candidates.filter(|found| found.has_type(self.gres_type.as_ref()));
        let first = candidates.next()?;
        candidates.all(|other| other.file_order() == first.file_order()).then(|| first.clone())
    }

    /// Returns the GPU at this index on the assumption that Slurm has all of the node's GPUs, and that none has MIG.
    fn guess<'a>(&self, all: Vec<SlurmGpu<'a>>) -> Option<SlurmGpu<'a>> {
        let number = |found: &SlurmGpu| match self.plugin {
            AutoDetect::Nvml => found.state.facts.index,
            AutoDetect::Nvidia => found.state.facts.minor,
        };
        let is_configured = |found: &SlurmGpu| {
            self.configured.iter().any(|gpu| gpu.device.as_ref().is_none_or(|device| found.is(device)))
        };
        let found = all.into_iter().find(|found| number(found) == Some(self.index))?;
        (found.instance.is_none() && found.has_type(self.gres_type.as_ref()) && is_configured(&found)).then_some(found)
    }
}
