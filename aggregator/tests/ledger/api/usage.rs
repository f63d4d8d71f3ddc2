//! Usage by dimension and window, and goodput.

use std::sync::Arc;

use gpuledger::ledger::usage::{Step, UsageQuestion};
use gpuledger_model::usage::record::{Holder, Owner, Sharing, Slice};
use gpuledger_model::usage::span::Span;
use gpuledger_model::workload::{Attribute, Tag, Workload, WorkloadKind};

use super::*;

pub fn pod(device: &str, namespace: &str, name: &str, start: &str, minutes: i64) -> Span {
    let mut workload =
        Workload::new(WorkloadKind::Pod, name).with(Attribute::Namespace, namespace).with(Attribute::Pod, name);
    workload = workload.with(Attribute::Container, "main").with(Attribute::Controller, "Job/fit");
    workload.attributes.extend([(Tag::Label.key("app.kubernetes.io/name"), format!("{name}-app"))]);
    let holder = Holder::Workload(Arc::new(Owner { workload, tenant: None }), Sharing::Exclusive);
    span_on(device, Slice::whole(), holder, at(start), at(start) + minutes * MINUTE)
}

pub const CONFIG: &str = "[billing]\nmax_unknown = '100%'\n[[rate]]\nmodel = 'H100'\nper_gpu_hour = 4
    [[tenant]]\nname = 'vision'\nmatch = [{ namespace = 'v*' }]\n[[tenant]]\nname = 'speech'\nmatch = [{ namespace = 's' }]\n";

/// `a` has 4 hours around the midnight that ends October, `b` has 1, and `c` has 3 that have no price. An H100 idles for 2.
pub fn pods() -> Served {
    let spans = [
        active(pod("H100#0", "v1", "a", "2025-10-31 21:00", 240), 0.5),
        pod("H100#1", "v2", "b", "2025-10-31 10:00", 60),
        unheld("H100#1", Holder::Idle, "2025-10-31 11:00", 120),
        pod("T4", "s", "c", "2025-10-30 00:00", 180),
    ];
    Served::start(ledger(spans), CONFIG)
}

