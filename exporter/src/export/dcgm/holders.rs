//! Which pods or jobs a slice's series name, and how its figures are divided among them.

use std::collections::BTreeMap;

use gpuledger_model::usage::record::Measure;
use gpuledger_node::input::telemetry::Sensor;
use gpuledger_node::step::Tenancy;

use super::series::Scrape;
use crate::formats::dcgm::flags::is_on;

/// Those beyond this are part of the slice's own series.
const MOST_NAMED: usize = 64;

pub(super) struct Holders<'a> {
    /// For the figures that are not divided: those of the one holder, or else empty ones.
    pub labels: String,
    /// By labels, where the slice is divided.
    named: BTreeMap<String, Vec<&'a Tenancy>>,
    all: Vec<&'a Tenancy>,
}

impl Scrape<'_> {
    pub(super) fn holders<'a>(&self, all: Vec<&'a Tenancy>) -> Holders<'a> {
        let (nobody, mut named) = (self.holder_labels(None), BTreeMap::<String, Vec<&Tenancy>>::new());
        for (tenancy, owner) in all.iter().filter_map(|&own| Some((own, own.owner.as_ref()?))) {
            named.entry(self.holder_labels(Some(&owner.workload))).or_default().push(tenancy);
        }
        if named.len() == 1 {
            return Holders { labels: named.into_keys().collect(), named: BTreeMap::new(), all };
        }
        // dcgm-exporter has a series for each job, but one for each pod only when it is asked to.
        let divides = is_on(self.flags.kubernetes_virtual_gpus) || self.names_jobs;
        let named = named.into_iter().filter(|(labels, _)| divides && *labels != nobody).take(MOST_NAMED).collect();
        Holders { labels: nobody, named, all }
    }
}

impl Holders<'_> {
    /// Each series' labels and its part of `whole`, which is the sensor's value. The parts add up to it.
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
        let amount = |own: &&Tenancy| measure.map_or(own.memory_bytes, |measure| own.activity.amount(measure));
        let sum =
            |tenancies: &[&Tenancy]| tenancies.iter().filter_map(amount).reduce(|a, b| a + b).map(|sum| sum as f64);
        // Processes' memory is in bytes already, and leaves some over.
        let total = sum(&self.all).unwrap_or(0.0).max(if measure.is_none() { whole } else { 0.0 }).max(1.0);
        let part = |own: &[&Tenancy]| Some(whole * (sum(own)? / total));
        let mut parts: Vec<(&str, f64)> =
            self.named.iter().filter_map(|(labels, own)| Some((labels.as_str(), part(own)?))).collect();
        let rest = whole - parts.iter().map(|(_, part)| part).sum::<f64>();
        // A zero beside busy pods would pass for an idle GPU.
        parts.extend((parts.is_empty() || rest > whole * 1e-9).then_some((self.labels.as_str(), rest)));
        parts
    }
}
