//! Joins a reading with the schedulers' views: who each process is, and who has a claim on each slice.
//! It is pure: every time comes in as an argument.

mod bind;
mod names;
mod pair;
mod place;
mod slurm_autodetect;
mod unplaced;

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use self::bind::{Bindings, Doubted};
pub use self::names::describe;
use self::names::{Moment, Names};
pub use self::pair::covers;
use self::place::Places;
use super::inventory::Inventory;
use crate::attribute::{OVERHEAD_BYTES, is_mps_server};
use crate::input::reading::{Claim, Reading, Users};
use crate::input::view::{Amount, Grant, MemoryAmount, Snapshot, Target, View};

/// A scheduler's figure for all of a device's memory may leave out what the driver reserves.
const ALL_MEMORY_FROM: f64 = 0.95;

#[derive(Default)]
pub struct Joiner {
    names: Names,
    /// What the names were worked out from.
    inputs: (Vec<Arc<View>>, Option<Timestamp>),
    bindings: Bindings,
    /// Mapped jobs by id, with the user that their processes showed.
    witnessed: HashMap<String, Workload>,
}

fn grants(views: &[Snapshot]) -> impl Iterator<Item = Doubted<'_>> {
    views
        .iter()
        .flat_map(|own| own.view.grants.iter().map(|grant| (grant, grant.doubted_since_ms.or(own.stuck_since_ms))))
}

impl Joiner {
    /// The grants for which the node has no slice.
    pub fn unplaced<'a>(&self, views: &'a [Snapshot], inventory: &Inventory, config: &Config) -> Vec<&'a Grant> {
        grants(views)
            .map(|(grant, _)| grant)
            .filter(|grant| self.bindings.lack(grant, Places { inventory, config }))
            .collect()
    }

    /// The same, by the views that the last reading was joined with.
    pub fn last_unplaced(&self, inventory: &Inventory, config: &Config) -> Vec<&Grant> {
        let grants = self.inputs.0.iter().flat_map(|view| &view.grants);
        grants.filter(|grant| self.bindings.lack(grant, Places { inventory, config })).collect()
    }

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
        let users: Vec<&Users> = slices.iter().map(|(users, _)| &**users).collect();
        let granted = self.bindings.place(grants(views), places, state, &users);

        for (place, (users, capacity_bytes)) in slices.iter_mut().enumerate() {
            users.in_fractions = withheld.contains(&place);
            users.claims_unknown = blind_since_ms.is_some_and(expired) || users.in_fractions;
            let here: Vec<Doubted> = granted.iter().filter(|(_, own)| *own == place).map(|(grant, _)| *grant).collect();
            let mut has_unsized_claim = false;
            for &(grant, doubted_since_ms) in &here {
                let workload = self.with_user(&grant.workload, users, here.len() == 1);
                // A claim stops where the evidence for it stops.
                if doubted_since_ms.is_some_and(expired) && !pair::runs(&workload, users) {
                    users.claims_unknown = true;
                    continue;
                }
                let instance = state.instances.is_some() && matches!(grant.target, Target::DeviceOrMig { .. });
                let amount = if instance { Amount::WHOLE } else { grant.amount };
                let memory = memory_ratio(amount, *capacity_bytes);
                has_unsized_claim |= memory.is_none() || amount == Amount::UNKNOWN;
                users.claims.push(Claim {
                    owner: self.names.of_grant(&workload, moment),
                    compute: amount.compute,
                    memory: memory.unwrap_or(0.0),
                    confirmed: doubted_since_ms.is_none(),
                });
            }
            let unplaced: Vec<&Grant> = grants(views)
                .map(|(grant, _)| grant)
                .filter(|grant| unplaced::may_be(&grant.target, state, place) && self.bindings.lack(grant, places))
                .collect();
            if let Some(processes) = &mut users.processes {
                pair::pair(processes, &users.claims);
            }
            if active().next().is_some() && blind_since_ms.is_none() && !users.claims_unknown {
                mark_unclaimed(users, &unplaced, views);
            }
            for grant in unplaced {
                let is_whole = grant.amount == Amount::WHOLE;
                // A scheduler gives nobody all of a slice on which another has a claim.
                users.claims_unknown |= !is_whole || users.claims.is_empty();
                // Its holder may be alone here without having been given all of the slice.
                users.in_fractions |= !is_whole && pair::runs(&grant.workload, users);
            }
            users.claims_unknown |= has_unsized_claim;
        }
    }

    fn notice_changes(&mut self, moment: Moment) {
        // Rules start and end on quarter-hours.
        let (views, quarter) = (moment.views.iter().map(|own| &own.view), Some(moment.at.floor(QUARTER_MS)));
        if quarter != self.inputs.1 || !views.clone().map(Arc::as_ptr).eq(self.inputs.0.iter().map(Arc::as_ptr)) {
            self.inputs = (views.cloned().collect(), quarter);
            self.names.look_again();
            self.bindings.keep_only(grants(moment.views).map(|(grant, _)| grant));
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

/// Marks the processes that have no claim on the slice, and no `unplaced` one that could be for it.
fn mark_unclaimed(users: &mut Users, unplaced: &[&Grant], views: &[Snapshot]) {
    for process in users.processes.iter_mut().flatten().filter(|process| !is_mps_server(process)) {
        let runner = &process.owner.workload;
        let excuses =
            |grant: &&Grant| !matches!(grant.target, Target::WhereItRuns(_)) && pair::covers(&grant.workload, runner);
        process.unclaimed = !users.claims.iter().any(|claim| claim.owner.workload.is(runner))
            && !unplaced.iter().any(excuses)
            && !views.iter().any(|snapshot| snapshot.view.excused.contains(&runner.id));
    }
}

/// `None` for an amount in MiB on a slice whose size is unknown.
fn memory_ratio(amount: Amount, capacity_bytes: Option<u64>) -> Option<f64> {
    let of_capacity = |mib: u64| capacity_bytes.map(|bytes| (mib as f64 * MIB as f64 / bytes as f64).min(1.0));
    match amount.memory {
        MemoryAmount::Ratio(ratio) => Some(ratio),
        MemoryAmount::Mib(0) | MemoryAmount::FilledInMib(0) => Some(0.0),
        MemoryAmount::Mib(mib) => of_capacity(mib),
        // Unless its operator has set a default, the scheduler books all of the memory.
        MemoryAmount::FilledInMib(mib) => {
            Some(of_capacity(mib).filter(|&ratio| ratio < ALL_MEMORY_FROM).unwrap_or(1.0))
        }
    }
}
