//! Where a change to a closed month is billed.

use super::*;
use crate::support::*;

#[test]
fn changes_to_august_land_after_the_latest_closed_month_and_are_billed_once() {
    let folder = with_jobs(&flat_rate("1"), &["maple,2025-08-10,10h,T4", "birch,2025-09-10,4h,T4"]);
    folder.write("named.csv", "tenant,workload,start,duration,gpus,model\nbirch,train,2025-08-15,2h,1,T4");
    for command in ["import named.csv", "close --month 2025-08", "close --month 2025-11"] {
        folder.run(command);
    }
    let summary = import(&folder, &["cedar,2025-08-20,7h,T4"]);
    assert!(summary.contains("2025-08 is closed, so its change is a correction in 2025-12."), "{summary}");
    folder.assert_prints(
        "credit --month 2025-08 --tenant cedar --amount 3 --reason outage",
        "in the statement of 2025-12",
    );
    folder.assert_prints("reassign train --month 2025-08 --to maple --reason lent", "in the statement of 2025-12");
    folder.assert_prints(
        "credit --month 2025-09 --tenant birch --amount 1 --reason outage",
        "in the statement of 2025-09",
    );

    folder.assert_prints("close --month 2025-09", "3.00 USD for 1 tenants");
    let expected = [
        "birch 2025-08 reassignment -2.00 USD",
        "cedar 2025-08 late_usage 7.00 USD",
        "cedar 2025-08 credit -3.00 USD",
        "maple 2025-08 reassignment 2.00 USD",
    ];
    assert_eq!(carried(&folder, "2025-12"), expected);
    folder.assert_prints("close --month 2025-12", "with 4.00 of corrections");
    for month in ["2025-10", "2026-01"] {
        assert!(carried(&folder, month).is_empty(), "{month}");
    }
    let credits = folder.json("amendments")["credits"].clone();
    assert_eq!([&credits[0]["billed_in"], &credits[1]["billed_in"]], ["2025-12", "2025-09"]);
    folder.run("verify");
}

#[test]
fn metered_time_that_comes_late_under_an_import_is_not_billed_again_as_a_correction() {
    let folder = with_jobs(&(LENIENT.to_owned() + &flat_rate("1")), &["maple,2025-08-10,10h,T4"]);
    folder.run("close --month 2025-08");
    deliver_late(&folder.open_ledger(), [exclusive("T4", "maple", "2025-08-10 00:00", 600)]);
    folder.assert_fails(
        "close --month 2025-09",
        "corrects the usage of 2025-08. Import 1 has jobs that may have been metered",
    );
    folder.run("imports undo 1");
    folder.assert_prints("close --month 2025-09", "is closed: 0.00 USD");
}
