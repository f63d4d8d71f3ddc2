//! Which server each of the driver's MPS clients is on, and the limits that it started under.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuledger_model::config::Mps;
use gpuledger_model::workload::WorkloadKind;
use gpuledger_node::control::{Seen, Spot};
use gpuledger_node::input::reading::ProcessId;

use super::{Daemon, Fault, Limits, Listing, Pipe, Protocol, Scope, find, pids};
use crate::collect::process::Proc;

/// So that daemons that hang hold up little else, after each silence none is asked that has not been answering, for
/// this many time limits. The one that hung rests twice as long, and that doubles with each silence up to so often.
const REST_AFTER_SILENCE: i64 = 2;
const MOST_DOUBLINGS: u32 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub pipe: PathBuf,
    pub scope: Scope,
    /// As its daemon has it.
    pub pid: u32,
}

#[derive(Clone, Debug)]
pub struct Known {
    pub seen: Seen,
    /// `None` while no daemon lists it.
    pub attachment: Option<Attachment>,
    /// What its daemon gave new clients when it was first listed. No later change has reached it.
    pub given: Option<Limits>,
}

/// A daemon, with what has been learnt of it.
#[derive(Debug)]
pub struct Post {
    pub pipe: Pipe,
    pub protocol: Option<Protocol>,
    /// Of the last time that it was asked.
    pub fault: Option<Fault>,
    pub servers: BTreeMap<String, ServerRecord>,
    /// The clients that the driver has not shown, each with its PID on the host where that can be told.
    pub strangers: Vec<(Attachment, Option<u32>)>,
    rests_until_ms: i64,
    silences: u32,
}

#[derive(Debug, Default)]
pub struct ServerRecord {
    pub faulted: bool,
    /// It is not ready, so what it last said of its clients stands.
    pub clients_unknown: bool,
    /// `None` where the driver does not list it.
    pub process: Option<ProcessId>,
    pub uid: Option<u32>,
    /// Where it has had clients.
    pub spots: BTreeMap<Spot, Arc<str>>,
    /// Whose they were: the first two, which is enough to tell whether it is one tenant's.
    pub tenants: BTreeSet<String>,
    /// One of them was in no pod.
    pub has_had_others_than_pods: bool,
}

#[derive(Default)]
pub struct Census {
    pub posts: Vec<Post>,
    pub clients: Vec<Known>,
    wary_until_ms: i64,
}

impl Census {
    /// Returns whether any client is new.
    pub fn note(&mut self, all: Vec<Seen>) -> bool {
        let (mut earlier, mut any_new) = (std::mem::take(&mut self.clients), false);
        self.clients.extend(all.into_iter().map(|seen| {
            let known =
                earlier.extract_if(.., |own| own.seen.process == seen.process && own.seen.spot == seen.spot).next();
            any_new |= known.is_none();
            let (attachment, given) = known.map(|own| (own.attachment, own.given)).unwrap_or_default();
            Known { seen, attachment, given }
        }));
        any_new
    }

    pub fn post(&self, pipe: &Path) -> Option<&Post> {
        self.posts.iter().find(|own| own.pipe.path == pipe)
    }

    /// Looks for daemons, and asks each. `servers` are the PIDs of the MPS servers that the driver lists.
    pub fn survey(&mut self, settings: &Mps, proc: &Proc, servers: &[u32], now_ms: impl Fn() -> i64) {
        let clients = Vec::from_iter(self.clients.iter().map(|own| own.seen.process.pid));
        let (mut earlier, mut claimed) = (std::mem::take(&mut self.posts), BTreeSet::new());
        for pipe in find::pipes(settings, proc, servers, &clients) {
            let (protocol, fault, records, strangers, rests_until_ms, silences) = Default::default();
            let known = earlier.extract_if(.., |own| own.pipe.path == pipe.path).next();
            let mut post = match known {
                Some(post) => Post { pipe, ..post },
                None => Post { pipe, protocol, fault, servers: records, strangers, rests_until_ms, silences },
            };
            let is_doubtful = post.protocol.is_none() || post.silences > 0;
            if is_doubtful && now_ms() < self.wary_until_ms {
                post.fault = post.fault.or(Some(Fault::Tool("it is not asked while another daemon hangs".to_owned())));
            } else if now_ms() >= post.rests_until_ms {
                let daemon = Daemon::at(&post.pipe.path, settings);
                let asked =
                    daemon.list(post.protocol.filter(|_| post.fault.is_none())).and_then(|(protocol, listing)| {
                        post.protocol = Some(protocol);
                        self.take_in(&mut post, &daemon, listing, (proc, servers), &mut claimed)
                    });
                match asked {
                    Err(Fault::Absent) => (post.servers, post.strangers) = Default::default(),
                    Err(Fault::Silent { .. }) => {
                        let rest_ms = REST_AFTER_SILENCE * settings.timeout.as_millis() as i64;
                        post.rests_until_ms = now_ms() + (rest_ms << (post.silences + 1).min(MOST_DOUBLINGS));
                        self.wary_until_ms = now_ms() + rest_ms;
                    }
                    _ => {}
                }
                post.silences = if matches!(asked, Err(Fault::Silent { .. })) { post.silences + 1 } else { 0 };
                post.fault = asked.err();
            }
            self.posts.push(post);
        }
        // What a daemon last said holds while it is failing, or the server is not ready.
        let is_unknown = |Attachment { pipe, scope, .. }: &Attachment| {
            let post = self.posts.iter().find(|post| post.pipe.path == *pipe);
            post.is_some_and(|post| {
                post.is_failing() || post.servers.get(&scope.server).is_some_and(|server| server.clients_unknown)
            })
        };
        for client in self.clients.iter_mut().filter(|own| !claimed.contains(&own.seen.process.pid)) {
            client.attachment.take_if(|attachment| !is_unknown(attachment));
        }
    }

