//! Builds the labels of the `DCGM_*` series.

use std::collections::BTreeMap;

use gpuledger_model::workload::{Attribute, Tag, Workload, WorkloadKind};

use super::series::Scrape;
use crate::export::prometheus::{DeviceView, Latest};
use crate::formats::dcgm::fields::{Source, Text};
use crate::formats::dcgm::flags::is_on;
use crate::formats::prometheus_text::{push_label, rounded};

/// The label names that the series use themselves, which a pod's label must not take.
const RESERVED: [&str; 23] = [
    "gpu",
    "UUID",
    "uuid",
    "pci_bus_id",
    "device",
    "modelName",
    "GPU_I_PROFILE",
    "GPU_I_ID",
    "Hostname",
    "hostname",
    "container",
    "namespace",
    "pod",
    "container_name",
    "pod_namespace",
    "pod_name",
    "pod_uid",
    "hpc_job",
    "err_code",
    "err_msg",
    "xid",
    "clock_event",
    "window_size_in_ms",
];

/// Returns the PCI address as NVML writes it.
fn bus_id(latest: &Latest) -> Option<String> {
    latest.facts.pci_address.as_ref().map(|address| format!("{:0>16}", address.to_uppercase()))
}

fn text(latest: &Latest, text: Text) -> Option<String> {
    match text {
        Text::Inscribed(inscription) => latest.telemetry.labels.get(&inscription).cloned(),
        Text::DriverVersion => latest.facts.driver_version.clone(),
        Text::Vbios => latest.facts.firmware_version.clone(),
        Text::Model => Some(latest.device.model.to_string()),
        Text::Uuid => Some(latest.device.uuid.to_string()),
        Text::PciAddress => bus_id(latest),
    }
}

impl Scrape<'_> {
    /// Returns the labels of a device, or of one of its GPU instances.
    pub(super) fn entity_labels(&self, device: &DeviceView, index: u32, instance: Option<u32>) -> String {
        let latest = device.latest;
        let mut labels = String::with_capacity(320);
        let mut push = |name: &str, value: &str| push_label(&mut labels, name, value);
        push("gpu", &index.to_string());
        push(if is_on(self.flags.use_old_namespace) { "uuid" } else { "UUID" }, latest.device.uuid.as_str());
        push("pci_bus_id", &bus_id(latest).unwrap_or_default());
        push("device", &format!("nvidia{index}"));
        let blank = if is_on(self.flags.replace_blanks_in_model_name) { "-" } else { " " };
        push("modelName", &latest.device.model.split_whitespace().collect::<Vec<_>>().join(blank));
        if let Some(id) = instance {
            push(
                "GPU_I_PROFILE",
                latest.profiles.as_ref().and_then(|profiles| profiles.get(&id)).map_or("", |name| name),
            );
            push("GPU_I_ID", &id.to_string());
        }
        if !is_on(self.flags.no_hostname) {
            push("Hostname", self.hostname);
            push("hostname", self.hostname);
        }
        for (name, source) in &self.counters.labels {
            let number = |instance| self.value(device, instance, *source).map(|value| rounded(value).to_string());
            let value = if let Source::Text(field) = source {
                text(latest, *field)
            } else {
                number(instance).or_else(|| number(None))
            };
            if let Some(value) = value {
                push(name, &value);
            }
        }
        labels
    }

    /// Returns the labels that name a pod or a job. Their values are empty for any other workload, and for none.
    pub(super) fn holder_labels(&self, workload: Option<&Workload>) -> String {
        let pod =
            workload.filter(|workload| workload.kind == WorkloadKind::Pod && self.flags.kubernetes != Some(false));
        let get = |attribute| pod.and_then(|pod| pod.get(attribute)).unwrap_or_default();
        let names = if is_on(self.flags.use_old_namespace) {
            ["container_name", "pod_namespace", "pod_name"]
        } else {
            ["container", "namespace", "pod"]
        };

        let mut labels = String::new();
        for (name, attribute) in names.into_iter().zip([Attribute::Container, Attribute::Namespace, Attribute::Pod]) {
            push_label(&mut labels, name, get(attribute));
        }
        if is_on(self.flags.kubernetes_enable_pod_uid) {
            push_label(&mut labels, "pod_uid", get(Attribute::PodUid));
        }
        if self.names_jobs
            && let Some(job) = workload.and_then(|workload| workload.get(Attribute::SlurmJob))
        {
            push_label(&mut labels, "hpc_job", job);
        }
        if is_on(self.flags.kubernetes_enable_pod_labels)
            && let Some(pod) = pod
        {
            for (name, value) in self.pod_labels(pod) {
                push_label(&mut labels, &name, value);
            }
        }
        labels
    }

    /// Returns a pod's labels under safe names. A tenant chooses them, so a name that a series already has, or that
    /// Prometheus would refuse, gets the prefix `label_`.
    fn pod_labels<'a>(&self, pod: &'a Workload) -> BTreeMap<String, &'a str> {
        let prefix = Tag::Label.key("");
        let labels = pod.attributes.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)));
        let label = |(key, value): (&str, &'a str)| {
            let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let taken =
                RESERVED.contains(&name.as_str()) || self.counters.labels.iter().any(|(field, _)| *field == name);
            let usable = !taken && name.starts_with(|c: char| c.is_ascii_alphabetic());
            (if usable { name } else { format!("label_{name}") }, value)
        };
        labels.filter(|(key, _)| self.flags.allows_pod_label(key)).map(label).collect()
    }
}
