//! Keeps a device's series for tenants and workloads within their number.
//!
//! A tenant that is there never loses a series, so no sum over tenants falls. One that has no room for a new series
//! has that figure added to [`OTHER`]'s. Workloads have the room that tenants leave.

use std::collections::BTreeSet;

use super::device::{DeviceTotals, TenantTotals};

/// Its own few series are beyond the bound.
const OTHER: &str = "(other)";

#[derive(Debug, Default)]
pub(super) struct Bound {
    pub most: usize,
    /// How many more series tenants can have.
    room: usize,
    /// Since it was last taken.
    pub dropped: usize,
}

impl DeviceTotals {
    fn tenant_series(&self) -> usize {
        self.tenants.iter().filter(|(name, _)| *name != OTHER).map(|(_, own)| own.series_count()).sum()
    }

    /// Where room is short, tenants that are not `present` expire early, the longest gone first.
    pub fn make_room<'a>(&mut self, present: impl Iterator<Item = &'a str>) {
        let (mut count, enough) = (self.tenant_series(), self.bound.most / 2);
        if count > enough {
            let present: BTreeSet<&str> = present.chain([OTHER]).collect();
            let gone = self.tenants.iter().filter(|(name, _)| !present.contains(name.as_str()));
            for (_, name) in BTreeSet::from_iter(gone.map(|(name, own)| (own.used_at_ms, name.clone()))) {
                let removed =
                    (count > enough).then(|| self.tenants.remove(&name)).flatten().map_or(0, |own| own.series_count());
                (count, self.bound.dropped) = (count - removed, self.bound.dropped + removed);
            }
        }
        self.bound.room = self.bound.most.saturating_sub(count);
    }

    /// The totals that a figure of this tenant's goes to. `has` says whether its series is among them already.
    pub fn totals_for(&mut self, name: &str, has: impl FnOnce(&TenantTotals) -> bool) -> &mut TenantTotals {
        let name = if self.tenants.get(name).is_some_and(has) {
            name
        } else if self.bound.room > 0 {
            self.bound.room -= 1;
            name
        } else {
            self.bound.dropped += 1;
            OTHER
        };
        let totals = self.tenants.entry(name.to_owned()).or_default();
        totals.used_at_ms = self.latest.read_at_ms;
        totals
    }

    /// Those that have left go first, the longest gone first. Then the newest go, so that series do not take turns.
    pub fn trim_workloads(&mut self) {
        let mut count = self.tenant_series() + self.workloads.values().map(|own| own.series_count()).sum::<usize>();
        if count <= self.bound.most {
            return;
        }
        let now_ms = self.latest.read_at_ms;
        let rank =
            |used_at_ms, since_ms: i64| if used_at_ms < now_ms { (false, used_at_ms) } else { (true, -since_ms) };
        for (_, labels) in BTreeSet::from_iter(
            self.workloads.iter().map(|(key, own)| (rank(own.used_at_ms, own.since_ms), key.clone())),
        ) {
            let removed = (count > self.bound.most)
                .then(|| self.workloads.remove(&labels))
                .flatten()
                .map_or(0, |own| own.series_count());
            (count, self.bound.dropped) = (count - removed, self.bound.dropped + removed);
        }
    }
}
