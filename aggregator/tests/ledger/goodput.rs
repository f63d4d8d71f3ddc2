//! Goodput, from nodes' tallies to the reports.

use gpuledger_model::units::Parts;
use gpuledger_model::usage::goodput::Count::{self, *};
use gpuledger_model::usage::goodput::Outcome::{self, *};
use gpuledger_model::usage::goodput::{GoodputEntry, LaunchState, Tally};
use gpuledger_model::wire;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::workload::WorkloadKind;

use crate::commands::TestFolder;
use crate::support::*;

const NOON: &str = "2025-10-10 12:00";

fn entry(user: &str, minutes: &[(Outcome, u64)], counts: &[(Count, f64)]) -> GoodputEntry {
    let held = |minutes: u64| minutes * MINUTE as u64 * Parts::DEVICE.0;
    let outcomes = minutes.iter().map(|&(outcome, length)| (outcome, held(length))).collect();
    let counts = counts.iter().copied().collect();
    let tally = Tally { watched: held(5), resident: held(4), outcomes, counts, ..Tally::default() };
    GoodputEntry { quarter: at(NOON), kind: WorkloadKind::User, id: user.into(), tally }
}

#[test]
fn tallies_count_once_and_give_what_is_worked_out_by_hand_both_before_and_after_the_close() {
    let folder = TestFolder::new(&format!("{LENIENT}{}", flat_rate("60")), [exclusive("T4", "mute", NOON, 10)]);
    // Two batches of five minutes, and then the second again from another exporter. A minute costs 1.
    for (spool, start) in [(1, NOON), (2, "2025-10-10 12:05"), (3, "2025-10-10 12:05")] {
        let served =
            [(Requests, 100.0), (Tokens, 1e6), (JudgedRequests, 100.0), (GoodRequests, 75.0), (GoodTokens, 5e5)];
        let goodput = vec![
            entry("train", &[(Productive, 2), (Checkpoint, 1), (Contention, 1)], &[(Steps, 200.0)]),
            entry("serve", &[(Productive, 3), (Late, 1), (Idle, 1)], &served),
        ];
        let spans = ["train", "serve"].map(|name| exclusive(&format!("H100#{name}"), name, start, 5));
        let mut batch = encoded_batch(spool, 1, []);
        let report = NodeReport { goodput, ..crate::fleet::report("n1", 0) };
        batch.body = wire::encode(&origin(), &spans, Some(&report)).unwrap();
        send(&folder.open_ledger(), &[batch.clone(), batch]);
    }
    for round in 0..2 {
        for (report, columns, expected) in [
            (
                "goodput --set by=workload",
                "workload resident_percent productive_percent productive_unknown_gpu_hours cost_per_productive_gpu_hour",
                vec![
                    "mute null null 0.166667 null",
                    "serve 80.0 60.0 0.000000 100.0000",
                    "train 80.0 50.0 0.033333 120.0000",
                ],
            ),
            (
                "training_goodput",
                "workload productive_percent checkpoint_percent contention_percent steps cost_per_step",
                vec!["train 50.0 25.0 25.0 400 0.020000000"],
            ),
            (
                "serving_goodput",
                "workload requests requests_within_target_percent cost_per_million_tokens cost_per_million_tokens_within_target",
                vec!["serve 200 75.00 5.0000 10.0000"],
            ),
        ] {
            assert_eq!(folder.rows(&format!("{report} --month 2025-10"), columns), expected, "{report}");
        }
        if round == 0 {
            folder.run("close --month 2025-10");
        }
    }
}

#[test]
fn launch_states_reach_the_reports_and_leave_the_productive_share_unknown() {
    let folder = TestFolder::new(&format!("{LENIENT}{}", flat_rate("60")), [exclusive("T4", "mute", NOON, 10)]);
    for (spool, start) in [(1, NOON), (2, "2025-10-10 12:05")] {
        let mut goodput = vec![entry("plain", &[], &[]), entry("train", &[(Productive, 4)], &[(Steps, 1.0)])];
        for entry in &mut goodput {
            let minutes = [(LaunchState::Launching, 2), (LaunchState::Idle, 1), (LaunchState::Paced, 1)];
            entry.tally.launch_states =
                minutes.map(|(state, length)| (state, length * MINUTE as u64 * Parts::DEVICE.0)).into();
        }
        let spans = ["plain", "train"].map(|name| exclusive(&format!("H100#{name}"), name, start, 5));
        let mut batch = encoded_batch(spool, 1, []);
        let report = NodeReport { goodput, ..crate::fleet::report("n1", 0) };
        batch.body = wire::encode(&origin(), &spans, Some(&report)).unwrap();
        send(&folder.open_ledger(), &[batch]);
    }

    let levels = "workload resident_percent launching_percent launching_unknown_gpu_hours productive_percent";
    assert_eq!(
        folder.rows("goodput --set by=workload --month 2025-10", levels),
        ["mute null null 0.166667 null", "plain 80.0 50.0 0.033333 null", "train 80.0 null 0.166667 100.0"]
    );
    let states =
        "workload launching_percent idle_percent paced_percent stall_percent cost_per_launching_gpu_hour basis";
    assert_eq!(folder.rows("launch_goodput --month 2025-10", states), ["plain 50.0 25.0 25.0 0.0 120.0000 reported"]);
}
