//! Decides who is capped, by how much, and who is restarted for it.
//! `docs/concepts/throttling.md` states the law in words.
//!
//! It is pure: [`Controller::step`] takes a [`Scene`] and a time, and the exporter's `enforce` carries out what it returns.

mod cap;
mod gate;
mod history;
mod law;
mod orders;
mod record;
mod scene;
mod snapshot;
#[cfg(test)]
mod tests;
mod update;
mod verify;

use std::collections::BTreeMap;

use gpuledger_model::config::{Config, Waits};
use gpuledger_model::finding::control::{Outcome, Step, UNCAPPED, Way};
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use self::cap::{Cap, Purpose};
pub use self::cap::{Restart, Restarted, Wanted};
use self::gate::Hold;
pub use self::gate::Note;
pub use self::history::History;
pub use self::orders::ManualCap;
pub use self::record::{Outline, Record};
pub use self::scene::{Client, Complaint, Member, Scene, Site, Spot};
pub use self::snapshot::{NodeSnapshot, Seen, SliceAssignments};
pub use self::update::{ControlUpdate, EffectiveMode};
use self::verify::Case;

/// A cap is one tenant's on one slice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub spot: Spot,
    pub tenant: String,
}

#[derive(Default)]
pub struct Controller {
    caps: BTreeMap<Key, Cap>,
    pub history: History,
    /// The actions that have ended, until they are taken.
    pub ended: Vec<Record>,
    /// The last that was fresh.
    scene: Scene,
}

#[derive(Default)]
pub struct Decision {
    pub restarts: Vec<Restart>,
    /// What is done about each measured harm, or why nothing is.
    pub notes: Vec<Note>,
}

/// What one call works with.
struct Turn<'a> {
    now: Timestamp,
    config: &'a Config,
    waits: Waits,
    history: &'a mut History,
    ended: &'a mut Vec<Record>,
}

impl<'a> Turn<'a> {
    fn new(now: Timestamp, config: &'a Config, history: &'a mut History, ended: &'a mut Vec<Record>) -> Self {
        Turn { now, config, waits: config.waits(), history, ended }
    }
}

impl Controller {
    pub fn new(history: History) -> Self {
        Controller { history, ..Controller::default() }
    }

    /// `scene` is `None` when time has passed without one. With `dry_run`, nothing is ever wanted or restarted.
    pub fn step(&mut self, scene: Option<Scene>, now: Timestamp, config: &Config, dry_run: bool) -> Decision {
        self.drop_the_unfounded(now, config, dry_run);
        let Controller { caps, history, ended, .. } = self;
        let (mut turn, mut decision) = (Turn::new(now, config, history, ended), Decision::default());
        turn.history.forget_old(now, turn.waits);
        let Some(scene) = scene.filter(|scene| now - scene.at <= turn.waits.stale_after) else { return decision };

        turn.history.forget_the_departed(&scene, turn.waits);
        for cap in caps.values_mut() {
            let empty = Site::empty(cap.key.spot.clone());
            let site = scene.site(&cap.key.spot).or(scene.devices.contains(&cap.key.spot.gpu).then_some(&empty));
            if let Some(site) = site.filter(|site| site.unsound.is_none()) {
                cap.advance(site, &mut turn);
                decision.restarts.extend(cap.ask_for_restart(site, &mut turn));
            }
        }
        caps.retain(|_, cap| !cap.is_over());

        for site in &scene.sites {
            let mut complaints = Vec::from_iter(site.complaints.iter().cloned());
            let unfinished = caps.values().filter(|cap| cap.key.spot == site.spot);
            complaints.extend(unfinished.filter_map(|cap| cap.case()?.what_remains(site, &cap.key.tenant, config)));
            let priority = |own: &Complaint| config.tenants.priority(scene::tenant(&own.victim));
            complaints.sort_by(|a, b| priority(b).cmp(&priority(a)).then(b.slowdown.total_cmp(&a.slowdown)));
            for complaint in &complaints {
                let answer = tighten(caps, site, complaint, dry_run, &mut turn);
                decision.notes.push(Note::new(site, complaint, answer));
            }
        }
        self.scene = scene;
        decision
    }

