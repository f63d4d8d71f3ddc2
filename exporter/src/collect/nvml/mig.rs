//! Lists a device's MIG instances. They can be laid out anew at any time, so nothing is cached.

use std::sync::Arc;

use gpuledger_model::units::MIB;
use gpuledger_node::input::fault::FaultKind;
use gpuledger_node::input::limits::MAX_SLICES;
use gpuledger_node::input::reading::{Activity, ComputeInstance, GpuInstance, Layout};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::calls::Abort;
use super::device::DeviceReader;
use super::gpm::Scope;
use super::process_lists::ListedSlice;
use super::raw::lists::{self, Listing};
use super::raw::{self, InstanceIds};

impl<'driver> DeviceReader<'driver> {
    pub(super) fn read_mig(&mut self, parent: &Device<'driver>) -> Result<Layout, Abort> {
        // This is the most instances that the device can have, which is its number of compute slices.
        let max_instances = self.calls.required("mig_layout", parent.mig_device_count())?;
        let compute_slices = self.slice_count(max_instances, MAX_SLICES)?;
        let memory_slices = compute_slices.next_power_of_two();
        // It is not documented whether a guest counts its own instances or its board's.
        let is_guest = self.facts.virtualization.as_deref() == Some("vgpu");
        let max_slices = if is_guest { MAX_SLICES } else { compute_slices };
        let mut instances = Vec::new();
        for index in 0..compute_slices {
            match parent.mig_device_by_index(index) {
                // Later indexes may still be in use.
                Err(NvmlError::NotFound) => {}
                handle => {
                    let handle = self.calls.required("mig_layout", handle)?;
                    self.read_instance(parent, &handle, index, max_slices, &mut instances)?;
                }
            }
        }
        // More slices than the device has means that the layout changed during the walk.
        let used = instances.iter().map(|instance| instance.compute_slices).sum();
        self.calls.within("mig_layout", used, 0..=max_slices).ok_or(Abort::Incomplete)?;
        // A vGPU owns nothing outside its GPU instance, so that is all of the device.
        let device_slices = if is_guest && used > 0 { used } else { compute_slices };

        let computes = instances.iter().flat_map(|instance| &instance.compute_instances);
        let covered: u32 = computes.map(|compute| compute.compute_slices).sum();
        let hides_instances =
            covered < device_slices && (is_guest && used == 0 || self.may_hide_instances(parent, &instances));
        if is_guest {
            return Ok(Layout::Mig { compute_slices: device_slices, memory_slices, instances, hides_instances });
        }

        let slice_mib = self.memory_slice_mib(parent, memory_slices);
        for instance in &mut instances {
            // Sizes are only roughly proportional, but the counts are always powers of two.
            instance.memory_slices = instance.memory.zip(slice_mib).map(|(memory, slice_mib)| {
                let slices = (memory.total_bytes / MIB) as f64 / slice_mib as f64;
                (slices.log2().round().exp2() as u32).clamp(1, memory_slices)
            });
        }
        Ok(Layout::Mig { compute_slices, memory_slices, instances, hides_instances })
    }

    /// Returns whether the device may have instances that this process cannot see. Without the right to monitor MIG, a
    /// caller finds only the instances that it was given, and the parent refuses to give its memory and processes.
    fn may_hide_instances(&mut self, parent: &Device, shown: &[GpuInstance]) -> bool {
        let processes = lists::processes(parent, Listing::Compute);
        if matches!(processes, Err(NvmlError::NoPermission))
            || matches!(parent.memory_info(), Err(NvmlError::NoPermission))
        {
            self.calls.failed("mig_parent", &NvmlError::NoPermission);
            return true;
        }
        let mut in_use = processes.unwrap_or_default().into_iter().filter_map(|process| process.gpu_instance_id);
        let hidden = in_use.find(|&id| shown.iter().all(|instance| instance.id != id));
        if let Some(id) = hidden {
            let cause = format!("a process runs in GPU instance {id}, which is not shown");
            self.calls.note("mig_parent", FaultKind::Implausible, &cause);
        }
        hidden.is_some()
    }

