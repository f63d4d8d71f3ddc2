//! The restart budgets, back-offs and cool-downs that hold the controller back after it has acted.

use std::collections::BTreeMap;

use gpuledger_model::config::{Control, ControlTimings};
use gpuledger_model::finding::control::Outcome;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::gate::SkipReason;
use super::{CapKey, ControlInput, RestartRequest};

/// A wait doubles at most this many times.
pub(super) const MAX_DOUBLINGS: u32 = 6;

/// What the controller has done lately. It is saved in the control journal, so that a crash resets no budget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    restarts: Vec<PastRestart>,
    back_offs: Vec<BackOff>,
    /// When each device last had a cap tightened.
    tightened: BTreeMap<GpuUuid, Timestamp>,
}

/// A restart that counts against the budget of the capped tenant, and of the victim if it has one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PastRestart {
    at: Timestamp,
    key: CapKey,
    victim: Option<String>,
}

/// A time in which a tenant is not capped on a slice, because the last cap there failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct BackOff {
    key: CapKey,
    since: Timestamp,
    until: Timestamp,
    failures: u32,
    /// How the last cap failed.
    last: Outcome,
    /// Since when the tenant has been away from the slice.
    away_since: Option<Timestamp>,
}

impl History {
    /// Forgets what is too old to matter, and what is dated far ahead by a clock that has since been set back.
    pub(super) fn forget_old(&mut self, now: Timestamp, timings: ControlTimings) {
        self.restarts.retain(|restart| (now - restart.at).abs() < timings.restart_period_ms);
        self.back_offs.retain(|back_off| (now - back_off.since).abs() < timings.cool_down_ms << (MAX_DOUBLINGS + 1));
        self.tightened.retain(|_, at| (now - *at).abs() < timings.cool_down_ms);
    }

    /// Ends the back-offs of tenants that have been away for long. They come back with different work.
    pub(super) fn forget_departed_tenants(&mut self, input: &ControlInput, timings: ControlTimings) {
        for back_off in &mut self.back_offs {
            let key = &back_off.key;
            if !input.devices.contains(&key.slice_id.gpu) {
                continue;
            }
            let is_present =
                input.slice(&key.slice_id).is_some_and(|slice| slice.members_of(&key.tenant).next().is_some());
            back_off.away_since = if is_present { None } else { back_off.away_since.or(Some(input.at)) };
        }
        self.back_offs
            .retain(|back_off| back_off.away_since.is_none_or(|since| input.at - since < timings.lapse_after_ms));
    }

    pub(super) fn note_tightening(&mut self, gpu: &GpuUuid, now: Timestamp) {
        self.tightened.insert(gpu.clone(), now);
    }

    pub(super) fn is_cooling_down(&self, gpu: &GpuUuid, now: Timestamp, timings: ControlTimings) -> bool {
        self.tightened.get(gpu).is_some_and(|&at| now - at < timings.cool_down_ms)
    }

    /// Notes a failed cap. Each further failure doubles the wait before the next attempt.
    pub(super) fn back_off(&mut self, key: &CapKey, last: Outcome, now: Timestamp, timings: ControlTimings) {
        let earlier = self.back_offs.extract_if(.., |back_off| back_off.key == *key);
        let failures = earlier.map(|back_off| back_off.failures).sum::<u32>() + 1;
        let until = now + (timings.cool_down_ms << failures.min(MAX_DOUBLINGS));
        self.back_offs.push(BackOff { key: key.clone(), since: now, until, failures, last, away_since: None });
    }

    pub(super) fn clear_back_off(&mut self, key: &CapKey) {
        self.back_offs.retain(|back_off| back_off.key != *key);
    }

    /// Fails with the reason if the tenant is to be left alone on the slice for now.
    pub(super) fn check_back_off(&self, key: &CapKey, now: Timestamp) -> Result<(), SkipReason> {
        match self.back_offs.iter().find(|back_off| back_off.key == *key && now < back_off.until) {
            Some(back_off) => Err(SkipReason::from_failure(back_off.last)),
            None => Ok(()),
        }
    }

    /// Fails if a restart budget is spent, and says which.
    pub(super) fn check_restart_budgets(
        &self,
        key: &CapKey,
        victim: Option<&str>,
        control: &Control,
    ) -> Result<(), &'static str> {
        let of_aggressor = self.restarts.iter().filter(|restart| restart.key.tenant == key.tenant).count() as u32;
        if of_aggressor >= control.restarts_per_aggressor {
            return Err("the aggressor's restart budget is spent");
        }
        let for_victim = self.restarts.iter().filter(|restart| restart.victim.as_deref() == victim).count() as u32;
        if victim.is_some() && for_victim >= control.restarts_per_victim {
            return Err("the victim's restart budget is spent");
        }
        Ok(())
    }

    pub(super) fn charge_restart(&mut self, key: &CapKey, victim: Option<String>, now: Timestamp) {
        self.restarts.push(PastRestart { at: now, key: key.clone(), victim });
    }

    /// Takes a restart that touched no workload off the budgets.
    pub(super) fn refund_restart(&mut self, request: &RestartRequest) {
        self.restarts.retain(|restart| restart.key != request.key || restart.at != request.at);
    }
}
