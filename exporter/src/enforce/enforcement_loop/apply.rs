//! Writes the controller's caps to the places where new clients get their limits, and removes those that have ended.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::CapMechanism;
use gpuledger_node::control::{CapKey, DesiredLimits};
use gpuledger_service::threads::lock;

use super::EnforcementLoop;
use crate::enforce::launch::Offer;
use crate::enforce::limit_writer::{LimitWriter, Setting, Target, WriteError};
use crate::enforce::mechanisms;
use crate::enforce::mps::{Daemon, LimitKind, Limits, MpsError};
use crate::system::clock;

/// The last attempt to set or restore the limits of one target.
pub(super) struct Attempt {
    /// This is `None` if the target was to be restored.
    setting: Option<Setting>,
    /// The caps that the target serves.
    keys: Vec<CapKey>,
    at_ms: i64,
    /// How many clients the target had at the time.
    clients: usize,
    /// `Ok(Some(_))` means that the thread limit was set, and says why another limit was not.
    pub result: Result<Option<WriteError>, WriteError>,
}

impl Attempt {
    /// Whether the target has the setting or can still get it. A v3 daemon refuses to change a namespace that has
    /// clients, and accepts the change once they are terminated.
    pub fn can_succeed(&self, target: &Target) -> bool {
        match &self.result {
            Err(WriteError::Daemon(MpsError::Refused { .. })) => target.scope.namespace.is_some() && self.clients > 0,
            result => result.is_ok(),
        }
    }

    pub fn is_restoring(&self) -> bool {
        self.setting.is_none()
    }
}

/// What one target should have. Without a setting, it is to be restored.
#[derive(Default)]
struct Desired {
    setting: Option<Setting>,
    keys: Vec<CapKey>,
}

fn limits_of_cap(cap: &DesiredLimits) -> Limits {
    Limits { threads_percent: Some(cap.share(0).into()), memory_mib: cap.memory_mib, low_priority: Some(true) }
}

impl EnforcementLoop {
    /// Returns the caps to enforce. There are none while the journal cannot be written.
    fn enforced_caps(&self) -> impl Iterator<Item = DesiredLimits> {
        self.controller.desired_limits().filter(|cap| !cap.dry_run && self.journal_error.is_none())
    }

    /// Tells the launch handler which caps are enforced, and which targets have them.
    pub(super) fn update_offers(&self) {
        let summaries = self.controller.summaries();
        let offer = |cap: DesiredLimits| {
            let is_also_paced = summaries.iter().any(|summary| summary.is_paced && summary.key == cap.key);
            let targets = self
                .attempts
                .iter()
                .filter(|(_, attempt)| attempt.result.is_ok() && attempt.keys.contains(&cap.key))
                .filter_map(|(target, attempt)| Some((target.clone(), attempt.setting.as_ref()?.limits)))
                .collect();
            Offer { targets, cap, is_also_paced }
        };
        lock(&self.link.shared).offers = self.enforced_caps().map(offer).collect();
    }

    fn targets(&self, cap: &DesiredLimits, config: &Config) -> Vec<(Target, Vec<LimitKind>)> {
        mechanisms::targets(&cap.key, &self.observed.inventory, config, self.observed.is_scheduled)
    }

    fn count_clients(&self, target: &Target) -> usize {
        let attachments = self.observed.inventory.clients.iter().filter_map(|client| client.attachment.as_ref());
        attachments.filter(|attachment| target.contains(attachment)).count()
    }

    /// Works out what each target should have. A target can serve several slices. It then gets the tightest of their
    /// caps, and no memory limit, since that is meant for one slice.
    fn desired_settings(&self, config: &Config) -> BTreeMap<Target, Desired> {
        let mut plan: BTreeMap<Target, Desired> = BTreeMap::new();
        for cap in self.enforced_caps() {
            for (target, kinds) in self.targets(&cap, config) {
                let desired = plan.entry(target.clone()).or_default();
                let mut limits = limits_of_cap(&cap);
                if let Some(other) = &desired.setting {
                    limits = limits.tighter(other.limits);
                }
                let server = self.observed.inventory.server(&target.pipe, &target.scope);
                if server.is_none_or(|server| server.slices.len() > 1) {
                    limits.memory_mib = None;
                }
                desired.setting = Some(Setting { limits, kinds });
                desired.keys.push(cap.key.clone());
            }
        }
        for changed in &self.journal.entries.changed_targets {
            plan.entry(changed.target.clone()).or_default();
        }
        plan
    }

