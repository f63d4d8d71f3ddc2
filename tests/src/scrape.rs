//! Reads values from the Prometheus text format.

/// The body of one response from `/metrics`.
#[derive(Debug)]
pub struct Scrape(pub String);

impl Scrape {
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Sums the metric's series that have all of `labels`. Returns `None` if there is no such series.
    pub fn sum(&self, metric: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has_label = |series: &str, (name, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{name}=\"{value}\"")))
        };
        let after_name = self.text().lines().filter_map(|line| line.strip_prefix(metric));
        let all_series = after_name.filter(|rest| rest.starts_with(['{', ' ']));
        let matching = all_series.filter(|series| labels.iter().all(|label| has_label(series, label)));
        let values = matching.map(|series| series.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value)
    }
}
