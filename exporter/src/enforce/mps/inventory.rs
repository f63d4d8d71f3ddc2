//! Keeps track of which server each MPS client is on, and which limits it started under.
//!
//! Two sources each know half. The driver lists processes by their host PIDs, and we know their tenants. A daemon lists
//! its servers and their clients, by the PIDs of its own PID namespace. The inventory joins the two. A client keeps the
//! limits that applied when it started, so those are read once, when a daemon first lists it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gpuledger_model::config::Mps;
use gpuledger_node::control::{DriverClient, SliceId};

use super::{Daemon, DaemonRecord, Limits, Listing, MpsError, Scope, Server, ServerRecord, find, pids};
use crate::collect::process::Proc;

/// After a daemon has timed out, no daemon that has not been answering is asked for this many timeouts, so that those
/// that hang delay little else.
const BACKOFF_TIMEOUTS: i64 = 2;
/// The daemon that timed out is left alone for twice as long. That doubles with each timeout, up to this many times.
const MAX_BACKOFF_DOUBLINGS: u32 = 4;

/// Where a daemon lists a client.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub pipe: PathBuf,
    pub scope: Scope,
    /// The client's PID in the daemon's PID namespace.
    pub pid: u32,
}

/// A client that the driver lists, with what its daemon says about it.
#[derive(Clone, Debug)]
pub struct MpsClient {
    pub seen: DriverClient,
    /// This is `None` while no daemon lists the client.
    pub attachment: Option<Attachment>,
    /// What its daemon gave new clients when this one was first listed. Later changes do not affect it.
    pub daemon_limits: Option<Limits>,
}

impl MpsClient {
    /// Returns the client's PID on the host.
    pub fn pid(&self) -> u32 {
        self.seen.process.pid
    }
}

/// The node's MPS daemons and clients.
#[derive(Default)]
pub struct MpsInventory {
    pub daemons: Vec<DaemonRecord>,
    pub clients: Vec<MpsClient>,
    /// Until this uptime, only the daemons that have been answering are asked.
    backoff_until_ms: i64,
}

/// The state of one round of asking the daemons.
struct Round<'a> {
    proc: &'a Proc,
    /// The host PIDs of the MPS servers that the driver lists.
    server_pids: &'a [u32],
    /// The host PIDs of the clients that a daemon has listed so far. The first daemon to list a client keeps it.
    matched_pids: BTreeSet<u32>,
}

impl MpsInventory {
    /// Replaces the clients with those that the driver lists, and returns whether any is new.
    pub fn set_clients(&mut self, listed: Vec<DriverClient>) -> bool {
        let mut earlier = std::mem::take(&mut self.clients);
        let mut has_new_client = false;
        for seen in listed {
            let is_same =
                |client: &mut MpsClient| client.seen.process == seen.process && client.seen.slice_id == seen.slice_id;
            let known = earlier.extract_if(.., is_same).next();
            has_new_client |= known.is_none();
            self.clients.push(match known {
                Some(client) => MpsClient { seen, ..client },
                None => MpsClient { seen, attachment: None, daemon_limits: None },
            });
        }
        has_new_client
    }

    pub fn daemon(&self, pipe: &Path) -> Option<&DaemonRecord> {
        self.daemons.iter().find(|daemon| daemon.pipe.path == pipe)
    }

    pub fn server(&self, pipe: &Path, scope: &Scope) -> Option<&ServerRecord> {
        self.daemon(pipe)?.servers.get(&scope.server)
    }

    /// Looks for daemons, and asks each. `server_pids` are those of the MPS servers that the driver lists.
    pub fn refresh(&mut self, settings: &Mps, proc: &Proc, server_pids: &[u32], now_ms: impl Fn() -> i64) {
        let client_pids: Vec<u32> = self.clients.iter().map(MpsClient::pid).collect();
        let mut earlier = std::mem::take(&mut self.daemons);
        let mut round = Round { proc, server_pids, matched_pids: BTreeSet::new() };
        for pipe in find::pipes(settings, proc, server_pids, &client_pids) {
            let known = earlier.extract_if(.., |daemon| daemon.pipe.path == pipe.path).next();
            let mut record = match known {
                Some(record) => DaemonRecord { pipe, ..record },
                None => DaemonRecord::new(pipe),
            };
            let may_hang = record.protocol.is_none() || record.timeouts > 0;
            if may_hang && now_ms() < self.backoff_until_ms {
                record.error.get_or_insert(MpsError::Tool("it is not asked while another daemon hangs".to_owned()));
            } else if now_ms() >= record.backoff_until_ms {
                let result = self.ask(&mut record, settings, &mut round);
                self.note_result(&mut record, result, settings, now_ms());
            }
            self.daemons.push(record);
        }
        self.detach_unlisted(&round.matched_pids);
    }

    /// Records whether the daemon has answered, and backs off if it has timed out.
    fn note_result(&mut self, record: &mut DaemonRecord, result: Result<(), MpsError>, settings: &Mps, now_ms: i64) {
        if let Err(MpsError::TimedOut { .. }) = result {
            let backoff_ms = BACKOFF_TIMEOUTS * settings.timeout.as_millis() as i64;
            record.timeouts += 1;
            record.backoff_until_ms = now_ms + (backoff_ms << record.timeouts.min(MAX_BACKOFF_DOUBLINGS));
            self.backoff_until_ms = now_ms + backoff_ms;
        } else {
            record.timeouts = 0;
        }
        if result == Err(MpsError::NoDaemon) {
            record.servers.clear();
            record.unmatched_clients.clear();
        }
        record.error = result.err();
    }

