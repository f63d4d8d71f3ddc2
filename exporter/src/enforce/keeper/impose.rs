//! Puts the controller's caps where new clients get them, and takes away what it no longer wants.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::Way;
use gpuledger_node::control::Wanted;
use gpuledger_service::threads::lock;

use super::Keeper;
use crate::enforce::launch::Offer;
use crate::enforce::mps::{Daemon, Fault, Knob, Limits};
use crate::enforce::settings::{Failure, Hand, Place, Setting};
use crate::enforce::ways;
use crate::system::clock;

/// The last time that a place was worked on.
pub(super) struct Attempt {
    /// `None` where it was to be put back.
    setting: Option<Setting>,
    keys: Vec<gpuledger_node::control::Key>,
    at_ms: i64,
    /// How many clients it had then.
    clients: usize,
    pub result: Result<Option<Failure>, Failure>,
}

impl Attempt {
    /// A v3 daemon refuses to change a namespace that has clients, and takes the change once they are terminated.
    pub fn is_hopeful(&self, place: &Place) -> bool {
        match &self.result {
            Err(Failure::Daemon(Fault::Refused { .. })) => place.scope.namespace.is_some() && self.clients > 0,
            result => result.is_ok(),
        }
    }

    pub fn is_restoring(&self) -> bool {
        self.setting.is_none()
    }
}

fn limits(wanted: &Wanted) -> Limits {
    Limits { threads_percent: Some(wanted.share(0).into()), memory_mib: wanted.memory_mib, low_priority: Some(true) }
}

impl Keeper {
    /// A cap that is not in the journal is not enforced.
    fn enforced(&self) -> impl Iterator<Item = Wanted> {
        self.controller.wanted().filter(|own| !own.dry_run && self.unwritable.is_none())
    }

    pub(super) fn offer(&self) {
        let offer = |wanted: Wanted| {
            let own = self.attempts.iter().filter(|own| own.1.result.is_ok() && own.1.keys.contains(&wanted.key));
            let places = own.filter_map(|(place, attempt)| Some((place.clone(), attempt.setting.as_ref()?.limits)));
            Offer { places: places.collect(), wanted }
        };
        lock(&self.link.shared).offers = self.enforced().map(offer).collect();
    }

    fn places(&self, wanted: &Wanted, config: &Config) -> Vec<(Place, Vec<Knob>)> {
        ways::places(&wanted.key, &self.sight.census, config, self.sight.is_scheduled)
    }

    fn clients_in(&self, place: &Place) -> usize {
        let all = self.sight.census.clients.iter().flat_map(|own| &own.attachment);
        all.filter(|own| own.pipe == place.pipe && own.scope == place.scope).count()
    }

    pub(super) fn impose(&mut self, config: &Config) {
        // A place can serve several slices. It gets the tightest of their caps, and no memory limit that is one's alone.
        let mut plan: BTreeMap<Place, (Option<Setting>, Vec<_>)> = BTreeMap::new();
        for wanted in self.enforced() {
            for (place, knobs) in self.places(&wanted, config) {
                let (setting, keys) = plan.entry(place.clone()).or_default();
                let mut limits = setting.iter().fold(limits(&wanted), |own, other| own.and(other.limits));
                let server = self.sight.census.post(&place.pipe).and_then(|own| own.servers.get(&place.scope.server));
                limits.memory_mib.take_if(|_| server.is_none_or(|own| own.spots.len() > 1));
                *setting = Some(Setting { limits, knobs });
                keys.push(wanted.key.clone());
            }
        }
        self.journal.entries.held.iter().for_each(|own| _ = plan.entry(own.place.clone()).or_default());
        self.attempts.retain(|place, _| plan.contains_key(place));

        let mut silent = BTreeSet::new();
        for (place, (setting, keys)) in plan {
            let (clients, now_ms) = (self.clients_in(&place), clock::uptime_ms());
            // What stands is read back now and then, in case the daemon has been restarted or changed.
            let stands = |own: &&mut Attempt| {
                own.setting == setting
                    && now_ms - own.at_ms < config.waits().harm_for
                    && (clients > 0 || own.clients == 0)
            };
            if let Some(attempt) = self.attempts.get_mut(&place).filter(stands) {
                attempt.keys = keys;
                continue;
            }
            let result = match silent.contains(&place.pipe) {
                true => Err(Failure::Skipped),
                false => self.work_on(&place, setting.as_ref(), config),
            };
            if let Err(Failure::Daemon(Fault::Silent { .. })) = result {
                silent.insert(place.pipe.clone());
            }
            let attempt = Attempt { setting, keys, at_ms: clock::uptime_ms(), clients, result };
            let earlier = self.attempts.get(&place).map(|own| &own.result);
            if let Some(failure) = attempt.result.as_ref().err().filter(|_| earlier != Some(&attempt.result)) {
                tracing::warn!("cannot {} {place}: {failure}", if attempt.is_restoring() { "restore" } else { "set" });
            }
            self.attempts.insert(place, attempt);
        }

        for wanted in Vec::from_iter(self.controller.wanted().filter(|own| own.dry_run || self.unwritable.is_none())) {
            let (way, trouble) = self.way(&wanted, config);
            self.controller.placed(&wanted.key, way, trouble);
        }
    }

    fn work_on(
        &mut self,
        place: &Place,
        setting: Option<&Setting>,
        config: &Config,
    ) -> Result<Option<Failure>, Failure> {
        let server = self.sight.census.post(&place.pipe).and_then(|own| own.servers.get(&place.scope.server)?.process);
        let mut hand = Hand { journal: &mut self.journal, daemon: Daemon::at(&place.pipe, &config.mps), place, server };
        match setting {
            Some(setting) => hand.impose(setting),
            None => hand.lift(&self.proc).map(|()| None),
        }
    }

    /// The launcher is always open, and a daemon's setting adds to it.
    fn way(&self, wanted: &Wanted, config: &Config) -> (Way, Option<String>) {
        let Some((place, _)) = self.places(wanted, config).into_iter().next() else { return (Way::Launcher, None) };
        let way = if place.scope.namespace.is_some() { Way::Namespace } else { Way::Server };
        match self.attempts.get(&place).filter(|_| !wanted.dry_run).map(|own| (own.is_hopeful(&place), &own.result)) {
            Some((false, Err(failure))) => (Way::Launcher, Some(format!("{place}: {failure}"))),
            Some((_, Err(_))) => (way, Some(format!("{place} can be changed only while it has no client"))),
            Some((_, Ok(Some(lesser)))) => (way, Some(format!("{place}: {lesser}"))),
            _ => (way, None),
        }
    }
}
