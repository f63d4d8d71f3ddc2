//! A short run of the control loop's judge.

#[path = "../closed_loop/day.rs"]
mod day;
#[path = "../closed_loop/score.rs"]
mod score;

use gpuledger_simulator::contention::measured::{Half, Measured};

use crate::detectors::sight;

#[test]
fn on_measured_pairs_the_loop_mends_the_measured_harm_that_a_cap_can_and_serves_the_victim_best() {
    let scores = score::Scores::over(&Measured::load(&crate::reference(""), Half::Tuning).unwrap(), 0, 30);
    assert!(
        scores.mendable >= 10 && scores.mended_shares()[1] >= 0.9 && scores.victim_does_best(),
        "{}",
        scores.markdown()
    );
}
