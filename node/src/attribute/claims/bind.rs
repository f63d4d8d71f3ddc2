//! Ties each grant to its slices, and remembers the ties that the grant's name alone does not settle.
//!
//! Most grants name one slice. Two cases need a memory. A MIG instance can be destroyed and made again under the same
//! name, and the new one is not the one that was granted. And a *floating* grant names only a kind of slice, such as
//! "a 1g.10gb instance", so it must stay on the instance that it was first given.

use std::collections::HashMap;

use gpuledger_model::ids::GpuUuid;

use super::locate::Locator;
use super::pair;
use crate::attribute::inventory::DeviceState;
use crate::input::reading::SliceUsers;
use crate::input::view::{Amount, DeviceName, Grant, Target};

/// A grant, and whether its scheduler still confirms it.
#[derive(Clone, Copy)]
pub(super) struct KnownGrant<'a> {
    pub grant: &'a Grant,
    /// The uptime of the last confirmation, or `None` if the scheduler confirms the grant now.
    pub unconfirmed_since_ms: Option<i64>,
}

/// A grant on one slice of the device that is being read.
pub(super) struct PlacedGrant<'a> {
    pub known: KnownGrant<'a>,
    pub slice_index: usize,
}

/// A floating grant, with the indexes of the slices that its name fits.
struct FloatingGrant<'a> {
    known: KnownGrant<'a>,
    candidates: Vec<usize>,
}

/// The slices that a grant has been tied to.
struct Binding {
    device: GpuUuid,
    /// The serial numbers of the MIG instances, or the one number 0 for a device without MIG.
    serials: Vec<u64>,
}

/// The rules by which a floating grant chooses its slice, in the order in which they are tried.
#[derive(Clone, Copy)]
enum Preference {
    /// The grantee has a process on the slice.
    WhereItRuns,
    /// The grant was tied to the slice before.
    WhereItWas,
    /// Nothing runs on the instance. All instances of one profile cost the same, so any will do.
    AnyVacant,
}

/// The remembered ties, by workload id and target.
#[derive(Default)]
pub(super) struct Bindings {
    by_grant: HashMap<(String, Target), Binding>,
}

fn key(grant: &Grant) -> (String, Target) {
    (grant.workload.id.clone(), grant.target.clone())
}

/// Returns whether the grant is for one slice, although its name fits several.
fn is_floating(grant: &Grant) -> bool {
    matches!(grant.target, Target::Profile { .. } | Target::WhereItRuns(_))
}

/// Pods that share one DRA claim have the same target.
fn shares_claim(first: &Grant, second: &Grant) -> bool {
    matches!(first.target, Target::Profile { .. }) && first.target == second.target
}

fn serial(state: &DeviceState, slice_index: usize) -> u64 {
    state.instances.as_ref().map_or(0, |instances| instances[slice_index].serial)
}

