//! Changes an MPS daemon's limits, and changes them back.
//!
//! The daemon is the operator's, so three rules hold. A limit is only ever tightened. The journal has its original value
//! before it is touched. And it is restored only while it still has a value that was written here, since any other
//! value is someone else's later decision.

use std::path::PathBuf;

use gpuledger_node::input::reading::ProcessId;
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::mps::{Attachment, DEFAULT, Daemon, LimitKind, Limits, MpsError, Scope};
use crate::collect::process::Proc;

/// Something that limits can be set on: a server or a namespace of one daemon.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Target {
    pub pipe: PathBuf,
    pub scope: Scope,
}

impl Target {
    /// Whether the attached client got its limits from this target.
    pub fn contains(&self, attachment: &Attachment) -> bool {
        attachment.pipe == self.pipe && attachment.scope == self.scope
    }
}

/// The limits that a target is to give new clients.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setting {
    pub limits: Limits,
    /// The limits that may be set on the target, beginning with the threads.
    pub kinds: Vec<LimitKind>,
}

/// The journal's record of a target that may differ from how it was found.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ChangedTarget {
    #[serde(rename = "place")]
    pub target: Target,
    /// The server's process, or `None` if the driver does not list it.
    server: Option<ProcessId>,
    /// Whether the namespace was created for the cap.
    created: bool,
    /// The processes that the launcher sent here. A client whose pipe directory has gone runs outside MPS, so the
    /// namespace is kept while they live.
    #[serde(rename = "guests")]
    pub launched: Vec<ProcessId>,
    changes: Vec<Change>,
}

/// One limit that has been changed.
#[derive(Clone, Serialize, Deserialize)]
struct Change {
    #[serde(rename = "knob")]
    kind: LimitKind,
    original: String,
    /// The value before the last attempt, and the value that it was to set. Any other value is someone else's. Once a
    /// daemon has accepted a memory limit, which it may show only rounded, both are that limit.
    ours: [String; 2],
}

/// Why a limit was not set or restored.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum WriteError {
    #[error("{0}")]
    Journal(String),
    #[error(transparent)]
    Daemon(#[from] MpsError),
    #[error("no memory limit is set, since the daemon could not be brought back to having none")]
    CannotRemove,
    #[error(
        "the operator's memory limit is left alone: it reads as {0}, which is rounded, so it could not be put back exactly"
    )]
    Rounded(String),
    #[error("the operator's memory limit is left alone, since the daemon does not tell devices apart by their UUIDs")]
    ConfusedDevices,
    #[error("its daemon does not answer")]
    Skipped,
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.scope, self.pipe.display())
    }
}

impl WriteError {
    /// Whether the daemon works, and only this limit cannot be set.
    fn is_refusal(&self) -> bool {
        matches!(
            self,
            WriteError::CannotRemove
                | WriteError::Rounded(_)
                | WriteError::ConfusedDevices
                | WriteError::Daemon(MpsError::Refused { .. } | MpsError::NotKept { .. })
        )
    }
}

/// Sets or restores the limits of one target, and records each change in the journal first.
pub(super) struct LimitWriter<'a> {
    pub journal: &'a mut Journal,
    pub daemon: Daemon,
    pub target: &'a Target,
    pub server: Option<ProcessId>,
}

