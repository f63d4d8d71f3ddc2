//! Moving a closed month's cost to another cost centre.

use super::journal::{journal, postings};
use super::splits::centres;
use super::*;
use crate::support::flat_rate;

const MOVE: &str = "move-cost --month 2025-10 --tenant maple";

/// Closes an October in which `maple` has put 60.00 on `a` and 40.00 on `b`.
fn closed_october(more_terms: &str) -> TestFolder {
    let terms = "[[tenant]]\nname = 'maple'\nparent = 'research'\n\
        [[funding]]\ntenant = 'maple'\nshares = { a = 60, b = 40 }\n";
    let jobs = ["maple,2025-10-10,25h,T4", "maple,2025-10-20,75h,T4"];
    let folder = with_jobs(&format!("{terms}{}{more_terms}", flat_rate("1")), &jobs);
    folder.assert_fails(&format!("{MOVE} --to c --reason early"), "2025-10 is open");
    folder.run("close --month 2025-10");
    folder
}

#[test]
fn a_move_is_a_pair_of_corrections_that_changes_no_total() {
    let folder = closed_october("");
    let october = folder.json("report --month 2025-10");
    folder.run(&format!("{MOVE} --from a --to c --amount 10.50 --reason miscoded"));
    folder.assert_prints(&format!("{MOVE} --from a --to c --amount 10.50 --reason miscoded"), "had it already");
    folder.run(&format!("{MOVE} --from b --to c --reason merged"));

    assert_eq!(folder.json("report --month 2025-10"), october);
    assert_eq!(total(&folder, "2025-11"), "0.00");
    assert_eq!(centres(&folder, "2025-11"), ["a -10.50", "b -40.00", "c 50.50"]);
    let expected = ["GPU expense a 0.00 10.50", "GPU expense b 0.00 40.00", "GPU expense c 50.50 0.00"];
    assert_eq!(postings(&journal(&folder, "2025-11")), expected);

    folder.run("close --month 2025-11");
    assert_eq!(postings(&journal(&folder, "2025-11")), expected);
    assert!(carried(&folder, "2025-12").is_empty());
    folder.assert_fails(&format!("{MOVE} --from b --to a --reason again"), "nothing to move from \"b\"");
    folder.run("verify");
}

#[test]
fn a_move_that_is_unclear_or_too_large_is_refused_with_what_there_is() {
    let folder = closed_october("");
    for (arguments, cause) in [
        ("--to c", "60.00 USD on \"a\" and 40.00 USD on \"b\"; choose one with --from"),
        ("--from a --to c --amount 60.01", "more than there is to move"),
        ("--from a --to c --amount -1", "cannot be negative"),
        ("--from a --to c --amount 0.001", "decimal places"),
        ("--from a --to a", "already"),
        ("--from x --to c", "nothing to move"),
    ] {
        folder.assert_fails(&format!("{MOVE} --reason why {arguments}"), cause);
    }
    folder.assert_fails("move-cost --month 2025-10 --tenant birch --to c --reason why", "has no cost");
    assert!(carried(&folder, "2025-11").is_empty());
}

#[test]
fn a_move_can_be_undone_until_it_is_billed_or_moved_on() {
    let folder = closed_october("");
    let enter = |arguments: &str| folder.run(&format!("{MOVE} {arguments}")).split(' ').next().unwrap().to_owned();
    let first = enter("--from a --to c --reason first");
    let second = enter("--from c --to d --reason second");
    assert_eq!(centres(&folder, "2025-11"), ["a -60.00", "c 0.00", "d 60.00"]);

    folder.assert_fails(&format!("amendments undo {first}"), "undo that first");
    folder.run(&format!("amendments undo {second}"));
    folder.run("close --month 2025-11");
    assert_eq!(centres(&folder, "2025-11"), ["a -60.00", "c 60.00"]);
    folder.assert_fails(&format!("amendments undo {first}"), "2025-11");
}

#[test]
fn each_department_of_a_team_that_moved_sees_its_own_part_of_a_move() {
    let folder = closed_october("[[parent]]\ntenant = 'maple'\nparent = 'product'\nfrom = 2025-10-16\n");
    folder.run(&format!("{MOVE} --from a --to c --amount 20 --reason miscoded"));
    assert_eq!(centres(&folder, "2025-11 --tenant research"), ["a -5.00", "c 5.00"]);
    assert_eq!(centres(&folder, "2025-11 --tenant product"), ["a -15.00", "c 15.00"]);
}

#[test]
fn a_move_in_a_former_currency_is_exchanged_or_keeps_the_month_from_closing() {
    let folder = closed_october("");
    folder.run(&format!("{MOVE} --from a --to c --amount 10 --reason miscoded"));
    let in_yen = format!("currency = 'JPY'\n{}", flat_rate("100"));
    folder.write("c.toml", &in_yen);
    folder.assert_fails("close --month 2025-11", "exchange_rates");

    folder.write("c.toml", &format!("{in_yen}[billing]\nexchange_rates = {{ USD = 150 }}\n"));
    assert_eq!(centres(&folder, "2025-11"), ["a -1500", "c 1500"]);
}
