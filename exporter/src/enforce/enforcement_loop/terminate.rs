//! Takes a workload's clients off the GPU. It succeeds only once their daemons show that none is left.

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};

use super::EnforcementLoop;
use crate::collect::process::Resolver;
use crate::enforce::mps::{Attachment, Daemon, MpsClient, MpsError};
use crate::enforce::restart::RestartIntent;

/// The clients are listed and terminated at most this many times, since a workload can start new ones meanwhile.
const MAX_ROUNDS: usize = 4;

/// Whether restarting one workload also ends the other. An eviction ends all of a pod's containers.
pub(super) fn restart_together(first: &Workload, second: &Workload) -> bool {
    let pod_uid = first.get(Attribute::PodUid);
    first.is_same(second) || (pod_uid.is_some() && pod_uid == second.get(Attribute::PodUid))
}

/// A client that has yet to be terminated.
#[derive(PartialEq)]
struct LiveClient {
    attachment: Attachment,
    host_pid: u32,
}

impl EnforcementLoop {
    /// Returns the workload's running clients on every GPU, since a restart signals them all.
    pub(super) fn clients_of(&self, workload: &Workload) -> Vec<MpsClient> {
        let mut clients: Vec<MpsClient> = self
            .observed
            .inventory
            .clients
            .iter()
            .filter(|client| restart_together(&client.seen.owner.workload, workload))
            .filter(|client| self.proc.is_alive(client.seen.process))
            .cloned()
            .collect();
        clients.sort_by_key(|client| client.seen.process);
        clients.dedup_by_key(|client| client.seen.process);
        clients
    }

    /// Returns the workload's clients that a daemon lists and the driver has not shown yet.
    fn unmatched_clients_of(&self, intent: &RestartIntent) -> Result<Vec<LiveClient>, String> {
        let mut resolver = Resolver::new(self.context.proc_root.clone(), self.context.config.clone());
        let mut live = Vec::new();
        for pipe in &intent.pipes {
            let daemon = match self.observed.inventory.daemon(pipe) {
                Some(daemon) => daemon,
                // The daemon was reached through the root of a client, which has ended.
                None if intent.processes.iter().all(|&process| !self.proc.is_alive(process)) => continue,
                None => return Err(format!("{}: {}", pipe.display(), MpsError::NoDaemon)),
            };
            if let Some(error) = daemon.problem() {
                return Err(format!("{}: {error}", pipe.display()));
            }
            for (attachment, host_pid) in &daemon.unmatched_clients {
                let Some(host_pid) = *host_pid else {
                    return Err(format!("its daemon has a client {} that may be its own", attachment.pid));
                };
                if intent.processes.iter().any(|process| process.pid == host_pid)
                    || restart_together(&resolver.identify(host_pid, 0).owner.workload, &intent.workload)
                {
                    live.push(LiveClient { attachment: attachment.clone(), host_pid });
                }
            }
        }
        Ok(live)
    }

    /// Returns the clients that are still to be terminated. The driver's list is up to a window old, so the daemons are
    /// asked again.
    fn live_clients(&mut self, intent: &RestartIntent, config: &Config) -> Result<Vec<LiveClient>, String> {
        self.ask_daemons(config);
        let mut live = self.unmatched_clients_of(intent)?;
        for MpsClient { seen, attachment, .. } in self.clients_of(&intent.workload) {
            match attachment {
                Some(attachment) => live.push(LiveClient { attachment, host_pid: seen.process.pid }),
                // Its daemon listed it before, has just answered, and does not list it any more.
                None if intent.processes.contains(&seen.process) => {}
                None => return Err(format!("no MPS daemon lists its client {}", seen.process.pid)),
            }
        }
        live.retain(|client| !intent.terminated.contains(&client.host_pid));
        live.sort_by_key(|client| client.host_pid);
        live.dedup();
        Ok(live)
    }

    /// Has the daemons terminate every client of the workload, and saves the intent before and after each call.
    pub(super) fn terminate(&mut self, intent: &mut RestartIntent, config: &Config) -> Result<(), String> {
        for _ in 0..MAX_ROUNDS {
            let live = self.live_clients(intent, config)?;
            if live.is_empty() {
                return Ok(());
            }
            for LiveClient { attachment, host_pid } in live {
                let had_begun = std::mem::replace(&mut intent.has_begun, true);
                let daemon = Daemon::new(&attachment.pipe, &config.mps);
                let saved = self.save_intent(intent, true).map_err(MpsError::Tool);
                match saved.and_then(|()| daemon.terminate(&attachment.scope, attachment.pid)) {
                    // An error counts only if the process is still there, since one client's end can end its peers.
                    Err(error) if self.proc.exists(host_pid) => {
                        // A call that has timed out may still take effect.
                        intent.has_begun = had_begun || matches!(error, MpsError::TimedOut { .. });
                        self.save_intent(intent, true)?;
                        return Err(error.to_string());
                    }
                    _ => intent.terminated.push(host_pid),
                }
                self.save_intent(intent, true)?;
            }
        }
        Err("it keeps starting new clients, which the restart would signal".to_owned())
    }
}
