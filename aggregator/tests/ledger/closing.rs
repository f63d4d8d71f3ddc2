//! What a close refuses, what it freezes, and what `verify` then notices.

use gpuledger::ledger::CloseOutcome;
use gpuledger::store::DATABASE_FILE;
use gpuledger_model::usage::record::Holder;

use crate::commands::TestFolder;
use crate::support::*;

const MONTH_MINUTES: i64 = 30 * 24 * 60;

#[test]
fn half_a_percent_of_unknown_time_is_tolerated_and_listed_and_a_minute_more_is_not() {
    let month = |unobserved_minutes| {
        let unobserved = unheld("H100", Holder::Unobserved, "2025-11-01 00:00", unobserved_minutes);
        let mut whole_month = exclusive("H100", "a", "2025-11-01 00:00", MONTH_MINUTES);
        let rest = whole_month.split_off(whole_month.start + unobserved_minutes * MINUTE);
        ledger_with([unobserved, rest])
    };
    let closed = close(&month(216), "2025-11", &flat_rate("1")).closed.unwrap();
    assert_eq!(closed.tolerated, ["east/n1: 0 GPU-hours unattributed, 3.6 unobserved"]);

    let ledger = month(217);
    let CloseOutcome::Refused { objections, gaps, .. } = try_close(&ledger, "2025-11", "", None) else {
        panic!("it closed")
    };
    assert!(
        objections[0].contains("of H100 are unpriced") && objections[1].contains("0.5023% of capacity"),
        "{objections:?}"
    );
    assert_eq!((objections.len(), gaps.len(), statement(&ledger, "2025-11", "").closed), (2, 1, None));

    try_close(&ledger, "2025-11", &flat_rate("1"), Some("the node was being repaired"));
    let closed = statement(&ledger, "2025-11", "").closed.unwrap();
    assert_eq!((closed.override_reason.as_deref(), closed.overridden.len()), (Some("the node was being repaired"), 1));
}

#[test]
fn a_closed_month_is_the_same_whatever_the_configuration_later_says() {
    let config = format!("{LENIENT}{}{}", tenant("a", "cost_centre = '1'"), flat_rate("2"));
    let folder = TestFolder::new(&config, [exclusive("H100", "a", "2025-10-31 12:00", 24 * 60)]);
    folder.assert_fails("close --month 2099-01 --override :: in a hurry", "before it has ended");
    folder.assert_fails("close --month 2025-10 --override ::  ", "a reason has 1 to");
    folder.assert_prints("close --month 2025-10 --dry-run", "would close: 24.00 USD");
    assert_eq!(folder.json("report --month 2025-10")["status"], "open");
    folder.assert_prints("close --month 2025-10", "2025-10 is closed: 24.00 USD");

    let forms = || {
        ["json", "csv", "html", "focus", "table"]
            .map(|form| folder.run(&format!("report --month 2025-10 --format {form}")))
    };
    let before = forms();
    folder.write(
        "c.toml",
        &format!("timezone = 'Asia/Tokyo'\n[[tenant]]\nname = 'b'\nmatch = [{{ user = 'a' }}]\n{}", flat_rate("5")),
    );
    assert_eq!(forms(), before);
    assert!(before[0].contains("\"status\": \"closed\""));
    folder.assert_prints("close --month 2025-10", "was closed already");
    // November begins where October was closed, and not nine hours earlier in Tokyo.
    assert_eq!(
        lines(&folder.open_ledger(), "2025-11", &std::fs::read_to_string(folder.path("c.toml")).unwrap()),
        ["b 12 60.00"]
    );
    assert_eq!(folder.json("report --month 2025-11")["corrections_total"], "0.00");
}

#[test]
fn verify_notices_each_way_of_changing_a_closed_month() {
    let folder =
        TestFolder::new(&(LENIENT.to_owned() + &flat_rate("2")), [exclusive("H100", "a", "2025-10-31 12:00", 24 * 60)]);
    let [october, november] = ["2025-10", "2025-11"].map(|month| {
        folder.run(&format!("close --month {month}"));
        folder.json(&format!("report --month {month}"))["closed"].clone()
    });
    assert_eq!(november["previous_hash"], october["hash"]);
    folder.assert_prints("verify", november["hash"].as_str().unwrap());

    let path = folder.path(DATABASE_FILE);
    let intact = std::fs::read(folder.path(DATABASE_FILE)).unwrap();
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
        let output = folder.command("verify").output().unwrap();
        assert!(!output.status.success() && String::from_utf8(output.stdout).unwrap().contains(fault), "{damage}");
        std::fs::write(&path, &intact).unwrap();
    }
}
