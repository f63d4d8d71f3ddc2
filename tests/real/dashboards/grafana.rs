//! Asks a Prometheus what Grafana would ask it for a dashboard.

use std::collections::BTreeSet;

use chrono::Utc;
use gpuledger_tests::decimal_value;
use serde_json::Value;

use super::{list, text};
use crate::prometheus::Prometheus;

/// The JSON of a Grafana dashboard.
pub struct Dashboard(pub Value);

/// One setting of a dashboard's variables: each way to write a variable in a query, with the value that replaces it.
#[derive(Clone)]
struct Choice(Vec<(String, String)>);

impl Choice {
    fn built_in() -> Choice {
        Choice(Vec::new()).and("__rate_interval", "20s").and("__range", "1h")
    }

    fn and(&self, name: &str, value: &str) -> Choice {
        let forms = [format!("${name}"), format!("${{{name}:regex}}")].map(|form| (form, value.to_owned()));
        Choice([&self.0[..], &forms].concat())
    }

    fn fill(&self, query: &str) -> String {
        let mut filled = query.to_owned();
        for (form, value) in &self.0 {
            filled = filled.replace(form, value);
        }
        assert!(!filled.contains('$'), "{filled} has a variable that its dashboard does not");
        filled
    }

    /// Returns the values that a `label_values(SERIES, LABEL)` variable offers.
    fn values(&self, variable: &Value, prometheus: &Prometheus) -> Vec<String> {
        let query = self.fill(text(&variable["query"]));
        let arguments = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')')).unwrap();
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        let answer = prometheus.ask(&format!("label/{label}/values"), &[("match[]", series)]);
        assert!(!list(&answer["data"]).is_empty(), "{query} offers nothing: {answer}");
        list(&answer["data"]).iter().map(|value| text(value).to_owned()).collect()
    }

    /// Runs a panel's query and returns the last value of each series. No query may fail or give NaN.
    fn run(&self, target: &Value, prometheus: &Prometheus) -> Vec<f64> {
        let query = self.fill(text(&target["expr"]));
        let now = Utc::now().timestamp();
        let [start, end] = [now - 60, now].map(|seconds| seconds.to_string());
        let answer = if target["instant"] == true {
            prometheus.ask("query", &[("query", &query)])
        } else {
            prometheus.ask("query_range", &[("query", &query), ("start", &start), ("end", &end), ("step", "2")])
        };
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        let last = |series: &Value| decimal_value(&list(&series["values"]).last().unwrap_or(&series["value"])[1]);
        let values: Vec<f64> = list(&answer["data"]["result"]).iter().map(last).collect();
        assert!(values.iter().all(|value| value.is_finite()), "{query}: {answer}");
        values
    }
}

impl Dashboard {
    pub fn panels(&self) -> impl Iterator<Item = &Value> {
        list(&self.0["panels"]).iter().filter(|panel| panel["type"] != "row")
    }

    /// Returns every setting of the variables, beginning with the one that the dashboard opens with.
    fn choices(&self, prometheus: &Prometheus) -> Vec<Choice> {
        let mut choices = vec![Choice::built_in()];
        for variable in list(&self.0["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
            let mut extended = Vec::new();
            for choice in &choices {
                let offered = choice.values(variable, prometheus);
                let values = variable["allValue"].as_str().map_or(offered, |all| vec![all.to_owned()]);
                extended.extend(values.iter().map(|value| choice.and(text(&variable["name"]), value)));
            }
            choices = extended;
        }
        choices
    }

    /// Describes each panel that has no data. Every query is run for every setting of the variables.
    ///
    /// A panel has data if all its queries do for at least one tenant or GPU, since no GPU has every feature.
    pub fn panels_without_data(&self, prometheus: &Prometheus) -> Vec<String> {
        let choices = self.choices(prometheus);
        let missing_data = |panel: &Value| {
            let targets = list(&panel["targets"]);
            assert!(!targets.is_empty(), "{panel}");
            let empty = |choice: &Choice| {
                let empty = targets.iter().filter(|target| choice.run(target, prometheus).is_empty());
                empty.map(|target| text(&target["expr"])).collect::<BTreeSet<_>>()
            };
            let fewest = choices.iter().map(empty).min_by_key(BTreeSet::len).unwrap();
            (!fewest.is_empty()).then(|| format!("{}, {}: {fewest:?}", self.0["title"], panel["title"]))
        };
        // On a busy machine a scrape can time out, and an instant query then has nothing until the next.
        let again = |panel| {
            std::thread::sleep(std::time::Duration::from_secs(5));
            missing_data(panel)
        };
        self.panels().filter_map(|panel| missing_data(panel).and_then(|_| again(panel))).collect()
    }

    /// Adds up all the series of a panel, with the variables that the dashboard opens with.
    pub fn sum(&self, title: &str, prometheus: &Prometheus) -> f64 {
        let panel = self.panels().find(|panel| panel["title"] == title).unwrap();
        let choices = self.choices(prometheus);
        list(&panel["targets"]).iter().flat_map(|target| choices[0].run(target, prometheus)).sum()
    }
}
