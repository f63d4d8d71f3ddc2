//! Joins a reading with the schedulers' views, to learn whose each process is and who has a claim on each slice.
//!
//! A scheduler's *grant* names a workload and a GPU in the scheduler's own terms. It becomes a *claim* once it has been
//! placed on one of this node's slices. A grant that cannot be placed makes the slices that it could be for uncertain,
//! so that they are not booked as idle.

mod bind;
mod locate;
mod owners;
mod pair;
mod slurm_autodetect;
mod unplaced;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::time::{QUARTER_MS, Timestamp};
use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use self::bind::{Bindings, KnownGrant};
use self::locate::Locator;
pub use self::owners::describe;
use self::owners::{JoinContext, OwnerCache};
pub use self::pair::covers;
use super::inventory::Inventory;
use crate::attribute::{OVERHEAD_BYTES, is_mps_server};
use crate::input::reading::{Claim, Reading, SliceUsers};
use crate::input::view::{Amount, Grant, MemoryAmount, SchedulerView, Target, ViewSnapshot};

/// A scheduler's figure for all of a device's memory may leave out what the driver reserves. So a figure of at least
/// this fraction is taken to mean all of it.
const MIN_WHOLE_MEMORY_FRACTION: f64 = 0.95;

/// Fills in the owners and the claims of each reading, and remembers what it needs from one reading to the next.
#[derive(Default)]
pub struct ClaimJoiner {
    owners: OwnerCache,
    /// The views that the last reading was joined with.
    last_views: Vec<Arc<SchedulerView>>,
    /// The quarter-hour of the last reading. Tenant rules start and end on quarter-hours.
    last_quarter: Option<Timestamp>,
    bindings: Bindings,
    /// The Slurm jobs whose user was learnt from their processes, by job id.
    jobs_with_users: HashMap<String, Workload>,
}

fn known_grants(views: &[ViewSnapshot]) -> impl Iterator<Item = KnownGrant<'_>> {
    views.iter().flat_map(|snapshot| {
        snapshot.view.grants.iter().map(|grant| KnownGrant {
            grant,
            unconfirmed_since_ms: grant.unconfirmed_since_ms.or(snapshot.stuck_since_ms),
        })
    })
}

fn grants(views: &[ViewSnapshot]) -> impl Iterator<Item = &Grant> {
    views.iter().flat_map(|snapshot| &snapshot.view.grants)
}

