//! Records which ticks were flushed or acknowledged, and which later events could explain the loss of one.

use std::collections::{BTreeMap, BTreeSet};

use super::{Gap, Tick, Truth, ticks_in};

/// The ledger's answer to a batch.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    /// The batch was stored, or was a repeat of one that is stored.
    Accepted,
    /// Some of its dates were booked already.
    Overlaps,
    /// The batch was set aside as invalid.
    Invalid,
    /// The node must send the batch again under another name.
    Conflict,
}

/// The auditor's record of what happened in one seed.
pub struct Journal {
    pub truth: Truth,
    /// The ticks that their node was up for, from start to end.
    pub(super) powered: BTreeSet<Tick>,
    /// The ticks that may be dated years ahead.
    pub(super) far_future: BTreeSet<Tick>,
    /// The ticks that an exporter has written to its spool.
    pub(super) flushed: BTreeSet<Tick>,
    /// The restarts that had a checkpoint to resume from.
    pub(super) gaps: Vec<Gap>,
    /// The first answer for each tick from the current ledger. The next field has the same for its backup.
    pub(super) answers: BTreeMap<Tick, Answer>,
    answers_in_backup: BTreeMap<Tick, Answer>,
    ever_answered: BTreeSet<Tick>,
    /// The ticks whose copy on the node was destroyed, or was acknowledged and then deleted to make room.
    pub(super) gone_from_node: BTreeSet<Tick>,
    /// The time that spools have counted as dropped for lack of room.
    pub reported_lost_part_ms: i64,
    /// Whether a node's clock was ever wrong by up to an hour.
    pub stepped: bool,
    /// Whether a node's clock was ever wrong by days or years.
    pub leapt: bool,
    /// Whether a GPU came under a meter that could not know which of its dates were booked already.
    pub dated_afresh: bool,
    /// Whether two exporters ran on one node.
    pub metered_twice: bool,
}

impl Journal {
    pub fn new(truth: Truth) -> Journal {
        Journal {
            truth,
            powered: BTreeSet::new(),
            far_future: BTreeSet::new(),
            flushed: BTreeSet::new(),
            gaps: Vec::new(),
            answers: BTreeMap::new(),
            answers_in_backup: BTreeMap::new(),
            ever_answered: BTreeSet::new(),
            gone_from_node: BTreeSet::new(),
            reported_lost_part_ms: 0,
            stepped: false,
            leapt: false,
            dated_afresh: false,
            metered_twice: false,
        }
    }

    /// Records that a GPU's node, which booted at the tick `booted`, is up at `tick`.
    pub fn powered(&mut self, gpu: usize, tick: i64, booted: i64, far_future: bool) {
        if booted < tick {
            self.powered.insert((gpu, tick));
        }
        if far_future {
            self.far_future.insert((gpu, tick));
        }
    }

    /// Records that a spool file with this content was damaged or wiped.
    pub fn destroyed(&mut self, content: &[u8]) {
        self.gone_from_node.extend(ticks_in(content));
    }

    /// Records that a spool file with this content was deleted to make room.
    pub fn evicted(&mut self, content: &[u8]) {
        self.gone_from_node.extend(ticks_in(content).into_iter().filter(|tick| self.ever_answered.contains(tick)));
    }

    /// Records the ledger's answer to a batch, and returns the batch's ticks.
    pub fn answered(&mut self, body: &[u8], answer: Answer) -> Vec<Tick> {
        let ticks = ticks_in(body);
        if answer == Answer::Conflict {
            return ticks;
        }
        for &tick in &ticks {
            self.answers.entry(tick).or_insert(answer);
            self.ever_answered.insert(tick);
        }
        ticks
    }

    pub fn backed_up(&mut self) {
        self.answers_in_backup = self.answers.clone();
    }

    pub fn restored(&mut self) {
        self.answers = self.answers_in_backup.clone();
    }

    pub(super) fn has_true_clocks(&self) -> bool {
        !self.stepped && !self.leapt
    }

    /// Whether two different moments may have been given one date, or one moment two records.
    pub(super) fn dates_may_collide(&self) -> bool {
        self.metered_twice || (self.dated_afresh && !self.has_true_clocks()) || (self.stepped && self.leapt)
    }
}
