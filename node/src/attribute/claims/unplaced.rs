//! Says which slices a grant could be for, when its name leads to none.

use crate::attribute::inventory::DeviceState;
use crate::input::view::{DeviceName, Target};

/// Returns whether the target's name could mean the slice at `slice_index` on this device.
pub(super) fn may_be(target: &Target, state: &DeviceState, slice_index: usize) -> bool {
    match target {
        // An instance matches if its UUID is unknown, or is the granted one, as after it was destroyed and made again.
        Target::Mig(uuid) => state.instances.as_ref().is_some_and(|instances| {
            instances[slice_index].uuid.as_ref().is_none_or(|known| known.eq_ignore_ascii_case(uuid))
        }),
        Target::Device(device)
        | Target::Instance { device, .. }
        | Target::MigIndex { device, .. }
        | Target::Profile { device, .. }
        | Target::DeviceOrMig { device, .. } => may_name(device, state),
        _ => true,
    }
}

fn may_name(name: &DeviceName, state: &DeviceState) -> bool {
    match name {
        DeviceName::Uuid(uuid) => uuid.eq_ignore_ascii_case(state.device.uuid.as_str()),
        DeviceName::Minor(minor) => state.facts.minor.is_none_or(|known| known == *minor),
        DeviceName::Index(index) => state.facts.index.is_none_or(|known| known == *index),
        DeviceName::SlurmIndex(_) => true,
        DeviceName::Pci(_) | DeviceName::IommuGroup(_) => false,
    }
}