/// Each row as "start values GPU-hours cost".
fn rows(served: &Served, query: &str) -> Vec<String> {
    let row = |own: &Value| {
        let values = own["by"].as_object().unwrap().values().map(|own| format!("{} ", own.as_str().unwrap_or("-")));
        let [hours, cost] = ["gpu_hours", "cost"]
            .map(|key| own[key].as_str().map_or("-".into(), |own| own.parse::<f64>().unwrap().to_string()));
        format!("{} {}{hours} {cost}", &own["start"].as_str().unwrap()[5..16], String::from_iter(values))
    };
    served.get("", &format!("/api/v1/usage?{query}")).json()["rows"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn usage_is_cut_by_any_dimension_window_and_step() {
    let served = pods();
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
        assert_eq!(rows(&served, query), expected, "{query}");
    }
    let row = served.get("", "/api/v1/usage?month=2025-10&tenant=vision").json()["rows"][0].take();
    let figures = ["active_gpu_hours", "activity_unknown_gpu_hours", "energy_kwh", "basis"].map(|key| &row[key]);
    assert_eq!(json!(figures), json!(["1.500000", "1.000000", null, {"measured": "4.000000"}]));
}

#[test]
fn a_closed_month_keeps_its_figures_and_late_usage_shows_where_it_happened() {
    let served = pods();
    close(&served.store, "2025-10", &format!("{}[[rate]]\nper_gpu_hour = 1", CONFIG.replace("= 4", "= 5")));
    deliver_late(&served.store, [pod("H100#2", "v1", "d", "2025-10-20 00:00", 30)]);
    assert_eq!(rows(&served, "month=2025-10"), ["10-01T00:00 speech 3 3", "10-01T00:00 vision 4 20"]);
    assert_eq!(served.get("", "/api/v1/usage?month=2025-10").json()["rows"][1]["corrected_gpu_hours"], "0.500000");
    assert_eq!(served.get("", "/api/v1/usage?month=2025-10").json()["corrected_in"], json!(["2025-11"]));
    assert_eq!(
        served.get("", "/allocation?window=2025-10-01,2025-11-01&aggregate=tenant").json()["data"][0]["vision"]["gpuCorrectedHours"],
        0.5
    );
    assert_eq!(rows(&served, "month=2025-11"), ["11-01T00:00 vision 1 4"]);

    // November stays open, so January now carries the correction.
    close(&served.store, "2025-12", CONFIG);
    assert_eq!(rows(&served, "month=2025-10"), ["10-01T00:00 speech 3 3", "10-01T00:00 vision 4 20"]);
    let usage = served.get("", "/api/v1/usage?month=2025-10").json();
    assert_eq!(
        json!([usage["rows"][1]["corrected_gpu_hours"], usage["corrected_in"]]),
        json!(["0.500000", ["2026-01"]])
    );
}

#[test]
fn a_faulty_question_is_refused_with_the_parameter_that_is_wrong() {
    let served = pods();
    for (path, words) in [
        ("usage?by=colour", "`by`: expected one of the dimensions tenant,"),
        ("usage?step=10m", "`step`: expected"),
        ("usage?step=18446744073709551615s1000000000ns", "`step`: expected"),
        ("usage?end=2025-10-01", "`start` and `end`"),
        ("usage?start=2025-10-02&end=2025-10-01", "ends in a later quarter"),
        ("usage?start=2020-01-01&end=2025-10-01", "at most 400 days"),
        ("usage?start=2025-01-01&end=2025-10-01&step=hour", "at most 3000 steps"),
        ("usage?month=2025-10&month=2025-11", "given twice"),
        ("usage?mouth=2025-10", "takes [month, start"),
        ("statements/2025-10?format=csv&focus_version=1.4", "is for the formats focus"),
        ("statements/2025-13", "YYYY-MM"),
        ("statements/2025-10?format=xlsx", "csv, json"),
    ] {
        served.get("", &format!("/api/v1/{path}")).refused(400, words);
    }
    served.get("", "/api/v1/statements/2025-10?tenant=vison").refused(404, "no such tenant");
}

#[test]
fn goodput_leaves_unknown_what_was_not_measured() {
    let ladders = pods().get("", "/api/v1/goodput?month=2025-10").json();
    let figures = |own: &Value| json!(["tenant", "active_gpu_hours", "productive_percent"].map(|key| &own[key]));
    assert_eq!(
        [figures(&ladders[0]), figures(&ladders[1])],
        [json!(["speech", null, null]), json!(["vision", "1.500000", null])]
    );
}

#[test]
fn an_id_that_two_tenants_have_used_gives_each_its_own_attributes_also_once_closed() {
    let books = crate::commands::Books::new(
        "",
        [pod("H100", "v1", "a", "2025-10-01 00:00", 60), pod("H100", "s", "a", "2025-10-01 01:00", 120)],
    );
    let job = |account: &str, hour: u32| {
        format!(
            "7|{account}|{account}-user|2025-10-02T0{hour}:00:00|2025-10-02T0{hour}:30:00|n2|gres/gpu:h100=1,gres/gpu=1\n"
        )
    };
    books
        .write("jobs", &format!("JobID|Account|User|Start|End|NodeList|AllocTRES\n{}{}", job("aaa", 1), job("zzz", 2)));
    books.says("import jobs", "");
    let served = Served::start(books.store(), CONFIG);
    for _ in 0..2 {
        let found = rows(&served, "month=2025-10&by=namespace,tenant,user");
        assert_eq!(
            Vec::from_iter(found.iter().map(|own| &own[12..])),
            ["- aaa aaa-user 0.5 2", "- zzz zzz-user 0.5 2", "s speech - 2 8", "v1 vision - 1 4"]
        );
        try_close(&served.store, "2025-10", CONFIG, None);
    }
}

#[test]
fn todays_fee_lies_in_the_hours_that_have_passed() {
    let text =
        format!("{}[[reservation]]\ntenant = 'a'\ngpus = 1\nper_gpu_hour = 1\nfrom = 2025-10-01", tenant("a", ""));
    let config = Config::parse(&text).unwrap();
    let steps =
        Step::Every(360 * MINUTE).divide(at("2025-10-02 00:00")..at("2025-10-03 00:00"), &config.timezone).unwrap();
    let question = UsageQuestion { steps, by: vec![], only: vec![], under: vec![] };
    let usage = Ledger::in_memory().unwrap().usage(&question, &config, at("2025-10-02 08:00")).unwrap();
    assert_eq!(Vec::from_iter(usage.rows.iter().map(|own| own.cost.unwrap().as_f64())), [6.0, 2.0]);
}

#[test]
fn a_window_to_the_last_second_of_a_day_has_all_of_it_and_windows_that_meet_count_nothing_twice() {
    let served = pods();
    for end in ["23:59:59Z", "23:59:59.999Z", "23:59:00Z"] {
        let end = format!("2025-10-31T{end}");
        assert_eq!(rows(&served, &format!("start=2025-10-31&end={end}&by=")), ["10-31T00:00 4 16"], "{end}");
        assert_eq!(rows(&served, &format!("start={end}&end=2025-11-02&by=")), ["11-01T00:00 1 4"], "{end}");
        for (window, hours) in [(format!("2025-10-31T00:00:00Z,{end}"), 4.0), (format!("{end},2025-11-02"), 1.0)] {
            let sets = served.get("", &format!("/allocation?window={window}&aggregate=tenant&step=1d")).json();
            assert_eq!(sets["data"][0]["vision"]["gpuHours"], hours, "{window}");
        }
    }
    assert_eq!(rows(&served, "start=2025-10-31T21:00:00Z&end=2025-10-31T21:14:59Z&by="), ["10-31T21:00 0.25 1"]);
}

#[test]
fn nested_parents_add_up_to_the_total_and_are_the_same_in_a_statement_and_in_usage() {
    let family = [
        ("uni", ""),
        ("faculty", "parent = 'uni'"),
        ("lab", "parent = 'faculty'"),
        ("team", "parent = 'lab'\ncost_centre = '7'"),
    ];
    let config = String::from_iter(family.map(|(name, more)| tenant(name, more))) + &flat_rate("1");
    let hours = [("uni", 1), ("lab", 2), ("team", 4), ("loner", 8)];
    let spans = hours.map(|(name, hours)| exclusive(&format!("H100#{name}"), name, "2025-10-10 00:00", hours * 60));
    let served = Served::start(ledger(spans), &config);
    let statement = |query: &str| served.get("", &format!("/api/v1/statements/2025-10?{query}")).text;
    assert_eq!(
        Vec::from_iter(statement("format=csv&by=parent").lines()),
        [
            "month,parent,within,tenants,gpu_hours,cost,currency,simulated,status,group_gpu_hours,group_cost",
            "2025-10,faculty,uni,1,2.000000,2.00,USD,false,open,6.000000,6.00",
            "2025-10,lab,faculty,1,4.000000,4.00,USD,false,open,6.000000,6.00",
            "2025-10,,,2,9.000000,9.00,USD,false,open,,",
        ]
    );
    assert_eq!(
        rows(&served, "month=2025-10&by=parent"),
        ["10-01T00:00 - 9 9", "10-01T00:00 faculty 2 2", "10-01T00:00 lab 4 4"]
    );
    let table = statement("format=table&by=parent");
    let cells = table.lines().skip(3).map(|row| Vec::from_iter(row.split_whitespace()).join(" "));
    assert_eq!(
        Vec::from_iter(cells),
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
    assert_eq!(rows(&served, "month=2025-10&by=cost_centre"), ["10-01T00:00 - 11 11", "10-01T00:00 7 4 4"]);
}

#[test]
fn a_workloads_month_costs_what_explain_says() {
    let books = crate::adding_up::books_with_a_long_job("2.50");
    let served = Served::start(books.store(), &flat_rate("2.50"));
    assert_eq!(rows(&served, "month=2025-10&by=workload&filter=workload=whole"), ["10-01T00:00 whole 5952 14880"]);
    assert!(served.get("", "/tenant?month=2025-10&tenant=a").text.contains(">14,880.00<"));
}

#[test]
fn a_closed_month_keeps_its_own_days_when_the_zone_changes() {
    let store = ledger([pod("H100", "v1", "a", "2025-10-31 21:00", 240)]);
    close(&store, "2025-10", CONFIG);
    let served = Served::start(store, &format!("timezone = 'Asia/Tokyo'\n{CONFIG}"));
    assert_eq!(rows(&served, "month=2025-10"), ["10-01T00:00 vision 3 12"]);
    assert_eq!(rows(&served, "month=2025-11"), ["11-01T00:00 vision 1 4"]);
}
