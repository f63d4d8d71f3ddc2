//! The manual agrees with the code.

use gpuledger_model::config::Config;
use gpuledger_model::finding::Kind;
use strum::VariantArray;

fn page(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_metrics_page_lists_exactly_the_declared_metrics() {
    let declared = gpuledger_exporter::metrics::catalogue::ALL.iter().chain(gpuledger::metrics::ALL);
    let expected: Vec<String> = declared.map(|metric| metric.documentation()).collect();
    let page = page("docs/metrics.md");
    let listed: Vec<&str> = page.lines().filter(|line| line.starts_with("| `gpuledger_")).collect();
    assert!(listed == expected, "docs/metrics.md should have these rows:\n{}", expected.join("\n"));
}

#[test]
fn every_example_configuration_loads() {
    for path in
        ["alerts", "configuration", "findings", "goodput", "pricing", "../README"].map(|own| format!("docs/{own}.md"))
    {
        let page = page(&path);
        let examples: Vec<&str> = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!examples.is_empty(), "{path} has no example");
        for example in examples {
            Config::parse(example).unwrap_or_else(|error| panic!("{path}: {error}"));
        }
    }
}

#[test]
fn the_findings_page_has_every_kind_with_its_severity() {
    let page = page("docs/findings.md");
    for kind in Kind::VARIANTS {
        let (name, severity) = (kind.name(), kind.grade().0);
        assert!([" |", ","].iter().any(|between| page.contains(&format!("`{name}`{between} {severity}"))), "{name}");
    }
}
