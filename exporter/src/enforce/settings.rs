//! Changes a daemon's limits and changes them back. The journal has each original value before it is touched.

use std::path::PathBuf;

use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::mps::{DEFAULT, Daemon, Fault, Knob, Limits, Scope};
use crate::collect::process::Proc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub pipe: PathBuf,
    pub scope: Scope,
}

/// What a place is to give new clients.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setting {
    pub limits: Limits,
    /// The threads first.
    pub knobs: Vec<Knob>,
}

/// A place that may not be as it was found.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Held {
    pub place: Place,
    /// `None` where the driver does not list it.
    server: Option<ProcessId>,
    /// The namespace was not there before.
    created: bool,
    /// The launches that were sent to it. A client whose pipe has gone runs outside MPS, so it stays while they live.
    pub guests: Vec<ProcessId>,
    changes: Vec<Change>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Change {
    knob: Knob,
    original: String,
    /// What was found before the last attempt, and what that was to set. Any other value is someone else's.
    /// Once a daemon has taken a memory limit, which it may show only rounded, both are that limit.
    ours: [String; 2],
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Journal(String),
    #[error(transparent)]
    Daemon(#[from] Fault),
    #[error("no memory limit is set, since the daemon could not be brought back to having none")]
    OneWay,
    #[error(
        "the operator's memory limit is left alone: it reads as {0}, which is rounded, so it could not be put back exactly"
    )]
    Rounded(String),
    #[error("the operator's memory limit is left alone, since the daemon does not tell devices apart by their UUIDs")]
    ConfusedDevices,
    #[error("its daemon does not answer")]
    Skipped,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.scope, self.pipe.display())
    }
}

impl Failure {
    /// The daemon is there, and has said no.
    fn is_refusal(&self) -> bool {
        matches!(
            self,
            Failure::OneWay
                | Failure::Rounded(_)
                | Failure::ConfusedDevices
                | Failure::Daemon(Fault::Refused { .. } | Fault::NotKept { .. })
        )
    }
}

/// Works on one place.
pub(super) struct Hand<'a> {
    pub journal: &'a mut Journal,
    pub daemon: Daemon,
    pub place: &'a Place,
    pub server: Option<ProcessId>,
}

