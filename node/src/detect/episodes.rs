//! Turns conditions, which come and go with each reading, into episodes with a start and an end.

use std::collections::BTreeMap;

use gpuledger_model::finding::{Finding, MOST_STANDING};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::report::MOST_ENDED_FINDINGS;
use serde::{Deserialize, Serialize};

/// Something that holds now.
pub struct Condition {
    /// Its `start` is since when, as far as that is known.
    pub finding: Finding,
    /// How long it must hold to be a finding.
    pub wait_ms: i64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Episodes {
    standing: BTreeMap<String, Standing>,
    /// Those that have yet to be spooled.
    ended: Vec<Finding>,
    #[serde(skip)]
    waiting: BTreeMap<String, Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Standing {
    finding: Finding,
    last_held: Timestamp,
    /// Not saved, so that after a restart the condition has its full time to be seen again.
    #[serde(skip)]
    missed_since: Option<Timestamp>,
}

impl Episodes {
    /// An episode ends, at the last time that it held, once it has not for `clear_ms`. Returns those that were raised.
    pub fn update(&mut self, conditions: Vec<Condition>, now: Timestamp, clear_ms: i64) -> Vec<Finding> {
        self.standing.values_mut().for_each(|own| own.missed_since = own.missed_since.or(Some(now)));
        let (waited, mut raised) = (std::mem::take(&mut self.waiting), Vec::new());
        for Condition { mut finding, wait_ms } in conditions {
            let (id, standing) = (finding.id.clone(), self.standing.get(&finding.id));
            let waiting_since = waited.get(&id).map_or(finding.start, |&since| since.min(finding.start));
            finding.start = standing.map_or(waiting_since, |own| own.finding.start);
            if standing.is_none() {
                if now - finding.start < wait_ms || self.standing.len() >= MOST_STANDING {
                    self.waiting.insert(id, finding.start);
                    continue;
                }
                raised.push(finding.clone());
            }
            self.standing.insert(id, Standing { finding, last_held: now, missed_since: None });
        }
        let over = |_: &String, own: &mut Standing| own.missed_since.is_some_and(|since| now - since >= clear_ms);
        let ended =
            self.standing.extract_if(.., over).map(|(_, own)| Finding { end: Some(own.last_held), ..own.finding });
        self.ended.extend(ended);
        self.ended.drain(..self.ended.len().saturating_sub(MOST_ENDED_FINDINGS));
        raised
    }

    /// For an episode whose detector keeps its own time.
    pub fn close(&mut self, finding: Finding) {
        let start = self.standing.remove(&finding.id).map_or(finding.start, |own| own.finding.start);
        self.ended.push(Finding { start, ..finding });
    }

    /// No baseline outlasts a restart, so what is found of a slowed workload afterwards is another episode.
    pub fn end_harms(&mut self) {
        let harms = self.standing.extract_if(.., |_, own| own.finding.harm.is_some());
        self.ended.extend(harms.map(|(_, own)| Finding { end: Some(own.last_held), ..own.finding }));
    }

    pub fn standing(&self) -> impl Iterator<Item = &Finding> {
        self.standing.values().map(|own| &own.finding)
    }

    pub fn ended(&self) -> &[Finding] {
        &self.ended
    }

    pub fn forget_ended(&mut self) {
        self.ended.clear();
    }
}

#[cfg(test)]
mod tests {
    use gpuledger_model::finding::{Kind, Place};

    use super::*;

    /// The standing episode's start after a look at second `at`, with 10 s to be raised and 30 s to clear.
    fn look(episodes: &mut Episodes, at: i64, holds: bool) -> Option<i64> {
        let finding = Finding::new(Kind::SharedHost, Place::default(), "", String::new(), Timestamp(at * 1_000));
        let conditions = holds.then_some(Condition { finding, wait_ms: 10_000 }).into_iter().collect();
        episodes.update(conditions, Timestamp(at * 1_000), 30_000);
        episodes.standing().next().map(|finding| finding.start.0 / 1_000)
    }

    #[test]
    fn a_restart_ends_an_episode_of_harm_and_no_other() {
        let harm = r#"{"victim": "a", "resource": "sm", "evidence": "measured",
                       "seat": {"model": "H100", "slice": SLICE, "sharing": "mps"}}"#;
        let harm =
            harm.replace("SLICE", &serde_json::json!(gpuledger_model::usage::record::Slice::whole()).to_string());
        let finding = |kind| Finding::new(kind, Place::default(), "", String::new(), Timestamp(0));
        let slowed = Finding { harm: Some(serde_json::from_str(&harm).unwrap()), ..finding(Kind::Contention) };
        let mut episodes = Episodes::default();
        episodes.update(
            [slowed, finding(Kind::SharedHost)].map(|finding| Condition { finding, wait_ms: 0 }).into(),
            Timestamp(9),
            1,
        );
        episodes.end_harms();
        assert_eq!(
            Vec::from_iter(episodes.ended().iter().map(|own| (&*own.kind, own.end))),
            [("contention", Some(Timestamp(9)))]
        );
        assert_eq!(episodes.standing().count(), 1);
    }

    #[test]
    fn a_blip_raises_nothing_and_a_short_break_ends_nothing() {
        let mut episodes = Episodes::default();
        let looks = [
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
        let starts = looks.map(|(at, holds)| look(&mut episodes, at, holds));
        assert_eq!(starts, [None, None, None, None, None, Some(11), Some(11), Some(11), Some(11)]);
        assert_eq!([53, 83].map(|at| look(&mut episodes, at, false)), [Some(11), None]);
        assert_eq!(episodes.ended().iter().map(|own| own.end).collect::<Vec<_>>(), [Some(Timestamp(52_000))]);
    }

    #[test]
    fn an_episode_outlasts_a_restart() {
        let mut episodes = Episodes::default();
        assert_eq!([0, 10].map(|at| look(&mut episodes, at, true)), [None, Some(0)]);
        let mut episodes: Episodes = serde_json::from_value(serde_json::json!(episodes)).unwrap();
        assert_eq!([(600, false), (601, true)].map(|(at, holds)| look(&mut episodes, at, holds)), [Some(0); 2]);
    }
}
