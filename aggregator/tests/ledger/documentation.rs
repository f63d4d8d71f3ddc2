//! The manual agrees with the code.

use std::collections::BTreeSet;
use std::path::Path;

use gpuledger_model::config::Config;
use gpuledger_model::finding::Kind;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figure, Record, Sharing, Slice};
use strum::VariantArray;

use crate::support::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn page(path: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{path}")).unwrap()
}

/// Replaces each row of a metric that is in `rows` too. A new metric's row is put in its table by hand.
fn with_updated_rows(page: &str, rows: &[String]) -> String {
    let first_cell = |row: &str| row.split('|').nth(1).map(str::to_owned);
    let updated = |line: &str| match rows.iter().find(|row| first_cell(row) == first_cell(line)) {
        Some(row) => format!("{row}\n"),
        None => format!("{line}\n"),
    };
    page.lines().map(updated).collect()
}

#[test]
fn the_metrics_page_lists_exactly_the_declared_metrics() {
    let declared = gpuledger_exporter::export::prometheus::catalogue::ALL.iter().chain(gpuledger::metrics::ALL);
    let expected: Vec<String> = declared.map(|metric| metric.documentation()).collect();
    let path = "docs/reference/metrics.md";
    if std::env::var_os("GPULEDGER_REWRITE").is_some() {
        std::fs::write(format!("{ROOT}/{path}"), with_updated_rows(&page(path), &expected)).unwrap();
    }
    let page = page(path);
    let listed: Vec<&str> = page.lines().filter(|line| line.starts_with("| `gpuledger_")).collect();
    assert!(listed == expected, "{path} should have these rows:\n{}", expected.join("\n"));
}

/// The Markdown files in a folder and its sub-folders. Like `folder`, their paths start at the repository's root.
fn pages_under(folder: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for file in std::fs::read_dir(format!("{ROOT}/{folder}")).unwrap() {
        let file = file.unwrap();
        let path = format!("{folder}/{}", file.file_name().display());
        if file.path().is_dir() {
            paths.extend(pages_under(&path));
        } else if path.ends_with(".md") {
            paths.push(path);
        }
    }
    paths
}

/// The path and the text of every page of the manual, and of the README.
fn all_pages() -> Vec<(String, String)> {
    let mut paths = pages_under("docs");
    paths.push("README.md".to_owned());
    paths.into_iter().map(|path| (path.clone(), page(&path))).collect()
}

/// The configurations that a page shows in `toml` blocks, and those that its commands write in here-documents.
///
/// One that needs a roster is left out. The test that follows its guide loads it.
fn examples(page: &str) -> impl Iterator<Item = &str> {
    let blocks = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let here_documents = page.split("<<'TOML'\n").skip(1).filter_map(|rest| rest.split("\nTOML\n").next());
    blocks.chain(here_documents.filter(|example| !example.contains("\nroster = ")))
}

#[test]
fn every_example_configuration_loads() {
    let mut count = 0;
    for (path, page) in all_pages() {
        for example in examples(&page) {
            let config = Config::parse(example).unwrap_or_else(|error| panic!("{path}: {error}"));
            config.check_effect().unwrap_or_else(|error| panic!("{path}: {error}"));
            count += 1;
        }
    }
    assert!(count >= 10, "{count}");
}

/// Returns the keys of `table`, as the error about an unknown key lists them.
fn keys_of(table: &str) -> Vec<String> {
    let Err(error) = Config::parse(&format!("{table}\nzzz = 1")) else { return Vec::new() };
    let message = error.to_string();
    let listed = message.split_once("unknown key `zzz`").map_or("", |(_, listed)| listed);
    listed.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn every_key_of_the_configuration_is_in_the_manual() {
    let manual: String = all_pages().into_iter().map(|(_, text)| text).collect();
    let mentions = |spellings: [String; 3]| spellings.iter().any(|spelling| manual.contains(spelling));
    let mut count = 0;
    let mut missing = Vec::new();
    for table in keys_of("") {
        if !mentions([format!("`{table}`"), format!("[{table}]"), format!("`{table}.")]) {
            missing.push(table.clone());
        }
        for key in [keys_of(&format!("[{table}]")), keys_of(&format!("[[{table}]]"))].concat() {
            count += 1;
            if !mentions([format!("`{key}`"), format!("`{table}.{key}"), format!("\n{key} = ")]) {
                missing.push(format!("{table}.{key}"));
            }
        }
    }
    assert!(count > 100 && missing.is_empty(), "of {count}: {missing:?}");
}

/// Returns the anchor that a Markdown renderer gives a heading's line.
fn anchor(heading: &str) -> String {
    let is_dropped = |character: char| !character.is_alphanumeric() && !" -_".contains(character);
    heading.trim_start_matches(['#', ' ']).to_lowercase().replace(is_dropped, "").replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut pages = all_pages();
    pages.push(("CHANGELOG.md".to_owned(), page("CHANGELOG.md")));
    for (path, text) in pages {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let folder = Path::new(&path).parent().unwrap();
            let file = if file.is_empty() { path.clone() } else { folder.join(file).display().to_string() };
            assert!(std::fs::exists(format!("{ROOT}/{file}")).unwrap(), "{path}: {link}");

            let is_heading = |line: &str| line.starts_with('#') && anchor(line) == heading;
            assert!(heading.is_empty() || page(&file).lines().any(is_heading), "{path}: {link}");
        }
    }
}

#[test]
fn the_worked_example_is_what_the_product_bills() {
    let text = page("docs/concepts/pricing.md");
    let start = at("2025-10-01 00:00");
    let hour = |number: i64| start + number * 60 * MINUTE;
    let mut shared = span_on("H100#0", Slice::whole(), user("vision", Sharing::TimeSlice), hour(6), hour(9));
    let tenths = |count: u64| Figure { amount: shared.records[0].held.amount / 10 * count, basis: Basis::Sampled };
    shared.records = [("vision", 6), ("speech", 4)]
        .map(|(name, count)| Record::new(user(name, Sharing::TimeSlice), Slice::whole(), tenths(count)))
        .into();
    let slice = Slice { id: "1".into(), profile: "3g.40gb".into(), weight: Parts(Parts::DEVICE.0 / 7 * 3) };
    let ledger = ledger_with([
        exclusive("H100#0", "vision", "2025-10-01 00:00", 360),
        shared,
        span_on("H100#1", slice, user("speech", Sharing::Mig), start, hour(9)),
    ]);

    let mut billed_lines = BTreeSet::new();
    for total in statement(&ledger, "2025-10", examples(&text).next().unwrap()).tenants {
        assert!(text.contains(&format!("`{}` owes {}", total.tenant, total.cost.unwrap())));
        for line in &total.lines {
            billed_lines.insert((total.tenant.clone(), line.cost.unwrap().to_string()));
        }
    }
    let mut shown_lines = BTreeSet::new();
    for row in text.lines().filter(|line| line.starts_with("| speech") || line.starts_with("| vision")) {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        shown_lines.insert((cells[1].to_owned(), cells[4].to_owned()));
    }
    assert_eq!(billed_lines, shown_lines);
}

#[test]
fn the_findings_page_has_every_kind_with_its_severity() {
    let page = page("docs/reference/findings.md");
    for kind in Kind::VARIANTS {
        let name = kind.name();
        let severity = kind.max_severity();
        assert!([" |", ","].iter().any(|between| page.contains(&format!("`{name}`{between} {severity}"))), "{name}");
    }
}
