//! The output formats of a statement.

use gpuledger_model::usage::record::Holder;
use rust_decimal::Decimal;

use crate::commands::TestFolder;
use crate::support::*;

const NOON: &str = "2025-10-10 12:00";
const HOSTILE: &str = "=cmd()</td><script>alert('x')</script>\x1b[2J/../";

fn sample_folder() -> TestFolder {
    let config = format!("{LENIENT}{}{}", tenant("secret-neighbour", "parent = 'lab'"), flat_rate("2"));
    let spans = [
        exclusive("H100#1", HOSTILE, NOON, 60),
        exclusive("H100#2", "secret-neighbour", NOON, 777 * 60),
        unheld("A100", Holder::Idle, NOON, 60),
    ];
    TestFolder::new(&config, spans)
}

fn column(csv: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let index = reader.headers().unwrap().iter().position(|header| header == name).unwrap();
    reader.records().map(|row| row.unwrap()[index].to_owned()).collect()
}

fn sum(csv: &str, name: &str) -> Decimal {
    column(csv, name).iter().filter_map(|cell| cell.parse::<Decimal>().ok()).sum()
}

#[test]
fn a_name_stays_text_in_every_form() {
    let folder = sample_folder();
    folder.run("close --month 2025-10");
    let arguments = format!("credit --month 2025-10 --amount 1 --reason =1+1<i> --tenant :: {HOSTILE}");
    let credit = folder.command(&arguments).output();
    assert!(credit.unwrap().status.success());
    for month in ["2025-10", "2025-11"] {
        let html = folder.run(&format!("report --month {month} --format html"));
        assert!(
            html.contains("=cmd()&lt;/td&gt;&lt;script&gt;") && !html.contains("<script") && !html.contains("1<i>"),
            "{html}"
        );
        let csv = |format: &str| folder.run(&format!("report --month {month} --format {format}"));
        assert_eq!(
            [&column(&csv("csv"), "tenant")[0], &column(&csv("focus"), "SubAccountName")[0]],
            [&format!("'{HOSTILE}"); 2]
        );
    }
    assert_eq!(column(&folder.run("query monthly_chargeback --format csv"), "tenant")[0], format!("'{HOSTILE}"));
    assert_eq!(folder.rows("monthly_chargeback", "tenant")[0], HOSTILE);
    for command in [
        "report --month 2025-11",
        "query top_workloads",
        "amendments",
        &format!("explain --month 2025-10 --tenant :: {HOSTILE}"),
    ] {
        let text = folder.run(command);
        assert!(text.contains("\\u{1b}[2J") && !text.contains('\x1b'), "{command}: {text}");
    }
}

#[test]
fn a_tenants_own_statement_has_nothing_of_its_neighbours_or_of_the_fleet() {
    let folder = sample_folder();
    folder.write("c.toml", &std::fs::read_to_string(folder.path("c.toml")).unwrap().replace("100%", "0%"));
    folder.run("close --month 2025-10 --override :: secret-neighbour is in a hurry");
    let hash = folder.json("report --month 2025-10")["closed"]["hash"].as_str().unwrap().to_owned();
    for format in ["html", "json", "csv", "table", "focus"] {
        let paths = folder.run(&format!("report --month 2025-10 --split out --format {format}"));
        let [hostile, other] = [0, 1].map(|index| paths.lines().nth(index).unwrap());
        assert!(
            hostile.starts_with("out/2025-10-_cmd__")
                && hostile.matches('/').count() == 1
                && other.contains("secret-neighbour."),
            "{paths}"
        );
        let content = std::fs::read_to_string(folder.path(hostile)).unwrap().replace(&hash, "");
        assert!(
            content.contains("2.00")
                && ["secret", "516.0", "1,032", "1034", "A100"].iter().all(|word| !content.contains(word)),
            "{content}"
        );
    }
    assert_eq!(folder.json("report --month 2025-10 --tenant lab")["total"], "1032.00");
    folder.assert_fails("report --month 2025-10 --tenant nobody", "has no tenant");
}

#[test]
fn the_rows_of_csv_parquet_and_focus_add_up_to_the_total() {
    let folder = sample_folder();
    folder.run("close --month 2025-10");
    deliver_late(&folder.open_ledger(), [exclusive("H100#3", "late", NOON, 90)]);
    let report = |more: &str| folder.run(&format!("report --month 2025-11 {more}"));
    // 261 hours of November at 2.00, and the correction.
    assert_eq!([sum(&report("--format csv"), "cost"), sum(&report("--format focus"), "BilledCost")], [525.into(); 2]);
    assert_eq!(
        [sum(&report("--format csv"), "gpu_hours").round(), sum(&report("--format csv --by cost-centre"), "cost")],
        [2_880.into(), 525.into()]
    );
    assert_eq!(sum(&folder.run("report --month 2025-10 --format csv"), "operator_cost"), 2.into());

    let focus = report("--format focus --focus-version 1.4");
    assert_eq!(
        [column(&focus, "ChargeClass"), column(&focus, "ServiceProviderName")],
        [["Correction", ""], ["gpuledger"; 2]]
    );
    assert_eq!(column(&focus, "ChargePeriodStart"), ["2025-10-01T00:00:00Z", "2025-11-01T00:00:00Z"]);
    assert!(!focus.contains(",ProviderName") && report("--format focus").contains(",ProviderName,PublisherName"));

    for (format, cost) in [("parquet", "cost"), ("focus-parquet", "BilledCost")] {
        std::fs::write(folder.path("s.parquet"), folder.bytes(&format!("report --month 2025-11 --format {format}")))
            .unwrap();
        let sql = format!("SELECT sum({cost})::VARCHAR || ' ' || typeof(any_value({cost})) FROM read_parquet(?)");
        let database = duckdb::Connection::open_in_memory().unwrap();
        let found = database.query_row(&sql, [folder.path("s.parquet").to_str()], |row| row.get::<_, String>(0));
        assert_eq!(found.unwrap(), "525.00 DECIMAL(38,2)");
    }
}
