//! Writes the keeper's state down, and shows it: in the log, the findings, the metrics and the status.

use gpuledger_model::config::Config;
use gpuledger_model::text::printable;
use gpuledger_node::control::{ControlUpdate, EffectiveMode, Record};
use gpuledger_service::threads::lock;

use super::Keeper;
use crate::enforce::mps::{Fault, Known, Post};
use crate::enforce::status::DaemonStatus;
use crate::enforce::{ClientStatus, Status};

const MOST_RECENT: usize = 32;
const RECENT_MS: i64 = 86_400_000;

impl Keeper {
    /// Returns the actions that have ended since the last call.
    pub(super) fn write_down(&mut self) -> Vec<Record> {
        let (now, ended, entries) =
            (self.link.now(), std::mem::take(&mut self.controller.ended), &mut self.journal.entries);
        let caps = self.controller.outlines();
        for record in caps.iter().filter(|own| !entries.caps.contains(own)).flat_map(|own| &own.open).chain(&ended) {
            tracing::info!(gpu_uuid = %record.gpu_uuid, "{}", printable(&record.action.summary()));
        }
        (entries.caps, entries.history) = (caps, self.controller.history.clone());
        entries.recent.extend(ended.iter().cloned());
        entries.recent.retain(|own| own.end.is_some_and(|end| now - end < RECENT_MS));
        entries.recent.drain(..entries.recent.len().saturating_sub(MOST_RECENT));

        let shared = lock(&self.link.shared);
        entries.pause.clone_from(&shared.pause);
        for held in &mut entries.held {
            let sent =
                shared.launches.iter().filter(|own| own.sent_to.as_ref() == Some(&held.place)).map(|own| own.process);
            held.guests.extend(Vec::from_iter(sent.filter(|own| !held.guests.contains(own))));
        }
        drop(shared);
        entries.held.iter_mut().for_each(|held| held.guests.retain(|&own| self.proc.is_alive(own)));
        let is_kept =
            |own: &&Known| !entries.held.is_empty() || entries.clients.iter().any(|kept| kept.0 == own.seen.process);
        let known =
            self.sight.census.clients.iter().filter(is_kept).filter_map(|own| Some((own.seen.process, own.given?)));
        entries.clients = known.chain(self.sight.remembered.iter().copied()).collect();

        self.unwritable = self.journal.save().err();
        ended
    }

    pub(super) fn status(&self, config: &Config) -> Status {
        let entries = &self.journal.entries;
        let unrestored = entries.held.iter().filter(|own| own.has_limits()).filter_map(|held| {
            match self.attempts.get(&held.place) {
                Some(attempt) => Some(format!(
                    "{}: {}",
                    held.place,
                    attempt.result.as_ref().err().filter(|_| attempt.is_restoring())?
                )),
                None => Some(held.place.to_string()),
            }
        });
        let unreadable = self.journal.unreadable.as_ref().map(|cause| {
            format!("control is off, as its journal cannot be read ({cause}); check the daemons' limits, then run `control resume`")
        });
        let daemon = |post: &Post| DaemonStatus {
            pipe_directory: post.pipe.path.clone(),
            protocol: post.protocol.map(|own| <&str>::from(own).to_owned()),
            failure: post.doubt().as_ref().map(Fault::to_string),
        };
        let client = |known: &Known| ClientStatus {
            pid: known.seen.process.pid,
            tenant: known.seen.tenant().to_owned(),
            workload: known.seen.owner.workload.to_string(),
            spot: known.seen.spot.clone(),
            scope: known.attachment.as_ref().map(|own| own.scope.clone()),
            limits: self.limits(known),
            reachable: self.is_reachable(known, config),
        };
        Status {
            state: self.stance(config),
            pause: entries.pause.clone(),
            caps: entries.caps.clone(),
            recent: entries.recent.clone(),
            unrestored: unrestored.collect(),
            problems: unreadable.or(self.unwritable.clone()).into_iter().collect(),
            daemons: self.sight.census.posts.iter().map(daemon).collect(),
            clients: self.sight.census.clients.iter().map(client).collect(),
        }
    }

    pub(super) fn show(&mut self, ended: Vec<Record>, config: &Config) {
        let (status, health) = (self.status(config), &self.context.health);
        // Without control, a daemon that cannot be asked costs only a few series.
        let is_needed = status.state == EffectiveMode::Enforce;
        let failing = self.sight.census.posts.iter().find(|own| is_needed && own.is_failing() && own.pipe.is_trusted());
        let failing = failing.and_then(|own| Some(format!("{}: {}", own.pipe.path.display(), own.fault.as_ref()?)));
        let unrestored = status.unrestored.first().map(|own| format!("a limit is not yet restored: {own}"));
        for (source, failure) in
            [("control_journal", status.problems.first().cloned()), ("mps", unrestored.or(failing))]
        {
            failure.map_or_else(|| health.forget(&[source]), |cause| health.failed(source, &cause));
        }
        let open = status.caps.iter().flat_map(|own| own.open.clone()).collect();
        let mode = Some(status.state);
        self.published.lock().set(status, &ended);
        self.link.tell(ControlUpdate { mode, open, ended, notes: self.notes.clone() });
    }
}