    fn take_in(
        &mut self,
        post: &mut Post,
        daemon: &Daemon,
        listing: Listing,
        (proc, servers): (&Proc, &[u32]),
        claimed: &mut BTreeSet<u32>,
    ) -> Result<(), Fault> {
        let Post { pipe, servers: records, strangers, .. } = post;
        records.retain(|name, _| listing.servers.iter().any(|own| own.name == *name));
        strangers.retain(|(listed, _)| {
            listing.servers.iter().any(|server| server.name == listed.scope.server && !server.is_ready)
        });
        let believed = |&pid: &u32| {
            pipe.only_for_pids.as_ref().is_none_or(|pids| pids.contains(&pid))
                && pipe.only_for_uid.is_none_or(|uid| proc.uid(pid) == Some(uid))
        };
        for server in &listing.servers {
            let (record, placed) =
                (records.entry(server.name.clone()).or_default(), pids::place(proc, pipe, server.pid, servers));
            (record.faulted, record.uid) = (server.faulted, placed.and_then(|own| proc.uid(own.host_pid?)));
            record.process = placed.and_then(|own| proc.process(own.host_pid?));
            record.clients_unknown = !server.is_ready;
            let mut listed_pids = BTreeSet::new();
            for (scope, pid) in listing.clients.iter().filter(|own| own.0.server == server.name) {
                let found =
                    placed.and_then(|own| own.client(proc, *pid, self.clients.iter().map(|own| own.seen.process.pid)));
                let listed = Attachment { pipe: pipe.path.clone(), scope: scope.clone(), pid: *pid };
                let Some(host_pid) = found.filter(|own| believed(own) && claimed.insert(*own)) else {
                    let stranger = (listed, placed.and_then(|own| own.on_host(*pid)).filter(believed));
                    if server.is_ready || !strangers.contains(&stranger) {
                        strangers.push(stranger);
                    }
                    continue;
                };
                listed_pids.insert(host_pid);
                for Known { seen, attachment, .. } in
                    self.clients.iter_mut().filter(|own| own.seen.process.pid == host_pid)
                {
                    *attachment = Some(listed.clone());
                    record.spots.insert(seen.spot.clone(), seen.device.clone());
                    record.tenants.extend((record.tenants.len() < 2).then(|| seen.tenant().to_owned()));
                    record.has_had_others_than_pods |= seen.owner.workload.kind != WorkloadKind::Pod;
                }
            }
            if server.is_ready {
                self.read_limits(daemon, &listed_pids, record.spots.len() > 1)?;
            }
        }
        Ok(())
    }

    /// Learns what one server has given those of its clients that are new.
    fn read_limits(&mut self, daemon: &Daemon, pids: &BTreeSet<u32>, has_several_slices: bool) -> Result<(), Fault> {
        let mut read = BTreeMap::new();
        let is_new = |client: &&mut Known| client.given.is_none() && pids.contains(&client.seen.process.pid);
        for Known { seen, attachment, given } in self.clients.iter_mut().filter(is_new) {
            let Some(Attachment { scope, .. }) = attachment else { continue };
            let key = (scope.clone(), seen.device.clone());
            if !read.contains_key(&key) {
                let mut limits = daemon.limits(scope, &seen.device)?;
                if has_several_slices && limits.memory_mib.is_some() && daemon.confuses_devices(scope)? {
                    limits.memory_mib = None;
                }
                read.insert(key.clone(), limits);
            }
            *given = read.get(&key).copied();
        }
        Ok(())
    }

    /// What is wrong with the server or the daemon of the slice's clients.
    pub fn unsound(&self, spot: &Spot) -> Option<String> {
        let has_unlisted = self.clients.iter().any(|own| own.seen.spot == *spot && own.attachment.is_none());
        self.posts.iter().filter(|post| post.pipe.is_trusted()).find_map(|post| {
            let mut servers = post.servers.iter().filter(|own| own.1.spots.contains_key(spot));
            match &post.fault {
                Some(Fault::Silent { .. }) if has_unlisted || servers.next().is_some() => {
                    Some(format!("the MPS daemon at {} does not answer", post.pipe.path.display()))
                }
                _ => servers.find_map(|(name, server)| match server.faulted {
                    true => Some(format!("MPS server {name} has faulted")),
                    false => server.clients_unknown.then(|| Fault::NotReady(name.clone()).to_string()),
                }),
            }
        })
    }
}

impl Post {
    /// Why its clients are not all known, if they are not.
    pub fn doubt(&self) -> Option<Fault> {
        let unready = self.servers.iter().find(|(_, server)| server.clients_unknown);
        self.fault.clone().or_else(|| unready.map(|(name, _)| Fault::NotReady(name.clone())))
    }

    pub fn is_failing(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| *fault != Fault::Absent)
    }
}
