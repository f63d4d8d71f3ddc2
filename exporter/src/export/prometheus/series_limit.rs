//! Keeps a device's series for tenants and workloads within its part of `meter.max_series`.
//!
//! A tenant that is present never loses a series, so no sum over tenants falls. When there is no room for a tenant's
//! new series, that figure is added to the series of [`OTHER`]. Workloads have the room that tenants leave.

use std::collections::BTreeSet;

use super::device::{DeviceTotals, TenantTotals};
use super::workload::{Labels, WorkloadTotals};

/// The tenant label of whatever had no room. Its own few series do not count towards the limit.
pub(super) const OTHER: &str = "(other)";

/// One device's limit on series, and what the limit has cost.
#[derive(Debug, Default)]
pub(super) struct SeriesLimit {
    pub max_series: usize,
    /// How many more series tenants can have.
    room: usize,
    /// How many series have been left out since this was last reset.
    pub dropped: usize,
}

impl DeviceTotals {
    fn tenant_series_count(&self) -> usize {
        self.tenants.iter().filter(|(name, _)| *name != OTHER).map(|(_, tenant)| tenant.series_count()).sum()
    }

    /// While tenants use over half of the limit, those that are not `present` expire early, the longest gone first.
    /// A tenant whose shim has reported since the reading at `previous_ms` is there too, even if the driver hides it.
    pub fn make_room<'a>(&mut self, present: impl Iterator<Item = &'a str>, previous_ms: i64) {
        let mut count = self.tenant_series_count();
        let target = self.limit.max_series / 2;
        if count > target {
            let present: BTreeSet<&str> = present.chain([OTHER]).collect();
            let gone = self.tenants.iter().filter(|(name, tenant)| {
                let is_reporting = !tenant.reported.is_empty() && tenant.used_at_ms >= previous_ms;
                !present.contains(name.as_str()) && !is_reporting
            });
            let by_last_use: BTreeSet<(i64, String)> =
                gone.map(|(name, tenant)| (tenant.used_at_ms, name.clone())).collect();
            for (_, name) in by_last_use {
                if count <= target {
                    break;
                }
                let removed = self.tenants.remove(&name).map_or(0, |tenant| tenant.series_count());
                count -= removed;
                self.limit.dropped += removed;
            }
        }
        self.limit.room = self.limit.max_series.saturating_sub(count);
    }

    /// Returns the totals that a figure of this tenant goes to. `has_series` says whether the figure's series is
    /// among the tenant's already.
    pub fn totals_for(&mut self, tenant: &str, has_series: impl FnOnce(&TenantTotals) -> bool) -> &mut TenantTotals {
        let name = if self.tenants.get(tenant).is_some_and(has_series) {
            tenant
        } else if self.limit.room > 0 {
            self.limit.room -= 1;
            tenant
        } else {
            self.limit.dropped += 1;
            OTHER
        };
        let totals = self.tenants.entry(name.to_owned()).or_default();
        totals.used_at_ms = self.latest.read_at_ms;
        totals
    }

    /// Drops workloads until the device is within its limit. Those that have left go first, the longest gone first.
    /// Then the newest go, so that series do not take turns.
    pub fn trim_workloads(&mut self) {
        let workload_series: usize = self.workloads.values().map(WorkloadTotals::series_count).sum();
        let mut count = self.tenant_series_count() + workload_series;
        if count <= self.limit.max_series {
            return;
        }

        let rank = |workload: &WorkloadTotals| {
            let is_present = workload.used_at_ms >= self.latest.read_at_ms;
            (is_present, if is_present { -workload.since_ms } else { workload.used_at_ms })
        };
        let ranked: BTreeSet<(_, Labels)> =
            self.workloads.iter().map(|(labels, workload)| (rank(workload), labels.clone())).collect();
        for (_, labels) in ranked {
            if count <= self.limit.max_series {
                break;
            }
            let removed = self.workloads.remove(&labels).map_or(0, |workload| workload.series_count());
            count -= removed;
            self.limit.dropped += removed;
        }
    }
}
