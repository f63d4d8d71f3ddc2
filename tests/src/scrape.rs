//! The text of one `/metrics` answer.

#[derive(Debug)]
pub struct Scrape(pub String);

impl Scrape {
    /// The sum of the metric's series that have all of `labels`; `None` if there is none.
    pub fn sum(&self, metric: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |series: &str, (name, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{name}=\"{value}\"")))
        };
        let series =
            self.0.lines().filter_map(|line| line.strip_prefix(metric)).filter(|rest| rest.starts_with(['{', ' ']));
        let values = series.filter(|rest| labels.iter().all(|label| has(rest, label)));
        values.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
    }
}
