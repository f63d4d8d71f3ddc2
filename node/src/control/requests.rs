//! Requests from outside the control loop: an operator's caps, their withdrawal, and the admission of a new client.

use std::collections::BTreeSet;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{Outcome, Step, UNCAPPED};
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::cap::{Cap, Purpose};
use super::input::{Client, SliceId, SliceState, tenant};
use super::{CapKey, Controller, ShimClient, StepContext, gate, other_caps_percent};

/// A cap that an operator orders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManualCap {
    pub percent: u32,
    /// The memory limit for all the tenant's clients together.
    pub memory_mib: Option<u64>,
    pub lasts_ms: i64,
    pub restart: bool,
    pub reason: String,
}

impl Controller {
    /// Returns the slices that have MPS clients, with the tenants of those clients.
    pub fn mps_slices(&self) -> impl Iterator<Item = (&SliceId, BTreeSet<&str>)> {
        let slices = self.last_input.slices.iter().map(|slice| (&slice.id, tenants_with_clients(slice)));
        slices.filter(|(_, tenants)| !tenants.is_empty())
    }

    /// Returns the processes that have the shim.
    pub fn shim_clients(&self) -> &[ShimClient] {
        &self.pacer.clients
    }

    /// Returns whether the tenant has anything on the slice that only an MPS limit would reach, or nothing yet.
    fn needs_mps_limit(&self, key: &CapKey) -> bool {
        let has_shim =
            |client: &Client| self.shim_clients().iter().any(|shim| shim.is_paceable && shim.process == client.process);
        let slice = self.last_input.slice(&key.slice_id);
        !self.pacer.can_pace(key) || slice.is_some_and(|slice| !slice.clients_of(&key.tenant).all(has_shim))
    }

    /// Fails with the reason if an operator's cap cannot be set.
    pub fn check_manual_cap(&self, key: &CapKey, request: &ManualCap, config: &Config) -> Result<(), String> {
        let name = &key.tenant;
        let floor = config.cap_floor(name);
        if !(floor..UNCAPPED).contains(&request.percent) {
            return Err(format!("a cap on {name} must be between its floor of {floor}% and 99%"));
        }
        let needs_mps_limit = self.needs_mps_limit(key);
        if !needs_mps_limit && request.memory_mib.is_some() {
            return Err(format!(
                "{name} is paced through the shim, which does not limit memory; leave out --memory-mib"
            ));
        }
        if needs_mps_limit && request.restart && !gate::is_restartable(config, name) {
            return Err(format!(
                "{name} is not restartable; leave out --restart, and the cap waits for its next start"
            ));
        }
        Ok(())
    }

    /// Sets an operator's cap, in place of any cap that the tenant has on the slice. The tenant's processes with the
    /// shim are paced, and its other MPS clients get an MPS limit.
    pub fn set_manual_cap(
        &mut self,
        key: CapKey,
        request: &ManualCap,
        now: Timestamp,
        config: &Config,
    ) -> Result<(), String> {
        self.check_manual_cap(&key, request, config)?;
        let needs_mps_limit = self.needs_mps_limit(&key);
        let mut context = StepContext::new(now, config, &mut self.history, &mut self.ended);
        if self.pacer.can_pace(&key) {
            self.pacer.set_manual(key.clone(), request, &mut context);
        }
        if !needs_mps_limit {
            if let Some(replaced) = self.caps.remove(&key) {
                self.ended.extend(replaced.summary().close(now, Outcome::Withdrawn, "an operator's pace replaced it"));
            }
            return Ok(());
        }

        let slice =
            self.last_input.slice(&key.slice_id).ok_or_else(|| format!("{} has no MPS client", key.slice_id))?;
        let ManualCap { memory_mib, restart, .. } = *request;
        let cap = self.caps.entry(key.clone()).or_insert_with(|| Cap::new(key, slice, Purpose::Admission, false, now));
        cap.purpose = Purpose::Manual { until: now + request.lasts_ms, restart, memory_mib };
        let reason = format!("an operator ordered it: {}", request.reason);
        cap.begin(Step::Manual, [cap.budget, request.percent], reason, slice, &mut context);
        Ok(())
    }

    /// Removes the caps whose keys match, and returns how many there were.
    pub fn withdraw(&mut self, matches: impl Fn(&CapKey) -> bool, reason: &str, now: Timestamp) -> usize {
        self.withdraw_matching(|key, _| matches(key), reason, now)
    }

    /// Removes all caps but those of a dry run, and returns how many there were.
    pub fn withdraw_enforced(&mut self, reason: &str, now: Timestamp) -> usize {
        self.withdraw_matching(|_, dry_run| !dry_run, reason, now)
    }

    fn withdraw_matching(&mut self, matches: impl Fn(&CapKey, bool) -> bool, reason: &str, now: Timestamp) -> usize {
        let mut count = self.pacer.withdraw(&matches, reason, now, &mut self.ended);
        for (_, cap) in self.caps.extract_if(.., |key, cap| matches(key, cap.dry_run)) {
            self.ended.extend(cap.summary().close(now, Outcome::Withdrawn, reason));
            count += 1;
        }
        count
    }

    /// Caps a tenant whose client is about to start beside a tenant of a higher priority, if admission is on. The
    /// tenants that may be capped share what the reserve leaves.
    pub fn admit(&mut self, key: CapKey, now: Timestamp, config: &Config, dry_run: bool) {
        if !config.control.admission || now - self.last_input.at > config.timings().stale_after_ms {
            return;
        }
        let Some(slice) = self.last_input.slice(&key.slice_id).filter(|slice| slice.mps_fault.is_none()) else {
            return;
        };
        let mut tenants = tenants_with_clients(slice);
        let may_be_capped =
            |name: &str, others: &BTreeSet<&str>| others.iter().any(|other| gate::permits(config, name, other).is_ok());
        if self.caps.contains_key(&key) || !may_be_capped(&key.tenant, &tenants) {
            return;
        }

        tenants.insert(&key.tenant);
        let unreserved = UNCAPPED - config.control.reserve;
        let even_share = unreserved / tenants.iter().filter(|name| may_be_capped(name, &tenants)).count() as u32;
        let room = unreserved.saturating_sub(other_caps_percent(&self.caps, &key));
        let to = even_share.min(room).max(config.cap_floor(&key.tenant));
        if to < UNCAPPED {
            let mut cap = Cap::new(key.clone(), slice, Purpose::Admission, dry_run, now);
            let reason = "it started beside a tenant of a higher priority".to_owned();
            let mut context = StepContext::new(now, config, &mut self.history, &mut self.ended);
            cap.begin(Step::Admit, [UNCAPPED, to], reason, slice, &mut context);
            self.caps.insert(key, cap);
        }
    }
}

fn tenants_with_clients(slice: &SliceState) -> BTreeSet<&str> {
    let members = slice.members.iter().filter(|member| !member.clients.is_empty());
    members.map(|member| tenant(&member.owner)).filter(|name| !name.is_empty()).collect()
}
