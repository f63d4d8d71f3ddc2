//! Dry runs, and undoing an import.

use std::fs::File;

use gpuledger::store::DATABASE_FILE;

use super::hours;
use crate::commands::TestFolder;
use crate::support::*;

const FIELDS: &str = "--set tenant=a --set gpus=1 --set model=H100 --set start=2025-10-01";

#[test]
fn undoing_an_import_brings_back_what_it_replaced_and_keeps_what_a_later_one_shared() {
    let folder = TestFolder::new("", []);
    for (name, rows) in [("1", "7,1h\n,10h"), ("2", "7,2h"), ("3", ",10h\n,100h"), ("4", "7,3h")] {
        folder.write(name, &format!("id,duration\n{rows}\n"));
        folder.run(&format!("import {name} {FIELDS} --add"));
    }
    for (undone, left) in [(2, "a 113"), (4, "a 111"), (1, "a 110"), (3, "")] {
        folder.run(&format!("imports undo {undone}"));
        assert_eq!(hours(&folder, "2025-10"), left);
        folder.run("verify");
    }
    folder.assert_fails("imports undo 1", "there is no import 1");
}

#[test]
fn undoing_an_import_that_a_closed_month_billed_is_a_correction() {
    let folder = TestFolder::new(&flat_rate("1"), []);
    folder.write("jobs", "duration\n10h");
    folder.run(&format!("import jobs {FIELDS}"));
    folder.run("close --month 2025-10");
    let closed = folder.json("report --month 2025-10");
    folder.assert_prints("imports undo 1", "2025-10 is closed, so its change is a correction in 2025-11.");
    assert_eq!(folder.json("report --month 2025-10"), closed);
    assert_eq!(corrections(&folder.open_ledger(), "2025-11", ""), ["a 2025-10 withdrawn_usage -10 -10.00"]);
    folder.run("close --month 2025-11");
    folder.run("verify");
}

#[test]
fn a_dry_run_shows_the_change_by_month_and_billed_tenant_and_leaves_no_trace() {
    let folder = TestFolder::new("[[tenant]]\nname = 'vision'\nmatch = [{ imported_tenant = 'cv' }]", []);
    folder.write("jobs", "user,account,start,duration,gpus,model\nu1,cv,2025-10-31 20:00,10h,1,A10");
    folder.run("import jobs --map tenant=user");
    let audit = folder.json("audit");
    let table = |printed: String| -> Vec<String> {
        let rows = printed.lines().filter(|line| line.starts_with("2025-"));
        rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };

    let printed = folder.run("import jobs --map tenant=account --dry-run");
    assert!(printed.contains("would gain 0.000000") && !printed.contains("This is import"), "{printed}");
    assert_eq!(
        table(printed),
        ["2025-10 u1 -4.000", "2025-10 vision +4.000", "2025-11 u1 -6.000", "2025-11 vision +6.000"]
    );
    assert_eq!(table(folder.run("imports undo 1 --dry-run")), ["2025-10 u1 -4.000", "2025-11 u1 -6.000"]);

    assert_eq!((hours(&folder, "2025-11"), folder.json("audit")), ("u1 6".to_owned(), audit));
    folder.assert_prints("import jobs --map tenant=account", "This is import 2");
}

/// See `tests/fixtures/make-imports`. The hours are worked out from its files.
#[test]
fn imports_of_schema_8_are_recognised_and_can_be_undone() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/imports-8");
    let folder = TestFolder::new("", []);
    let mut packed = flate2::read::GzDecoder::new(File::open(format!("{fixture}/ledger.duckdb.gz")).unwrap());
    std::io::copy(&mut packed, &mut File::create(folder.path(DATABASE_FILE)).unwrap()).unwrap();

    for file in ["1.csv", "2.csv", "3.csv", "4.txt", "5.txt", "6.txt"] {
        folder.assert_prints(&format!("import :: {fixture}/{file}"), "0 added, 0 replaced");
    }
    assert_eq!(hours(&folder, "2025-10"), "named 1011, plain 200, slurm 110, spliced 43");
    for (undone, left) in [
        (9, "named 1011, plain 200, slurm 110, spliced 42"),
        (7, "named 1011, plain 200, slurm 110, spliced 192"),
        (8, "named 1011, plain 200, slurm 110"),
        (3, "named 12, plain 200, slurm 110"),
        (2, "named 11, plain 100, slurm 110"),
        (6, "named 11, plain 100, slurm 106"),
        (5, "named 11, plain 100, slurm 4"),
        (1, "slurm 4"),
    ] {
        folder.run("verify");
        folder.run(&format!("imports undo {undone}"));
        assert_eq!(hours(&folder, "2025-10"), left);
    }
}
