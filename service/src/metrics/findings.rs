//! Counts findings as series of a metric.

use std::collections::BTreeMap;
use std::fmt;

use gpuledger_model::finding::Finding;

use super::{Metric, Sink};

/// Counts `findings` by kind, severity, the values that `extra_labels` gives, and whether they are accepted and page.
pub fn encode_findings(
    metric: &Metric,
    sink: &mut impl Sink,
    findings: &[Finding],
    extra_labels: fn(&Finding) -> Vec<String>,
) -> fmt::Result {
    let mut counts: BTreeMap<Vec<String>, f64> = BTreeMap::new();
    for finding in findings {
        let mut labels = vec![finding.kind.clone(), finding.severity.to_string()];
        labels.extend(extra_labels(finding));
        labels.extend([finding.accepted.is_some().to_string(), finding.page.to_string()]);
        *counts.entry(labels).or_default() += 1.0;
    }
    metric.encode(
        sink,
        counts.iter().map(|(labels, &count)| (labels.iter().map(String::as_str).collect::<Vec<_>>(), count)),
    )
}
