//! `verify` fails on each way in which a ledger can be damaged.

use std::process::Command;

use gpuledger::ledger::Ledger;
use gpuledger::store::DATABASE_FILE;

use crate::support::*;

/// SQL that makes the ledger look as if its old records had been dropped.
const AGED: &str = "DELETE FROM usage; UPDATE aged SET until_ms = 1800057600000;";

/// Runs the SQL `damage` on a small ledger, and returns whether `verify` then passes, with its output.
fn verify_after(damage: &str) -> (bool, String) {
    let data = tempfile::tempdir().unwrap();
    send(&Ledger::open(data.path()).unwrap(), &[encoded_batch(1, 1, [exclusive("H100", "a", "2026-11-10 12:00", 30)])]);
    duckdb::Connection::open(data.path().join(DATABASE_FILE)).unwrap().execute_batch(damage).unwrap();
    let output =
        Command::new(env!("CARGO_BIN_EXE_gpuledger")).args(["verify", "--data"]).arg(data.path()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn an_intact_ledger_passes() {
    assert_eq!(
        verify_after("SELECT 1"),
        (true, "The ledger balances: 2 records of 1 GPUs, and 0 imported rows.\n".into())
    );
}

#[test]
fn each_kind_of_damage_fails_and_is_named() {
    let first = "start_ms = (SELECT min(start_ms) FROM usage)";
    for (damage, fault) in [
        (
            format!("UPDATE usage SET held_part_ms = held_part_ms + 1 WHERE {first}"),
            "H100 from 2026-11-10T12:00:00Z: its records hold",
        ),
        (format!("UPDATE usage SET start_ms = start_ms + 1, end_ms = end_ms + 1 WHERE {first}"), "booked twice"),
        (format!("DELETE FROM usage WHERE {first}"), "cover 900000 of 1800000 ms"),
        ("UPDATE booked SET board_energy_mj = 5".into(), "0 of the board's 5 mJ"),
        ("DELETE FROM booked".into(), "never booked"),
        ("UPDATE usage_day SET held_part_ms = 1".into(), "a rollup differs"),
        ("INSERT INTO usage_quarter FROM usage_quarter".into(), "a rollup differs"),
        ("UPDATE cohort_quarter SET held_part_ms = 1".into(), "a rollup differs"),
        ("DELETE FROM cohort_day".into(), "a rollup differs"),
        ("DELETE FROM cohort_workload".into(), "a cohort that the ledger lacks"),
        (format!("{AGED} UPDATE booked SET end_ms = end_ms + 1"), "differs from its booked time by -5040000"),
        (format!("{AGED} UPDATE booked SET board_energy_mj = 5"), "differ from its board by -5 mJ"),
        (format!("{AGED} UPDATE usage_quarter SET held_part_ms = 1"), "a rollup differs"),
        ("DELETE FROM workload".into(), "a workload that the ledger lacks"),
        (
            "INSERT INTO imported_usage (import_id, id, cluster, tenant, workload, node, model, start_ms, end_ms, parts)
             SELECT 1, 'j7', '', 't', '', '', 'm', 0, 1, 1 FROM range(2)".into(),
            "the imported usage differs from the jobs that count",
        ),
        ("INSERT INTO migration VALUES (999)".into(), "schema version 999"),
    ] {
        let (passed, output) = verify_after(&damage);
        assert!(!passed && output.contains(fault), "{damage} gave: {output}");
    }
}
