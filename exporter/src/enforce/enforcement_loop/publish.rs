//! Saves the loop's state to the journal, and publishes it to the log, the findings, the metrics and `control status`.

use gpuledger_model::config::Config;
use gpuledger_model::text::printable;
use gpuledger_node::control::{ActionRecord, ControlUpdate, EffectiveMode};
use gpuledger_service::threads::lock;

use super::EnforcementLoop;
use crate::enforce::mps::{DaemonRecord, MpsClient, MpsError};
use crate::enforce::status::DaemonStatus;
use crate::enforce::{ClientStatus, Status};

/// The journal keeps at most this many ended actions, each for at most [`MAX_RECENT_AGE_MS`].
const MAX_RECENT_ACTIONS: usize = 32;
const MAX_RECENT_AGE_MS: i64 = 86_400_000;

impl EnforcementLoop {
    /// Fails if the last write of the journal failed.
    pub(super) fn check_journal(&self) -> Result<(), String> {
        self.journal_error.clone().map_or(Ok(()), Err)
    }

    /// Brings the journal up to date, and returns the actions that have ended since the last call.
    pub(super) fn save_journal(&mut self) -> Vec<ActionRecord> {
        let ended = std::mem::take(&mut self.controller.ended);
        self.record_actions(&ended);
        self.record_shared_state();
        self.record_client_limits();
        self.journal_error = self.journal.save().err();
        ended
    }

    /// Copies the controller's state to the journal's entries, and logs each action that has changed or ended.
    fn record_actions(&mut self, ended: &[ActionRecord]) {
        let now = self.link.now();
        let entries = &mut self.journal.entries;
        let caps = self.controller.summaries();
        let changed = caps.iter().filter(|cap| !entries.caps.contains(cap)).filter_map(|cap| cap.open.as_ref());
        for record in changed.chain(ended) {
            tracing::info!(gpu_uuid = %record.gpu_uuid, "{}", printable(&record.action.summary()));
        }

        entries.caps = caps;
        entries.history = self.controller.history.clone();
        entries.recent.extend(ended.iter().cloned());
        entries.recent.retain(|record| record.end.is_some_and(|end| now - end < MAX_RECENT_AGE_MS));
        entries.recent.drain(..entries.recent.len().saturating_sub(MAX_RECENT_ACTIONS));
    }

    /// Copies the fleet's pause, and the live processes that the launcher has sent to each namespace.
    fn record_shared_state(&mut self) {
        let entries = &mut self.journal.entries;
        let shared = lock(&self.link.shared);
        entries.pause.clone_from(&shared.pause);
        for changed in &mut entries.changed_targets {
            for launch in &shared.launches {
                if launch.sent_to.as_ref() == Some(&changed.target) && !changed.launched.contains(&launch.process) {
                    changed.launched.push(launch.process);
                }
            }
        }
        drop(shared);

        for changed in &mut entries.changed_targets {
            changed.launched.retain(|&process| self.proc.is_alive(process));
        }
    }

    /// Records every client's limits while any daemon is changed, and keeps each for as long as its client runs.
    fn record_client_limits(&mut self) {
        let entries = &mut self.journal.entries;
        let is_kept = |client: &&MpsClient| {
            !entries.changed_targets.is_empty()
                || entries.clients.iter().any(|(process, _)| *process == client.seen.process)
        };
        let clients = self.observed.inventory.clients.iter().filter(is_kept);
        let limits = clients.filter_map(|client| Some((client.seen.process, client.daemon_limits?)));
        entries.clients = limits.chain(self.observed.from_journal.iter().copied()).collect();
    }

    /// Describes each target that should have been restored and still has a limit of ours.
    fn unrestored(&self) -> Vec<String> {
        let mut descriptions = Vec::new();
        for changed in self.journal.entries.changed_targets.iter().filter(|changed| changed.has_limits()) {
            let target = &changed.target;
            let Some(attempt) = self.attempts.get(target) else {
                descriptions.push(target.to_string());
                continue;
            };
            if attempt.is_restoring()
                && let Err(error) = &attempt.result
            {
                descriptions.push(format!("{target}: {error}"));
            }
        }
        descriptions
    }

