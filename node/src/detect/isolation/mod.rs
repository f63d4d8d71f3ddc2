//! Checks the isolation that tenants have declared against who holds what.
//!
//! `docs/reference/findings.md` states the rules in words.

mod claims;
mod placement;
pub mod trust;

use gpuledger_model::config::Config;
use gpuledger_model::finding::{Finding, FindingLocation, Kind};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::wire::Origin;

use super::Condition;
use crate::attribute::inventory::{DeviceState, Inventory};
use crate::input::time::{Now, gap_ms};
use crate::input::view::Grant;

/// The node at one moment, with what is needed to make findings about it.
struct NodeContext<'a> {
    inventory: &'a Inventory,
    config: &'a Config,
    origin: &'a Origin,
    now: Now,
}

impl NodeContext<'_> {
    /// Returns the uptime of the oldest reading that still says how things are.
    fn since_ms(&self) -> i64 {
        self.now.uptime_ms - gap_ms(&self.config.meter)
    }

    /// Returns the devices that have been read lately.
    fn devices(&self) -> impl Iterator<Item = &DeviceState> + Clone {
        self.inventory.current(self.since_ms())
    }

    fn location<'a>(&'a self, device: Option<&'a DeviceState>) -> FindingLocation<'a> {
        let gpu_uuid = device.map(|state| state.device.uuid.as_str());
        FindingLocation { cluster: Some(&self.origin.cluster), node: Some(&self.origin.node), gpu_uuid }
    }

    /// Returns a finding about one workload. Its summary is a sentence of the workload and `predicate`.
    fn workload_finding(&self, kind: Kind, device: Option<&DeviceState>, owner: &Owner, predicate: &str) -> Finding {
        let workload = &owner.workload;
        let tenant = owner.tenant.as_ref().map(|tenant| tenant.name.clone());
        let whose = tenant.as_ref().map_or("Unattributed: ".to_owned(), |name| format!("Tenant {name}: "));
        let subject = format!("{} {}", <&str>::from(workload.kind), workload.id);
        let finding = Finding::new(
            kind,
            self.location(device),
            &subject,
            format!("{whose}{workload} {predicate}."),
            self.now.wall,
        );
        Finding { tenants: tenant.into_iter().collect(), workload: Some(workload.to_string()), ..finding }
    }

    fn wall_time(&self, uptime_ms: i64) -> Timestamp {
        self.now.wall + (uptime_ms - self.now.uptime_ms)
    }
}

/// Returns all the conditions that hold on the node now. `unplaced` are the grants that have no slice. `now.wall` must
/// be the time that usage records are dated by.
pub fn conditions(
    inventory: &Inventory,
    unplaced: &[&Grant],
    config: &Config,
    origin: &Origin,
    now: Now,
) -> Vec<Condition> {
    let context = NodeContext { inventory, config, origin, now };
    let wait_ms = config.detect.window.as_millis() as i64;
    let findings = [
        trust::on_node(&context),
        placement::spread_workloads(&context),
        claims::breaches(&context),
        claims::unplaced(&context, unplaced),
    ];
    let mut conditions: Vec<Condition> =
        findings.into_iter().flatten().map(|finding| Condition { finding, wait_ms }).collect();
    conditions.extend(claims::inactive(&context));
    for condition in &mut conditions {
        condition.finding.simulated = origin.simulated;
    }
    conditions
}
