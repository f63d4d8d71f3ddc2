//! Turns the paces and the probes into an order for each process.

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::UNCAPPED;

use super::pace::Pace;
use super::{PaceKind, PaceLimit, PaceOrder, Pacer, ShimClient, probes};
use crate::control::CapKey;
use crate::control::input::tenant;

/// An operator's duty cycle has a short period, so that the tenant runs smoothly.
const MANUAL_PERIOD_MS: i64 = 100;
/// A protecting pace has this many periods in a window, within these bounds. Its holds are then long enough to measure
/// the victims in, as probes are.
const PERIODS_PER_WINDOW: i64 = 10;
const PERIOD_MS: [i64; 2] = [500, 1_000];
/// The work in flight under a duty cycle, and behind a gate, where every request waits for it.
const DUTY_CYCLE_IN_FLIGHT_US: i64 = 3_000;
const GATE_IN_FLIGHT_US: i64 = 400;
/// A duty cycle is waived once its victims have rested for this part of a window, or for this long. Gaps between a
/// victim's steps are shorter, and work that filled them would spill into its next step.
const RESTS_PER_WINDOW: i64 = 20;
const MAX_REST_US: i64 = 500_000;
/// The gaps between a server's requests can be this many times longer.
const SERVER_REST_FACTOR: i64 = 10;
/// A gate opens this soon after its victims' work is done.
const GATE_REST_US: i64 = 200;

/// What the orders need of the configuration.
#[derive(Clone, Copy, Default)]
pub(super) struct Cadence {
    period_ms: i64,
    rest_us: i64,
}

impl Cadence {
    pub fn new(config: &Config) -> Cadence {
        let window_ms = (config.detect.window.as_millis() as i64).max(1_000);
        Cadence {
            period_ms: (window_ms / PERIODS_PER_WINDOW).clamp(PERIOD_MS[0], PERIOD_MS[1]),
            rest_us: (window_ms * 1_000 / RESTS_PER_WINDOW).min(MAX_REST_US),
        }
    }
}

impl Pacer {
    fn limit(&self, pace: &Pace) -> Option<PaceLimit> {
        let manual = PaceLimit {
            kind: PaceKind::DutyCycle,
            share: f64::from(pace.percent) / f64::from(UNCAPPED),
            period_ms: MANUAL_PERIOD_MS,
            seed: 0,
            in_flight_us: DUTY_CYCLE_IN_FLIGHT_US,
            victims: Vec::new(),
            rest_us: 0,
        };
        let Some(protection) = pace.protection() else { return Some(manual) };

        let mut victims = Vec::new();
        for victim in protection.victims() {
            let is_its = |client: &&ShimClient| {
                client.slice_id == pace.key.slice_id && client.owner.workload.is_same(&victim.workload)
            };
            let count = victims.len();
            victims.extend(self.clients.iter().filter(is_its).map(|client| client.process));
            // Only the windows show when a victim without the shim rests.
            if victims.len() == count {
                victims.clear();
                break;
            }
        }
        if victims.is_empty() && protection.are_all_resting {
            return None;
        }

        let duty_cycle = PaceLimit {
            period_ms: self.cadence.period_ms,
            seed: probes::random(self.seed, &pace.key.tenant) | 1,
            victims,
            rest_us: self.cadence.rest_us * if protection.has_server { SERVER_REST_FACTOR } else { 1 },
            ..manual
        };
        if protection.kind == PaceKind::DutyCycle || duty_cycle.victims.is_empty() {
            return Some(duty_cycle);
        }
        Some(PaceLimit { kind: PaceKind::Gate, in_flight_us: GATE_IN_FLIGHT_US, rest_us: GATE_REST_US, ..duty_cycle })
    }

    /// Returns what the shims are to do now.
    pub fn orders(&self) -> Vec<PaceOrder> {
        let order = |client: &ShimClient| {
            let key = CapKey { slice_id: client.slice_id.clone(), tenant: tenant(&client.owner).to_owned() };
            let limit = self.paces.get(&key).filter(|pace| !pace.dry_run).and_then(|pace| self.limit(pace));
            let probe_us = self.probes.upcoming(&key);
            let has_order = limit.is_some() || probe_us.is_some();
            has_order.then(|| PaceOrder { process: client.process, device: client.device.clone(), probe_us, limit })
        };
        self.clients.iter().filter(|client| client.is_paceable && !self.is_stale).filter_map(order).collect()
    }
}
