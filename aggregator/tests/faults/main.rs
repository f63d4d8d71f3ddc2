//! Runs the first seeds of the fault simulation, and shows that its auditor can fail.
//! See `docs/development/testing.md`.

#![allow(clippy::unwrap_used)]

mod simulation;

use simulation::auditor::{LedgerContents, Row};
use simulation::{Fault, SeedResult};
use strum::VariantArray;

#[test]
fn no_gpu_second_is_lost_or_doubled_under_any_fault() {
    let injected = simulation::check(50..100);
    if std::env::var_os(simulation::SEEDS_VARIABLE).is_none() {
        assert_eq!(injected.into_keys().collect::<Vec<_>>(), Fault::VARIANTS);
    }
}

#[test]
fn a_clock_step_doubles_nothing_after_a_stale_checkpoint_and_a_damaged_last_batch() {
    for seed in [9_414, 9_739] {
        assert_eq!(simulation::run(seed..seed + 1)[0].violations(), [""; 0], "seed {seed}");
    }
}

#[test]
fn a_seed_replays_alone_as_it_ran_among_others_and_the_auditor_sees_what_is_planted_in_it() {
    let among = simulation::run(50..54);
    let alone = simulation::run(52..53);
    let SeedResult { events, contents, .. } = &among[2];
    let again = &alone[0];
    assert_eq!((events, &contents.rows), (&again.events, &again.contents.rows));
    assert_eq!(again.violations(), [""; 0]);

    fn last_tick(contents: &LedgerContents) -> Row {
        contents.rows.iter().rfind(|row| row.workload.starts_with("tick/") && row.basis == "measured").unwrap().clone()
    }
    /// Plants one error in the ledger's contents.
    type Plant = fn(&mut LedgerContents);
    let plants: [(Plant, &str); 6] = [
        (
            |contents| {
                let lost = last_tick(contents);
                contents.rows.retain(|row| (row.gpu, row.start_ms) != (lost.gpu, lost.start_ms));
            },
            "is lost",
        ),
        (
            |contents| {
                let tick = last_tick(contents);
                let hour = 3_600_000;
                let span = contents.rows.iter().filter(|row| (row.gpu, row.start_ms) == (tick.gpu, tick.start_ms));
                let later = |row: &Row| Row { start_ms: row.start_ms + hour, end_ms: row.end_ms + hour, ..row.clone() };
                let again: Vec<_> = span.map(later).collect();
                contents.rows.extend(again);
            },
            "is counted twice",
        ),
        (|contents| contents.rows[0].part_ms += 1, "does not balance"),
        (
            |contents| {
                for bill in contents.billed.values_mut() {
                    bill.cost += 1.0;
                }
            },
            "is billed",
        ),
        (|contents| contents.unobserved_hours -= 0.01, "unobserved"),
        (
            |contents| {
                for row in &mut contents.rows {
                    row.tenant.clear();
                }
            },
            "belongs to",
        ),
    ];
    for (plant, expected) in plants {
        let mut contents = again.contents.clone();
        plant(&mut contents);
        let violations = again.journal.audit(&contents);
        assert!(violations.iter().any(|violation| violation.contains(expected)), "{expected}: {violations:#?}");
    }
}
