//! Learns each client's limits, and whether a cap would reach its successor.

use std::collections::BTreeMap;

use gpuledger_model::config::Config;
use gpuledger_node::control::{Key, NodeSnapshot, Scene};
use gpuledger_node::input::reading::ProcessId;
use gpuledger_service::threads::lock;

use super::Keeper;
use crate::enforce::launch::MARK_VARIABLE;
use crate::enforce::mps::{Attachment, Census, Fault, Known, Limits};
use crate::enforce::restart::Intent;
use crate::enforce::settings::Place;
use crate::enforce::ways;
use crate::system::clock;

/// Each question adds lines to a daemon's log. With nothing under way it is asked once in this many windows.
const WINDOWS_BETWEEN: i64 = 30;
/// The driver can list a client before its daemon does, so one that none lists is asked after this often more.
const SECOND_LOOKS: u32 = 3;

#[derive(Default)]
pub(super) struct Sight {
    pub census: Census,
    pub is_scheduled: bool,
    /// From the journal, until the first picture.
    pub remembered: Vec<(ProcessId, Limits)>,
    /// What each client's own environment asks for, and whether the launcher made that.
    own: BTreeMap<ProcessId, (Limits, bool)>,
    server_pids: Vec<u32>,
    surveyed_ms: Option<i64>,
    looks_left: u32,
}

impl Keeper {
    pub(super) fn survey(
        &mut self,
        NodeSnapshot { mut scene, clients, server_pids, is_scheduled }: NodeSnapshot,
        config: &Config,
    ) -> Scene {
        let (sight, now_ms) = (&mut self.sight, clock::uptime_ms());
        if sight.census.note(clients) {
            sight.looks_left = 1 + SECOND_LOOKS;
        }
        for (process, limits) in std::mem::take(&mut sight.remembered) {
            sight
                .census
                .clients
                .iter_mut()
                .filter(|own| own.seen.process == process)
                .for_each(|own| own.given = Some(limits));
        }
        let is_busy = self.controller.is_busy() || scene.sites.iter().any(|own| !own.complaints.is_empty());
        let is_due =
            sight.surveyed_ms.is_none_or(|at_ms| now_ms - at_ms >= WINDOWS_BETWEEN * config.waits().stale_after / 3);
        let has_unlisted = sight.looks_left > 0 && sight.census.clients.iter().any(|own| own.attachment.is_none());
        let is_changed = std::mem::replace(&mut sight.server_pids, server_pids) != sight.server_pids;
        (sight.is_scheduled, sight.looks_left) = (is_scheduled, sight.looks_left.saturating_sub(1));
        let is_starting = sight.census.posts.iter().any(|post| matches!(post.doubt(), Some(Fault::NotReady(_))));
        let is_awaited = is_starting && !sight.census.clients.is_empty();
        if is_due || has_unlisted || is_changed || is_awaited || (is_busy && !sight.census.clients.is_empty()) {
            self.ask_daemons(config);
        }

        let own =
            |client: &Known| self.sight.own.get(&client.seen.process).copied().unwrap_or_else(|| self.read_own(client));
        self.sight.own = self.sight.census.clients.iter().map(|client| (client.seen.process, own(client))).collect();
        for site in &mut scene.sites {
            site.unsound = self.sight.census.unsound(&site.spot);
            for client in site.members.iter_mut().flat_map(|own| &mut own.clients) {
                let known = self
                    .sight
                    .census
                    .clients
                    .iter()
                    .find(|own| own.seen.process == client.process && own.seen.spot == site.spot);
                client.threads_percent = known.and_then(|own| self.limits(own).threads_percent);
                client.reachable = known.is_some_and(|own| self.is_reachable(own, config));
            }
        }
        scene
    }

    pub(super) fn ask_daemons(&mut self, config: &Config) {
        self.sight.census.survey(&config.mps, &self.proc, &self.sight.server_pids, clock::uptime_ms);
        self.sight.surveyed_ms = Some(clock::uptime_ms());
    }

    /// Another user's environment takes root to read, and a process can overwrite its own. The launcher's record of
    /// it, or of its workload, then stands in.
    fn read_own(&self, Known { seen, .. }: &Known) -> (Limits, bool) {
        if let Some(all) = self.proc.environment(seen.process.pid) {
            return (Limits::of_environment(&seen.device, |name| all.get(name)), all.get(MARK_VARIABLE).is_some());
        }
        let launches = &lock(&self.link.shared).launches;
        let earlier = || launches.iter().rev().filter(|own| own.process.start_ticks <= seen.process.start_ticks);
        let of_workload = || {
            earlier().find(|own| gpuledger_node::attribute::claims::covers(&own.owner.workload, &seen.owner.workload))
        };
        let launch = earlier().find(|own| own.process == seen.process).or_else(of_workload);
        launch.map(|own| (own.limits, true)).unwrap_or_default()
    }

    pub(super) fn limits(&self, client: &Known) -> Limits {
        let own = self.sight.own.get(&client.seen.process).map(|own| own.0);
        client.given.unwrap_or_default().and(own.unwrap_or_default())
    }

    /// Whether one of its clients gets a cap only from a namespace that has yet to take it.
    pub(super) fn waits_for_namespace(&self, intent: &Intent) -> bool {
        let is_launched = |own: &Known| self.sight.own.get(&own.seen.process).is_some_and(|own| own.1);
        let mut listed = self
            .clients_of(&intent.workload)
            .into_iter()
            .filter(|own| !is_launched(own))
            .flat_map(|own| own.attachment);
        listed.any(|Attachment { pipe, scope, .. }| {
            self.attempts.get(&Place { pipe, scope }).is_some_and(|own| own.result.is_err())
        })
    }

    pub(super) fn is_reachable(&self, Known { seen, attachment, .. }: &Known, config: &Config) -> bool {
        let is_in_place = || {
            let key = Key { spot: seen.spot.clone(), tenant: seen.tenant().to_owned() };
            ways::places(&key, &self.sight.census, config, self.sight.is_scheduled).iter().any(|(place, _)| {
                attachment.as_ref().is_some_and(|own| own.pipe == place.pipe && own.scope == place.scope)
                    && self.attempts.get(place).is_none_or(|own| own.is_hopeful(place))
            })
        };
        self.sight.own.get(&seen.process).is_some_and(|own| own.1) || (attachment.is_some() && is_in_place())
    }
}