impl Hand<'_> {
    fn find(&self) -> Option<&Held> {
        self.journal.entries.held.iter().find(|own| own.place == *self.place)
    }

    fn note(&mut self, edit: impl FnOnce(&mut Held)) -> Result<(), Failure> {
        let all = &mut self.journal.entries.held;
        let new =
            Held { place: self.place.clone(), server: None, created: false, guests: Vec::new(), changes: Vec::new() };
        let mut held = all.extract_if(.., |own| own.place == *self.place).next().unwrap_or(new);
        held.server = self.server.or(held.server);
        edit(&mut held);
        all.push(held);
        self.journal.save().map_err(Failure::Journal)
    }

    /// The threads must be set. What kept any other limit from being set is returned.
    pub fn impose(&mut self, setting: &Setting) -> Result<Option<Failure>, Failure> {
        let scope = &self.place.scope;
        if scope.namespace.is_some() && !self.daemon.has(scope)? {
            self.note(|held| (held.created, held.changes) = (true, Vec::new()))?;
            self.daemon.create(scope)?;
        }
        let mut lesser = None;
        for knob in &setting.knobs {
            match self.turn(knob, setting.limits) {
                Err(failure) if *knob != Knob::Threads && failure.is_refusal() => {
                    // A new namespace inherits no limit, so it must not be a way round the operator's.
                    let is_ours = self.find().is_some_and(|own| own.created) && matches!(knob, Knob::Memory(_));
                    if is_ours && self.operators(knob).is_ok_and(|own| knob.allowance(&own).is_some_and(f64::is_finite))
                    {
                        return Err(failure);
                    }
                    lesser = lesser.or(Some(failure));
                }
                result => result?,
            }
        }
        Ok(lesser)
    }

    fn operators(&self, knob: &Knob) -> Result<String, Fault> {
        self.daemon.get(&Scope::namespace(&self.place.scope.server, DEFAULT), knob)
    }

    /// To the tighter of what `limits` asks for and what the operator had there.
    fn turn(&mut self, knob: &Knob, limits: Limits) -> Result<(), Failure> {
        let (scope, created) = (&self.place.scope, self.find().is_some_and(|own| own.created));
        let present = self.daemon.get(scope, knob)?;
        let earlier = self.find().into_iter().flat_map(|own| &own.changes).find(|own| own.knob == *knob);
        let earlier = earlier.filter(|change| change.ours.iter().any(|ours| knob.agrees(ours, &present)));
        let original = match earlier {
            _ if created => self.operators(knob)?,
            Some(change) => change.original.clone(),
            None => present.clone(),
        };
        let tighter = knob.spell(limits, &present).filter(|own| knob.allowance(own) < knob.allowance(&original));
        let value = tighter.unwrap_or_else(|| original.clone());
        let is_operators = !created && earlier.is_none();
        // A rounded figure does not show that it is this value, unless this value is the last that the daemon took.
        let is_certain = knob.is_exact(&present) || earlier.is_some_and(|change| change.ours == [&*value; 2]);
        if (is_operators && value == present) || (is_certain && knob.agrees(&value, &present)) {
            return Ok(());
        }
        if is_operators && matches!(knob, Knob::Memory(_)) {
            self.check_restorable(knob, &present)?;
        }
        let is_change = created || original != value;
        let mut change = Change { knob: knob.clone(), original, ours: [present, value.clone()] };
        if is_change {
            self.note_change(change.clone())?;
        }
        self.daemon.set(scope, knob, &value)?;
        if is_change && matches!(knob, Knob::Memory(_)) {
            change.ours[0] = value;
            self.note_change(change)?;
        }
        Ok(())
    }

    fn note_change(&mut self, change: Change) -> Result<(), Failure> {
        self.note(|held| {
            held.changes.retain(|earlier| earlier.knob != change.knob);
            held.changes.push(change);
        })
    }

    /// An operator's memory limit, which reads as `present`, is changed only if it can be put back exactly.
    fn check_restorable(&self, knob: &Knob, present: &str) -> Result<(), Failure> {
        let scope = &self.place.scope;
        if knob.allowance(present) == Some(f64::INFINITY) {
            self.daemon.can_lift_memory(scope, knob, present).then_some(()).ok_or(Failure::OneWay)
        } else if !knob.is_exact(present) {
            Err(Failure::Rounded(present.to_owned()))
        } else if self.daemon.confuses_devices(scope)? {
            Err(Failure::ConfusedDevices)
        } else {
            Ok(())
        }
    }

    /// The journal forgets the place once it is as it was found, or gone.
    pub fn lift(&mut self, proc: &Proc) -> Result<(), Failure> {
        let (Some(held), scope) = (self.find().cloned(), &self.place.scope) else { return Ok(()) };
        // A pipe that cannot be reached from here, as without its mount, may still have its daemon.
        let is_gone = held.server.map_or_else(|| self.place.pipe.exists(), |own| !proc.is_alive(own));
        let is_there = match self.daemon.has(scope) {
            Err(Fault::Absent) if is_gone => false,
            answer => answer?,
        };
        if is_there && !(held.created && held.guests.is_empty() && self.daemon.delete(scope).is_ok()) {
            let mut first = Ok(());
            for Change { knob, original, ours } in &held.changes {
                let present = self.daemon.get(scope, knob)?;
                if !knob.agrees(original, &present) && ours.iter().any(|ours| knob.agrees(ours, &present)) {
                    match self.daemon.set(scope, knob, original).map_err(Failure::Daemon) {
                        Err(failure) if failure.is_refusal() => first = first.and(Err(failure)),
                        result => result?,
                    }
                }
            }
            first?;
            if held.created {
                return self.note(|held| held.changes.clear());
            }
        }
        self.journal.entries.held.retain(|own| own.place != *self.place);
        Ok(())
    }
}

impl Held {
    /// Otherwise it is a namespace that waits for its clients to end.
    pub fn has_limits(&self) -> bool {
        !self.changes.is_empty()
    }
}