impl Bindings {
    pub fn keep_only<'a>(&mut self, grants: impl Iterator<Item = &'a Grant>) {
        let mut earlier = std::mem::take(&mut self.by_grant);
        self.by_grant.extend(grants.filter_map(|grant| earlier.remove_entry(&key(grant))));
    }

    /// Returns whether the grant is for a GPU that cannot be found on this node.
    pub fn is_unplaced(&self, grant: &Grant, locator: Locator) -> bool {
        match grant.target {
            // An address may be a network card's.
            Target::Device(DeviceName::Pci(_) | DeviceName::IommuGroup(_)) => false,
            _ if self.has_lost_its_instance(grant, locator) => true,
            _ if is_floating(grant) => !self.by_grant.contains_key(&key(grant)),
            _ => {
                let mut devices = locator.inventory.devices.values();
                devices.all(|state| locator.find_slices(&grant.target, grant.amount, state).is_empty())
            }
        }
    }

    /// Returns whether the MIG instances that the grant was tied to have all been destroyed since.
    fn has_lost_its_instance(&self, grant: &Grant, locator: Locator) -> bool {
        let Some(binding) = self.by_grant.get(&key(grant)) else { return false };
        let instances = locator.inventory.devices.get(&binding.device).and_then(|state| state.instances.as_ref());
        instances.is_some_and(|instances| !instances.iter().any(|instance| binding.serials.contains(&instance.serial)))
    }

    fn bind(&mut self, grant: &Grant, state: &DeviceState, slice_indexes: &[usize]) {
        let serials = slice_indexes.iter().map(|&index| serial(state, index)).collect();
        self.by_grant.insert(key(grant), Binding { device: state.device.uuid.clone(), serials });
    }

    /// Returns those of `grants` that are on this device, each with its index in `slices`.
    pub fn place<'a>(
        &mut self,
        grants: impl Iterator<Item = KnownGrant<'a>>,
        locator: Locator,
        state: &DeviceState,
        slices: &[&SliceUsers],
    ) -> Vec<PlacedGrant<'a>> {
        let mut placed = Vec::new();
        let mut floating = Vec::new();
        for known in grants {
            let grant = known.grant;
            let mut candidates = locator.find_slices(&grant.target, grant.amount, state);
            if candidates.is_empty() {
                continue;
            }
            if is_floating(grant) {
                floating.push(FloatingGrant { known, candidates });
                continue;
            }
            if state.instances.is_some() && !matches!(grant.target, Target::Device(_) | Target::MigIndex { .. }) {
                // An instance that was made again is not the one that was granted, unless the grantee runs on it.
                let binding = self.by_grant.get(&key(grant));
                let is_same = |index| binding.is_none_or(|binding| binding.serials.contains(&serial(state, index)));
                candidates.retain(|&index| is_same(index) || pair::runs_on(&grant.workload, slices[index]));
                if !candidates.is_empty() {
                    self.bind(grant, state, &candidates);
                }
            }
            placed.extend(candidates.into_iter().map(|slice_index| PlacedGrant { known, slice_index }));
        }
        self.place_floating(floating, state, slices, &mut placed);
        placed
    }

    /// Gives each floating grant one slice. Every grant tries one preference before any grant tries the next.
    fn place_floating<'a>(
        &mut self,
        mut waiting: Vec<FloatingGrant<'a>>,
        state: &DeviceState,
        slices: &[&SliceUsers],
        placed: &mut Vec<PlacedGrant<'a>>,
    ) {
        waiting.retain(|floating| {
            self.by_grant.get(&key(floating.known.grant)).is_none_or(|binding| binding.device == state.device.uuid)
        });
        for preference in [Preference::WhereItRuns, Preference::WhereItWas, Preference::AnyVacant] {
            waiting.retain(|floating| {
                let Some(slice_index) = self.choose(floating, preference, state, slices, placed) else { return true };
                self.bind(floating.known.grant, state, &[slice_index]);
                placed.push(PlacedGrant { known: floating.known, slice_index });
                false
            });
        }
    }

    fn choose(
        &self,
        floating: &FloatingGrant,
        preference: Preference,
        state: &DeviceState,
        slices: &[&SliceUsers],
        placed: &[PlacedGrant],
    ) -> Option<usize> {
        let grant = floating.known.grant;
        if let Some(partner) = placed.iter().find(|other| shares_claim(other.known.grant, grant)) {
            return Some(partner.slice_index);
        }

        let bound_serial = self.by_grant.get(&key(grant)).map(|binding| binding.serials[0]);
        let was_bound_to = |index: usize| bound_serial == Some(serial(state, index));
        let processes = |index: usize| slices[index].processes.iter().flatten();
        let is_preferred = |index: usize| match (preference, &grant.target) {
            (Preference::WhereItRuns, Target::Profile { .. }) => pair::runs_on(&grant.workload, slices[index]),
            (Preference::WhereItRuns, _) => {
                processes(index).any(|process| process.owner.workload.is_same(&grant.workload))
            }
            (Preference::WhereItWas, _) => was_bound_to(index),
            (Preference::AnyVacant, Target::Profile { .. }) => {
                let was_destroyed = bound_serial.is_some() && !floating.candidates.iter().copied().any(was_bound_to);
                !was_destroyed && processes(index).next().is_none()
            }
            (Preference::AnyVacant, _) => false,
        };

        let excludes = |other: &Grant| {
            pair::covers(&other.workload, &grant.workload) || other.amount == Amount::WHOLE || is_floating(other)
        };
        let is_taken =
            |index: usize| placed.iter().any(|other| other.slice_index == index && excludes(other.known.grant));
        floating.candidates.iter().copied().find(|&index| !is_taken(index) && is_preferred(index))
    }
}
