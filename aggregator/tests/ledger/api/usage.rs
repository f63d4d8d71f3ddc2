//! The routes for usage, by dimension and window, and for goodput.

use gpuledger::ledger::usage::{Step, UsageQuery};

use super::fixtures::{PODS_CONFIG, pod, pods};
use super::*;

/// Returns each row of a usage report as "start values GPU-hours cost", with a dash for null.
fn rows(server: &TestServer, query: &str) -> Vec<String> {
    let usage = server.get(NO_TOKEN, &format!("/api/v1/usage?{query}")).json();
    usage["rows"].as_array().unwrap().iter().map(describe_row).collect()
}

fn describe_row(row: &Value) -> String {
    let mut words = vec![row["start"].as_str().unwrap()[5..16].to_owned()];
    for value in row["by"].as_object().unwrap().values() {
        words.push(value.as_str().unwrap_or("-").to_owned());
    }
    for key in ["gpu_hours", "cost"] {
        words.push(match row[key].as_str() {
            Some(decimal) => decimal.parse::<f64>().unwrap().to_string(),
            None => "-".to_owned(),
        });
    }
    words.join(" ")
}

#[test]
fn usage_is_grouped_by_any_dimension_window_and_step() {
    let server = pods();
    for (query, expected) in [
        ("month=2025-10", &["10-01T00:00 speech 3 -", "10-01T00:00 vision 4 16"][..]),
        ("month=2025-10&by=", &["10-01T00:00 7 16"]),
        ("month=2025-10&by=label:app.kubernetes.io/name,slurm_job&filter=namespace=v2", &["10-01T00:00 b-app - 1 4"]),
        ("month=2025-10&by=pod&filter=namespace=v1&filter=namespace=s&filter=model=T4", &["10-01T00:00 c 3 -"]),
        (
            "start=2025-10-31&end=2025-11-02&step=day&tenant=vision",
            &["10-31T00:00 vision 4 16", "11-01T00:00 vision 1 4"],
        ),
        ("start=2025-10-31T23:44:00%2B01:00&end=2025-11-01T00:15:00Z&by=pod", &["10-31T22:30 a 1.75 7"]),
        ("start=2025-10-31T10:30:00Z&end=2025-10-31T22:00:00Z&step=11h&by=", &["10-31T10:30 1 4", "10-31T21:30 0.5 2"]),
        ("month=2025-10&filter=pod='%20OR%20true--", &[]),
    ] {
        assert_eq!(rows(&server, query), expected, "{query}");
    }
    let row = server.get(NO_TOKEN, "/api/v1/usage?month=2025-10&tenant=vision").json()["rows"][0].take();
    let figures = ["active_gpu_hours", "activity_unknown_gpu_hours", "energy_kwh", "basis"].map(|key| &row[key]);
    assert_eq!(json!(figures), json!(["1.500000", "1.000000", null, {"measured": "4.000000"}]));
}

#[test]
fn a_closed_month_keeps_its_figures_and_late_usage_shows_where_it_happened() {
    let server = pods();
    close(&server.ledger, "2025-10", &format!("{}[[rate]]\nper_gpu_hour = 1", PODS_CONFIG.replace("= 4", "= 5")));
    deliver_late(&server.ledger, [pod("H100#2", "v1", "d", "2025-10-20 00:00", 30)]);
    assert_eq!(rows(&server, "month=2025-10"), ["10-01T00:00 speech 3 3", "10-01T00:00 vision 4 20"]);
    assert_eq!(
        server.get(NO_TOKEN, "/api/v1/usage?month=2025-10").json()["rows"][1]["corrected_gpu_hours"],
        "0.500000"
    );
    assert_eq!(server.get(NO_TOKEN, "/api/v1/usage?month=2025-10").json()["corrected_in"], json!(["2025-11"]));
    let allocations = server.get(NO_TOKEN, "/allocation?window=2025-10-01,2025-11-01&aggregate=tenant").json();
    assert_eq!(allocations["data"][0]["vision"]["gpuCorrectedHours"], 0.5);
    assert_eq!(rows(&server, "month=2025-11"), ["11-01T00:00 vision 1 4"]);

    // November stays open, so once December is closed, January carries the correction.
    close(&server.ledger, "2025-12", PODS_CONFIG);
    assert_eq!(rows(&server, "month=2025-10"), ["10-01T00:00 speech 3 3", "10-01T00:00 vision 4 20"]);
    let usage = server.get(NO_TOKEN, "/api/v1/usage?month=2025-10").json();
    assert_eq!(
        json!([usage["rows"][1]["corrected_gpu_hours"], usage["corrected_in"]]),
        json!(["0.500000", ["2026-01"]])
    );
}

