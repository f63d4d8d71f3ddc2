//! What a close refuses, what it freezes, and what `verify` then notices.

use gpuledger::ledger::Closing;
use gpuledger::store::DATABASE_FILE;
use gpuledger_model::usage::record::Holder;

use crate::commands::Books;
use crate::support::*;

const MONTH_MINUTES: i64 = 30 * 24 * 60;

#[test]
fn half_a_percent_of_unknown_time_is_tolerated_and_listed_and_a_minute_more_is_not() {
    let month = |blind| {
        ledger([unheld("H100", Holder::Unobserved, "2025-11-01 00:00", blind), {
            let mut rest = exclusive("H100", "a", "2025-11-01 00:00", MONTH_MINUTES);
            rest.split_off(rest.start + blind * MINUTE)
        }])
    };
    let closed = close(&month(216), "2025-11", &flat_rate("1")).closed.unwrap();
    assert_eq!(closed.tolerated, ["east/n1: 0 GPU-hours unattributed, 3.6 unobserved"]);

    let store = month(217);
    let Closing::Refused { objections, gaps, .. } = try_close(&store, "2025-11", "", None) else { panic!("it closed") };
    assert!(
        objections[0].contains("of H100 are unpriced") && objections[1].contains("0.5023% of capacity"),
        "{objections:?}"
    );
    assert_eq!((objections.len(), gaps.len(), statement(&store, "2025-11", "").closed), (2, 1, None));

    try_close(&store, "2025-11", &flat_rate("1"), Some("the node was being repaired"));
    let closed = statement(&store, "2025-11", "").closed.unwrap();
    assert_eq!((closed.override_reason.as_deref(), closed.overridden.len()), (Some("the node was being repaired"), 1));
}

#[test]
fn a_closed_month_is_the_same_whatever_the_configuration_later_says() {
    let config = format!("{LENIENT}{}{}", tenant("a", "cost_centre = '1'"), flat_rate("2"));
    let books = Books::new(&config, [exclusive("H100", "a", "2025-10-31 12:00", 24 * 60)]);
    books.refuses("close --month 2099-01 --override :: in a hurry", "before it has ended");
    books.refuses("close --month 2025-10 --override ::  ", "a reason has 1 to");
    books.says("close --month 2025-10 --dry-run", "would close: 24.00 USD");
    assert_eq!(books.json("report --month 2025-10")["status"], "open");
    books.says("close --month 2025-10", "2025-10 is closed: 24.00 USD");

    let forms = || {
        ["json", "csv", "html", "focus", "table"]
            .map(|form| books.run(&format!("report --month 2025-10 --format {form}")))
    };
    let before = forms();
    books.write(
        "c.toml",
        &format!("timezone = 'Asia/Tokyo'\n[[tenant]]\nname = 'b'\nmatch = [{{ user = 'a' }}]\n{}", flat_rate("5")),
    );
    assert_eq!(forms(), before);
    assert!(before[0].contains("\"status\": \"closed\""));
    books.says("close --month 2025-10", "was closed already");
    // November begins where October was closed, and not nine hours earlier in Tokyo.
    assert_eq!(
        lines(&books.store(), "2025-11", &std::fs::read_to_string(books.path("c.toml")).unwrap()),
        ["b 12 60.00"]
    );
    assert_eq!(books.json("report --month 2025-11")["corrections_total"], "0.00");
}

#[test]
fn verify_notices_each_way_of_changing_a_closed_month() {
    let books =
        Books::new(&(LENIENT.to_owned() + &flat_rate("2")), [exclusive("H100", "a", "2025-10-31 12:00", 24 * 60)]);
    let [october, november] = ["2025-10", "2025-11"].map(|month| {
        books.run(&format!("close --month {month}"));
        books.json(&format!("report --month {month}"))["closed"].clone()
    });
    assert_eq!(november["previous_hash"], october["hash"]);
    books.says("verify", november["hash"].as_str().unwrap());

    let (path, sound) = (books.path(DATABASE_FILE), std::fs::read(books.path(DATABASE_FILE)).unwrap());
    for (damage, fault) in [
        (
            "UPDATE closed_month SET statement = replace(statement, '24.00', '14.00') WHERE link = 1",
            "2025-10 does not match its hash",
        ),
        (
            "UPDATE closed_month SET config = replace(config, '2', '3') WHERE link = 2",
            "2025-11 does not match its hash",
        ),
        ("UPDATE closed_month SET hash = 'f' WHERE link = 1", "2025-11 does not follow"),
        ("UPDATE closed_month SET end_ms = end_ms - 900000 WHERE link = 2", "2025-11 has had its dates changed"),
        ("UPDATE closed_detail SET workload = 'other'", "has had the detail of its lines changed"),
        ("DELETE FROM closed_month WHERE link = 1", "2025-11 does not follow"),
        ("DELETE FROM closed_month WHERE link = 2", "2025-11 has been removed"),
    ] {
        duckdb::Connection::open(&path).unwrap().execute_batch(damage).unwrap();
        let output = books.command("verify").output().unwrap();
        assert!(!output.status.success() && String::from_utf8(output.stdout).unwrap().contains(fault), "{damage}");
        std::fs::write(&path, &sound).unwrap();
    }
}
