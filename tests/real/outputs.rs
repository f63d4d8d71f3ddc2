//! The official FOCUS validator, the stock DuckDB client and Chromium read what is written for them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use gpuledger_tests::{Daemon, run};
use serde_json::Value;
use tempfile::TempDir;

use crate::gpuledger;

const HOSTILE: &str = "</h1><script>document.title='run'</script><img src=x onerror=document.title='run'>";
const TERMS: &str = "timezone = 'Europe/Berlin'
    [billing]\nidle = 'proportional'
    [[tenant]]\nname = 'language'\nparent = 'research'\ncost_centre = '4711'\ndiscount = '12.5%'\nmatch = [{ user = 'svc-language' }]
    [[reservation]]\ntenant = 'language'\nmodel = '*H100*'\ngpus = 2\nper_gpu_hour = 180\nburst_per_gpu_hour = 300\nfrom = 2025-10-05
    [[rate]]\nmodel = '*H200*'\nrecover_per_month = 240000
    [[rate]]\nprofile = '*'\nper_instance_hour = 70\nper_gib_hour = '0.2'
    [[rate]]\nper_gpu_hour = 250\nper_kwh = 14\nbill_by = 'active'";

/// Makes a ledger with a simulated October that is closed, and a November with every sort of correction.
fn demo_ledger(currency: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("c.toml"), format!("currency = '{currency}'\n{TERMS}")).unwrap();
    let late = format!("tenant,start,duration,gpus,model\n{HOSTILE},2025-10-10,90m,2,NVIDIA H200");
    fs::write(folder.path().join("late.csv"), late).unwrap();
    for command in [
        "demo --month 2025-10",
        "close --month 2025-10",
        "import late.csv --unmetered",
        "reassign 9 --month 2025-10 --to language --reason mislabelled",
        "credit --month 2025-10 --tenant language --amount 25 --reason outage",
        "credit --month 2025-11 --tenant language --amount -5 --reason support",
    ] {
        run(&mut gpuledger(&folder, command)).succeeded();
    }
    folder
}

fn write(folder: &TempDir, name: &str, command: &str) -> std::path::PathBuf {
    fs::write(folder.path().join(name), run(&mut gpuledger(folder, command)).succeeded()).unwrap();
    folder.path().join(name)
}

/// Returns the rules that the validator reports as failed. Its exit status is 0 either way.
fn focus_failures(file: &Path) -> BTreeSet<String> {
    const CRITERIA: &str = "ACCOUNT_NAMING_SUPPORTED,PUBLIC_PRICE_LIST_SUPPORTED,USAGE_MEASUREMENT_SUPPORTED,\
        UNIT_PRICING_SUPPORTED,SUB_ACCOUNT_SUPPORTED,BILLING_BASED_ON_PROVISIONED_RESOURCES_SUPPORTED,\
        RESOURCE_TYPE_ASSIGNMENT_SUPPORTED,TAGGING_SUPPORTED";
    // It opens its list of currencies by a path from its site-packages.
    let program = run(Command::new("sh").args(["-c", "realpath \"$(command -v focus-validator)\""])).succeeded();
    let mut command = Command::new("focus-validator");
    command.current_dir(Path::new(program.trim()).ancestors().nth(2).unwrap().join("lib/python3.12/site-packages"));
    command.args(["--validate-version", "1.2", "--block-download", "--applicability-criteria", CRITERIA]);
    let output = run(command.arg("--data-file").arg(file)).succeeded();
    let count =
        |what: &str| output.split_once(what).unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap();
    let failed: BTreeSet<String> = output
        .lines()
        .filter_map(|line| Some(line.split_once(": FAIL")?.0.split(' ').next_back()?.to_owned()))
        .collect();
    assert!(count("| Pass:") > 230 && count("| Fail:") == failed.len(), "{output}");
    failed
}

