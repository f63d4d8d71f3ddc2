//! One control daemon, in whichever protocol it speaks.

use std::path::Path;

use gpuledger_model::config::Mps;

use super::tool::Tool;
use super::{Fault, Knob, Limits, Listing, Scope, v2, v3};

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    V2,
    V3,
}

/// A [`Scope`] says which protocol it is of.
pub struct Daemon(Tool);

impl Daemon {
    pub fn at(pipe: &Path, settings: &Mps) -> Daemon {
        Daemon(Tool { settings: settings.clone(), pipe: pipe.to_owned() })
    }

    /// `known` is the protocol that it last answered in.
    pub fn list(&self, known: Option<Protocol>) -> Result<(Protocol, Listing), Fault> {
        let in_v3 = || v3::list(&self.0).map(|listing| (Protocol::V3, listing));
        let in_v2 = || v2::list(&self.0).map(|listing| (Protocol::V2, listing));
        match known {
            Some(Protocol::V2) => in_v2(),
            Some(Protocol::V3) => in_v3(),
            None => match v2::probe(&self.0) {
                Ok(()) => in_v2(),
                Err(first @ Fault::Refused { .. }) => in_v3().map_err(|second| match second {
                    Fault::Refused { .. } => Fault::Tool(format!("in v2, {first}; in v3, {second}")),
                    other => other,
                }),
                // A tool that knows both may look only for the socket of the protocol that it is asked in.
                Err(Fault::Absent) => in_v3().map_err(|_| Fault::Absent),
                Err(fault) => Err(fault),
            },
        }
    }

    /// Whether it still has the server, and the namespace in it. A server that is not ready cannot say.
    pub fn has(&self, scope: &Scope) -> Result<bool, Fault> {
        let (protocol, listing) = self.list(None)?;
        let server = listing.servers.iter().find(|server| server.name == scope.server);
        if server.is_some_and(|server| !server.is_ready) {
            return Err(Fault::NotReady(scope.server.clone()));
        }
        let has_server = server.is_some();
        match (protocol, &scope.namespace) {
            (Protocol::V3, Some(_)) if has_server => v3::has_namespace(&self.0, scope),
            (protocol, namespace) => Ok(has_server && protocol == Protocol::V2 && namespace.is_none()),
        }
    }

    pub fn create(&self, scope: &Scope) -> Result<(), Fault> {
        v3::change_namespace(&self.0, "create", scope)
    }

    pub fn delete(&self, scope: &Scope) -> Result<(), Fault> {
        v3::change_namespace(&self.0, "delete", scope)
    }

    /// As the daemon spells it.
    pub fn get(&self, scope: &Scope, knob: &Knob) -> Result<String, Fault> {
        if scope.namespace.is_some() { v3::get(&self.0, scope, knob) } else { v2::get(&self.0, scope, knob) }
    }

    /// What reads back decides, since a daemon can take a setting and ignore it.
    pub fn set(&self, scope: &Scope, knob: &Knob, value: &str) -> Result<(), Fault> {
        // 100.0 is read, and 100 is documented.
        let whole = knob.allowance(value).filter(|_| *knob == Knob::Threads).map(|percent| percent.to_string());
        let value = whole.as_deref().unwrap_or(value);
        let set = if scope.namespace.is_some() { v3::set } else { v2::set };
        let told = match set(&self.0, scope, knob, value) {
            Err(refusal @ Fault::Refused { .. }) => Err(refusal),
            told => Ok(told?),
        };
        match self.get(scope, knob)? {
            // A rounded figure may still be the old value's, so it does not outweigh a refusal.
            found if knob.agrees(value, &found) => {
                told.or_else(|refusal| knob.is_exact(&found).then_some(()).ok_or(refusal))
            }
            found => told.and(Err(Fault::NotKept { knob: knob.clone(), wanted: value.to_owned(), found })),
        }
    }

    /// Whether it takes "no limit" for a memory limit, without which one could not be taken back.
    pub fn can_lift_memory(&self, scope: &Scope, knob: &Knob, unlimited: &str) -> bool {
        scope.namespace.is_some() && v3::set(&self.0, scope, knob, unlimited).is_ok()
    }

    /// Whether a memory limit that it shows for one device may be another's. v3 has one limit for all.
    pub fn confuses_devices(&self, scope: &Scope) -> Result<bool, Fault> {
        Ok(scope.namespace.is_none() && v2::confuses_devices(&self.0, scope)?)
    }

    /// What a client that starts now gets on `device`. One that it will not say is unknown.
    pub fn limits(&self, scope: &Scope, device: &str) -> Result<Limits, Fault> {
        let mut fault = None;
        let limits = Limits::read(device, |knob| match fault.is_none().then(|| self.get(scope, knob))? {
            Err(Fault::Refused { .. }) => None,
            answer => answer.map_err(|own| fault = Some(own)).ok(),
        });
        fault.map_or(Ok(limits), Err)
    }

    /// Returns once the client is off the GPU. Only then may its process be signalled.
    pub fn terminate(&self, scope: &Scope, pid: u32) -> Result<(), Fault> {
        if scope.namespace.is_some() { v3::terminate(&self.0, pid) } else { v2::terminate(&self.0, scope, pid) }
    }
}