#[test]
fn an_invalid_query_is_refused_with_the_parameter_that_is_wrong() {
    let server = pods();
    for (path, words) in [
        ("usage?by=colour", "`by`: expected one of the dimensions tenant,"),
        ("usage?step=10m", "`step`: expected"),
        ("usage?step=18446744073709551615s1000000000ns", "`step`: expected"),
        ("usage?end=2025-10-01", "`start` and `end`"),
        ("usage?start=2025-10-02&end=2025-10-01", "ends in a later quarter"),
        ("usage?start=2020-01-01&end=2025-10-01", "at most 400 days"),
        ("usage?start=2025-01-01&end=2025-10-01&step=hour", "at most 3000 steps"),
        ("usage?month=2025-10&month=2025-11", "given twice"),
        ("usage?mouth=2025-10", "takes [by, end, filter, month, start"),
        ("statements/2025-10?format=csv&focus_version=1.4", "is for the formats focus"),
        ("statements/2025-13", "YYYY-MM"),
        ("statements/2025-10?format=xlsx", "csv, json"),
    ] {
        server.get(NO_TOKEN, &format!("/api/v1/{path}")).assert_error(400, words);
    }
    server.get(NO_TOKEN, "/api/v1/statements/2025-10?tenant=vison").assert_error(404, "no such tenant");
}

#[test]
fn a_blank_parameter_counts_as_absent_and_a_list_may_be_repeated() {
    let server = pods();
    assert_eq!(rows(&server, "month=&month=2025-10&step=&tenant="), rows(&server, "month=2025-10"));
    assert_eq!(rows(&server, "month=2025-10&by=model&by=pod"), rows(&server, "month=2025-10&by=model,%20pod,"));
}

#[test]
fn goodput_leaves_unknown_what_was_not_measured() {
    let rows = pods().get(NO_TOKEN, "/api/v1/goodput?month=2025-10").json();
    let figures = |row: &Value| json!(["tenant", "active_gpu_hours", "productive_percent"].map(|key| &row[key]));
    assert_eq!(
        [figures(&rows[0]), figures(&rows[1])],
        [json!(["speech", null, null]), json!(["vision", "1.500000", null])]
    );
}

#[test]
fn an_id_that_two_tenants_have_used_gives_each_its_own_attributes_also_once_closed() {
    let folder = crate::commands::TestFolder::new(
        "",
        [pod("H100", "v1", "a", "2025-10-01 00:00", 60), pod("H100", "s", "a", "2025-10-01 01:00", 120)],
    );
    let job = |account: &str, hour: u32| {
        format!(
            "7|{account}|{account}-user|2025-10-02T0{hour}:00:00|2025-10-02T0{hour}:30:00|n2|gres/gpu:h100=1,gres/gpu=1\n"
        )
    };
    folder
        .write("jobs", &format!("JobID|Account|User|Start|End|NodeList|AllocTRES\n{}{}", job("aaa", 1), job("zzz", 2)));
    folder.assert_prints("import jobs", "");
    let server = TestServer::start(folder.open_ledger(), PODS_CONFIG);
    for _ in 0..2 {
        let found = rows(&server, "month=2025-10&by=namespace,tenant,user");
        assert_eq!(
            found.iter().map(|row| &row[12..]).collect::<Vec<_>>(),
            ["- aaa aaa-user 0.5 2", "- zzz zzz-user 0.5 2", "s speech - 2 8", "v1 vision - 1 4"]
        );
        try_close(&server.ledger, "2025-10", PODS_CONFIG, None);
    }
}

#[test]
fn todays_fee_lies_in_the_hours_that_have_passed() {
    let text =
        format!("{}[[reservation]]\ntenant = 'a'\ngpus = 1\nper_gpu_hour = 1\nfrom = 2025-10-01", tenant("a", ""));
    let config = Config::parse(&text).unwrap();
    let steps =
        Step::Every(360 * MINUTE).divide(at("2025-10-02 00:00")..at("2025-10-03 00:00"), &config.timezone).unwrap();
    let query = UsageQuery { steps, by: vec![], only: vec![], under: vec![] };
    let usage = Ledger::in_memory().unwrap().usage(&query, &config, at("2025-10-02 08:00")).unwrap();
    assert_eq!(usage.rows.iter().map(|row| row.cost.unwrap().as_f64()).collect::<Vec<_>>(), [6.0, 2.0]);
}

