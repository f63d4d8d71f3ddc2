//! A short run of the control loop's scorer.

#[path = "../scorers/control/day.rs"]
mod day;
#[path = "../scorers/control/score.rs"]
mod score;

use gpuledger_simulator::contention::reference::{DataSplit, ReferenceData};

use crate::detectors::observer;

#[test]
fn on_measured_pairs_the_loop_resolves_the_measured_harm_that_a_cap_can_and_serves_the_victim_best() {
    let data = ReferenceData::load(&crate::reference(""), DataSplit::Tuning).unwrap();
    let scores = score::Scores::simulate(&data, 0, 30);
    let [_, share_of_measured] = scores.resolved_shares();
    assert!(scores.fixable >= 10 && share_of_measured >= 0.9 && scores.victim_does_best(), "{}", scores.markdown());
}
