//! A client for one MPS control daemon, which hides the differences between the two protocols.

use std::path::Path;

use gpuledger_model::config::Mps;

use super::tool::Tool;
use super::{LimitKind, Limits, Listing, MpsError, Scope, v2, v3};

/// The set of commands that a daemon understands.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    V2,
    V3,
}

/// One control daemon. A call on a [`Scope`] with a namespace uses v3, and any other uses v2.
pub struct Daemon {
    tool: Tool,
}

impl Daemon {
    pub fn new(pipe: &Path, settings: &Mps) -> Daemon {
        Daemon { tool: Tool { settings: settings.clone(), pipe: pipe.to_owned() } }
    }

    /// Lists the servers and clients. `known` is the protocol that the daemon last answered in; without it, both are
    /// tried.
    pub fn list(&self, known: Option<Protocol>) -> Result<(Protocol, Listing), MpsError> {
        let in_v3 = || v3::list(&self.tool).map(|listing| (Protocol::V3, listing));
        let in_v2 = || v2::list(&self.tool).map(|listing| (Protocol::V2, listing));
        match known {
            Some(Protocol::V2) => in_v2(),
            Some(Protocol::V3) => in_v3(),
            None => match v2::probe(&self.tool) {
                Ok(()) => in_v2(),
                Err(first @ MpsError::Refused { .. }) => in_v3().map_err(|second| match second {
                    MpsError::Refused { .. } => MpsError::Tool(format!("in v2, {first}; in v3, {second}")),
                    other => other,
                }),
                // A tool that knows both may look only for the socket of the protocol that it is asked in.
                Err(MpsError::NoDaemon) => in_v3().map_err(|_| MpsError::NoDaemon),
                Err(error) => Err(error),
            },
        }
    }

    /// Whether the daemon still has the server, and the namespace in it. This fails if the server is not ready.
    pub fn has(&self, scope: &Scope) -> Result<bool, MpsError> {
        let (protocol, listing) = self.list(None)?;
        let server = listing.servers.iter().find(|server| server.name == scope.server);
        if server.is_some_and(|server| !server.is_ready) {
            return Err(MpsError::NotReady(scope.server.clone()));
        }
        let has_server = server.is_some();
        match (protocol, &scope.namespace) {
            (Protocol::V3, Some(_)) if has_server => v3::has_namespace(&self.tool, scope),
            (protocol, namespace) => Ok(has_server && protocol == Protocol::V2 && namespace.is_none()),
        }
    }

    pub fn create(&self, scope: &Scope) -> Result<(), MpsError> {
        v3::change_namespace(&self.tool, "create", scope)
    }

    pub fn delete(&self, scope: &Scope) -> Result<(), MpsError> {
        v3::change_namespace(&self.tool, "delete", scope)
    }

    /// Returns a limit's value as the daemon writes it.
    pub fn get(&self, scope: &Scope, kind: &LimitKind) -> Result<String, MpsError> {
        if scope.namespace.is_some() { v3::get(&self.tool, scope, kind) } else { v2::get(&self.tool, scope, kind) }
    }

    /// Sets a limit and reads it back, since a daemon can accept a setting and ignore it.
    pub fn set(&self, scope: &Scope, kind: &LimitKind, value: &str) -> Result<(), MpsError> {
        // A daemon shows `100.0`, but its manual says to write `100`.
        let value = match (kind, kind.allowance(value)) {
            (LimitKind::Threads, Some(percent)) => percent.to_string(),
            _ => value.to_owned(),
        };
        let set = if scope.namespace.is_some() { v3::set } else { v2::set };
        let refusal = match set(&self.tool, scope, kind, &value) {
            Ok(()) => None,
            Err(refusal @ MpsError::Refused { .. }) => Some(refusal),
            Err(error) => return Err(error),
        };

        let found = self.get(scope, kind)?;
        let agrees = kind.agrees(&value, &found);
        match refusal {
            // Only an exact figure overrides a refusal. A rounded one may still be the old value's.
            Some(_) if agrees && kind.is_exact(&found) => Ok(()),
            Some(refusal) => Err(refusal),
            None if agrees => Ok(()),
            None => Err(MpsError::NotKept { kind: kind.clone(), wanted: value, found }),
        }
    }

    /// Whether the daemon accepts "no limit" as a memory limit. Otherwise one that is set could never be removed.
    pub fn can_remove_memory_limit(&self, scope: &Scope, kind: &LimitKind, unlimited: &str) -> bool {
        scope.namespace.is_some() && v3::set(&self.tool, scope, kind, unlimited).is_ok()
    }

    /// Whether a memory limit that it shows for one device may be another's. v3 has one limit for all.
    pub fn confuses_devices(&self, scope: &Scope) -> Result<bool, MpsError> {
        Ok(scope.namespace.is_none() && v2::confuses_devices(&self.tool, scope)?)
    }

    /// Returns the limits that a new client would get on `device`. One that the daemon refuses to show is unknown.
    pub fn limits(&self, scope: &Scope, device: &str) -> Result<Limits, MpsError> {
        let mut first_error = None;
        let limits = Limits::read(device, |kind| {
            if first_error.is_some() {
                return None;
            }
            match self.get(scope, kind) {
                Ok(value) => Some(value),
                Err(MpsError::Refused { .. }) => None,
                Err(error) => {
                    first_error = Some(error);
                    None
                }
            }
        });
        first_error.map_or(Ok(limits), Err)
    }

    /// Returns once the client is off the GPU. Only then may its process be signalled.
    pub fn terminate(&self, scope: &Scope, pid: u32) -> Result<(), MpsError> {
        if scope.namespace.is_some() { v3::terminate(&self.tool, pid) } else { v2::terminate(&self.tool, scope, pid) }
    }
}
