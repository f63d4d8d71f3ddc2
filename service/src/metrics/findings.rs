//! Counts findings as series of a metric.

use std::collections::BTreeMap;
use std::fmt;

use gpuledger_model::finding::Finding;

use super::{Metric, Sink};

/// Counts `findings` by kind, severity, whatever `more` gives, and whether they are accepted and page.
pub fn encode_findings(
    metric: &Metric,
    sink: &mut impl Sink,
    findings: &[Finding],
    more: fn(&Finding) -> Vec<String>,
) -> fmt::Result {
    let mut counts: BTreeMap<Vec<String>, f64> = BTreeMap::new();
    for finding in findings {
        let verdict = vec![finding.accepted.is_some().to_string(), finding.page.to_string()];
        let labels = [vec![finding.kind.clone(), finding.severity.to_string()], more(finding), verdict].concat();
        *counts.entry(labels).or_default() += 1.0;
    }
    metric.encode(
        sink,
        counts.iter().map(|(labels, &count)| (labels.iter().map(String::as_str).collect::<Vec<_>>(), count)),
    )
}