impl ClaimJoiner {
    /// Returns the grants for which the node has no slice.
    pub fn unplaced<'a>(&self, views: &'a [ViewSnapshot], inventory: &Inventory, config: &Config) -> Vec<&'a Grant> {
        grants(views).filter(|grant| self.bindings.is_unplaced(grant, Locator { inventory, config })).collect()
    }

    /// Returns the grants for which the node has no slice, among the views that the last reading was joined with.
    pub fn last_unplaced(&self, inventory: &Inventory, config: &Config) -> Vec<&Grant> {
        let grants = self.last_views.iter().flat_map(|view| &view.grants);
        grants.filter(|grant| self.bindings.is_unplaced(grant, Locator { inventory, config })).collect()
    }

    pub fn config_changed(&mut self) {
        self.owners.invalidate();
    }

    /// Fills in the reading's owners and claims. `inventory` must have noted the reading's layout already, and `at` is
    /// a time in the interval that the reading ends.
    pub fn join(
        &mut self,
        reading: &mut Reading,
        inventory: &Inventory,
        views: &[ViewSnapshot],
        config: &Config,
        at: Timestamp,
    ) {
        let Some(board) = &mut reading.board else { return };
        let Some(state) = inventory.devices.get(&reading.device.uuid) else { return };
        let context = JoinContext { views, config, at, uptime_ms: reading.uptime_ms };
        let locator = Locator { inventory, config };
        self.notice_changes(context);

        let mut slices = board.layout.slices_mut();
        for (users, _) in &mut slices {
            self.identify_processes(users, context);
        }

        let active_views = || views.iter().filter(|snapshot| snapshot.view.active);
        let blind_since_ms =
            active_views().filter_map(|snapshot| snapshot.view.blind_since_ms.or(snapshot.stuck_since_ms)).min();
        let sees_all_grants = active_views().next().is_some() && blind_since_ms.is_none();
        let withheld_slices: Vec<usize> = active_views()
            .flat_map(|snapshot| &snapshot.view.withheld)
            .flat_map(|target| locator.find_slices(target, Amount::WHOLE, state))
            .collect();
        let users: Vec<&SliceUsers> = slices.iter().map(|(users, _)| &**users).collect();
        let placed = self.bindings.place(known_grants(views), locator, state, &users);

        for (index, (users, capacity_bytes)) in slices.iter_mut().enumerate() {
            users.in_fractions = withheld_slices.contains(&index);
            users.claims_unknown = context.has_expired(blind_since_ms) || users.in_fractions;
            let granted: Vec<KnownGrant> =
                placed.iter().filter(|placed| placed.slice_index == index).map(|placed| placed.known).collect();
            let has_unsized_claim =
                self.add_claims(users, &granted, *capacity_bytes, state.instances.is_some(), context);
            if let Some(processes) = &mut users.processes {
                pair::assign_owners(processes, &users.claims);
            }

            let unplaced: Vec<&Grant> = grants(views)
                .filter(|grant| {
                    unplaced::may_be(&grant.target, state, index) && self.bindings.is_unplaced(grant, locator)
                })
                .collect();
            if sees_all_grants && !users.claims_unknown {
                mark_unclaimed(users, &unplaced, views);
            }
            for grant in unplaced {
                let is_whole = grant.amount == Amount::WHOLE;
                // A scheduler gives nobody all of a slice on which another workload has a claim.
                users.claims_unknown |= !is_whole || users.claims.is_empty();
                // The grantee may be alone here without having been given all of the slice.
                users.in_fractions |= !is_whole && pair::runs_on(&grant.workload, users);
            }
            users.claims_unknown |= has_unsized_claim;
        }
    }

    /// Adds a claim for each grant on the slice that has not expired. Returns whether any claim's size is unknown.
    fn add_claims(
        &mut self,
        users: &mut SliceUsers,
        granted: &[KnownGrant],
        capacity_bytes: Option<u64>,
        is_mig: bool,
        context: JoinContext,
    ) -> bool {
        let mut has_unsized_claim = false;
        for &KnownGrant { grant, unconfirmed_since_ms } in granted {
            let workload = self.with_user(&grant.workload, users, granted.len() == 1);
            // A claim ends where the evidence for it ends.
            if context.has_expired(unconfirmed_since_ms) && !pair::runs_on(&workload, users) {
                users.claims_unknown = true;
                continue;
            }
            let is_for_instance = is_mig && matches!(grant.target, Target::DeviceOrMig { .. });
            let amount = if is_for_instance { Amount::WHOLE } else { grant.amount };
            let memory = memory_ratio(amount, capacity_bytes);
            has_unsized_claim |= memory.is_none() || amount == Amount::UNKNOWN;
            users.claims.push(Claim {
                owner: self.owners.for_grant(&workload, context),
                compute: amount.compute,
                memory: memory.unwrap_or(0.0),
                confirmed: unconfirmed_since_ms.is_none(),
            });
        }
        has_unsized_claim
    }

    /// Forgets what depends on the views or on the tenant rules in force, if either may have changed.
    fn notice_changes(&mut self, context: JoinContext) {
        let views = context.views.iter().map(|snapshot| &snapshot.view);
        let quarter = Some(context.at.floor(QUARTER_MS));
        if quarter == self.last_quarter && views.clone().map(Arc::as_ptr).eq(self.last_views.iter().map(Arc::as_ptr)) {
            return;
        }
        self.last_views = views.cloned().collect();
        self.last_quarter = quarter;
        self.owners.invalidate();
        self.bindings.keep_only(grants(context.views));
        self.jobs_with_users.retain(|id, _| grants(context.views).any(|grant| grant.workload.id == *id));
    }

    fn identify_processes(&mut self, users: &mut SliceUsers, context: JoinContext) {
        let Some(processes) = &mut users.processes else { return };
        let is_reservation = |uid: &str| context.views.iter().any(|snapshot| snapshot.view.reservations.contains(uid));
        processes.retain_mut(|process| {
            process.owner = self.owners.for_process(&process.owner.workload, context);
            if !process.owner.workload.get(Attribute::PodUid).is_some_and(is_reservation) {
                return true;
            }
            // A reservation pod is not a tenant. Real work in one is shown as unattributed.
            process.owner = Arc::new(Owner::unknown());
            process.memory_bytes > Some(OVERHEAD_BYTES)
        });
    }

    /// Adds the user to a Slurm job that has none. dcgm-exporter's job mapping gives only a job's id, so without
    /// `squeue` the user is learnt from the job's processes.
    fn with_user<'a>(&mut self, workload: &'a Workload, users: &SliceUsers, is_only_grant: bool) -> Cow<'a, Workload> {
        if workload.kind != WorkloadKind::SlurmJob || workload.get(Attribute::Uid).is_some() {
            return Cow::Borrowed(workload);
        }
        let processes = users.processes.as_deref().unwrap_or_default();
        if !self.jobs_with_users.contains_key(&workload.id)
            && let Some(runner) = pair::find_runner(workload, processes, is_only_grant)
        {
            let job = workload
                .clone()
                .with_known(Attribute::Uid, runner.get(Attribute::Uid))
                .with_known(Attribute::User, runner.get(Attribute::User));
            self.jobs_with_users.insert(workload.id.clone(), job);
        }
        Cow::Owned(self.jobs_with_users.get(&workload.id).unwrap_or(workload).clone())
    }
}

/// Marks the processes that have no claim on the slice, and no `unplaced` grant that could be for it.
fn mark_unclaimed(users: &mut SliceUsers, unplaced: &[&Grant], views: &[ViewSnapshot]) {
    for process in users.processes.iter_mut().flatten().filter(|process| !is_mps_server(process)) {
        let runner = &process.owner.workload;
        let excuses =
            |grant: &&Grant| !matches!(grant.target, Target::WhereItRuns(_)) && pair::covers(&grant.workload, runner);
        process.unclaimed = !users.claims.iter().any(|claim| claim.owner.workload.is_same(runner))
            && !unplaced.iter().any(excuses)
            && !views.iter().any(|snapshot| snapshot.view.excused.contains(&runner.id));
    }
}

/// Returns the fraction of the slice's memory that `amount` is. That is unknown for MiB of a slice of unknown size.
fn memory_ratio(amount: Amount, capacity_bytes: Option<u64>) -> Option<f64> {
    let of_capacity = |mib: u64| capacity_bytes.map(|bytes| (mib as f64 * MIB as f64 / bytes as f64).min(1.0));
    match amount.memory {
        MemoryAmount::Ratio(ratio) => Some(ratio),
        MemoryAmount::Mib(0) | MemoryAmount::FilledInMib(0) => Some(0.0),
        MemoryAmount::Mib(mib) => of_capacity(mib),
        // Unless its operator has set a default, the scheduler books all of the memory.
        MemoryAmount::FilledInMib(mib) => {
            Some(of_capacity(mib).filter(|&ratio| ratio < MIN_WHOLE_MEMORY_FRACTION).unwrap_or(1.0))
        }
    }
}
