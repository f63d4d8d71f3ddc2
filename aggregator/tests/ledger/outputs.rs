//! A statement's forms.

use gpuledger_model::usage::record::Holder;
use rust_decimal::Decimal;

use crate::commands::Books;
use crate::support::*;

const NOON: &str = "2025-10-10 12:00";
const HOSTILE: &str = "=cmd()</td><script>alert('x')</script>\x1b[2J/../";

fn books() -> Books {
    let config = format!("{LENIENT}{}{}", tenant("secret-neighbour", "parent = 'lab'"), flat_rate("2"));
    let spans = [
        exclusive("H100#1", HOSTILE, NOON, 60),
        exclusive("H100#2", "secret-neighbour", NOON, 777 * 60),
        unheld("A100", Holder::Idle, NOON, 60),
    ];
    Books::new(&config, spans)
}

fn column(csv: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let at = reader.headers().unwrap().iter().position(|own| own == name).unwrap();
    reader.records().map(|row| row.unwrap()[at].to_owned()).collect()
}

fn sum(csv: &str, name: &str) -> Decimal {
    column(csv, name).iter().filter_map(|cell| cell.parse::<Decimal>().ok()).sum()
}

#[test]
fn a_name_stays_text_in_every_form() {
    let books = books();
    books.run("close --month 2025-10");
    let credit = books
        .command(
            "credit --month 2025-10 --amount 1 --reason =1+1<i> --tenant :: x"
                .replace(" x", &format!(" {HOSTILE}"))
                .as_str(),
        )
        .output();
    assert!(credit.unwrap().status.success());
    for month in ["2025-10", "2025-11"] {
        let html = books.run(&format!("report --month {month} --format html"));
        assert!(
            html.contains("=cmd()&lt;/td&gt;&lt;script&gt;") && !html.contains("<script") && !html.contains("1<i>"),
            "{html}"
        );
        let csv = |format: &str| books.run(&format!("report --month {month} --format {format}"));
        assert_eq!(
            [&column(&csv("csv"), "tenant")[0], &column(&csv("focus"), "SubAccountName")[0]],
            [&format!("'{HOSTILE}"); 2]
        );
    }
    assert_eq!(column(&books.run("query monthly_chargeback --format csv"), "tenant")[0], format!("'{HOSTILE}"));
    assert_eq!(books.rows("monthly_chargeback", "tenant")[0], HOSTILE);
    for command in [
        "report --month 2025-11",
        "query top_workloads",
        "amendments",
        &format!("explain --month 2025-10 --tenant :: {HOSTILE}"),
    ] {
        let text = books.run(command);
        assert!(text.contains("\\u{1b}[2J") && !text.contains('\x1b'), "{command}: {text}");
    }
}

#[test]
fn a_tenants_own_statement_has_nothing_of_its_neighbours_or_of_the_fleet() {
    let books = books();
    books.write("c.toml", &std::fs::read_to_string(books.path("c.toml")).unwrap().replace("100%", "0%"));
    books.run("close --month 2025-10 --override :: secret-neighbour is in a hurry");
    let hash = books.json("report --month 2025-10")["closed"]["hash"].as_str().unwrap().to_owned();
    for format in ["html", "json", "csv", "table", "focus"] {
        let paths = books.run(&format!("report --month 2025-10 --split out --format {format}"));
        let [hostile, other] = [0, 1].map(|at| paths.lines().nth(at).unwrap());
        assert!(
            hostile.starts_with("out/2025-10-_cmd__")
                && hostile.matches('/').count() == 1
                && other.contains("secret-neighbour."),
            "{paths}"
        );
        let own = std::fs::read_to_string(books.path(hostile)).unwrap().replace(&hash, "");
        assert!(
            own.contains("2.00") && ["secret", "516.0", "1,032", "1034", "A100"].iter().all(|word| !own.contains(word)),
            "{own}"
        );
    }
    assert_eq!(books.json("report --month 2025-10 --tenant lab")["total"], "1032.00");
    books.refuses("report --month 2025-10 --tenant nobody", "has no tenant");
}

#[test]
fn the_rows_of_csv_parquet_and_focus_add_up_to_the_total() {
    let books = books();
    books.run("close --month 2025-10");
    deliver_late(&books.store(), [exclusive("H100#3", "late", NOON, 90)]);
    let report = |more: &str| books.run(&format!("report --month 2025-11 {more}"));
    // 261 hours of November at 2.00, and the correction.
    assert_eq!([sum(&report("--format csv"), "cost"), sum(&report("--format focus"), "BilledCost")], [525.into(); 2]);
    assert_eq!(
        [sum(&report("--format csv"), "gpu_hours").round(), sum(&report("--format csv --by cost-centre"), "cost")],
        [2_880.into(), 525.into()]
    );
    assert_eq!(sum(&books.run("report --month 2025-10 --format csv"), "operator_cost"), 2.into());

    let focus = report("--format focus --focus-version 1.4");
    assert_eq!(
        [column(&focus, "ChargeClass"), column(&focus, "ServiceProviderName")],
        [["Correction", ""], ["gpuledger"; 2]]
    );
    assert_eq!(column(&focus, "ChargePeriodStart"), ["2025-10-01T00:00:00Z", "2025-11-01T00:00:00Z"]);
    assert!(!focus.contains(",ProviderName") && report("--format focus").contains(",ProviderName,PublisherName"));

    for (format, cost) in [("parquet", "cost"), ("focus-parquet", "BilledCost")] {
        std::fs::write(books.path("s.parquet"), books.bytes(&format!("report --month 2025-11 --format {format}")))
            .unwrap();
        let sql = format!("SELECT sum({cost})::VARCHAR || ' ' || typeof(any_value({cost})) FROM read_parquet(?)");
        let found =
            duckdb::Connection::open_in_memory()
                .unwrap()
                .query_row(&sql, [books.path("s.parquet").to_str()], |row| row.get::<_, String>(0));
        assert_eq!(found.unwrap(), "525.00 DECIMAL(38,2)");
    }
}
