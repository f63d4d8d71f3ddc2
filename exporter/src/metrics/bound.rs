//! Keeps a device's series for tenants and workloads within their number.

use super::device::{DeviceTotals, TenantTotals};

/// Stands for the tenants that there is no room for, so that a sum over tenants stays right.
const OTHER: &str = "(other)";

/// Those that have left go first, the longest gone first. Then the newest go, so that series do not take turns.
fn precedence(since_ms: i64, used_at_ms: i64, now_ms: i64) -> (bool, i64) {
    if used_at_ms < now_ms { (false, used_at_ms) } else { (true, -since_ms) }
}

impl DeviceTotals {
    pub fn series_count(&self) -> usize {
        let tenants: usize = self.tenants.values().map(TenantTotals::series_count).sum();
        tenants + self.workloads.values().map(|own| own.series_count()).sum::<usize>()
    }

    /// Returns how many series were dropped. A tenant that is still there loses its own only when no workload has any.
    pub fn keep_within(&mut self, most: usize) -> usize {
        let (mut count, mut dropped, now_ms) = (self.series_count(), 0, self.latest.read_at_ms);
        if count <= most {
            return 0;
        }
        let workloads =
            self.workloads.iter().map(|(key, own)| (precedence(own.since_ms, own.used_at_ms, now_ms), Ok(key.clone())));
        let tenants = self.tenants.iter().filter(|(name, _)| *name != OTHER);
        let tenants = tenants.map(|(name, own)| (precedence(own.since_ms, own.used_at_ms, now_ms), Err(name.clone())));
        let mut order: Vec<_> = workloads.chain(tenants).collect();
        order.sort_by_key(|((present, rank), key)| (*present, key.is_err(), *rank));
        for (_, key) in order {
            if count <= most {
                break;
            }
            let (removed, added) = match key {
                Ok(labels) => (self.workloads.remove(&labels).map_or(0, |own| own.series_count()), 0),
                Err(name) => self.tenants.remove(&name).map_or((0, 0), |own| (own.series_count(), self.fold(own))),
            };
            (count, dropped) = (count + added - removed, dropped + removed);
        }
        dropped
    }

    /// Returns how many series that adds. Totals that have been shown are not added again, which would be a jump.
    fn fold(&mut self, tenant: TenantTotals) -> usize {
        if tenant.since_ms < self.latest.read_at_ms {
            return 0;
        }
        let other = self.tenants.entry(OTHER.to_owned()).or_default();
        let before = other.series_count();
        other.used_at_ms = tenant.used_at_ms;
        tenant.counters.into_iter().for_each(|(key, amount)| *other.counters.entry(key).or_default() += amount);
        tenant.memory_bytes.into_iter().for_each(|(key, bytes)| *other.memory_bytes.entry(key).or_default() += bytes);
        tenant.xids.into_iter().for_each(|(code, count)| *other.xids.entry(code).or_default() += count);
        other.series_count() - before
    }
}
