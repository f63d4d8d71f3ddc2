//! Restarts workloads in the one order that is safe: check, terminate every client, and only then restart.

use gpuledger_model::config::Config;
use gpuledger_model::record::Owner;
use gpuledger_model::workload::{Attribute, Workload};

use super::Keeper;
use crate::control::{Restart, Restarted};
use crate::enforce::Stance;
use crate::enforce::restart::{Intent, Plan};
use crate::mps::{Attachment, Daemon, Known};
use crate::reading::ProcessId;
use crate::signal::lock;
use crate::workload::Resolver;

/// Of terminating all that are there, and looking again.
const ROUNDS: usize = 3;

/// An eviction ends all of a pod's containers.
fn goes_with(a: &Workload, b: &Workload) -> bool {
    a.is(b) || (a.get(Attribute::PodUid).is_some() && a.get(Attribute::PodUid) == b.get(Attribute::PodUid))
}

impl Keeper {
    /// On every GPU, since the restart signals them all.
    fn clients_of(&self, workload: &Workload) -> Vec<Known> {
        let all = self.sight.census.clients.iter().filter(|own| goes_with(&own.seen.owner.workload, workload));
        let mut all = Vec::from_iter(all.filter(|own| self.proc.is_alive(own.seen.process)).cloned());
        all.sort_by_key(|own| own.seen.process);
        all.dedup_by_key(|own| own.seen.process);
        all
    }

    /// All are checked before any is touched, since a cap that only some have is not in force.
    pub(super) fn restart(&mut self, restart: &Restart, config: &Config) -> Restarted {
        let mut owners: Vec<&Owner> = Vec::new();
        for owner in &restart.workloads {
            owners.extend(owners.iter().all(|own| !goes_with(&own.workload, &owner.workload)).then_some(&**owner));
        }
        let refusal = |owner: &Owner, cause: String| format!("{} was not restarted: {cause}", owner.workload);
        let check = |owner: &Owner| self.check(owner, restart, config).map_err(|cause| refusal(owner, cause));
        let intents = match owners.iter().copied().map(check).collect::<Result<Vec<Intent>, _>>() {
            Ok(intents) => intents,
            Err(cause) => return Restarted { workloads: 0, failure: Some(cause) },
        };
        let mut result = Restarted { workloads: 0, failure: None };
        for (owner, intent) in owners.into_iter().zip(intents) {
            if lock(&self.link.shared).stopping || self.stance(config) != Stance::Enforce {
                break;
            }
            let (touched, done) = self.carry_out(intent, config);
            result.workloads += u32::from(touched);
            if let Err(cause) = done {
                result.failure = Some(refusal(owner, cause));
                break;
            }
        }
        result
    }

    fn check(&self, owner: &Owner, restart: &Restart, config: &Config) -> Result<Intent, String> {
        let clients = self.clients_of(&owner.workload);
        if let Some(own) = clients.iter().find(|own| own.attachment.is_none()) {
            return Err(format!(
                "no MPS daemon lists its client {}, so that cannot be terminated",
                own.seen.process.pid
            ));
        }
        if let Some(own) = clients.iter().find(|own| own.seen.tenant() != restart.key.tenant) {
            return Err(format!("its client {} is another tenant's", own.seen.process.pid));
        }
        clients.first().ok_or("it has no client any more")?;
        let processes = Vec::from_iter(clients.iter().map(|own| own.seen.process));
        let plan = Plan::check(&owner.workload, &restart.key, &processes, config)?;
        Ok(Intent { workload: owner.workload.clone(), processes, terminated: Vec::new(), plan, at: self.link.now() })
    }

    /// Also says whether any client was terminated.
    fn carry_out(&mut self, mut intent: Intent, config: &Config) -> (bool, Result<(), String>) {
        self.note_intent(Some(&intent));
        let done = self.unwritable.clone().map_or(Ok(()), Err).and_then(|()| {
            self.terminate(&mut intent, config)?;
            // A namespace that has just become empty can be changed, before the successor starts.
            self.attempts.retain(|_, own| own.result.is_ok());
            self.settle(config);
            intent.plan.carry_out(config)
        });
        self.note_intent(None);
        (!intent.terminated.is_empty(), done)
    }

    /// The driver's list is up to a window old, so the daemons are asked for any client that has joined since.
    fn live_clients(&mut self, intent: &Intent, config: &Config) -> Vec<(Attachment, u32)> {
        self.ask_daemons(config);
        let mut resolver = Resolver::new(self.context.proc_root.clone(), self.context.config.clone());
        let strangers = self.sight.census.posts.iter().flat_map(|own| &own.strangers);
        let joined = strangers.filter_map(|(listed, pid)| {
            let process = resolver.identify((*pid)?, 0);
            goes_with(&process.owner.workload, &intent.workload).then(|| (listed.clone(), process.id.pid))
        });
        let known = self
            .clients_of(&intent.workload)
            .into_iter()
            .filter_map(|own| Some((own.attachment?, own.seen.process.pid)));
        known.chain(joined).filter(|own| !intent.terminated.contains(&own.1)).collect()
    }

    fn terminate(&mut self, intent: &mut Intent, config: &Config) -> Result<(), String> {
        for _ in 0..ROUNDS {
            let live = self.live_clients(intent, config);
            if live.is_empty() {
                return Ok(());
            }
            for (listed, pid) in live {
                let answer = Daemon::at(&listed.pipe, &config.mps).terminate(&listed.scope, listed.pid);
                // One client's end can bring on that of its peers.
                if answer.is_err() && self.proc.exists(pid) {
                    return answer.map_err(|fault| fault.to_string());
                }
                intent.terminated.push(pid);
                self.note_intent(Some(intent));
            }
        }
        Err("it keeps starting new clients, which the restart would signal".to_owned())
    }

    fn note_intent(&mut self, intent: Option<&Intent>) {
        self.journal.entries.restart = intent.cloned();
        self.unwritable = self.journal.save().err();
    }

    /// A workload whose clients were terminated before a crash would otherwise be left with a dead context.
    pub(super) fn finish_interrupted_restart(&mut self, config: &Config) {
        let Some(intent) = self.journal.entries.restart.take() else { return };
        let clients = self.clients_of(&intent.workload);
        let is_listed =
            |process: &ProcessId| clients.iter().any(|own| own.seen.process == *process && own.attachment.is_some());
        let has_begun = !intent.terminated.is_empty() || !intent.processes.iter().all(is_listed);
        let is_done = clients.iter().any(|own| !intent.processes.contains(&own.seen.process));
        // With a daemon that fails, a client that is not listed may still be live.
        let is_sure =
            !self.sight.census.posts.iter().any(|own| own.is_failing()) && !self.sight.census.posts.is_empty();
        let is_recent = (self.link.now() - intent.at).abs() < config.waits().restart_period;
        if has_begun && !is_done && is_sure && is_recent && intent.plan.is_outstanding(config) {
            let workload = intent.workload.to_string();
            match self.carry_out(intent, config).1 {
                Ok(()) => tracing::info!("finished the interrupted restart of {workload}"),
                Err(cause) => tracing::warn!("cannot finish the interrupted restart of {workload}: {cause}"),
            }
        }
    }
}
