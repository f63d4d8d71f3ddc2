//! Decides which pods or jobs a slice's series name, and how its figures are divided among them.

use std::collections::BTreeMap;

use gpuledger_model::usage::record::Measure;
use gpuledger_node::input::telemetry::Sensor;
use gpuledger_node::step::Tenancy;

use super::series::Scrape;
use crate::formats::dcgm::flags::is_on;

/// The usage of any further holders is counted in the slice's unnamed series.
const MAX_NAMED_HOLDERS: usize = 64;

/// The workloads on one slice, grouped by the labels that their series would have.
pub(super) struct Holders<'a> {
    /// The labels of the figures that are not divided: those of the only holder, or else empty ones.
    pub labels: String,
    /// The holders that get series of their own, by their labels. This is empty unless the slice is divided.
    named: BTreeMap<String, Vec<&'a Tenancy>>,
    all: Vec<&'a Tenancy>,
}

impl Scrape<'_> {
    pub(super) fn holders<'a>(&self, all: Vec<&'a Tenancy>) -> Holders<'a> {
        let nobody = self.holder_labels(None);
        let mut named: BTreeMap<String, Vec<&Tenancy>> = BTreeMap::new();
        for &tenancy in &all {
            if let Some(owner) = &tenancy.owner {
                named.entry(self.holder_labels(Some(&owner.workload))).or_default().push(tenancy);
            }
        }
        if named.len() == 1 {
            return Holders { labels: named.into_keys().collect(), named: BTreeMap::new(), all };
        }
        // dcgm-exporter has a series for each job, but one for each pod only when it is asked to.
        let divides = is_on(self.flags.kubernetes_virtual_gpus) || self.names_jobs;
        if !divides {
            named.clear();
        }
        let named = named.into_iter().filter(|(labels, _)| *labels != nobody).take(MAX_NAMED_HOLDERS).collect();
        Holders { labels: nobody, named, all }
    }
}

impl Holders<'_> {
    /// Divides a sensor's value `whole`, and returns each series' labels with its part. The parts add up to the whole.
    pub fn divide(&self, sensor: Sensor, whole: f64) -> Vec<(&str, f64)> {
        let measure = match sensor {
            _ if self.named.is_empty() => return vec![(&self.labels, whole)],
            Sensor::MemoryUsed => None,
            Sensor::Sm => Some(Measure::SmActive),
            Sensor::Tensor => Some(Measure::TensorActive),
            Sensor::Dram => Some(Measure::DramActive),
            _ if sensor == Sensor::Utilization || Sensor::ACTIVITY.contains(&sensor) => Some(Measure::Active),
            _ => return vec![(&self.labels, whole)],
        };
        let amount =
            |tenancy: &&Tenancy| measure.map_or(tenancy.memory_bytes, |measure| tenancy.activity.amount(measure));
        let sum = |tenancies: &[&Tenancy]| {
            tenancies.iter().filter_map(amount).reduce(|sum, amount| sum + amount).map(|sum| sum as f64)
        };
        // The processes' memory is in bytes already, and may add up to less than the slice's.
        let total = sum(&self.all).unwrap_or(0.0).max(if measure.is_none() { whole } else { 0.0 }).max(1.0);
        let part = |tenancies: &[&Tenancy]| Some(whole * (sum(tenancies)? / total));
        let mut parts: Vec<(&str, f64)> =
            self.named.iter().filter_map(|(labels, tenancies)| Some((labels.as_str(), part(tenancies)?))).collect();
        let rest = whole - parts.iter().map(|(_, part)| part).sum::<f64>();
        // A zero beside busy pods would pass for an idle GPU.
        if parts.is_empty() || rest > whole * 1e-9 {
            parts.push((self.labels.as_str(), rest));
        }
        parts
    }
}