    /// The caps that the mode, the configuration or a lease no longer backs.
    fn drop_the_unfounded(&mut self, now: Timestamp, config: &Config, dry_run: bool) {
        let lease = config.waits().lease;
        let end = |cap: &Cap| match &cap.purpose {
            _ if cap.dry_run != dry_run => Some((Outcome::Withdrawn, "the control mode changed")),
            _ if !cap.is_allowed(config) => Some((Outcome::Withdrawn, "the configuration no longer allows it")),
            Purpose::Manual { until, .. } if now >= *until => Some((Outcome::Expired, "its time was up")),
            _ if (now - cap.renewed).abs() > lease => Some((Outcome::Expired, "no fresh data renewed it")),
            _ => None,
        };
        let over = Vec::from_iter(self.caps.values().filter_map(|cap| Some((cap.outline(), end(cap)?))));
        for (outline, (outcome, reason)) in over {
            self.caps.remove(&outline.key);
            self.ended.extend(outline.close(now, outcome, reason));
        }
    }

    /// The limits that a client that starts now is to get. A dry run's are only for [`Self::placed`] to be told of.
    pub fn wanted(&self) -> impl Iterator<Item = Wanted> {
        self.caps.values().filter(|cap| cap.budget < UNCAPPED).map(Cap::wanted)
    }

    /// Notes how the cap reaches a client that starts now, or would.
    pub fn placed(&mut self, key: &Key, way: Way, trouble: Option<String>) {
        self.caps.get_mut(key).into_iter().for_each(|cap| cap.placed(way, trouble.clone()));
    }

    pub fn restarted(&mut self, restart: &Restart, result: Restarted, now: Timestamp) {
        if result.workloads == 0 {
            self.history.refund(restart);
        }
        if let Some(cap) = self.caps.get_mut(&restart.key) {
            cap.restarted(result, now);
        }
    }

    /// After a wait of the caller's own making, which was no want of data.
    pub fn renew(&mut self, now: Timestamp) {
        self.caps.values_mut().for_each(|cap| cap.renewed = now);
    }

    pub fn is_busy(&self) -> bool {
        !self.caps.is_empty()
    }

    pub fn outlines(&self) -> Vec<Outline> {
        self.caps.values().map(Cap::outline).collect()
    }
}

fn others_caps(caps: &BTreeMap<Key, Cap>, key: &Key) -> u32 {
    let others = caps.values().filter(|cap| cap.key.spot == key.spot && cap.key.tenant != key.tenant);
    others.map(|cap| cap.budget).filter(|&budget| budget < UNCAPPED).sum()
}

/// Returns the aggressor's new cap.
fn tighten(
    caps: &mut BTreeMap<Key, Cap>,
    site: &Site,
    complaint: &Complaint,
    dry_run: bool,
    turn: &mut Turn,
) -> Result<u32, Hold> {
    let key = Key { spot: site.spot.clone(), tenant: gate::aggressor(site, complaint, turn.config)?.to_owned() };
    let (cap, floor) = (caps.get(&key), turn.config.floor(&key.tenant));
    if let Some(cap) = cap {
        cap.hold().map_or(Ok(()), Err)?;
    }
    turn.history.hold(&key, turn.now).map_or(Ok(()), Err)?;
    let (budget, from) = (cap.map_or(UNCAPPED, |cap| cap.budget), site.spent_by(&key.tenant));
    let room = UNCAPPED.saturating_sub(turn.config.control.reserve + others_caps(caps, &key));
    // A cap that its clients exceed has not been tried, so there is no cause for a tighter one.
    let to = match from > budget {
        true => budget,
        false => law::tighter(from, complaint.slowdown, room, floor, &turn.config.control).ok_or(Hold::AtFloor)?,
    };
    if turn.now - complaint.since < turn.waits.harm_for {
        return Err(Hold::TooRecent);
    }
    if caps.values().any(|cap| cap.key.spot.gpu == key.spot.gpu && cap.occupies_device()) {
        return Err(Hold::AnotherChange);
    }
    if turn.history.is_cooling(&key.spot.gpu, turn.now, turn.waits) {
        return Err(Hold::CoolingDown);
    }

    let cap = caps.entry(key.clone()).or_insert_with(|| Cap::new(key, site, Purpose::Admission, dry_run, turn.now));
    cap.purpose = Purpose::Relief(Case::new(complaint, cap.case(), turn.now).into());
    let reason = format!("it slowed a tenant of a higher priority (resource: {})", complaint.resource);
    let action = cap.begin(Step::Tighten, [from, to], reason, site, turn);
    action.slowdown_before = Some(complaint.slowdown);
    if room < floor {
        action.remark = Some("the caps on this slice and the reserve exceed it, so one tenant should move".to_owned());
    }
    Ok(to)
}
