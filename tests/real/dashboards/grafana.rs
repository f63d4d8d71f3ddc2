//! Asks a Prometheus what Grafana would ask it for a dashboard.

use std::collections::BTreeSet;

use chrono::Utc;
use gpuledger_tests::number;
use serde_json::Value;

use super::{list, text};
use crate::prometheus::Prometheus;

pub struct Dashboard(pub Value);

/// What stands for each variable in a query.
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
        let filled = self.0.iter().fold(query.to_owned(), |query, (form, value)| query.replace(form, value));
        assert!(!filled.contains('$'), "{filled} has a variable that its dashboard does not");
        filled
    }

    /// Those that a `label_values(SERIES, LABEL)` variable offers.
    fn values(&self, variable: &Value, prometheus: &Prometheus) -> Vec<String> {
        let query = self.fill(text(&variable["query"]));
        let arguments = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')')).unwrap();
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        let answer = prometheus.ask(&format!("label/{label}/values"), &[("match[]", series)]);
        assert!(!list(&answer["data"]).is_empty(), "{query} offers nothing: {answer}");
        list(&answer["data"]).iter().map(|value| text(value).to_owned()).collect()
    }

    /// The last value of each series. No query may fail, or give NaN.
    fn run(&self, target: &Value, prometheus: &Prometheus) -> Vec<f64> {
        let (query, now) = (self.fill(text(&target["expr"])), Utc::now().timestamp());
        let [start, end] = [now - 60, now].map(|own| own.to_string());
        let answer = if target["instant"] == true {
            prometheus.ask("query", &[("query", &query)])
        } else {
            prometheus.ask("query_range", &[("query", &query), ("start", &start), ("end", &end), ("step", "2")])
        };
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        let last = |series: &Value| number(&list(&series["values"]).last().unwrap_or(&series["value"])[1]);
        let values = Vec::from_iter(list(&answer["data"]["result"]).iter().map(last));
        assert!(values.iter().all(|value| value.is_finite()), "{query}: {answer}");
        values
    }
}

impl Dashboard {
    pub fn panels(&self) -> impl Iterator<Item = &Value> {
        list(&self.0["panels"]).iter().filter(|panel| panel["type"] != "row")
    }

    /// Each way to set the variables, beginning with the one that the dashboard opens with.
    fn choices(&self, prometheus: &Prometheus) -> Vec<Choice> {
        let variables = list(&self.0["templating"]["list"]).iter().filter(|own| own["type"] == "query");
        variables.fold(vec![Choice::built_in()], |choices, variable| {
            let widen = |choice: &Choice| {
                let all = variable["allValue"].as_str().map(str::to_owned);
                let values = choice.values(variable, prometheus);
                Vec::from_iter(
                    all.map_or(values, |all| vec![all]).iter().map(|own| choice.and(text(&variable["name"]), own)),
                )
            };
            choices.iter().flat_map(widen).collect()
        })
    }

    /// A panel has data if, for some one tenant or GPU, all of its queries do: no GPU has all that a GPU can have.
    /// Every query is run for every choice.
    pub fn panels_without_data(&self, prometheus: &Prometheus) -> Vec<String> {
        let choices = self.choices(prometheus);
        let complaint = |panel: &Value| {
            let targets = list(&panel["targets"]);
            assert!(!targets.is_empty(), "{panel}");
            let empty = |choice: &Choice| {
                let empty = targets.iter().filter(|target| choice.run(target, prometheus).is_empty());
                BTreeSet::from_iter(empty.map(|target| text(&target["expr"])))
            };
            let fewest = choices.iter().map(empty).min_by_key(BTreeSet::len).unwrap();
            (!fewest.is_empty()).then(|| format!("{}, {}: {fewest:?}", self.0["title"], panel["title"]))
        };
        // On a busy machine a scrape can time out, and an instant query then has nothing until the next.
        let again = |panel| {
            std::thread::sleep(std::time::Duration::from_secs(5));
            complaint(panel)
        };
        self.panels().filter_map(|panel| complaint(panel).and_then(|_| again(panel))).collect()
    }

    /// Of all the series of a panel, as the dashboard opens.
    pub fn sum(&self, title: &str, prometheus: &Prometheus) -> f64 {
        let (panel, choices) = (self.panels().find(|own| own["title"] == title).unwrap(), self.choices(prometheus));
        list(&panel["targets"]).iter().flat_map(|target| choices[0].run(target, prometheus)).sum()
    }
}
