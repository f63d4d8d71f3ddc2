//! Missing cost centres, and what a dry run shows.

use super::*;
use crate::support::{flat_rate, tenant};

#[test]
fn a_tenant_without_a_cost_centre_refuses_the_close_where_most_have_one() {
    let folder = with_jobs("", &["maple,2025-10-10,1h,T4", "birch,2025-10-11,2h,T4", "cedar,2025-10-12,3h,T4"]);
    let configure = |with_centres: &[&str], more: &str| {
        let tenants: String = with_centres.iter().map(|name| tenant(name, "cost_centre = '4711'")).collect();
        folder.write("c.toml", &(tenants + more + &flat_rate("1")));
    };
    for without_objection in [&[][..], &["maple"], &["maple", "birch", "cedar"]] {
        configure(without_objection, "");
        folder.assert_prints("close --month 2025-10 --dry-run", "would close");
    }
    configure(&["maple", "birch"], &tenant("cedar", "parent = 'birch'"));
    folder.assert_prints("close --month 2025-10 --dry-run", "would close");
    configure(&["maple", "elm", "oak"], "");
    folder.assert_fails("close --month 2025-10", "there is none for \"birch\" and \"cedar\"");
    configure(&["maple", "birch"], "");
    folder.assert_fails("close --month 2025-10", "Most tenants have a cost centre, but there is none for \"cedar\"");
    folder.assert_prints("close --month 2025-10 --override guest", "Overridden: Most tenants have a cost centre");
}

#[test]
fn a_dry_run_lists_the_largest_changes_and_the_rates_that_priced_nothing() {
    let rates = "[[rate]]\nmodel = '*H10O*'\nper_gpu_hour = '2.50'\n\
                 [[rate]]\nper_gpu_hour = 1\nuntil = 2025-10-01\n\
                 [[rate]]\nmodel = '*0'\nper_gpu_hour = 1\n";
    let september = ["maple,2025-09-10,10h,H100", "birch,2025-09-11,30h,H100", "elm,2025-09-14,1h,H100"];
    let october = ["maple,2025-10-10,12h,H100", "cedar,2025-10-11,5h,H100", "elm,2025-10-14,1h,H100"];
    let folder = with_jobs(rates, &[september, october].concat());
    let printed = folder.run("close --month 2025-10 --dry-run");
    let lines: Vec<String> =
        printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "2025-10 would close: 18.00 USD for 3 tenants, with 0.00 of corrections.",
        "",
        "2025-09 came to 41.00 USD. What changed most since then:",
        "Tenant Cost before Cost now Change GPU-hours before GPU-hours now",
        "birch 30.00 0.00 -30.00 30.000 0.000",
        "cedar 0.00 5.00 +5.00 0.000 5.000",
        "maple 10.00 12.00 +2.00 10.000 12.000",
        "",
        "Rates that priced nothing:",
        "line 1: [[rate]] number 1 (per_gpu_hour = 2.50, model = \"*H10O*\")",
        "line 4: [[rate]] number 2 (per_gpu_hour = 1, until = 2025-10-01T00:00:00Z), which is not in force in this month",
    ];
    assert_eq!(lines, expected);
    assert_eq!(folder.json("report --month 2025-10")["status"], "open");

    // The list helps most when the close is refused.
    import(&folder, &["maple,2025-10-20,1h,T4"]);
    let refused = folder.command("close --month 2025-10 --dry-run").output().unwrap();
    assert!(!refused.status.success() && String::from_utf8(refused.stdout).unwrap().contains("*H10O*"));
}