#[test]
fn a_window_to_the_last_second_of_a_day_has_all_of_it_and_windows_that_meet_count_nothing_twice() {
    let server = pods();
    for end in ["23:59:59Z", "23:59:59.999Z", "23:59:00Z"] {
        let end = format!("2025-10-31T{end}");
        assert_eq!(rows(&server, &format!("start=2025-10-31&end={end}&by=")), ["10-31T00:00 4 16"], "{end}");
        assert_eq!(rows(&server, &format!("start={end}&end=2025-11-02&by=")), ["11-01T00:00 1 4"], "{end}");
        for (window, hours) in [(format!("2025-10-31T00:00:00Z,{end}"), 4.0), (format!("{end},2025-11-02"), 1.0)] {
            let sets = server.get(NO_TOKEN, &format!("/allocation?window={window}&aggregate=tenant&step=1d")).json();
            assert_eq!(sets["data"][0]["vision"]["gpuHours"], hours, "{window}");
        }
    }
    assert_eq!(rows(&server, "start=2025-10-31T21:00:00Z&end=2025-10-31T21:14:59Z&by="), ["10-31T21:00 0.25 1"]);
}

#[test]
fn nested_parents_add_up_to_the_total_and_are_the_same_in_a_statement_and_in_usage() {
    let family = [
        ("uni", ""),
        ("faculty", "parent = 'uni'"),
        ("lab", "parent = 'faculty'"),
        ("team", "parent = 'lab'\ncost_centre = '7'"),
    ];
    let config = family.map(|(name, settings)| tenant(name, settings)).concat() + &flat_rate("1");
    let hours = [("uni", 1), ("lab", 2), ("team", 4), ("loner", 8)];
    let spans = hours.map(|(name, hours)| exclusive(&format!("H100#{name}"), name, "2025-10-10 00:00", hours * 60));
    let server = TestServer::start(ledger_with(spans), &config);
    let statement = |query: &str| server.get(NO_TOKEN, &format!("/api/v1/statements/2025-10?{query}")).text;
    assert_eq!(
        statement("format=csv&by=parent").lines().collect::<Vec<_>>(),
        [
            "month,parent,within,tenants,gpu_hours,cost,currency,simulated,status,group_gpu_hours,group_cost",
            "2025-10,faculty,uni,1,2.000000,2.00,USD,false,open,6.000000,6.00",
            "2025-10,lab,faculty,1,4.000000,4.00,USD,false,open,6.000000,6.00",
            "2025-10,,,2,9.000000,9.00,USD,false,open,,",
        ]
    );
    assert_eq!(
        rows(&server, "month=2025-10&by=parent"),
        ["10-01T00:00 - 9 9", "10-01T00:00 faculty 2 2", "10-01T00:00 lab 4 4"]
    );
    let table = statement("format=table&by=parent");
    let cells = table.lines().skip(3).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    assert_eq!(
        cells.collect::<Vec<_>>(),
        [
            "faculty (part of uni) 1 2.00 2.00 6.00",
            "lab (part of faculty) 1 4.00 4.00 6.00",
            "uni 0 0.00 - 7.00",
            "(none) 2 9.00 9.00",
            "Total 4 15.00 15.00"
        ]
    );
    let centres = statement("format=csv&by=cost-centre");
    assert!(centres.contains(",7,,1,4.000000,4.00,") && centres.contains(",,,3,11.000000,11.00,"), "{centres}");
    assert_eq!(rows(&server, "month=2025-10&by=cost_centre"), ["10-01T00:00 - 11 11", "10-01T00:00 7 4 4"]);
}

#[test]
fn a_workloads_month_costs_what_explain_says() {
    let folder = crate::adding_up::folder_with_a_long_job("2.50");
    let server = TestServer::start(folder.open_ledger(), &flat_rate("2.50"));
    assert_eq!(rows(&server, "month=2025-10&by=workload&filter=workload=whole"), ["10-01T00:00 whole 5952 14880"]);
    assert!(server.get(NO_TOKEN, "/tenant?month=2025-10&tenant=a").text.contains(">14,880.00<"));
}

#[test]
fn a_closed_month_keeps_its_own_days_when_the_zone_changes() {
    let ledger = ledger_with([pod("H100", "v1", "a", "2025-10-31 21:00", 240)]);
    close(&ledger, "2025-10", PODS_CONFIG);
    let server = TestServer::start(ledger, &format!("timezone = 'Asia/Tokyo'\n{PODS_CONFIG}"));
    assert_eq!(rows(&server, "month=2025-10"), ["10-01T00:00 vision 3 12"]);
    assert_eq!(rows(&server, "month=2025-11"), ["11-01T00:00 vision 1 4"]);
}
