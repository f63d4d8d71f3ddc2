//! Turns conditions, which come and go with each reading, into episodes with a start and an end.

use std::collections::BTreeMap;

use gpuledger_model::finding::{Finding, MAX_OPEN_FINDINGS};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::MAX_ENDED_FINDINGS;
use serde::{Deserialize, Serialize};

/// Something that holds now, and becomes a finding if it lasts.
pub struct Condition {
    /// The finding's `start` is since when the condition has held, as far as that is known.
    pub finding: Finding,
    /// For how long the condition must hold to be a finding.
    pub wait_ms: i64,
}

/// The node's open findings, and the ended ones that have yet to be spooled. It is saved in a state file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Episodes {
    /// The open findings by id.
    #[serde(rename = "standing")]
    open: BTreeMap<String, OpenEpisode>,
    ended: Vec<Finding>,
    /// Since when each condition that is no finding yet has held.
    #[serde(skip)]
    waiting: BTreeMap<String, Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct OpenEpisode {
    finding: Finding,
    last_held: Timestamp,
    /// This is not saved, so that after a restart the condition has its full time to be seen again.
    #[serde(skip)]
    missed_since: Option<Timestamp>,
}

impl OpenEpisode {
    fn into_ended(self) -> Finding {
        Finding { end: Some(self.last_held), ..self.finding }
    }
}

impl Episodes {
    /// Takes in all the conditions that hold now, and returns the findings that they raise. An episode that has not
    /// held for `clear_ms` ends, as of the last time that it did.
    pub fn update(&mut self, conditions: Vec<Condition>, now: Timestamp, clear_ms: i64) -> Vec<Finding> {
        for episode in self.open.values_mut() {
            episode.missed_since.get_or_insert(now);
        }

        let was_waiting = std::mem::take(&mut self.waiting);
        let mut raised = Vec::new();
        for Condition { mut finding, wait_ms } in conditions {
            let id = finding.id.clone();
            if let Some(episode) = self.open.get(&id) {
                finding.start = episode.finding.start;
            } else {
                if let Some(&since) = was_waiting.get(&id) {
                    finding.start = since.min(finding.start);
                }
                if now - finding.start < wait_ms || self.open.len() >= MAX_OPEN_FINDINGS {
                    self.waiting.insert(id, finding.start);
                    continue;
                }
                raised.push(finding.clone());
            }
            self.open.insert(id, OpenEpisode { finding, last_held: now, missed_since: None });
        }

        let cleared =
            self.open.extract_if(.., |_, episode| episode.missed_since.is_some_and(|since| now - since >= clear_ms));
        self.ended.extend(cleared.map(|(_, episode)| episode.into_ended()));
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED_FINDINGS));
        raised
    }

    /// Ends an episode whose detector decides for itself when it ends.
    pub fn close(&mut self, finding: Finding) {
        let start = self.open.remove(&finding.id).map_or(finding.start, |episode| episode.finding.start);
        self.ended.push(Finding { start, ..finding });
    }

    /// Ends the episodes of slowed workloads. No baseline outlasts a restart, so a later slowdown is a new episode.
    pub fn end_slowdowns(&mut self) {
        let slowdowns = self.open.extract_if(.., |_, episode| episode.finding.impact.is_some());
        self.ended.extend(slowdowns.map(|(_, episode)| episode.into_ended()));
    }

    pub fn open(&self) -> impl Iterator<Item = &Finding> {
        self.open.values().map(|episode| &episode.finding)
    }

    /// Returns the findings that have ended and have yet to be spooled.
    pub fn ended(&self) -> &[Finding] {
        &self.ended
    }

    pub fn forget_ended(&mut self) {
        self.ended.clear();
    }
}

#[cfg(test)]
mod tests {
    use gpuledger_model::finding::{FindingLocation, Kind};

    use super::*;

    /// Updates the episodes at second `at`, and returns the start of the open one. It needs 10 s to be raised, and 30 s
    /// to clear.
    fn update_at(episodes: &mut Episodes, at: i64, holds: bool) -> Option<i64> {
        let finding =
            Finding::new(Kind::SharedHost, FindingLocation::default(), "", String::new(), Timestamp(at * 1_000));
        let conditions = holds.then_some(Condition { finding, wait_ms: 10_000 }).into_iter().collect();
        episodes.update(conditions, Timestamp(at * 1_000), 30_000);
        episodes.open().next().map(|finding| finding.start.0 / 1_000)
    }

    #[test]
    fn a_restart_ends_an_episode_of_slowdown_and_no_other() {
        let impact = r#"{"victim": "a", "resource": "sm", "evidence": "measured",
                       "seat": {"model": "H100", "slice": SLICE, "sharing": "mps"}}"#;
        let impact =
            impact.replace("SLICE", &serde_json::json!(gpuledger_model::usage::record::Slice::whole()).to_string());
        let finding = |kind| Finding::new(kind, FindingLocation::default(), "", String::new(), Timestamp(0));
        let slowed = Finding { impact: Some(serde_json::from_str(&impact).unwrap()), ..finding(Kind::Contention) };
        let mut episodes = Episodes::default();
        episodes.update(
            [slowed, finding(Kind::SharedHost)].map(|finding| Condition { finding, wait_ms: 0 }).into(),
            Timestamp(9),
            1,
        );
        episodes.end_slowdowns();
        assert_eq!(
            episodes.ended().iter().map(|finding| (&*finding.kind, finding.end)).collect::<Vec<_>>(),
            [("contention", Some(Timestamp(9)))]
        );
        assert_eq!(episodes.open().count(), 1);
    }

    #[test]
    fn a_blip_raises_nothing_and_a_short_break_ends_nothing() {
        let mut episodes = Episodes::default();
        let updates = [
            (0, true),
            (9, true),
            (10, false),
            (11, true),
            (20, true),
            (21, true),
            (22, false),
            (51, false),
            (52, true),
        ];
        let starts = updates.map(|(at, holds)| update_at(&mut episodes, at, holds));
        assert_eq!(starts, [None, None, None, None, None, Some(11), Some(11), Some(11), Some(11)]);
        assert_eq!([53, 83].map(|at| update_at(&mut episodes, at, false)), [Some(11), None]);
        assert_eq!(episodes.ended().iter().map(|finding| finding.end).collect::<Vec<_>>(), [Some(Timestamp(52_000))]);
    }

    #[test]
    fn an_episode_outlasts_a_restart() {
        let mut episodes = Episodes::default();
        assert_eq!([0, 10].map(|at| update_at(&mut episodes, at, true)), [None, Some(0)]);
        let mut episodes: Episodes = serde_json::from_value(serde_json::json!(episodes)).unwrap();
        assert_eq!([(600, false), (601, true)].map(|(at, holds)| update_at(&mut episodes, at, holds)), [Some(0); 2]);
    }
}
