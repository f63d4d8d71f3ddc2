//! Joins a reading with the schedulers' views: who each process is, and who has a claim on each slice.
//! It is pure: every time comes in as an argument.

mod names;
mod pair;
mod place;

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::record::Owner;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::MIB;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

pub use self::names::describe;
use self::names::{Moment, Names};
pub use self::pair::covers;
use self::place::Places;
use crate::attribute::{OVERHEAD_BYTES, is_mps_server};
use crate::inventory::{DeviceState, Inventory};
use crate::reading::{Claim, Reading, Users};
use crate::workload::sources::Snapshot;
use crate::workload::view::{Amount, Grant, MemoryAmount, Target, View};

#[derive(Default)]
pub struct Joiner {
    names: Names,
    /// What the names were worked out from.
    inputs: (Vec<Arc<View>>, Option<Timestamp>),
    /// For each device, the serials of the MIG instances that each grant was first seen on.
    bindings: HashMap<GpuUuid, HashMap<(String, Target), Vec<u64>>>,
    /// Mapped jobs by id, with the user that their processes showed.
    witnessed: HashMap<String, Workload>,
}

/// Every grant, with the uptime since which it has been in doubt.
fn grants(views: &[Snapshot]) -> impl Iterator<Item = (&Grant, Option<i64>)> {
    views
        .iter()
        .flat_map(|own| own.view.grants.iter().map(|grant| (grant, grant.doubted_since_ms.or(own.stuck_since_ms))))
}

/// The grants for which the node has no slice.
pub fn unplaced<'a>(views: &'a [Snapshot], inventory: &Inventory, config: &Config) -> Vec<&'a Grant> {
    grants(views).map(|(grant, _)| grant).filter(|grant| Places { inventory, config }.lacks(grant)).collect()
}

impl Joiner {
    pub fn config_changed(&mut self) {
        self.names.look_again();
    }

    /// `inventory` has noted the reading's layout, and `at` is a time in the interval that the reading ends.
    pub fn join(
        &mut self,
        reading: &mut Reading,
        inventory: &Inventory,
        views: &[Snapshot],
        config: &Config,
        at: Timestamp,
    ) {
        let (Some(board), Some(state)) = (&mut reading.board, inventory.devices.get(&reading.device.uuid)) else {
            return;
        };
        let (moment, places) =
            (Moment { views, config, at, uptime_ms: reading.uptime_ms }, Places { inventory, config });
        self.notice_changes(moment);
        let mut slices = board.layout.slices_mut();
        slices.iter_mut().for_each(|(users, _)| self.name_processes(users, moment));

        let expired = |since_ms: i64| moment.uptime_ms - since_ms > config.meter.claim_expiry.as_millis() as i64;
        let active = || views.iter().filter(|own| own.view.active);
        let blind_since_ms = active().filter_map(|own| own.view.blind_since_ms.or(own.stuck_since_ms)).min();
        let withheld = active().flat_map(|own| &own.view.withheld);
        let withheld: Vec<usize> = withheld.flat_map(|target| places.of(target, Amount::WHOLE, state)).collect();
        let granted = self.place_grants(views, places, state, &slices);

        for (place, (users, capacity_bytes)) in slices.iter_mut().enumerate() {
            users.claims_unknown = blind_since_ms.is_some_and(expired) || withheld.contains(&place);
            let here: Vec<_> = granted.iter().filter(|(_, _, own)| *own == place).collect();
            for &&(grant, doubted_since_ms, _) in &here {
                let workload = self.with_user(&grant.workload, users, here.len() == 1);
                // A claim stops where the evidence for it stops.
                if doubted_since_ms.is_some_and(expired) && !runs(&workload, users) {
                    users.claims_unknown = true;
                    continue;
                }
                let (owner, memory) =
                    (self.names.of_grant(&workload, moment), memory_ratio(grant.amount, *capacity_bytes));
                users.claims.push(Claim {
                    owner,
                    compute: grant.amount.compute,
                    memory,
                    confirmed: doubted_since_ms.is_none(),
                });
            }
            let Users { processes: Some(processes), claims, claims_unknown } = users else { continue };
            pair::pair(processes, claims);
            if active().next().is_none() || blind_since_ms.is_some() || *claims_unknown {
                continue;
            }
            for process in processes.iter_mut().filter(|process| !is_mps_server(process)) {
                let runner = &process.owner.workload;
                let excused = |(grant, _): (&Grant, _)| pair::covers(&grant.workload, runner) && places.lacks(grant);
                process.unclaimed =
                    !claims.iter().any(|claim| claim.owner.workload.is(runner)) && !grants(views).any(excused);
            }
        }
    }

