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

#[test]
fn the_metrics_page_lists_exactly_the_declared_metrics() {
    let declared = gpuledger_exporter::export::prometheus::catalogue::ALL
        .iter()
        .chain([&gpuledger_service::config::CONFIG_RELOAD])
        .chain(gpuledger::metrics::ALL);
    let expected: Vec<String> = declared.map(|metric| metric.documentation()).collect();
    let page = page("docs/reference/metrics.md");
    let listed: Vec<&str> = page.lines().filter(|line| line.starts_with("| `gpuledger_")).collect();
    assert!(listed == expected, "docs/reference/metrics.md should have these rows:\n{}", expected.join("\n"));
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
fn examples(page: &str) -> impl Iterator<Item = &str> {
    let blocks = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let here_documents = page.split("<<'TOML'\n").skip(1).filter_map(|rest| rest.split("\nTOML\n").next());
    blocks.chain(here_documents)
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

/// The keys of `table`, as the refusal of an unknown one lists them.
fn keys_of(table: &str) -> Vec<String> {
    let refusal = Config::parse(&format!("{table}\nzzz = 1")).err().map(|own| own.to_string()).unwrap_or_default();
    let listed = refusal.split_once("unknown key `zzz`").map_or("", |own| own.1);
    listed.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn every_key_of_the_configuration_is_in_the_manual() {
    let manual = String::from_iter(all_pages().into_iter().map(|own| own.1));
    let has = |forms: &[String]| forms.iter().any(|own| manual.contains(own));
    let (mut count, mut missing) = (0, Vec::new());
    for table in keys_of("") {
        let keys = [keys_of(&format!("[{table}]")), keys_of(&format!("[[{table}]]"))].concat();
        missing
            .extend((!has(&[format!("`{table}`"), format!("[{table}]"), format!("`{table}.")])).then(|| table.clone()));
        count += keys.len();
        let unnamed = |key: &&String| !has(&[format!("`{key}`"), format!("`{table}.{key}"), format!("\n{key} = ")]);
        missing.extend(keys.iter().filter(unnamed).map(|key| format!("{table}.{key}")));
    }
    assert!(count > 100 && missing.is_empty(), "of {count}: {missing:?}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let slug = |heading: &str| {
        heading.to_lowercase().replace(|own: char| !own.is_alphanumeric() && !" -_".contains(own), "").replace(' ', "-")
    };
    let mut pages = all_pages();
    pages.push(("CHANGELOG.md".to_owned(), page("CHANGELOG.md")));
    for (path, text) in pages {
        for link in
            text.split("](").skip(1).map(|own| own.split(')').next().unwrap()).filter(|own| !own.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let folder = Path::new(&path).parent().unwrap();
            let file = if file.is_empty() { path.clone() } else { folder.join(file).display().to_string() };
            assert!(std::fs::exists(format!("{ROOT}/{file}")).unwrap(), "{path}: {link}");
            let is_it = |line: &str| line.starts_with('#') && slug(line.trim_start_matches(['#', ' '])) == heading;
            assert!(heading.is_empty() || page(&file).lines().any(is_it), "{path}: {link}");
        }
    }
}

#[test]
fn the_bill_by_hand_is_what_the_product_makes_of_it() {
    let (text, start) = (page("docs/concepts/pricing.md"), at("2025-10-01 00:00"));
    let hour = |number: i64| start + number * 60 * MINUTE;
    let mut shared = span_on("H100#0", Slice::whole(), user("vision", Sharing::TimeSlice), hour(6), hour(9));
    let tenths = |count: u64| Figure { amount: shared.records[0].held.amount / 10 * count, basis: Basis::Sampled };
    shared.records = [("vision", 6), ("speech", 4)]
        .map(|(name, own)| Record::new(user(name, Sharing::TimeSlice), Slice::whole(), tenths(own)))
        .into();
    let slice = Slice { id: "1".into(), profile: "3g.40gb".into(), weight: Parts(Parts::DEVICE.0 / 7 * 3) };
    let store = ledger_with([
        exclusive("H100#0", "vision", "2025-10-01 00:00", 360),
        shared,
        span_on("H100#1", slice, user("speech", Sharing::Mig), start, hour(9)),
    ]);
    let tenants = statement(&store, "2025-10", examples(&text).next().unwrap()).tenants;
    let costs = tenants
        .iter()
        .flat_map(|own| own.lines.iter().map(|line| (own.tenant.clone(), line.cost.unwrap().to_string())));
    let rows = text.lines().filter(|own| own.starts_with("| speech") || own.starts_with("| vision"));
    let rows =
        rows.map(|own| Vec::from_iter(own.split('|').map(str::trim))).map(|own| (own[1].to_owned(), own[4].to_owned()));
    assert_eq!(BTreeSet::from_iter(costs), BTreeSet::from_iter(rows));
    assert!(tenants.iter().all(|own| text.contains(&format!("`{}` owes {}", own.tenant, own.cost.unwrap()))));
}

#[test]
fn the_findings_page_has_every_kind_with_its_severity() {
    let page = page("docs/reference/findings.md");
    for kind in Kind::VARIANTS {
        let (name, severity) = (kind.name(), kind.max_severity());
        assert!([" |", ","].iter().any(|between| page.contains(&format!("`{name}`{between} {severity}"))), "{name}");
    }
}
