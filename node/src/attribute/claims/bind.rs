//! Ties each grant to its slices, and remembers the ties that its name alone does not settle.

use std::collections::HashMap;

use gpuledger_model::ids::GpuUuid;

use super::pair;
use super::place::Places;
use crate::attribute::inventory::DeviceState;
use crate::input::reading::Users;
use crate::input::view::{Amount, DeviceName, Grant, Target};

/// A grant, with the uptime since which it has been in doubt.
pub(super) type Doubted<'a> = (&'a Grant, Option<i64>);

/// By workload id and target: the device, and the serials of the instances there.
#[derive(Default)]
pub(super) struct Bindings(HashMap<(String, Target), (GpuUuid, Vec<u64>)>);

fn key(grant: &Grant) -> (String, Target) {
    (grant.workload.id.clone(), grant.target.clone())
}

/// Its name fits several slices, and it is for one of them.
fn floats(grant: &Grant) -> bool {
    matches!(grant.target, Target::Profile { .. } | Target::WhereItRuns(_))
}

fn serial(state: &DeviceState, place: usize) -> u64 {
    state.instances.as_ref().map_or(0, |instances| instances[place].serial)
}

impl Bindings {
    pub fn keep_only<'a>(&mut self, grants: impl Iterator<Item = &'a Grant>) {
        let mut earlier = std::mem::take(&mut self.0);
        self.0.extend(grants.filter_map(|grant| earlier.remove_entry(&key(grant))));
    }

    /// Whether the grant is for a GPU that none of the node's is known to be.
    pub fn lack(&self, grant: &Grant, places: Places) -> bool {
        match grant.target {
            // An address may be a network card's.
            Target::Device(DeviceName::Pci(_) | DeviceName::IommuGroup(_)) => false,
            _ if self.has_lost_its_instance(grant, places) => true,
            _ if floats(grant) => !self.0.contains_key(&key(grant)),
            _ => {
                places.inventory.devices.values().all(|state| places.of(&grant.target, grant.amount, state).is_empty())
            }
        }
    }

    /// Whether the MIG instances that the grant was tied to have all been destroyed since.
    fn has_lost_its_instance(&self, grant: &Grant, places: Places) -> bool {
        let Some((device, serials)) = self.0.get(&key(grant)) else { return false };
        let instances = places.inventory.devices.get(device).and_then(|state| state.instances.as_ref());
        instances.is_some_and(|instances| !instances.iter().any(|instance| serials.contains(&instance.serial)))
    }

    /// Each of `grants` that is on this device, with its place among the `slices`.
    pub fn place<'a>(
        &mut self,
        grants: impl Iterator<Item = Doubted<'a>>,
        places: Places,
        state: &DeviceState,
        slices: &[&Users],
    ) -> Vec<(Doubted<'a>, usize)> {
        let (mut placed, mut floating) = (Vec::new(), Vec::new());
        for (grant, doubt) in grants {
            let mut found = places.of(&grant.target, grant.amount, state);
            if found.is_empty() {
                continue;
            } else if floats(grant) {
                floating.push(((grant, doubt), found));
                continue;
            } else if state.instances.is_some() && !matches!(grant.target, Target::Device(_) | Target::MigIndex { .. })
            {
                // An instance that was made anew is not the one that was granted, unless the grantee runs on it.
                let bound = self.0.get(&key(grant)).map(|(_, serials)| serials);
                let same = |place| bound.is_none_or(|serials| serials.contains(&serial(state, place)));
                found.retain(|&place| same(place) || pair::runs(&grant.workload, slices[place]));
                if !found.is_empty() {
                    let serials = found.iter().map(|&place| serial(state, place)).collect();
                    self.0.insert(key(grant), (state.device.uuid.clone(), serials));
                }
            }
            placed.extend(found.into_iter().map(|place| ((grant, doubt), place)));
        }
        self.place_floating(floating, state, slices, &mut placed);
        placed
    }

    /// One slice each: where the grantee runs, else where it was, else any unused instance of its profile, all of
    /// which cost the same.
    fn place_floating<'a>(
        &mut self,
        mut floating: Vec<(Doubted<'a>, Vec<usize>)>,
        state: &DeviceState,
        slices: &[&Users],
        placed: &mut Vec<(Doubted<'a>, usize)>,
    ) {
        enum By {
            Process,
            Memory,
            Vacancy,
        }
        floating
            .retain(|((grant, _), _)| self.0.get(&key(grant)).is_none_or(|(device, _)| *device == state.device.uuid));
        for by in [By::Process, By::Memory, By::Vacancy] {
            floating.retain(|&((grant, doubt), ref found)| {
                let bound = self.0.get(&key(grant)).map(|(_, serials)| serials[0]);
                let processes = |place: usize| slices[place].processes.iter().flatten();
                let fits = |place: usize| match (&by, &grant.target) {
                    (By::Process, Target::Profile { .. }) => pair::runs(&grant.workload, slices[place]),
                    (By::Process, _) => processes(place).any(|process| process.owner.workload.is(&grant.workload)),
                    (By::Memory, _) => bound == Some(serial(state, place)),
                    (By::Vacancy, Target::Profile { .. }) => {
                        let destroyed = bound.is_some_and(|own| found.iter().all(|&place| serial(state, place) != own));
                        !destroyed && processes(place).next().is_none()
                    }
                    (By::Vacancy, _) => false,
                };
                // Pods that share one DRA claim have the same target.
                let excludes = |other: &Grant| {
                    pair::covers(&other.workload, &grant.workload)
                        || (other.amount == Amount::WHOLE || floats(other)) && !shares_claim(other, grant)
                };
                let free = |place: usize| !placed.iter().any(|((other, _), own)| *own == place && excludes(other));
                let beside = placed.iter().find(|((other, _), _)| shares_claim(other, grant)).map(|(_, place)| *place);
                let Some(place) = beside.or(found.iter().copied().find(|&place| free(place) && fits(place))) else {
                    return true;
                };
                self.0.insert(key(grant), (state.device.uuid.clone(), vec![serial(state, place)]));
                placed.push(((grant, doubt), place));
                false
            });
        }
    }
}

fn shares_claim(a: &Grant, b: &Grant) -> bool {
    matches!(a.target, Target::Profile { .. }) && a.target == b.target
}
