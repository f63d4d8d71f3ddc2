//! Batches that were set aside are booked after all, and only once.

use gpuledger::ledger::{Ledger, PreparedBatch, RebookCommand};
use gpuledger::store::DATABASE_FILE;
use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_model::usage::record::Measure;
use gpuledger_model::wire::delivery::{EncodedBatch, Outcome};

use crate::commands::TestFolder;
use crate::support::*;

fn send_at(ledger: &Ledger, batches: &[EncodedBatch], now: Timestamp) -> Vec<Outcome> {
    let mut prepared: Vec<_> = batches.iter().map(|batch| PreparedBatch::decode(batch.clone(), now).unwrap()).collect();
    ledger.ingest_isolating_failures(&mut prepared, now).unwrap().iter().map(|receipt| receipt.outcome).collect()
}

#[test]
fn misdated_usage_is_booked_when_its_dates_have_passed_and_is_a_correction_after_a_close() {
    let config = format!("{LENIENT}{}", flat_rate("1"));
    let ledger = ledger_with([exclusive("H100", "a", "2026-10-10 11:00", 60)]);
    close(&ledger, "2026-10", &config);
    let batch = [encoded_batch(1, 2, [exclusive("H100", "a", "2026-10-10 12:00", 60)])];
    let end = at("2026-10-10 13:00");
    assert_eq!(send_at(&ledger, &batch, end + -400 * DAY_MS), [Outcome::Invalid]);
    assert_eq!(send_at(&ledger, &batch, end), [Outcome::Duplicate]);

    let booked = |now| ledger.rebook_due(now).unwrap().batches;
    assert_eq!([end + -DAY_MS, end + -1, end, end].map(booked), [0, 0, 1, 0]);
    assert_eq!(corrections(&ledger, "2026-11", &config), ["a 2026-10 late_usage 1 1.00"]);
    let verification = ledger.verify().unwrap();
    assert!(verification.faults.is_empty() && verification.set_aside.is_empty(), "{verification:?}");
}

#[test]
fn a_long_batch_is_kept_and_booked_whole() {
    let ledger = Ledger::in_memory().unwrap();
    let span = |gpu| exclusive(&format!("H100#{}", uuid::Uuid::new_v4()), &format!("u{gpu}"), "2026-10-10 12:00", 15);
    let batch = [encoded_batch(1, 1, (0..1_000).map(span))];
    assert!(batch[0].body.len() > 40_000);
    let end = at("2026-10-10 13:00");
    assert_eq!(send_at(&ledger, &batch, end + -400 * DAY_MS), [Outcome::Invalid]);
    assert_eq!(ledger.rebook_due(end).unwrap().batches, 1);
    assert_eq!(statement(&ledger, "2026-10", "").gpu_hours, 250.into());
}

#[test]
fn a_shift_off_the_quarter_hour_keeps_the_balance_and_crosses_a_months_end_exactly() {
    let ledger = Ledger::in_memory().unwrap();
    let span = measured(exclusive("H100", "a", "2040-11-01 00:00", 60), Measure::Energy, 1_000_003);
    send(&ledger, &[encoded_batch(1, 1, [span])]);
    let shift_ms = at("2040-11-01 00:00") - at("2026-10-31 23:54");
    let earlier_by = Some(std::time::Duration::from_millis(shift_ms as u64));
    ledger.rebook(&RebookCommand { earlier_by, ..RebookCommand::default() }, LATER).unwrap();
    assert_eq!(["2026-10", "2026-11"].map(|month| lines(&ledger, month, "")), [["a 0.1 unpriced"], ["a 0.9 unpriced"]]);
    assert_eq!(ledger.verify().unwrap().faults, [""; 0]);
}

#[test]
fn a_conflict_that_never_came_again_can_be_booked_and_is_never_shifted() {
    let ledger = ledger_with([exclusive("H100", "a", "2026-11-10 12:00", 60)]);
    send(&ledger, &[encoded_batch(1, 1, [exclusive("H100", "b", "2026-11-10 13:00", 60)])]);
    let shifted =
        RebookCommand { earlier_by: Some(std::time::Duration::from_secs(86_400)), ..RebookCommand::default() };
    assert_eq!(ledger.rebook(&shifted, LATER).unwrap().batches, 0);
    assert_eq!(ledger.rebook(&RebookCommand::default(), LATER).unwrap().gpu_ms, 3_600_000);
    assert_eq!(lines(&ledger, "2026-11", ""), ["a 1 unpriced", "b 1 unpriced"]);
}

