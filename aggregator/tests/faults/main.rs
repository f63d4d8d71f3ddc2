//! The first seeds of the fault simulation, and proof that its auditor can fail. See `docs/development/testing.md`.

#![allow(clippy::unwrap_used)]

mod simulation;

use simulation::auditor::{Books, Row};
use simulation::{Fault, Finished};
use strum::VariantArray;

#[test]
fn no_gpu_second_is_lost_or_doubled_under_any_fault() {
    let struck = simulation::check(50..100);
    if std::env::var_os(simulation::SEEDS_VARIABLE).is_none() {
        assert_eq!(Vec::from_iter(struck.into_keys()), Fault::VARIANTS);
    }
}

#[test]
fn a_clock_step_doubles_nothing_after_a_stale_checkpoint_and_a_damaged_last_batch() {
    for seed in [9_414, 9_739] {
        assert_eq!(simulation::run(seed..seed + 1)[0].objections(), [""; 0], "seed {seed}");
    }
}

#[test]
fn a_seed_replays_alone_as_it_ran_among_others_and_the_auditor_sees_what_is_planted_in_it() {
    let (among, alone) = (simulation::run(50..54), simulation::run(52..53));
    let [Finished { story, books, .. }, again] = [&among[2], &alone[0]];
    assert_eq!((story, &books.rows), (&again.story, &again.books.rows));
    assert_eq!(again.objections(), [""; 0]);

    fn last_tick(books: &Books) -> Row {
        books.rows.iter().rfind(|row| row.workload.starts_with("tick/") && row.basis == "measured").unwrap().clone()
    }
    type Plant = fn(&mut Books);
    let plants: [(Plant, &str); 6] = [
        (
            |books| {
                let lost = last_tick(books);
                books.rows.retain(|row| (row.gpu, row.start_ms) != (lost.gpu, lost.start_ms));
            },
            "is lost",
        ),
        (
            |books| {
                let (own, hour) = (last_tick(books), 3_600_000);
                let span = books.rows.iter().filter(|row| (row.gpu, row.start_ms) == (own.gpu, own.start_ms));
                let later = |row: &Row| Row { start_ms: row.start_ms + hour, end_ms: row.end_ms + hour, ..row.clone() };
                let again = Vec::from_iter(span.map(later));
                books.rows.extend(again);
            },
            "is counted twice",
        ),
        (|books| books.rows[0].part_ms += 1, "does not balance"),
        (|books| books.billed.values_mut().for_each(|bill| bill.cost += 1.0), "is billed"),
        (|books| books.unobserved_hours -= 0.01, "unobserved"),
        (|books| books.rows.iter_mut().for_each(|row| row.tenant.clear()), "belongs to"),
    ];
    for (plant, expected) in plants {
        let mut books = again.books.clone();
        plant(&mut books);
        let objections = again.journal.audit(&books);
        assert!(objections.iter().any(|own| own.contains(expected)), "{expected}: {objections:#?}");
    }
}
