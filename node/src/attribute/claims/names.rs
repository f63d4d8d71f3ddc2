//! Adds what the schedulers know to what /proc says of a workload, and names its tenant.

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::Workload;

use crate::input::time::gap_ms;
use crate::input::view::{Alias, Snapshot, View};

/// Longer than any interval between two readings.
const KEPT_UNUSED_MS: i64 = 1_000_000;
/// Of the names that no recent reading has used, however fast workloads come and go. The oldest go first.
const MOST_UNUSED: usize = 256;

/// What the schedulers call a workload that /proc shows, and whether that is more than a sketch.
pub fn describe<'a>(seen: &Workload, views: &'a [Snapshot]) -> Option<(&'a Workload, bool)> {
    let find = |table: fn(&View) -> &HashMap<Alias, Workload>| {
        Alias::all_of(seen).find_map(|alias| views.iter().find_map(|own| table(&own.view).get(&alias)))
    };
    find(|view| &view.workloads).map(|found| (found, true)).or_else(|| Some((find(|view| &view.sketches)?, false)))
}

struct Named {
    owner: Arc<Owner>,
    /// A scheduler has described it.
    described: bool,
    epoch: u64,
    used_at_ms: i64,
}

#[derive(Default)]
pub(super) struct Names {
    named: HashMap<Workload, Named>,
    epoch: u64,
    swept_at_ms: i64,
}

/// What a name depends on.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub views: &'a [Snapshot],
    pub config: &'a Config,
    pub at: Timestamp,
    pub uptime_ms: i64,
}

impl Names {
    /// After a change of the views, the configuration or the rules in force.
    pub fn look_again(&mut self) {
        self.epoch += 1;
    }

    /// A process keeps the owner that it had when its scheduler forgets it.
    pub fn of_process(&mut self, seen: &Workload, moment: Moment) -> Arc<Owner> {
        self.name(seen, moment, moment.views)
    }

    /// For a workload as a scheduler describes it.
    pub fn of_grant(&mut self, workload: &Workload, moment: Moment) -> Arc<Owner> {
        self.name(workload, moment, &[])
    }

    fn sweep(&mut self, now_ms: i64, gap_ms: i64) {
        // Counted from the last sweep, since a name is not unused while nothing is being read.
        let recent_ms = std::mem::replace(&mut self.swept_at_ms, now_ms).min(now_ms - gap_ms);
        let mut unused: Vec<i64> =
            self.named.values().map(|own| own.used_at_ms).filter(|&at_ms| at_ms < recent_ms).collect();
        unused.sort_unstable();
        let dropped_ms =
            unused.iter().rev().nth(MOST_UNUSED).map_or(i64::MIN, |&at_ms| at_ms).max(now_ms - KEPT_UNUSED_MS);
        self.named.retain(|_, named| named.used_at_ms > dropped_ms);
    }

    fn name(&mut self, seen: &Workload, moment: Moment, views: &[Snapshot]) -> Arc<Owner> {
        let gap_ms = gap_ms(&moment.config.meter);
        if moment.uptime_ms - self.swept_at_ms > gap_ms {
            self.sweep(moment.uptime_ms, gap_ms);
        }
        if let Some(named) = self.named.get_mut(seen).filter(|named| named.epoch == self.epoch) {
            named.used_at_ms = moment.uptime_ms;
            return named.owner.clone();
        }
        let earlier = self.named.get(seen).filter(|named| named.described).map(|named| &named.owner.workload);
        let now = describe(seen, views);
        let described =
            now.filter(|&(_, full)| full).map(|(found, _)| found).or(earlier).or(now.map(|(found, _)| found));
        let (workload, described) = (described.unwrap_or(seen).clone(), described.is_some());
        let tenant = moment.config.tenants.name_on_node(&moment.config.cluster, &workload, moment.at);
        let owner = Arc::new(Owner { workload, tenant });
        let named = Named { owner: owner.clone(), described, epoch: self.epoch, used_at_ms: moment.uptime_ms };
        self.named.insert(seen.clone(), named);
        owner
    }
}