#[test]
fn the_validator_passes_focus_but_for_its_own_contradiction() {
    for currency in ["USD", "JPY"] {
        let folder = demo_ledger(currency);
        // One of these two rules wants an invoice id and the other wants none, so every file fails one.
        for (month, artefact) in [("2025-10", "InvoiceId-C-004-C"), ("2025-11", "InvoiceId-C-005-C")] {
            let file = write(&folder, "focus.csv", &format!("report --month {month} --format focus"));
            assert_eq!(focus_failures(&file), [artefact.to_owned()].into(), "{currency} {month}");
        }
        if currency == "USD" {
            let file = folder.path().join("focus.csv");
            fs::write(&file, fs::read_to_string(&file).unwrap().replace(",Correction,", ",Amendment,")).unwrap();
            assert!(
                focus_failures(&file).iter().any(|rule| rule.starts_with("ChargeClass")),
                "a planted fault must show"
            );
        }
    }
}

#[test]
fn the_stock_client_runs_every_report_on_a_backup_that_was_taken_while_serving() {
    let folder = demo_ledger("USD");
    let server = Daemon::start(&mut gpuledger(&folder, "serve --listen 127.0.0.1:0"));
    run(&mut gpuledger(&folder, "backup copy.duckdb")).succeeded();
    let stock = |file: &Path| {
        let mut command = Command::new("duckdb");
        command.args(["-readonly", "-bail", "-json"]).arg(folder.path().join("copy.duckdb"));
        run(command.stdin(fs::File::open(file).unwrap())).succeeded()
    };
    let mut compared = 0;
    for file in
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../queries")).unwrap().map(|file| file.unwrap().path())
    {
        let name = file.file_stem().unwrap().to_str().unwrap();
        if name == "verify" {
            assert_eq!(stock(&file).trim().trim_matches(['[', ']']), "");
        } else if file.is_file() {
            // October has stopped moving with the clock.
            let stock_rows: Vec<Value> = serde_json::from_str(&stock(&file)).unwrap_or_default();
            let stock_rows: Vec<Value> = stock_rows.into_iter().filter(|row| row["month"] == "2025-10").collect();
            let ours = run(&mut gpuledger(&folder, &format!("query {name} --month 2025-10 --format json"))).json();
            assert_eq!(ours, Value::from(stock_rows.clone()), "{name}");
            compared += usize::from(!stock_rows.is_empty());
        }
    }
    assert!(compared >= 9, "{compared}");
    server.stop();
}

#[test]
fn chromium_shows_names_as_text_and_prints_a_tenant_on_one_page() {
    let folder = demo_ledger("USD");
    let chromium = |flag: &str, page: &Path| {
        // It has no network here, and needs none.
        let mut command = Command::new("unshare");
        command.args([
            "--net",
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--no-pdf-header-footer",
            flag,
        ]);
        run(command.arg(format!("--user-data-dir={}", folder.path().join("profile").display())).arg(page)).succeeded()
    };
    let page = write(&folder, "all.html", "report --month 2025-11 --format html");
    // The page's security policy is removed, so that the escaping is what is tested.
    fs::write(&page, fs::read_to_string(&page).unwrap().replace("Content-Security-Policy", "none")).unwrap();
    let shown = chromium("--dump-dom", &page);
    assert!(
        shown.contains("<title>GPU statement 2025-11</title>") && shown.contains("<h1>&lt;/h1&gt;&lt;script&gt;"),
        "{shown}"
    );
    assert!(
        shown.contains("<svg")
            && ["<img", "<script", "<link", "url(", "http:", "https:"].iter().all(|markup| !shown.contains(markup))
    );

    let page = write(&folder, "one.html", "report --month 2025-10 --format html --tenant language");
    let pdf = folder.path().join("one.pdf");
    chromium(&format!("--print-to-pdf={}", pdf.display()), &page);
    assert_eq!(String::from_utf8_lossy(&fs::read(pdf).unwrap()).matches("/Type /Page\n").count(), 1);
}
