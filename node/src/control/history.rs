//! What holds the controller back after it has acted. It outlasts a restart, so that a crash resets no budget.

use std::collections::BTreeMap;

use gpuledger_model::config::{Control, Waits};
use gpuledger_model::finding::control::Outcome;
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::gate::Hold;
use super::{Key, Restart, Scene};

/// A wait doubles at most this often.
pub(super) const MOST_DOUBLINGS: u32 = 6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    restarts: Vec<Spent>,
    back_offs: Vec<BackOff>,
    /// When each device last had a cap tightened.
    tightened: BTreeMap<GpuUuid, Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Spent {
    at: Timestamp,
    key: Key,
    victim: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct BackOff {
    key: Key,
    since: Timestamp,
    until: Timestamp,
    failures: u32,
    last: Outcome,
    /// Since when the tenant has been away from the slice.
    away_since: Option<Timestamp>,
}

impl History {
    /// Also what is dated far ahead, by a clock that has since been set back.
    pub(super) fn forget_old(&mut self, now: Timestamp, waits: Waits) {
        self.restarts.retain(|own| (now - own.at).abs() < waits.restart_period);
        self.back_offs.retain(|own| (now - own.since).abs() < waits.cool_down << (MOST_DOUBLINGS + 1));
        self.tightened.retain(|_, at| (now - *at).abs() < waits.cool_down);
    }

    /// A tenant that has been away for long comes back with other work, of which no cap has been tried.
    pub(super) fn forget_the_departed(&mut self, scene: &Scene, waits: Waits) {
        for own in self.back_offs.iter_mut().filter(|own| scene.devices.contains(&own.key.spot.gpu)) {
            let is_there =
                scene.site(&own.key.spot).is_some_and(|site| site.members_of(&own.key.tenant).next().is_some());
            own.away_since = own.away_since.or(Some(scene.at)).filter(|_| !is_there);
        }
        self.back_offs.retain(|own| own.away_since.is_none_or(|since| scene.at - since < waits.lapse_after));
    }

    pub(super) fn note_tightening(&mut self, gpu: &GpuUuid, now: Timestamp) {
        self.tightened.insert(gpu.clone(), now);
    }

    pub(super) fn is_cooling(&self, gpu: &GpuUuid, now: Timestamp, waits: Waits) -> bool {
        self.tightened.get(gpu).is_some_and(|&at| now - at < waits.cool_down)
    }

    pub(super) fn back_off(&mut self, key: &Key, last: Outcome, now: Timestamp, waits: Waits) {
        let failures = self.back_offs.extract_if(.., |own| own.key == *key).map(|own| own.failures).sum::<u32>() + 1;
        let until = now + (waits.cool_down << failures.min(MOST_DOUBLINGS));
        self.back_offs.push(BackOff { key: key.clone(), since: now, until, failures, last, away_since: None });
    }

    pub(super) fn forgive(&mut self, key: &Key) {
        self.back_offs.retain(|own| own.key != *key);
    }

    pub(super) fn hold(&self, key: &Key, now: Timestamp) -> Option<Hold> {
        self.back_offs.iter().find(|own| own.key == *key && now < own.until).map(|own| Hold::after(own.last))
    }

    /// Says which budget has no restart left.
    pub(super) fn has_restart(&self, key: &Key, victim: Option<&str>, control: &Control) -> Result<(), &'static str> {
        let count = |counts: &dyn Fn(&Spent) -> bool| self.restarts.iter().filter(|own| counts(own)).count() as u32;
        if count(&|own| own.key.tenant == key.tenant) >= control.restarts_per_aggressor {
            return Err("the aggressor's restart budget is spent");
        }
        if victim.is_some() && count(&|own| own.victim.as_deref() == victim) >= control.restarts_per_victim {
            return Err("the victim's restart budget is spent");
        }
        Ok(())
    }

    pub(super) fn spend(&mut self, key: &Key, victim: Option<String>, now: Timestamp) {
        self.restarts.push(Spent { at: now, key: key.clone(), victim });
    }

    /// For a restart that touched nothing.
    pub(super) fn refund(&mut self, restart: &Restart) {
        self.restarts.retain(|own| own.key != restart.key || own.at != restart.at);
    }
}
