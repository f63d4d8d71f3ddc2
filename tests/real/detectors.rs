//! A short run of the judge, which holds the detectors to the targets that so few days can show.

#[path = "../judge/score.rs"]
mod score;
#[path = "../judge/sight.rs"]
pub mod sight;
#[path = "../judge/table.rs"]
mod table;
#[path = "../judge/watch.rs"]
mod watch;

use gpuledger_simulator::contention::measured::{Half, Measured};

use self::score::{Method, Row, Scores};

#[test]
fn on_measured_pairs_the_detectors_are_precise_and_prompt_where_the_obvious_rule_is_not() {
    let scores = Scores::over(&Measured::load(&crate::reference(""), Half::Tuning).unwrap(), 0, 10.0);
    let report = table::markdown(&scores);
    let held = ["Precision", "Median delay", "`measured` findings without progress", "The right aggressor, 2"];
    let targets = table::targets(&scores);
    assert!(held.iter().all(|name| targets.iter().any(|own| own.name.starts_with(name) && own.met)), "{report}");
    let (steady, obvious) =
        (scores.get(Row::Training, Method::WithProgress), scores.get(Row::All, Method::ObviousRule));
    assert!(steady.episodes > 50 && 10 * steady.delays.len() >= 9 * steady.episodes as usize, "{report}");
    assert!(4 * obvious.false_findings > obvious.findings, "{report}");
}
