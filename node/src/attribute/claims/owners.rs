//! Adds what the schedulers know to what /proc says of a workload, finds its tenant, and caches the result.

use std::collections::HashMap;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::Workload;

use crate::input::time::gap_ms;
use crate::input::view::{Alias, SchedulerView, ViewSnapshot};

/// An owner is dropped after going unused for this long, which is longer than any interval between two readings.
const MAX_UNUSED_MS: i64 = 1_000_000;
/// The cache keeps this many owners that no recent reading has used, however fast workloads come and go.
const MAX_UNUSED_OWNERS: usize = 256;

/// Looks up a workload that /proc shows in the schedulers' views. Returns their description of it, and whether that
/// is a full one or has only a pod's name.
pub fn describe<'a>(seen: &Workload, views: &'a [ViewSnapshot]) -> Option<(&'a Workload, bool)> {
    let find = |table: fn(&SchedulerView) -> &HashMap<Alias, Workload>| {
        Alias::for_workload(seen).find_map(|alias| views.iter().find_map(|snapshot| table(&snapshot.view).get(&alias)))
    };
    match find(|view| &view.workloads) {
        Some(workload) => Some((workload, true)),
        None => Some((find(|view| &view.name_only_pods)?, false)),
    }
}

struct CachedOwner {
    owner: Arc<Owner>,
    /// Whether a scheduler has described the workload.
    is_described: bool,
    /// The entry is valid while this equals the cache's generation.
    generation: u64,
    used_at_ms: i64,
}

/// The owner of each workload that has been seen lately, so that tenant rules do not run at every reading.
#[derive(Default)]
pub(super) struct OwnerCache {
    entries: HashMap<Workload, CachedOwner>,
    generation: u64,
    evicted_at_ms: i64,
}

/// Everything outside a reading that its owners and claims depend on.
#[derive(Clone, Copy)]
pub(super) struct JoinContext<'a> {
    pub views: &'a [ViewSnapshot],
    pub config: &'a Config,
    pub at: Timestamp,
    pub uptime_ms: i64,
}

impl JoinContext<'_> {
    /// Returns whether a scheduler has been silent for longer than `meter.claim_expiry`.
    pub fn has_expired(&self, silent_since_ms: Option<i64>) -> bool {
        let expiry_ms = self.config.meter.claim_expiry.as_millis() as i64;
        silent_since_ms.is_some_and(|since_ms| self.uptime_ms - since_ms > expiry_ms)
    }
}

impl OwnerCache {
    /// Has every owner worked out again, after a change of the views, the configuration or the rules in force.
    pub fn invalidate(&mut self) {
        self.generation += 1;
    }

    /// Returns the owner of a process. If its scheduler has forgotten it, it keeps the description that it had.
    pub fn for_process(&mut self, seen: &Workload, context: JoinContext) -> Arc<Owner> {
        self.look_up(seen, context, context.views)
    }

    /// Returns the owner of a workload that a scheduler has described already.
    pub fn for_grant(&mut self, workload: &Workload, context: JoinContext) -> Arc<Owner> {
        self.look_up(workload, context, &[])
    }

    /// Drops the owners that have gone unused for too long, and the oldest of those beyond the limit.
    fn evict(&mut self, now_ms: i64, gap_ms: i64) {
        // "Recent" goes back to the last eviction, since an owner is not unused while nothing is being read.
        let recent_ms = std::mem::replace(&mut self.evicted_at_ms, now_ms).min(now_ms - gap_ms);
        let mut last_uses: Vec<i64> =
            self.entries.values().map(|cached| cached.used_at_ms).filter(|&at_ms| at_ms < recent_ms).collect();
        last_uses.sort_unstable();

        let newest_excess_ms = last_uses.iter().rev().nth(MAX_UNUSED_OWNERS).copied().unwrap_or(i64::MIN);
        let cutoff_ms = newest_excess_ms.max(now_ms - MAX_UNUSED_MS);
        self.entries.retain(|_, cached| cached.used_at_ms > cutoff_ms);
    }

    fn look_up(&mut self, seen: &Workload, context: JoinContext, views: &[ViewSnapshot]) -> Arc<Owner> {
        let JoinContext { config, at, uptime_ms, .. } = context;
        let gap_ms = gap_ms(&config.meter);
        if uptime_ms - self.evicted_at_ms > gap_ms {
            self.evict(uptime_ms, gap_ms);
        }
        if let Some(cached) = self.entries.get_mut(seen).filter(|cached| cached.generation == self.generation) {
            cached.used_at_ms = uptime_ms;
            return cached.owner.clone();
        }

        let earlier = self.entries.get(seen).filter(|cached| cached.is_described).map(|cached| &cached.owner.workload);
        let description = match describe(seen, views) {
            Some((full, true)) => Some(full),
            Some((name_only, false)) => earlier.or(Some(name_only)),
            None => earlier,
        };
        let is_described = description.is_some();
        let workload = description.unwrap_or(seen).clone();
        let tenant = config.tenants.name_on_node(&config.cluster, &workload, at);

        let owner = Arc::new(Owner { workload, tenant });
        let cached =
            CachedOwner { owner: owner.clone(), is_described, generation: self.generation, used_at_ms: uptime_ms };
        self.entries.insert(seen.clone(), cached);
        owner
    }
}
