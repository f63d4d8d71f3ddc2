//! Takes a workload's clients off the GPU. It succeeds only once their daemons show that none is left.

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};

use super::Keeper;
use crate::collect::process::Resolver;
use crate::enforce::mps::{Attachment, Daemon, Fault, Known};
use crate::enforce::restart::Intent;

/// Of terminating all that are there, and looking again.
const ROUNDS: usize = 4;

/// An eviction ends all of a pod's containers.
pub(super) fn goes_with(a: &Workload, b: &Workload) -> bool {
    a.is(b) || (a.get(Attribute::PodUid).is_some() && a.get(Attribute::PodUid) == b.get(Attribute::PodUid))
}

impl Keeper {
    /// On every GPU, since the restart signals them all.
    pub(super) fn clients_of(&self, workload: &Workload) -> Vec<Known> {
        let all = self.sight.census.clients.iter().filter(|own| goes_with(&own.seen.owner.workload, workload));
        let mut all = Vec::from_iter(all.filter(|own| self.proc.is_alive(own.seen.process)).cloned());
        all.sort_by_key(|own| own.seen.process);
        all.dedup_by_key(|own| own.seen.process);
        all
    }

    /// Each with its PID on the host. The driver's list is up to a window old, so the daemons are asked afresh.
    fn live_clients(&mut self, intent: &Intent, config: &Config) -> Result<Vec<(Attachment, u32)>, String> {
        self.ask_daemons(config);
        let mut resolver = Resolver::new(self.context.proc_root.clone(), self.context.config.clone());
        let mut live = Vec::new();
        for pipe in &intent.pipes {
            let post = match self.sight.census.post(pipe) {
                Some(post) => post,
                // It was reached through the root of a client, which has ended.
                None if intent.processes.iter().all(|&own| !self.proc.is_alive(own)) => continue,
                None => return Err(format!("{}: {}", pipe.display(), Fault::Absent)),
            };
            post.doubt().map_or(Ok(()), |fault| Err(format!("{}: {fault}", pipe.display())))?;
            for (listed, pid) in &post.strangers {
                let pid = pid.ok_or_else(|| format!("its daemon has a client {} that may be its own", listed.pid))?;
                let is_its = intent.processes.iter().any(|own| own.pid == pid)
                    || goes_with(&resolver.identify(pid, 0).owner.workload, &intent.workload);
                live.extend(is_its.then(|| (listed.clone(), pid)));
            }
        }
        for Known { seen, attachment, .. } in self.clients_of(&intent.workload) {
            match attachment {
                Some(listed) => live.push((listed, seen.process.pid)),
                // Its daemon had it, has just answered, and has it no more.
                None if intent.processes.contains(&seen.process) => {}
                None => return Err(format!("no MPS daemon lists its client {}", seen.process.pid)),
            }
        }
        live.retain(|own| !intent.terminated.contains(&own.1));
        live.sort_by_key(|own| own.1);
        live.dedup();
        Ok(live)
    }

    pub(super) fn terminate(&mut self, intent: &mut Intent, config: &Config) -> Result<(), String> {
        for _ in 0..ROUNDS {
            let live = self.live_clients(intent, config)?;
            if live.is_empty() {
                return Ok(());
            }
            for (listed, pid) in live {
                let had_begun = std::mem::replace(&mut intent.has_begun, true);
                let answer = self.note_intent(intent, true).map_err(Fault::Tool);
                match answer.and_then(|()| Daemon::at(&listed.pipe, &config.mps).terminate(&listed.scope, listed.pid)) {
                    // One client's end can bring on that of its peers.
                    Err(fault) if self.proc.exists(pid) => {
                        // A call that has had no answer may yet take effect.
                        intent.has_begun = had_begun || matches!(fault, Fault::Silent { .. });
                        return self.note_intent(intent, true).and(Err(fault.to_string()));
                    }
                    _ => intent.terminated.push(pid),
                }
                self.note_intent(intent, true)?;
            }
        }
        Err("it keeps starting new clients, which the restart would signal".to_owned())
    }
}
