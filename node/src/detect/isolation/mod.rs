//! Checks the isolation that tenants have declared against who holds what.
//!
//! `docs/reference/findings.md` states the rules in words.

mod claims;
mod placement;
pub mod trust;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, Kind, Place};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::wire::Origin;

use super::Condition;
use crate::attribute::inventory::{DeviceState, Inventory};
use crate::input::time::{Now, gap_ms};
use crate::input::view::Grant;

/// One look at the node.
struct Look<'a> {
    inventory: &'a Inventory,
    config: &'a Config,
    origin: &'a Origin,
    now: Now,
}

impl Look<'_> {
    /// A reading that is older no longer says how things are.
    fn since_ms(&self) -> i64 {
        self.now.uptime_ms - gap_ms(&self.config.meter)
    }

    fn devices(&self) -> impl Iterator<Item = &DeviceState> + Clone {
        self.inventory.current(self.since_ms())
    }

    fn place<'a>(&'a self, device: Option<&'a DeviceState>) -> Place<'a> {
        let gpu_uuid = device.map(|state| state.device.uuid.as_str());
        Place { cluster: Some(&self.origin.cluster), node: Some(&self.origin.node), gpu_uuid }
    }

    /// A finding about one workload, which `predicate` completes a sentence on.
    fn about(&self, kind: Kind, device: Option<&DeviceState>, owner: &Owner, predicate: &str) -> Finding {
        let (workload, tenant) = (&owner.workload, owner.tenant.as_ref().map(|tenant| tenant.name.clone()));
        let whose = tenant.as_ref().map_or("Unattributed: ".to_owned(), |name| format!("Tenant {name}: "));
        let subject = format!("{} {}", <&str>::from(workload.kind), workload.id);
        let finding =
            Finding::new(kind, self.place(device), &subject, format!("{whose}{workload} {predicate}."), self.now.wall);
        Finding { tenants: tenant.into_iter().collect(), workload: Some(workload.to_string()), ..finding }
    }

    fn time(&self, uptime_ms: i64) -> Timestamp {
        self.now.wall + (uptime_ms - self.now.uptime_ms)
    }
}

/// All that holds on the node now. `unplaced` are the grants that have no slice, and `now.wall` is the date that
/// records have.
pub fn conditions(
    inventory: &Inventory,
    unplaced: &[&Grant],
    config: &Config,
    origin: &Origin,
    now: Now,
) -> Vec<Condition> {
    let look = Look { inventory, config, origin, now };
    let wait_ms = config.detect.window.as_millis() as i64;
    let findings = [
        trust::on_node(&look),
        placement::spread_workloads(&look),
        claims::breaches(&look),
        claims::unplaced(&look, unplaced),
    ];
    let mut all: Vec<Condition> =
        findings.into_iter().flatten().map(|finding| Condition { finding, wait_ms }).collect();
    all.extend(claims::idle(&look));
    all.iter_mut().for_each(|condition| condition.finding.simulated = origin.simulated);
    all
}