#[test]
fn usage_that_fails_every_commit_holds_up_nobody_and_is_booked_once_the_ledger_is_fixed() {
    let with_energy = |device, start| measured(exclusive(device, "a", start, 6), Measure::Energy, 1_000);
    let folder = TestFolder::new("", [with_energy("H100#0", "2025-11-10 12:00")]);
    let set_energy = |value: i64| {
        let database = duckdb::Connection::open(folder.path(DATABASE_FILE)).unwrap();
        database.execute("UPDATE usage_day SET energy_mj = ? WHERE series_id = 1", [value]).unwrap();
    };
    set_energy(i64::MAX);
    let batches = [(1, "H100#0"), (2, "H100#1")]
        .map(|(spool, gpu)| encoded_batch(spool, 1, [with_energy(gpu, "2025-11-10 12:06")]));
    assert_eq!(send_at(&folder.open_ledger(), &batches, LATER), [Outcome::Invalid, Outcome::Stored]);

    set_energy(1_000);
    assert!(!folder.command("verify").output().unwrap().status.success());
    folder.assert_prints("set-aside book", "Booked 360.000 GPU-seconds from 1 batches");
    folder.assert_prints("verify", "The ledger balances: 3 records");
}

#[test]
fn more_batches_than_fit_in_memory_at_once_are_all_booked() {
    let ledger = Ledger::in_memory().unwrap();
    // Each has 8,192 quarter-hours, in about 2 MiB.
    let backlog =
        |node| encoded_batch(node, 1, [exclusive(&format!("H100#{node}"), "a", "2026-08-01 00:00", 8_192 * 15)]);
    let batches: Vec<_> = (1..=5).map(backlog).collect();
    assert!(batches.iter().map(|batch| batch.body.len()).sum::<usize>() > 8 << 20);
    send_at(&ledger, &batches, at("2020-01-01 00:00"));
    assert_eq!(ledger.set_aside().unwrap()[0].batches, 5);
    assert_eq!(ledger.rebook(&RebookCommand::default(), LATER).unwrap().gpu_ms, 5 * 8_192 * 900_000);
    assert!(ledger.set_aside().unwrap().is_empty());
}

#[test]
fn a_booked_batch_that_comes_again_under_a_wrong_clock_is_not_set_aside() {
    let ledger = Ledger::in_memory().unwrap();
    let batch = [encoded_batch(1, 1, [exclusive("H100", "a", "2026-10-10 12:00", 60)])];
    let end = at("2026-10-10 13:00");
    assert_eq!(send_at(&ledger, &batch, end), [Outcome::Stored]);
    assert_eq!(send_at(&ledger, &batch, end + -400 * DAY_MS), [Outcome::Duplicate]);
    assert!(ledger.set_aside().unwrap().is_empty());
}

#[test]
fn a_batch_that_cannot_be_booked_holds_up_no_other_that_was_set_aside() {
    let with_energy = |device, start| measured(exclusive(device, "a", start, 6), Measure::Energy, 1_000);
    let folder = TestFolder::new("", [with_energy("H100#0", "2025-11-10 12:00")]);
    let database = duckdb::Connection::open(folder.path(DATABASE_FILE)).unwrap();
    database.execute("UPDATE usage_day SET energy_mj = ? WHERE series_id = 1", [i64::MAX]).unwrap();
    drop(database);
    let batches = [1, 2, 3].map(|spool| {
        encoded_batch(spool, 1, [with_energy(["H100#0", "H100#1", "H100#2"][spool as usize - 1], "2025-11-10 12:06")])
    });
    let ledger = folder.open_ledger();
    assert_eq!(send_at(&ledger, &batches, at("2020-01-01 00:00")), [Outcome::Invalid; 3]);
    let booked = ledger.rebook_due(LATER).unwrap();
    assert_eq!((booked.batches, booked.gpu_ms, booked.failed), (2, 720_000, 1));
}
