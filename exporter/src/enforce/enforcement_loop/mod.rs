//! The loop of the enforcement thread, which owns the controller, the journal and what is known of the MPS daemons.
//!
//! It wakes for a new snapshot of the node, a client that is about to start, an operator's command or its own timer.
//! Each time it steps the controller and then *reconciles*: it saves the controller's caps to the journal, offers them
//! to the launcher, writes them to the daemons and publishes the result. Reconciling compares what should be with what
//! is, so a step that has failed is simply tried again on a later turn.

mod apply;
mod commands;
mod limited_jobs;
mod observe;
mod publish;
mod restart;
mod terminate;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpuledger_model::config::{Config, ControlMode};
use gpuledger_model::finding::control::Outcome;
use gpuledger_node::control::{CapKey, ControlNote, ControlUpdate, Controller, EffectiveMode, NodeSnapshot};
use gpuledger_service::threads::lock;

use self::apply::Attempt;
use self::observe::ObservedLimits;
use self::restart::RestartCause;
use super::journal::Journal;
use super::limit_writer::Target;
use super::link::{Event, Link};
use super::{ControlStatus, pacing};
use crate::collect::context::Context;
use crate::collect::process::Proc;
use crate::system::published::Published;

/// The state of the enforcement thread.
pub(super) struct EnforcementLoop {
    context: Context,
    link: Arc<Link>,
    published: Published<ControlStatus>,
    proc: Proc,
    journal: Journal,
    /// Why the last write of the journal failed, if it did.
    journal_error: Option<String>,
    controller: Controller,
    observed: ObservedLimits,
    attempts: BTreeMap<Target, Attempt>,
    notes: Vec<ControlNote>,
}

/// Whether the controller does not run at all in this mode.
fn is_off(mode: EffectiveMode) -> bool {
    matches!(mode, EffectiveMode::Off | EffectiveMode::SwitchedOff)
}

