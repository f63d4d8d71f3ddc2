//! Every output follows a team's move and its shares, and each department sees only its own days of the team.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::*;
use crate::commands::TestFolder;

/// What each parent and cost centre pays for October. At 0.37 an hour, `vision` has 3 hours before its move, and 7 after
/// it, whose 2.59 are split 60 to 40. `speech` has 1 hour.
const PARENTS: [(&str, &str); 2] = [("product", "2.59"), ("research", "1.48")];
const COST_CENTRES: [(&str, &str); 3] = [("0417", "1.11"), ("4711", "1.55"), ("4712", "1.41")];

fn config() -> String {
    LENIENT.to_owned()
        + &tenant("vision", "parent = 'research'\ncost_centre = '0417'")
        + &tenant("speech", "parent = 'research'\ncost_centre = '4712'")
        + &flat_rate("0.37")
        + "[[parent]]\ntenant = 'vision'\nparent = 'product'\nfrom = 2025-10-16\n\
           [[funding]]\ntenant = 'vision'\nshares = { 4711 = 60, 4712 = 40 }\nfrom = 2025-10-16\n"
}

fn spans() -> Vec<gpuledger_model::usage::span::Span> {
    let mut spans = vec![
        active(exclusive("H100#early", "vision", "2025-10-10 10:00", 180), 0.5),
        exclusive("H100#other", "speech", "2025-10-20 10:00", 60),
    ];
    spans.extend((20..27).map(|day| exclusive("H100#late", "vision", &format!("2025-10-{day} 10:00"), 60)));
    spans
}

/// Adds up costs by name, and compares the sums with `expected`.
#[track_caller]
fn assert_sums(costs: impl IntoIterator<Item = (String, String)>, expected: &[(&str, &str)]) {
    let mut sums: BTreeMap<String, Decimal> = BTreeMap::new();
    for (name, cost) in costs {
        *sums.entry(name).or_default() += cost.parse::<Decimal>().unwrap();
    }
    assert_eq!(sums, expected.iter().map(|&(name, cost)| (name.to_owned(), cost.parse().unwrap())).collect());
}

