//! Checks the Prometheus rules and configurations.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use gpuledger_tests::run;
use serde_json::Value;
use tempfile::TempDir;

use super::{files, list, shipped, text, yaml};

/// Returns every recording rule and alert rule.
pub fn all() -> Vec<Value> {
    list(&yaml("prometheus/rules.yaml")["groups"]).iter().flat_map(|group| list(&group["rules"])).cloned().collect()
}

#[test]
fn promtool_accepts_the_configurations_and_the_rules_pass_their_tests() {
    let folder = TempDir::new().unwrap();
    // promtool wants the token's file to be there.
    for (name, text) in files(&shipped("prometheus")).into_iter().chain([("gpuledger.token".into(), "token".into())]) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for arguments in
        ["check config prometheus.yaml demo.yaml", "check rules --lint-fatal rules.yaml", "test rules rules.test.yaml"]
    {
        run(Command::new("promtool").args(arguments.split(' ')).current_dir(folder.path())).succeeded();
    }
}

#[test]
fn each_rule_is_tested_and_each_alert_says_what_to_do() {
    let tests = yaml("prometheus/rules.test.yaml");
    let cases = |kind| list(&tests["tests"]).iter().flat_map(move |test| list(&test[kind]));
    for rule in all() {
        if let Some(name) = rule["alert"].as_str() {
            let alert_cases = cases("alert_rule_test").filter(|case| case["alertname"] == name);
            let outcomes: BTreeSet<_> = alert_cases.map(|case| list(&case["exp_alerts"]).is_empty()).collect();
            assert_eq!(outcomes.len(), 2, "{name} needs a test in which it fires, and one in which it does not");
            assert!(rule["annotations"]["action"].is_string(), "{name} has no action");
        } else {
            let tested = |case: &Value| case["expr"] == rule["record"] && !list(&case["exp_samples"]).is_empty();
            assert!(cases("promql_expr_test").any(tested), "{} has no test", rule["record"]);
        }
    }
}

/// The rules' tests make their own series up, and so cannot notice that a metric or a label has been renamed.
#[test]
fn rules_name_only_metrics_and_labels_that_the_programs_declare() {
    // Both programs' tests check that this page matches their declarations.
    let reference = include_str!("../../../docs/reference/metrics.md");
    let labels_of = |metric: &str| {
        let row = reference.lines().find_map(|line| line.strip_prefix(&format!("| `{metric}` |")))?;
        Some(row.split('|').next()?.split(',').map(str::trim).collect::<Vec<_>>())
    };
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let rules = all();
    let mut unknown = BTreeSet::new();
    for expression in rules.iter().map(|rule| text(&rule["expr"])) {
        for (start, _) in expression.match_indices("gpuledger_") {
            let rest = expression[start..].trim_start_matches(is_in_name);
            let metric = &expression[start..expression.len() - rest.len()];
            let Some(declared) = labels_of(metric) else {
                unknown.insert(metric.to_owned());
                continue;
            };
            let Some(selector) = rest.strip_prefix('{') else { continue };
            let (matchers, _) = selector.split_once('}').unwrap();
            for matcher in matchers.split(", ") {
                let label = matcher.split(['=', '!']).next().unwrap();
                if !declared.contains(&label) {
                    unknown.insert(format!("{label} of {metric}"));
                }
            }
        }
    }
    assert!(unknown.is_empty(), "{unknown:?}");
}
