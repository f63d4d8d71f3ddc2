//! A short run of the detectors' scorer, which holds them to the targets that so few days can show.

#[path = "../scorers/observer.rs"]
pub mod observer;
#[path = "../scorers/detectors/score.rs"]
mod score;
#[path = "../scorers/detectors/table.rs"]
mod table;
#[path = "../scorers/detectors/truth.rs"]
mod truth;
#[path = "../scorers/detectors/verdicts.rs"]
mod verdicts;

use gpuledger_simulator::contention::reference::{DataSplit, ReferenceData};

use self::score::{Method, Row, Scores};

#[test]
fn on_measured_pairs_the_detectors_are_precise_and_prompt_where_the_obvious_rule_is_not() {
    let data = ReferenceData::load(&crate::reference(""), DataSplit::Tuning).unwrap();
    let scores = Scores::simulate(&data, 0, 10.0);
    let report = table::markdown(&scores);

    let required = ["Precision", "Median delay", "`measured` findings without progress", "The right aggressor, 2"];
    let targets = table::targets(&scores);
    let is_met = |name: &&str| targets.iter().any(|target| target.name.starts_with(name) && target.met);
    assert!(required.iter().all(is_met), "{report}");

    let steady = scores.get(Row::Training, Method::WithProgress);
    let obvious = scores.get(Row::All, Method::ObviousRule);
    assert!(steady.episodes > 50 && 10 * steady.delays.len() >= 9 * steady.episodes as usize, "{report}");
    assert!(4 * obvious.false_findings > obvious.findings, "{report}");
}