    pub(super) fn status(&self, config: &Config) -> Status {
        let entries = &self.journal.entries;
        let unreadable = self.journal.unreadable.as_ref().map(|cause| {
            format!("control is off, as its journal cannot be read ({cause}); check the daemons' limits, then run `control resume`")
        });
        let describe_daemon = |daemon: &DaemonRecord| DaemonStatus {
            pipe_directory: daemon.pipe.path.clone(),
            protocol: daemon.protocol.map(|protocol| <&str>::from(protocol).to_owned()),
            failure: daemon.problem().as_ref().map(MpsError::to_string),
        };
        let describe_client = |client: &MpsClient| ClientStatus {
            pid: client.pid(),
            tenant: client.seen.tenant().to_owned(),
            workload: client.seen.owner.workload.to_string(),
            slice: client.seen.slice_id.clone(),
            scope: client.attachment.as_ref().map(|attachment| attachment.scope.clone()),
            limits: self.effective_limits(client),
            reachable: self.is_reachable(client, config),
        };
        Status {
            state: self.mode(config),
            pause: entries.pause.clone(),
            caps: entries.caps.clone(),
            recent: entries.recent.clone(),
            unrestored: self.unrestored(),
            problems: unreadable.or(self.journal_error.clone()).into_iter().collect(),
            daemons: self.observed.inventory.daemons.iter().map(describe_daemon).collect(),
            clients: self.observed.inventory.clients.iter().map(describe_client).collect(),
            limited_jobs: self.describe_limited_jobs(),
            restarts: Vec::new(),
        }
    }

    fn mps_problem(&self, status: &Status) -> Option<String> {
        if let Some(target) = status.unrestored.first() {
            return Some(format!("a limit is not yet restored: {target}"));
        }
        // Unless caps are enforced, a daemon that cannot be asked costs only a few series.
        if status.state != EffectiveMode::Enforce {
            return None;
        }
        let failing =
            self.observed.inventory.daemons.iter().find(|daemon| daemon.is_failing() && daemon.pipe.is_trusted())?;
        Some(format!("{}: {}", failing.pipe.path.display(), failing.error.as_ref()?))
    }

    /// Whether a pause would change anything here now: something is limited, or a slowdown may soon lead to a cap.
    fn awaits_pause(&self, status: &Status) -> bool {
        let is_acting = !status.caps.is_empty() || !self.notes.is_empty() || !self.controller.pace_orders().is_empty();
        (status.state == EffectiveMode::Enforce && is_acting) || !status.limited_jobs.is_empty()
    }

    /// Updates the health, the status that `/metrics` reads, and the update for the node's findings.
    pub(super) fn publish(&mut self, mut ended: Vec<ActionRecord>, config: &Config) {
        let ended_limits = self.update_limited_jobs();
        self.journal_error = self.journal.save().err();
        let status = self.status(config);
        for (source, problem) in
            [("control_journal", status.problems.first().cloned()), ("mps", self.mps_problem(&status))]
        {
            match problem {
                Some(cause) => self.context.health.failed(source, &cause),
                None => self.context.health.forget(&[source]),
            }
        }

        lock(&self.link.shared).awaits_pause = self.awaits_pause(&status);

        let mut open: Vec<_> = status.caps.iter().filter_map(|cap| cap.open.clone()).collect();
        open.extend_from_slice(self.journal.entries.limited_jobs.open());
        // The fleet is told that the node is paused only once its caps are gone, which the next step sees to.
        let has_yet_to_obey = status.state == EffectiveMode::Paused && status.caps.iter().any(|cap| !cap.dry_run);
        let mode = Some(if has_yet_to_obey { EffectiveMode::Enforce } else { status.state });
        self.published.lock().set(status, &ended);
        ended.extend(ended_limits);
        self.link.post_update(ControlUpdate {
            mode,
            open,
            capped: self.controller.capped(),
            ended,
            notes: self.notes.clone(),
        });
    }
}