impl LimitWriter<'_> {
    fn record(&self) -> Option<&ChangedTarget> {
        self.journal.entries.changed_targets.iter().find(|changed| changed.target == *self.target)
    }

    fn is_created(&self) -> bool {
        self.record().is_some_and(|changed| changed.created)
    }

    /// Edits the target's record, which is added if there is none, and saves the journal.
    fn save_record(&mut self, edit: impl FnOnce(&mut ChangedTarget)) -> Result<(), WriteError> {
        let records = &mut self.journal.entries.changed_targets;
        let existing = records.extract_if(.., |changed| changed.target == *self.target).next();
        let mut changed = existing.unwrap_or_else(|| ChangedTarget {
            target: self.target.clone(),
            server: None,
            created: false,
            launched: Vec::new(),
            changes: Vec::new(),
        });
        changed.server = self.server.or(changed.server);
        edit(&mut changed);
        records.push(changed);
        self.journal.save().map_err(WriteError::Journal)
    }

    /// Gives the target the setting. It fails unless the thread limit is set. If another limit is refused, the first
    /// such refusal is returned in `Ok`.
    pub fn apply(&mut self, setting: &Setting) -> Result<Option<WriteError>, WriteError> {
        let scope = &self.target.scope;
        if scope.namespace.is_some() && !self.daemon.has(scope)? {
            self.save_record(|changed| {
                changed.created = true;
                changed.changes.clear();
            })?;
            self.daemon.create(scope)?;
        }

        let mut first_refusal = None;
        for kind in &setting.kinds {
            match self.tighten(kind, setting.limits) {
                Err(error) if *kind != LimitKind::Threads && error.is_refusal() => {
                    if self.would_bypass_memory_limit(kind) {
                        return Err(error);
                    }
                    first_refusal.get_or_insert(error);
                }
                result => result?,
            }
        }
        Ok(first_refusal)
    }

    /// A new namespace inherits no limit. Without a memory limit of its own, it would be a way around the operator's.
    fn would_bypass_memory_limit(&self, kind: &LimitKind) -> bool {
        self.is_created()
            && matches!(kind, LimitKind::Memory(_))
            && self.default_namespace_value(kind).is_ok_and(|value| kind.allowance(&value).is_some_and(f64::is_finite))
    }

    fn default_namespace_value(&self, kind: &LimitKind) -> Result<String, MpsError> {
        self.daemon.get(&Scope::namespace(&self.target.scope.server, DEFAULT), kind)
    }

    /// Sets one limit to the tighter of what `limits` asks for and what the operator had set.
    fn tighten(&mut self, kind: &LimitKind, limits: Limits) -> Result<(), WriteError> {
        let scope = &self.target.scope;
        let created = self.is_created();
        let present = self.daemon.get(scope, kind)?;
        let earlier = self
            .record()
            .and_then(|changed| changed.changes.iter().find(|change| change.kind == *kind))
            .filter(|change| change.ours.iter().any(|ours| kind.agrees(ours, &present)));
        let original = match earlier {
            _ if created => self.default_namespace_value(kind)?,
            Some(change) => change.original.clone(),
            None => present.clone(),
        };
        let tighter = kind.format(limits, &present).filter(|value| kind.allowance(value) < kind.allowance(&original));
        let value = tighter.unwrap_or_else(|| original.clone());

        let is_operators = !created && earlier.is_none();
        // A rounded figure proves that the daemon has this value only if it is the last one that the daemon accepted.
        let is_certain = kind.is_exact(&present) || earlier.is_some_and(|change| change.ours == [&*value; 2]);
        if (is_operators && value == present) || (is_certain && kind.agrees(&value, &present)) {
            return Ok(());
        }
        if is_operators && matches!(kind, LimitKind::Memory(_)) {
            self.check_restorable(kind, &present)?;
        }

        let is_change = created || original != value;
        let mut change = Change { kind: kind.clone(), original, ours: [present, value.clone()] };
        if is_change {
            self.save_change(change.clone())?;
        }
        self.daemon.set(scope, kind, &value)?;
        if is_change && matches!(kind, LimitKind::Memory(_)) {
            change.ours[0] = value;
            self.save_change(change)?;
        }
        Ok(())
    }

    fn save_change(&mut self, change: Change) -> Result<(), WriteError> {
        self.save_record(|changed| {
            changed.changes.retain(|earlier| earlier.kind != change.kind);
            changed.changes.push(change);
        })
    }

    /// Checks that the operator's memory limit, which reads as `present`, could be put back exactly.
    fn check_restorable(&self, kind: &LimitKind, present: &str) -> Result<(), WriteError> {
        let scope = &self.target.scope;
        if kind.allowance(present) == Some(f64::INFINITY) {
            if self.daemon.can_remove_memory_limit(scope, kind, present) {
                Ok(())
            } else {
                Err(WriteError::CannotRemove)
            }
        } else if !kind.is_exact(present) {
            Err(WriteError::Rounded(present.to_owned()))
        } else if self.daemon.confuses_devices(scope)? {
            Err(WriteError::ConfusedDevices)
        } else {
            Ok(())
        }
    }

    /// Puts the target back as it was found. The journal forgets it once that is done, or once it has gone.
    pub fn restore(&mut self, proc: &Proc) -> Result<(), WriteError> {
        let Some(changed) = self.record().cloned() else { return Ok(()) };
        let scope = &self.target.scope;
        // A pipe directory that cannot be reached from here, as without its mount, may still have its daemon.
        let is_gone = changed.server.map_or_else(|| self.target.pipe.exists(), |server| !proc.is_alive(server));
        let exists = match self.daemon.has(scope) {
            Err(MpsError::NoDaemon) if is_gone => false,
            answer => answer?,
        };

        if exists {
            let is_deleted = changed.created && changed.launched.is_empty() && self.daemon.delete(scope).is_ok();
            if !is_deleted {
                self.undo(&changed.changes)?;
                if changed.created {
                    // The record stays, so that the namespace is deleted once its clients have ended.
                    return self.save_record(|changed| changed.changes.clear());
                }
            }
        }
        self.journal.entries.changed_targets.retain(|changed| changed.target != *self.target);
        Ok(())
    }

    /// Restores each limit that still has our value. It goes on after a refusal, and returns the first one.
    fn undo(&self, changes: &[Change]) -> Result<(), WriteError> {
        let scope = &self.target.scope;
        let mut outcome = Ok(());
        for Change { kind, original, ours } in changes {
            let present = self.daemon.get(scope, kind)?;
            if !kind.agrees(original, &present) && ours.iter().any(|ours| kind.agrees(ours, &present)) {
                match self.daemon.set(scope, kind, original).map_err(WriteError::Daemon) {
                    Err(error) if error.is_refusal() => outcome = outcome.and(Err(error)),
                    result => result?,
                }
            }
        }
        outcome
    }
}

impl ChangedTarget {
    /// Whether a limit is still changed. If none is, this is a namespace that waits for its clients to end.
    pub fn has_limits(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Whether `percent` is a limit on threads that was written here, and not the operator's own.
    pub fn has_set_threads(&self, percent: f64) -> bool {
        let agrees = |value: &String| LimitKind::Threads.agrees(value, &percent.to_string());
        let mut changes = self.changes.iter().filter(|change| change.kind == LimitKind::Threads);
        changes.any(|change| change.ours.iter().any(agrees) && !agrees(&change.original))
    }
}