    fn notice_changes(&mut self, moment: Moment) {
        // Rules start and end on quarter-hours.
        let (views, quarter) = (moment.views.iter().map(|own| &own.view), Some(moment.at.floor(QUARTER_MS)));
        if quarter != self.inputs.1 || !views.clone().map(Arc::as_ptr).eq(self.inputs.0.iter().map(Arc::as_ptr)) {
            self.inputs = (views.cloned().collect(), quarter);
            self.names.look_again();
            self.witnessed.retain(|id, _| grants(moment.views).any(|(grant, _)| grant.workload.id == *id));
        }
    }

    fn name_processes(&mut self, users: &mut Users, moment: Moment) {
        let Some(processes) = &mut users.processes else { return };
        processes.retain_mut(|process| {
            process.owner = self.names.of_process(&process.owner.workload, moment);
            let pod = process.owner.workload.get(Attribute::PodUid);
            if !pod.is_some_and(|uid| moment.views.iter().any(|own| own.view.reservations.contains(uid))) {
                return true;
            }
            // A reservation pod is no tenant. Real work in one is shown as nobody's.
            process.owner = Arc::new(Owner::unknown());
            process.memory_bytes > Some(OVERHEAD_BYTES)
        });
    }

    /// Each grant on this device, with its doubt and its place among the slices.
    fn place_grants<'a>(
        &mut self,
        views: &'a [Snapshot],
        places: Places,
        state: &DeviceState,
        slices: &[(&mut Users, Option<u64>)],
    ) -> Vec<(&'a Grant, Option<i64>, usize)> {
        let bindings = self.bindings.entry(state.device.uuid.clone()).or_default();
        let (mut earlier, mut placed) = (std::mem::take(bindings), Vec::new());
        for (grant, doubted_since_ms) in grants(views) {
            let mut found = places.of(&grant.target, grant.amount, state);
            if !matches!(grant.target, Target::Device(_) | Target::Unknown(_))
                && (!found.is_empty() || !earlier.is_empty())
            {
                // An instance that was made anew is not the one that was granted, unless the grantee runs on it.
                let key = (grant.workload.id.clone(), grant.target.clone());
                let serial = |place: usize| state.instances.as_ref().map_or(0, |instances| instances[place].serial);
                let bound = earlier.remove(&key).or_else(|| bindings.get(&key).cloned());
                let ambiguous = matches!(grant.target, Target::Profile { .. }) && found.len() > 1;
                found.retain(|&place| {
                    let same = bound.as_ref().map_or(!ambiguous, |serials| serials.contains(&serial(place)));
                    same || runs(&grant.workload, slices[place].0)
                });
                let serials = Some(found.iter().map(|&place| serial(place)).collect()).filter(|_| !found.is_empty());
                bindings.extend(serials.or(bound).map(|serials| (key, serials)));
            }
            placed.extend(found.into_iter().map(|place| (grant, doubted_since_ms, place)));
        }
        placed
    }

    /// dcgm-exporter's mapping gives only a job's id. Without `squeue`, its processes give its user.
    fn with_user<'a>(&mut self, workload: &'a Workload, users: &Users, alone: bool) -> std::borrow::Cow<'a, Workload> {
        if workload.kind != WorkloadKind::SlurmJob || workload.get(Attribute::Uid).is_some() {
            return std::borrow::Cow::Borrowed(workload);
        }
        if !self.witnessed.contains_key(&workload.id)
            && let Some(runner) = pair::witness(workload, users.processes.as_deref().unwrap_or_default(), alone)
        {
            let job = workload.clone().with_known(Attribute::Uid, runner.get(Attribute::Uid));
            self.witnessed.insert(workload.id.clone(), job.with_known(Attribute::User, runner.get(Attribute::User)));
        }
        std::borrow::Cow::Owned(self.witnessed.get(&workload.id).unwrap_or(workload).clone())
    }
}

fn runs(claimant: &Workload, users: &Users) -> bool {
    users.processes.iter().flatten().any(|process| pair::covers(claimant, &process.owner.workload))
}

fn memory_ratio(amount: Amount, capacity_bytes: Option<u64>) -> f64 {
    let of_capacity = |mib: u64| capacity_bytes.map_or(0.0, |bytes| mib as f64 * MIB as f64 / bytes as f64);
    match amount.memory {
        MemoryAmount::Ratio(ratio) => ratio,
        MemoryAmount::Mib(mib) => of_capacity(mib).min(1.0),
        // A scheduler's idea of all the memory may leave out what the driver reserves.
        MemoryAmount::FilledInMib(mib) => Some(of_capacity(mib)).filter(|&ratio| ratio < 0.9).unwrap_or(0.0),
    }
}