    /// Forgets the attachment of each client that no daemon has listed. What a daemon last said stays valid while it
    /// is failing, or while the server is not ready.
    fn detach_unlisted(&mut self, matched_pids: &BTreeSet<u32>) {
        let is_unknown = |Attachment { pipe, scope, .. }: &Attachment| {
            self.daemons.iter().find(|daemon| daemon.pipe.path == *pipe).is_some_and(|daemon| {
                daemon.is_failing() || daemon.servers.get(&scope.server).is_some_and(|server| server.clients_unknown)
            })
        };
        for client in self.clients.iter_mut().filter(|client| !matched_pids.contains(&client.pid())) {
            client.attachment.take_if(|attachment| !is_unknown(attachment));
        }
    }

    /// Asks one daemon for its servers and clients, and for the limits of the clients that are new.
    fn ask(&mut self, record: &mut DaemonRecord, settings: &Mps, round: &mut Round) -> Result<(), MpsError> {
        let daemon = Daemon::new(&record.pipe.path, settings);
        // After an error the protocol is found out again, since another daemon may have taken the folder.
        let known_protocol = if record.error.is_none() { record.protocol } else { None };
        let (protocol, listing) = daemon.list(known_protocol)?;
        record.protocol = Some(protocol);
        record.servers.retain(|name, _| listing.servers.iter().any(|server| server.name == *name));
        record.unmatched_clients.retain(|(attachment, _)| {
            listing.servers.iter().any(|server| server.name == attachment.scope.server && !server.is_ready)
        });

        for server in &listing.servers {
            let client_pids = self.match_clients(record, server, &listing, round);
            if server.is_ready {
                let has_several_slices = record.servers[&server.name].slices.len() > 1;
                self.read_limits(&daemon, &client_pids, has_several_slices)?;
            }
        }
        Ok(())
    }

    /// Updates the record of one server, and attaches the driver's clients that it lists. Returns their host PIDs.
    fn match_clients(
        &mut self,
        daemon: &mut DaemonRecord,
        server: &Server,
        listing: &Listing,
        round: &mut Round,
    ) -> BTreeSet<u32> {
        let DaemonRecord { pipe, servers, unmatched_clients, .. } = daemon;
        let proc = round.proc;
        let location = pids::locate_server(proc, pipe, server.pid, round.server_pids);
        let server_pid = location.and_then(|location| location.host_pid);
        let record = servers.entry(server.name.clone()).or_default();
        record.faulted = server.faulted;
        record.clients_unknown = !server.is_ready;
        record.uid = server_pid.and_then(|pid| proc.uid(pid));
        record.process = server_pid.and_then(|pid| proc.process(pid));

        let mut client_pids = BTreeSet::new();
        for (scope, pid) in listing.clients.iter().filter(|(scope, _)| scope.server == server.name) {
            let attachment = Attachment { pipe: pipe.path.clone(), scope: scope.clone(), pid: *pid };
            let found =
                location.and_then(|location| location.find_client(proc, *pid, self.clients.iter().map(MpsClient::pid)));
            if let Some(host_pid) = found
                && pipe.is_believed_about(proc, host_pid)
                && round.matched_pids.insert(host_pid)
            {
                client_pids.insert(host_pid);
                for client in self.clients.iter_mut().filter(|client| client.pid() == host_pid) {
                    client.attachment = Some(attachment.clone());
                    record.note_client(&client.seen);
                }
            } else {
                let host_pid = location.and_then(|location| location.on_host(*pid));
                let unmatched = (attachment, host_pid.filter(|&pid| pipe.is_believed_about(proc, pid)));
                if server.is_ready || !unmatched_clients.contains(&unmatched) {
                    unmatched_clients.push(unmatched);
                }
            }
        }
        client_pids
    }

    /// Reads the limits that one server has given those of its clients that are new.
    fn read_limits(&mut self, daemon: &Daemon, pids: &BTreeSet<u32>, has_several_slices: bool) -> Result<(), MpsError> {
        let mut cache = BTreeMap::new();
        let is_new = |client: &&mut MpsClient| client.daemon_limits.is_none() && pids.contains(&client.pid());
        for MpsClient { seen, attachment, daemon_limits } in self.clients.iter_mut().filter(is_new) {
            let Some(Attachment { scope, .. }) = attachment else { continue };
            let key = (scope.clone(), seen.device.clone());
            if !cache.contains_key(&key) {
                let mut limits = daemon.limits(scope, &seen.device)?;
                if has_several_slices && limits.memory_mib.is_some() && daemon.confuses_devices(scope)? {
                    limits.memory_mib = None;
                }
                cache.insert(key.clone(), limits);
            }
            *daemon_limits = cache.get(&key).copied();
        }
        Ok(())
    }

    /// Returns what is wrong with the server or the daemon of the slice's clients, if anything is.
    pub fn problem_on(&self, slice: &SliceId) -> Option<String> {
        let has_unlisted =
            self.clients.iter().any(|client| client.seen.slice_id == *slice && client.attachment.is_none());
        for daemon in self.daemons.iter().filter(|daemon| daemon.pipe.is_trusted()) {
            let servers: Vec<_> =
                daemon.servers.iter().filter(|(_, server)| server.slices.contains_key(slice)).collect();
            if matches!(daemon.error, Some(MpsError::TimedOut { .. })) && (has_unlisted || !servers.is_empty()) {
                return Some(format!("the MPS daemon at {} does not answer", daemon.pipe.path.display()));
            }
            for (name, server) in servers {
                if server.faulted {
                    return Some(format!("MPS server {name} has faulted"));
                }
                if server.clients_unknown {
                    return Some(MpsError::NotReady(name.clone()).to_string());
                }
            }
        }
        None
    }
}