    /// Reads one MIG handle, which is a compute instance, and adds it to its GPU instance in `instances`.
    fn read_instance(
        &mut self,
        parent: &Device<'driver>,
        handle: &Device<'driver>,
        mig_index: u32,
        device_slices: u32,
        instances: &mut Vec<GpuInstance>,
    ) -> Result<(), Abort> {
        let InstanceIds { gpu_instance: id, compute_instance: compute_id } =
            self.calls.required("mig_layout", raw::instance_ids(handle))?;
        let attributes = self.calls.required("mig_layout", handle.attributes())?;
        let instance_slices = self.slice_count(attributes.gpu_instance_slice_count, device_slices)?;
        let compute_slices = self.slice_count(attributes.compute_instance_slice_count, instance_slices)?;
        let name = self.calls.optional("mig_profile", handle.name())?;
        let profile: Arc<str> =
            profile(name.as_deref(), compute_slices, instance_slices, attributes.memory_size_mb).into();

        let index = match instances.iter().position(|instance| instance.id == id) {
            Some(index) => index,
            None => {
                let scope = Scope::Instance { id, compute_id: None, slices: instance_slices };
                let mut sensors = self.gpm.read(&mut self.calls, parent, scope, || parent.gpm_mig_sample(id))?;
                let memory = self.read_memory(handle, &mut sensors)?;
                let activity = Activity::from_sensors(&sensors);
                self.telemetry.instances.insert(id, sensors);
                instances.push(GpuInstance {
                    id,
                    compute_slices: instance_slices,
                    memory_slices: None,
                    memory,
                    activity,
                    compute_instances: Vec::new(),
                });
                instances.len() - 1
            }
        };

        let activity = if compute_slices < instance_slices {
            let scope = Scope::Instance { id, compute_id: Some(compute_id), slices: compute_slices };
            Activity::from_sensors(&self.gpm.read(&mut self.calls, parent, scope, || handle.gpm_sample())?)
        } else {
            Activity::default()
        };
        let (users, _) = self.read_users(&ListedSlice {
            handles: &[handle, parent],
            instance_ids: Some((id, compute_id)),
            can_draw: profile.contains("+gfx"),
            memory: instances[index].memory,
            activity: if activity.busy.is_some() { activity } else { instances[index].activity },
        })?;
        let uuid = self.calls.optional("mig_uuid", handle.uuid())?;
        let compute =
            ComputeInstance { id: compute_id, index: Some(mig_index), uuid, profile, compute_slices, activity, users };
        instances[index].compute_instances.push(compute);
        Ok(())
    }

    fn slice_count(&mut self, count: u32, max: u32) -> Result<u32, Abort> {
        self.calls.within("mig_layout", count, 1..=max).ok_or(Abort::Incomplete)
    }

    /// Returns the size of one memory slice, from the smallest profile or else from the parent's total. The driver may
    /// refuse either, and usually refuses the parent's memory to an unprivileged caller.
    fn memory_slice_mib(&mut self, parent: &Device, memory_slices: u32) -> Option<u64> {
        if self.memory_slice_mib.is_none() {
            let from_total = |_| parent.memory_info().map(|memory| memory.total / MIB / u64::from(memory_slices));
            self.memory_slice_mib = raw::memory_slice_mib(parent).or_else(from_total).ok().filter(|&mib| mib > 0);
        }
        self.memory_slice_mib
    }
}

/// Returns an instance's profile, such as `1g.10gb`. Operators put the driver's name for a profile in their rates, and
/// the sizes do not determine it exactly. It is therefore derived from them only if the handle's name lacks it.
fn profile(name: Option<&str>, compute_slices: u32, instance_slices: u32, memory_mib: u64) -> String {
    let is_profile = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains("g.");
    name.and_then(|name| name.split(' ').rfind(is_profile)).map(str::to_owned).unwrap_or_else(|| {
        let prefix = if compute_slices < instance_slices { format!("{compute_slices}c.") } else { String::new() };
        format!("{prefix}{instance_slices}g.{}gb", memory_mib.div_ceil(1_024))
    })
}

#[cfg(test)]
mod tests {
    use super::profile;

    #[test]
    fn a_profile_is_the_drivers_own_name_wherever_it_gives_one() {
        assert_eq!(profile(Some("NVIDIA H100 NVL MIG 1g.12gb"), 1, 1, 11_008), "1g.12gb");
        assert_eq!(profile(Some("NVIDIA A30 MIG 1g.6gb+me"), 1, 1, 5_836), "1g.6gb+me");
        assert_eq!(profile(Some("NVIDIA H100 80GB HBM3"), 3, 3, 40_448), "3g.40gb");
        assert_eq!(profile(None, 1, 3, 40_448), "1c.3g.40gb");
    }
}