impl EnforcementLoop {
    /// Reads the journal. It changes nothing on the node.
    pub fn open(
        context: Context,
        state_dir: &Path,
        link: Arc<Link>,
        published: Published<ControlStatus>,
    ) -> EnforcementLoop {
        let proc = Proc::new(context.proc_root.clone());
        let journal = Journal::open(state_dir, proc.boot_id());
        lock(&link.shared).pause.clone_from(&journal.entries.pause);
        let controller = Controller::new(journal.entries.history.clone(), uuid::Uuid::new_v4().as_u64_pair().1);
        EnforcementLoop {
            context,
            link,
            published,
            proc,
            journal,
            journal_error: None,
            controller,
            observed: ObservedLimits::default(),
            attempts: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    fn mode(&self, config: &Config) -> EffectiveMode {
        match config.control.mode {
            _ if self.journal.entries.switched_off || self.journal.unreadable.is_some() => EffectiveMode::SwitchedOff,
            ControlMode::Off => EffectiveMode::Off,
            ControlMode::DryRun => EffectiveMode::DryRun,
            ControlMode::Enforce if lock(&self.link.shared).pause.is_some() => EffectiveMode::Paused,
            ControlMode::Enforce => EffectiveMode::Enforce,
        }
    }

    /// Closes every cap that an earlier run left in the journal. Baselines do not survive a restart, so such a cap
    /// could be neither verified nor relaxed.
    fn recover(&mut self) {
        self.forget_ended_jobs();
        let now = self.link.now();
        let entries = &mut self.journal.entries;
        for mut cap in std::mem::take(&mut entries.caps) {
            let begun_restarts = entries.restarts.iter().filter(|intent| intent.key == cap.key).count() as u32;
            if let Some(record) = &mut cap.open {
                record.action.restarts = record.action.restarts.max(begun_restarts);
            }
            let ended = cap.close(now, Outcome::Interrupted, "the exporter had stopped without warning");
            self.controller.ended.extend(ended);
        }
        self.link.post_update(ControlUpdate { ended: entries.recent.clone(), ..Default::default() });
        self.observed.from_journal = std::mem::take(&mut entries.clients);
    }

    /// Runs until the exporter stops, and then removes every limit.
    pub fn run(&mut self, inbox: &Receiver<Event>) {
        self.recover();
        let mut event = Ok(Event::Wake);
        loop {
            let file = self.context.config.get();
            let config = &file.config;
            let mut shared = lock(&self.link.shared);
            if shared.stopping || matches!(event, Err(RecvTimeoutError::Disconnected)) {
                drop(shared);
                self.restore("the exporter stopped", config);
                return;
            }
            let mut snapshot = shared.snapshot.take();
            let shim_clients = shared.shim_clients.take();
            drop(shared);
            if let Some(clients) = shim_clients {
                if let Some(snapshot) = &mut snapshot {
                    snapshot.input.shim_clients.clone_from(&clients);
                }
                self.controller.set_shim_clients(clients);
            }

            self.step(snapshot, config);
            match event {
                Ok(Event::Admit(keys, _done)) => self.admit(keys, config),
                Ok(Event::Command(command, stream)) => self.reply_to(command, &stream, config),
                _ => {}
            }
            // Leases must expire even if no snapshot arrives.
            event = inbox.recv_timeout(Duration::from_millis(config.timings().stale_after_ms as u64));
        }
    }

    /// Steps the controller, and carries out what it decides.
    fn step(&mut self, snapshot: Option<NodeSnapshot>, config: &Config) {
        let input = snapshot.map(|snapshot| self.observe(snapshot, config));
        let has_input = input.is_some();
        let mode = self.mode(config);
        let now = self.link.now();

        let mut restarts = Vec::new();
        if is_off(mode) {
            self.controller.withdraw(|_| true, "control was switched off", now);
            self.notes.clear();
        } else {
            if mode == EffectiveMode::Paused {
                self.controller.withdraw_enforced("enforcement was paused on the whole fleet", now);
            }
            let decision = self.controller.step(input, now, config, mode != EffectiveMode::Enforce);
            restarts = decision.restarts;
            if has_input {
                self.notes = decision.notes;
            }
        }
        self.reconcile(config);

        if has_input {
            self.finish_restarts(config);
        }
        for restart in restarts {
            let result = self.restart(&restart, RestartCause::Cap, config);
            self.published.lock().count_restarts(&restart.key, result.workloads);
            self.controller.note_restart(&restart, result, self.link.now());
            self.reconcile(config);
        }
        self.obey_fleet_restart(config);
    }

    /// Lets the controller cap a tenant before its new client starts.
    fn admit(&mut self, keys: Vec<CapKey>, config: &Config) {
        let mode = self.mode(config);
        if is_off(mode) {
            return;
        }
        let now = self.link.now();
        for key in keys {
            self.controller.admit(key, now, config, mode != EffectiveMode::Enforce);
        }
        self.reconcile(config);
    }

    /// Removes every limit at once, also where an earlier attempt has failed.
    fn restore(&mut self, reason: &str, config: &Config) {
        lock(&self.link.shared).is_restore_waiting = false;
        self.controller.withdraw(|_| true, reason, self.link.now());
        self.attempts.clear();
        self.reconcile(config);
    }

    /// Gives the shims their orders. There are none while the journal cannot be written.
    fn pace(&self, config: &Config) {
        let may_hold = self.mode(config) == EffectiveMode::Enforce && self.journal_error.is_none();
        let orders = if may_hold { self.controller.pace_orders() } else { Vec::new() };
        pacing::apply(&self.link, &orders, config);
    }

    /// Brings the journal, the shims, the launcher, the daemons and the status into line with the controller, in that order.
    fn reconcile(&mut self, config: &Config) {
        let mut ended = self.save_journal();
        self.pace(config);
        self.update_offers();
        self.apply_caps(config);
        ended.extend(self.save_journal());
        self.pace(config);
        self.update_offers();
        self.publish(ended, config);
    }
}
