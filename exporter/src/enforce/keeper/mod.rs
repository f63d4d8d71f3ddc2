//! The control thread. It owns the controller, the journal and all that is known of the daemons.

mod impose;
mod obey;
mod restart;
mod show;
mod survey;
mod terminate;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use gpuledger_model::config::{Config, ControlMode};
use gpuledger_model::finding::control::Outcome;
use gpuledger_node::control::{ControlUpdate, Controller, EffectiveMode, NodeSnapshot, Note};
use gpuledger_service::threads::lock;

use self::impose::Attempt;
use self::survey::Sight;
use super::ControlStatus;
use super::journal::Journal;
use super::link::{Event, Link};
use super::settings::Place;
use crate::collect::context::Context;
use crate::collect::process::Proc;
use crate::system::published::Published;

pub(super) struct Keeper {
    context: Context,
    link: Arc<Link>,
    published: Published<ControlStatus>,
    proc: Proc,
    journal: Journal,
    /// Why the last write of it failed.
    unwritable: Option<String>,
    controller: Controller,
    sight: Sight,
    attempts: BTreeMap<Place, Attempt>,
    notes: Vec<Note>,
}

impl Keeper {
    pub fn open(context: Context, state_dir: &Path, link: Arc<Link>, published: Published<ControlStatus>) -> Keeper {
        let proc = Proc::new(context.proc_root.clone());
        let journal = Journal::open(state_dir, proc.boot_id());
        lock(&link.shared).pause.clone_from(&journal.entries.pause);
        let controller = Controller::new(journal.entries.history.clone());
        let (unwritable, sight, attempts, notes) = Default::default();
        Keeper { context, link, published, proc, journal, unwritable, controller, sight, attempts, notes }
    }

    fn stance(&self, config: &Config) -> EffectiveMode {
        match config.control.mode {
            _ if self.journal.entries.switched_off || self.journal.unreadable.is_some() => EffectiveMode::SwitchedOff,
            ControlMode::Off => EffectiveMode::Off,
            ControlMode::DryRun => EffectiveMode::DryRun,
            ControlMode::Enforce if lock(&self.link.shared).pause.is_some() => EffectiveMode::Paused,
            ControlMode::Enforce => EffectiveMode::Enforce,
        }
    }

    /// No baseline outlasts the exporter, so no cap of an earlier run could be verified or relaxed. Each is closed.
    fn recover(&mut self) {
        let (now, entries) = (self.link.now(), &mut self.journal.entries);
        for mut outline in std::mem::take(&mut entries.caps) {
            let begun = entries.restarts.iter().filter(|own| own.key == outline.key).count() as u32;
            outline.open.iter_mut().for_each(|own| own.action.restarts = own.action.restarts.max(begun));
            self.controller.ended.extend(outline.close(
                now,
                Outcome::Interrupted,
                "the exporter had stopped without warning",
            ));
        }
        self.link.tell(ControlUpdate { ended: entries.recent.clone(), ..Default::default() });
        self.sight.remembered = std::mem::take(&mut entries.clients);
    }

    pub fn run(&mut self, inbox: &Receiver<Event>) {
        self.recover();
        let mut event = Ok(Event::Look);
        loop {
            let file = self.context.config.get();
            let (config, mut shared) = (&file.config, lock(&self.link.shared));
            if shared.stopping || matches!(event, Err(RecvTimeoutError::Disconnected)) {
                drop(shared);
                return self.restore("the exporter stopped", config);
            }
            let picture = shared.picture.take();
            drop(shared);
            self.turn(picture, config);
            match event {
                Ok(Event::Admit(keys, _done)) => self.admit(keys, config),
                Ok(Event::Order(order, stream)) => self.answer(order, &stream, config),
                _ => {}
            }
            // Leases run out whether or not pictures come.
            event = inbox.recv_timeout(Duration::from_millis(config.waits().stale_after as u64));
        }
    }

    fn turn(&mut self, picture: Option<NodeSnapshot>, config: &Config) {
        let (scene, stance) = (picture.map(|picture| self.survey(picture, config)), self.stance(config));
        let (now, has_scene, mut restarts) = (self.link.now(), scene.is_some(), Vec::new());
        match stance {
            EffectiveMode::Paused => {
                _ = self.controller.withdraw_enforced("enforcement was paused on the whole fleet", now)
            }
            EffectiveMode::Off | EffectiveMode::SwitchedOff => {
                _ = self.controller.withdraw(|_| true, "control was switched off", now)
            }
            _ => {}
        }
        if matches!(stance, EffectiveMode::Off | EffectiveMode::SwitchedOff) {
            self.notes.clear();
        } else {
            let decision = self.controller.step(scene, now, config, stance != EffectiveMode::Enforce);
            restarts = decision.restarts;
            self.notes = if has_scene { decision.notes } else { std::mem::take(&mut self.notes) };
        }
        self.settle(config);
        if has_scene {
            self.finish_restarts(config);
        }
        for restart in restarts {
            let result = self.restart(&restart, config);
            self.published.lock().count_restarts(&restart.key, result.workloads);
            self.controller.restarted(&restart, result, self.link.now());
            self.settle(config);
        }
    }

    fn admit(&mut self, keys: Vec<gpuledger_node::control::Key>, config: &Config) {
        let (stance, now) = (self.stance(config), self.link.now());
        if !matches!(stance, EffectiveMode::Off | EffectiveMode::SwitchedOff) {
            keys.into_iter().for_each(|key| self.controller.admit(key, now, config, stance != EffectiveMode::Enforce));
            self.settle(config);
        }
    }

    /// Takes every limit back now, whatever has failed before.
    fn restore(&mut self, reason: &str, config: &Config) {
        self.controller.withdraw(|_| true, reason, self.link.now());
        self.attempts.clear();
        self.settle(config);
    }

    /// Brings the journal, the launcher, the daemons and what is shown into line with the controller, in that order.
    fn settle(&mut self, config: &Config) {
        let mut ended = self.write_down();
        self.offer();
        self.impose(config);
        ended.extend(self.write_down());
        self.offer();
        self.show(ended, config);
    }
}
