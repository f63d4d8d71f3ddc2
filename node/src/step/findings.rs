//! Keeps the node's findings: those of the detectors, and the actions of the controller.

use gpuledger_model::config::Config;
use gpuledger_model::finding::{self, Finding};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::Origin;

use crate::control::{ControlUpdate, EffectiveMode};
use crate::detect::{Condition, Episodes};
use crate::input::time::gap_ms;

/// An episode ends once its condition has been absent for this many windows.
const WINDOWS_TO_CLEAR: i64 = 3;

/// What the detectors have found in one review.
pub(super) struct Detected<'a> {
    /// The breaches of isolation policy that hold now.
    pub conditions: Vec<Condition>,
    pub open_slowdowns: &'a [Finding],
    pub ended_slowdowns: Vec<Finding>,
}

/// The findings that are open or have yet to be reported, and whether the aggregator should hear of them soon.
pub(super) struct Findings {
    episodes: Episodes,
    control: ControlUpdate,
    /// A finding has begun, ended or changed its verdict since the last report, or control has changed its mode.
    has_news: bool,
}

impl Findings {
    /// Goes on from the episodes that the last run saved.
    pub fn new(mut episodes: Episodes) -> Findings {
        episodes.end_slowdowns();
        Findings { episodes, control: ControlUpdate::default(), has_news: false }
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn control_mode(&self) -> Option<EffectiveMode> {
        self.control.mode
    }

    pub fn note_control(&mut self, mut update: ControlUpdate, origin: &Origin) {
        let has_mode_changed = self.control.mode.is_some() && self.control.mode != update.mode;
        self.has_news |= has_mode_changed || !update.ended.is_empty();
        for record in update.ended.drain(..) {
            self.episodes.close(record.finding(origin));
        }
        self.control = update;
    }

    /// Brings the episodes up to date, and returns the findings that this has raised.
    pub fn update(&mut self, detected: Detected, config: &Config, origin: &Origin, now: Timestamp) -> Vec<Finding> {
        let Detected { mut conditions, open_slowdowns, ended_slowdowns } = detected;
        let before = self.verdicts();

        for finding in ended_slowdowns {
            self.episodes.close(finding);
        }
        for mut finding in open_slowdowns.iter().cloned() {
            for note in &self.control.notes {
                note.annotate(&mut finding);
            }
            conditions.push(Condition { finding, wait_ms: 0 });
        }
        for record in &self.control.open {
            conditions.push(Condition { finding: record.finding(origin), wait_ms: 0 });
        }

        let clear_ms = (WINDOWS_TO_CLEAR * config.detect.window.as_millis() as i64).max(gap_ms(&config.meter));
        let raised = self.episodes.update(conditions, now, clear_ms);
        self.has_news |= before != self.verdicts();
        raised
    }

    /// Returns a value that differs whenever a finding begins, ends, or says something else than it did. Figures
    /// that change with every window, such as the slowdown, are not a part of it.
    fn verdicts(&self) -> impl PartialEq + use<> {
        let verdict = |finding: &Finding| {
            let blame =
                finding.impact.as_ref().map(|impact| (impact.evidence, impact.resource, impact.aggressor.clone()));
            let stage = finding.action.as_ref().map(|action| action.stage);
            let restart_failure =
                finding.action.as_ref().and_then(|action| action.job.as_ref().and(action.remark.clone()));
            (blame, stage, restart_failure)
        };
        let open: Vec<_> = self.episodes.open().map(verdict).collect();
        (open, self.episodes.ended().len())
    }

    pub fn open(&self, config: &Config, now: Timestamp) -> Vec<Finding> {
        rated(self.episodes.open(), config, now)
    }

    pub fn open_and_ended(&self, config: &Config, now: Timestamp) -> Vec<Finding> {
        rated(self.episodes.open().chain(self.episodes.ended()), config, now)
    }

    /// Forgets the findings that have ended, since the spool has them. Returns the rest, to be saved.
    pub fn mark_reported(&mut self) -> Episodes {
        self.has_news = false;
        self.episodes.forget_ended();
        self.episodes.clone()
    }

    /// Leaves the news to the next regular flush.
    pub fn postpone_news(&mut self) {
        self.has_news = false;
    }
}

/// Returns the findings in order, each with what the configuration says of it, such as whether it is accepted.
fn rated<'a>(findings: impl Iterator<Item = &'a Finding>, config: &Config, now: Timestamp) -> Vec<Finding> {
    let mut findings: Vec<Finding> = findings.cloned().collect();
    for finding in &mut findings {
        finding.apply_config(config, now);
    }
    finding::sort(&mut findings);
    findings
}
