//! What was promised for each tick, and what has happened since that could excuse its loss.

use std::collections::{BTreeMap, BTreeSet};

use super::{Tick, Truth, ticks_in};

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Taken,
    /// Some of its dates were booked already.
    Overlaps,
    Invalid,
    /// The node is to send it under another name.
    Again,
}

pub struct Journal {
    pub truth: Truth,
    /// The ticks that their node was up for, from start to end.
    pub(super) powered: BTreeSet<Tick>,
    /// The ticks that may be dated years ahead.
    pub(super) absurd: BTreeSet<Tick>,
    pub(super) flushed: BTreeSet<Tick>,
    /// Restarts with a checkpoint to go on from.
    pub(super) gaps: Vec<(usize, i64, i64)>,
    /// The first answer for each tick from the ledger as it now is, and from its backup.
    pub(super) answers: BTreeMap<Tick, Answer>,
    answers_in_backup: BTreeMap<Tick, Answer>,
    ever_answered: BTreeSet<Tick>,
    /// The node's copy was destroyed, or was acknowledged and then had to make room.
    pub(super) gone_from_node: BTreeSet<Tick>,
    /// What spools have counted as dropped for lack of room.
    pub admitted_lost_part_ms: i64,
    pub stepped: bool,
    pub leapt: bool,
    /// A GPU came under a meter that could not know which dates it had booked.
    pub dated_afresh: bool,
    pub metered_twice: bool,
}

impl Journal {
    pub fn new(truth: Truth) -> Journal {
        Journal {
            truth,
            powered: BTreeSet::new(),
            absurd: BTreeSet::new(),
            flushed: BTreeSet::new(),
            gaps: Vec::new(),
            answers: BTreeMap::new(),
            answers_in_backup: BTreeMap::new(),
            ever_answered: BTreeSet::new(),
            gone_from_node: BTreeSet::new(),
            admitted_lost_part_ms: 0,
            stepped: false,
            leapt: false,
            dated_afresh: false,
            metered_twice: false,
        }
    }

    pub fn powered(&mut self, gpu: usize, tick: i64, booted: i64, absurd: bool) {
        self.powered.extend((booted < tick).then_some((gpu, tick)));
        self.absurd.extend(absurd.then_some((gpu, tick)));
    }

    pub fn destroyed(&mut self, content: &[u8]) {
        self.gone_from_node.extend(ticks_in(content));
    }

    pub fn evicted(&mut self, content: &[u8]) {
        self.gone_from_node.extend(ticks_in(content).into_iter().filter(|tick| self.ever_answered.contains(tick)));
    }

    /// Returns the batch's ticks.
    pub fn answered(&mut self, body: &[u8], answer: Answer) -> Vec<Tick> {
        let ticks = ticks_in(body);
        for &tick in ticks.iter().filter(|_| answer != Answer::Again) {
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