fn csv_rows(text: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

#[test]
fn the_files_and_the_sql_views_agree_on_each_parent_and_cost_centre() {
    let folder = TestFolder::new(&config(), spans());
    let report = |arguments: &str| folder.run(&format!("report --month 2025-10 {arguments}"));
    for is_closed in [false, true] {
        if is_closed {
            folder.run("close --month 2025-10");
        }
        for (column, expected) in [("parent", &PARENTS[..]), ("cost_centre", &COST_CENTRES)] {
            let by = column.replace('_', "-");
            for arguments in ["--format csv".to_owned(), format!("--format csv --by {by}")] {
                let rows = csv_rows(&report(&arguments)).into_iter().filter(|row| !row["cost"].is_empty());
                assert_sums(rows.map(|row| (row[column].clone(), row["cost"].clone())), expected);
            }
            let tagged = csv_rows(&report("--format focus")).into_iter().map(|row| {
                let tags: Value = serde_json::from_str(&row["Tags"]).unwrap();
                (text(&tags[format!("gpuledger/{column}")]), row["BilledCost"].clone())
            });
            assert_sums(tagged, expected);
            let rows = folder.rows("monthly_chargeback --month 2025-10", &format!("{column} total"));
            assert_sums(
                rows.iter().map(|row| row.split_once(' ').unwrap()).map(|(name, cost)| (name.into(), cost.into())),
                expected,
            );
        }
    }

    let shown = |row: &BTreeMap<String, String>| {
        ["BillingAccountId", "ChargePeriodStart", "PricingQuantity", "BilledCost"].map(|key| &row[key][..]).join(" ")
    };
    let expected = [
        "research 2025-10-01T00:00:00Z 3.000000 1.11",
        "product 2025-10-16T00:00:00Z 4.200000 1.55",
        "product 2025-10-16T00:00:00Z 2.800000 1.04",
    ];
    assert_eq!(csv_rows(&report("--format focus --tenant vision")).iter().map(shown).collect::<Vec<_>>(), expected);
    for format in ["table", "html"] {
        let page = report(&format!("--format {format} --tenant vision"));
        assert!(page.contains("before 2025-10-16, part of research, paid by 0417"), "{page}");
        assert!(page.contains("from 2025-10-16, part of product, paid by 4711 (60) and 4712 (40)"), "{page}");
        assert!(page.contains("1.55") && page.contains("1.04"), "{page}");
    }
}

#[test]
fn the_usage_api_agrees_however_the_month_is_divided() {
    let server = TestServer::start(ledger_with(spans()), &config());
    let viewer = server.role_token(Role::Viewer);
    let rows =
        |query: &str| server.get(&viewer, &format!("/api/v1/usage?{query}")).json()["rows"].as_array().unwrap().clone();
    for (dimension, expected) in [("parent", &PARENTS[..]), ("cost_centre", &COST_CENTRES)] {
        let cost = |row: Value| (text(&row["by"][dimension]), text(&row["cost"]));
        for more in ["", ",workload", "&step=day"] {
            assert_sums(
                rows(&format!("start=2025-10-01&end=2025-11-01&by={dimension}{more}")).into_iter().map(cost),
                expected,
            );
        }
        let halves = ["start=2025-10-01&end=2025-10-23", "start=2025-10-23&end=2025-11-01"];
        assert_sums(halves.iter().flat_map(|half| rows(&format!("{half}&by={dimension}"))).map(cost), expected);
    }
    let hours = rows("start=2025-10-01&end=2025-11-01&by=cost_centre")
        .into_iter()
        .map(|row| (text(&row["by"]["cost_centre"]), text(&row["gpu_hours"])));
    assert_sums(hours, &[("0417", "3"), ("4711", "4.2"), ("4712", "3.8")]);
}

#[test]
fn each_department_sees_only_the_days_on_which_the_team_was_its_own() {
    let ledger = ledger_with(spans());
    close(&ledger, "2025-10", &config());
    let late = [
        exclusive("H100#early", "vision", "2025-10-11 10:00", 60),
        exclusive("H100#late", "vision", "2025-10-28 10:00", 120),
    ];
    deliver_late(&ledger, late);
    let october = statement(&ledger, "2025-10", &config());
    let [before, after] = [0, 1].map(|index| october.tenants[1].lines[index].id.clone());
    let server = TestServer::start(ledger, &config());

    for (department, own_line, other_line, hours, secrets) in [
        ("research", &before, &after, "3", ["#late", "4711", "2.59", "0.74", ">product", "of product"]),
        ("product", &after, &before, "7", ["#early", "0417", "1.11", "1.48", ">research", "of research"]),
    ] {
        let token = server.tenant_token(department);
        let get = |path: &str| server.get(&token, path);
        assert_eq!(get(&format!("/api/v1/statements/2025-10/lines/{own_line}")).json()["tenant"], "vision");
        get(&format!("/api/v1/statements/2025-10/lines/{other_line}")).assert_error(404, "does not name");
        let goodput = get("/api/v1/goodput?month=2025-10&tenant=vision").json();
        assert_eq!(text(&goodput[0]["held_gpu_hours"]).parse::<Decimal>(), hours.parse());

        for path in [
            "/api/v1/statements/2025-10",
            "/api/v1/statements/2025-11",
            "/api/v1/statements/2025-10?format=csv",
            "/api/v1/statements/2025-10?format=focus&tenant=vision",
            "/api/v1/statements/2025-10?format=journal",
            "/api/v1/usage?start=2025-10-01&end=2025-11-01&by=gpu_uuid,cost_centre",
            "/tenant?month=2025-10&tenant=vision",
        ] {
            let response = get(path);
            assert_eq!(response.status, 200, "{path}: {}", response.text);
            let leaked: Vec<_> = secrets.iter().filter(|secret| response.text.contains(*secret)).collect();
            assert!(leaked.is_empty(), "{department} finds {leaked:?} in {path}: {}", response.text);
        }
    }
}

#[test]
fn a_fair_share_counts_a_team_for_the_time_in_which_it_belonged_to_it() {
    let shares = tenant("research", "fair_share = 1") + &tenant("product", "fair_share = 1");
    let folder = TestFolder::new(&(config() + &shares), spans());
    let rows = folder.rows("--month 2025-10 quota_and_fair_share", "tenant borrowed_gpu_hours lent_gpu_hours");
    assert_eq!(rows[..2], ["product 1.500000 0.000000", "research 0.000000 1.500000"]);
}
