//! Finds who pays for a tenant in each part of a month.

use std::collections::BTreeSet;

use gpuledger_model::time::Timestamp;

use super::Terms;
use crate::statement::Payer;

impl Terms<'_> {
    /// Returns the times within the month at which some tenant's parent or funding changes.
    pub(crate) fn payer_changes(&self) -> BTreeSet<Timestamp> {
        self.config.tenants.payer_changes().filter(|&time| self.range.start < time && time < self.range.end).collect()
    }

    /// Returns the tenant's payers in order of time. Together they cover the month.
    pub(crate) fn payers(&self, tenant: &str, changes: &BTreeSet<Timestamp>) -> Vec<Payer> {
        let rules = &self.config.tenants;
        let mut payers = Vec::new();
        let mut present = Payer::in_force(rules, tenant, self.range.start);
        for &time in changes {
            let next = Payer { from: Some(time), ..Payer::in_force(rules, tenant, time) };
            if next.ancestors != present.ancestors || next.cost_centres != present.cost_centres {
                payers.push(Payer { until: Some(time), ..present });
                present = next;
            }
        }
        payers.push(present);
        payers
    }

    /// Returns the last instant of the month, or the present one while the month is running.
    pub fn last_instant(&self) -> Timestamp {
        (self.range.end + -1).min(self.now).max(self.range.start)
    }
}