    /// Makes the daemons' settings match the controller's caps, and tells the controller how each cap is applied.
    pub(super) fn apply_caps(&mut self, config: &Config) {
        let plan = self.desired_settings(config);
        self.attempts.retain(|target, _| plan.contains_key(target));

        let mut hung_daemons = BTreeSet::new();
        for (target, Desired { setting, keys }) in plan {
            let clients = self.count_clients(&target);
            let now_ms = clock::uptime_ms();
            // A setting is read back now and then, in case the daemon has been restarted or changed.
            if let Some(attempt) = self.attempts.get_mut(&target)
                && attempt.setting == setting
                && now_ms - attempt.at_ms < config.timings().harm_for_ms
                && (clients > 0 || attempt.clients == 0)
            {
                attempt.keys = keys;
                continue;
            }

            let result = if hung_daemons.contains(&target.pipe) {
                Err(WriteError::Skipped)
            } else {
                self.write_limits(&target, setting.as_ref(), config)
            };
            if let Err(WriteError::Daemon(MpsError::TimedOut { .. })) = result {
                hung_daemons.insert(target.pipe.clone());
            }
            self.record_attempt(target, Attempt { setting, keys, at_ms: clock::uptime_ms(), clients, result });
        }

        let caps: Vec<_> =
            self.controller.desired_limits().filter(|cap| cap.dry_run || self.journal_error.is_none()).collect();
        for cap in caps {
            let (mechanism, problem) = self.mechanism(&cap, config);
            self.controller.note_placed(&cap.key, mechanism, problem);
        }
    }

    /// Remembers the attempt, and logs its failure unless the last attempt failed in the same way.
    fn record_attempt(&mut self, target: Target, attempt: Attempt) {
        let is_repeat = self.attempts.get(&target).is_some_and(|earlier| earlier.result == attempt.result);
        if !is_repeat && let Err(error) = &attempt.result {
            let verb = if attempt.is_restoring() { "restore" } else { "set" };
            tracing::warn!("cannot {verb} the limits of {target}: {error}");
        }
        self.attempts.insert(target, attempt);
    }

    fn write_limits(
        &mut self,
        target: &Target,
        setting: Option<&Setting>,
        config: &Config,
    ) -> Result<Option<WriteError>, WriteError> {
        let server = self.observed.inventory.server(&target.pipe, &target.scope).and_then(|server| server.process);
        let daemon = Daemon::new(&target.pipe, &config.mps);
        let mut writer = LimitWriter { journal: &mut self.journal, daemon, target, server };
        match setting {
            Some(setting) => writer.apply(setting),
            None => writer.restore(&self.proc).map(|()| None),
        }
    }

    /// Returns the mechanism by which the cap reaches new clients, and any problem with it. The launcher always works,
    /// and a daemon's setting adds to it.
    fn mechanism(&self, cap: &DesiredLimits, config: &Config) -> (CapMechanism, Option<String>) {
        let Some((target, _)) = self.targets(cap, config).into_iter().next() else {
            return (CapMechanism::Launcher, None);
        };
        let mechanism = if target.scope.namespace.is_some() { CapMechanism::Namespace } else { CapMechanism::Server };
        if cap.dry_run {
            return (mechanism, None);
        }
        let Some(attempt) = self.attempts.get(&target) else { return (mechanism, None) };
        match &attempt.result {
            Err(error) if !attempt.can_succeed(&target) => (CapMechanism::Launcher, Some(format!("{target}: {error}"))),
            Err(_) => (mechanism, Some(format!("{target} can be changed only while it has no client"))),
            Ok(Some(skipped)) => (mechanism, Some(format!("{target}: {skipped}"))),
            Ok(None) => (mechanism, None),
        }
    }
}
