//! A Kubernetes node with 56 MIG slices, on which each process is a pod with a replica of a slice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node};
use gpuledger_tests::{ApiServer, Identity, Kubelet, Rig, Scrape, eventually, node_with};
use serde_json::json;

use crate::Targets;
use crate::measure::{Exporter, measure, median};

const PODS: usize = 500;
const SLICES: usize = 56;
const REPLICAS: usize = 9;
const NAMESPACES: usize = 40;
/// Each pod lives for eight hours.
const REPLACED_PER_DAY: usize = 3 * PODS;
const REPLACED_AT_ONCE: usize = 10;
const MAX_RESIDENT_MIB: f64 = 30.0;

struct Cluster {
    api: ApiServer,
    kubelet: Kubelet,
    rig: Rig,
    node: Node,
    /// Each pod's number and process id, the oldest first.
    pods: VecDeque<(usize, u32)>,
    pods_created: usize,
}

fn namespace(pod_number: usize) -> String {
    format!("team-{}", pod_number % NAMESPACES)
}

fn pod_name(pod_number: usize) -> String {
    format!("trainer-{pod_number:05}-7d9f8b6c5d-x2x9z")
}

/// Returns the UUID that the stand-in driver gives a slice.
fn mig_uuid(slice: usize) -> String {
    format!("MIG-{:08x}-5111-4000-8000-{:012x}", slice / 7, slice % 7)
}

impl Cluster {
    fn start() -> Cluster {
        let api = ApiServer::start();
        let rig = Rig::new(Identity::Staged, "60s");
        rig.use_default_timing();
        rig.set_config("kubernetes", &format!("kubeconfig = {:?}", api.kubeconfig()));
        let layout: Vec<_> = (7..14).map(|id| (id, "1g.10gb")).collect();
        let node = node_with((0..8).map(|serial| Device::new(Model::H100, serial).with_mig(&layout)).collect());
        let create_namespace =
            |number| ("POST", "/api/v1/namespaces".to_owned(), json!({"metadata": {"name": namespace(number)}}));
        api.call_all((0..NAMESPACES).map(create_namespace));
        let kubelet = rig.start_kubelet();
        for slice in 0..SLICES {
            kubelet.replicate(&mig_uuid(slice), REPLICAS as u32);
        }
        Cluster { api, kubelet, rig, node, pods: VecDeque::new(), pods_created: 0 }
    }

    fn add(&mut self, count: usize) {
        let numbers = self.pods_created..self.pods_created + count;
        let url = |number| format!("/api/v1/namespaces/{}/pods", namespace(number));
        let created = self.api.call_all(numbers.clone().map(|number| {
            let container = json!({"name": "main", "image": "example.com/trainer:1.4", "resources": {"limits": {"nvidia.com/gpu": 1}}});
            let metadata = json!({"name": pod_name(number), "labels": {"app": "trainer"}});
            ("POST", url(number), json!({"metadata": metadata, "spec": {"nodeName": "n1", "containers": [container]}}))
        }));

        let mut statuses = Vec::new();
        for (number, pod) in numbers.zip(created) {
            let name = pod_name(number);
            let uid = pod["metadata"]["uid"].as_str().unwrap();
            let id = uid.replace('-', "").repeat(2);
            let status = json!({"name": "main", "containerID": format!("containerd://{id}"), "image": "example.com/trainer:1.4"});
            let status = json!({"status": {"phase": "Running", "containerStatuses": [status]}});
            statuses.push(("PATCH", format!("{}/{name}/status", url(number)), status));

            let position = number % PODS;
            let slice = position % SLICES;
            self.kubelet.admit(&namespace(number), &name, &[&format!("{}::{}", mig_uuid(slice), position / SLICES)]);
            let job = self.rig.job_in_cgroup(&format!("/kubepods/burstable/pod{uid}/{id}"), 1_000, 0.1);
            self.pods.push_back((number, job.pid));
            self.node.devices[slice / 7].jobs.push(Job { slice: slice % 7, ..job });
        }
        self.api.call_all(statuses);
        self.pods_created += count;
        self.rig.simulate(&self.node);
    }

    fn remove_oldest(&mut self, count: usize) {
        let gone: Vec<_> = self.pods.drain(..count).collect();
        for device in &mut self.node.devices {
            device.jobs.retain(|job| gone.iter().all(|&(_, pid)| pid != job.pid));
        }
        self.rig.simulate(&self.node);
        self.api.call_all(gone.iter().map(|&(number, pid)| {
            let namespace = namespace(number);
            let name = pod_name(number);
            self.kubelet.remove(&name);
            self.rig.end_process(pid);
            ("DELETE", format!("/api/v1/namespaces/{namespace}/pods/{name}"), json!({"gracePeriodSeconds": 0}))
        }));
    }

    fn exporter(&self) -> Exporter {
        let mut command = self.rig.exporter_command(&format!("state-{}", self.pods_created), None);
        command.args(["--address", "127.0.0.1:9001", "--node", "n1", "--dcgm"]);
        let exporter = Exporter::start("gpuledger-exporter", &mut command, 9001, "gpuledger_tenant_held");
        self.wait_until_seen(&exporter);
        exporter
    }

    /// A figure means nothing unless every pod is being metered under its name.
    fn wait_until_seen(&self, exporter: &Exporter) {
        eventually("every pod to be metered", || {
            let text = exporter.scrape()?;
            let named = text.lines().filter(|line| line.starts_with("gpuledger_workload_memory_bytes{tenant=\"team-"));
            let named = named.filter(|line| !line.ends_with(" 0")).count();
            (named == self.pods.len() && text.contains(&pod_name(self.pods_created - 1))).then_some(())
        });
    }
}

/// Checks that the exporter's CPU time grows no faster than the number of processes, and that its memory stays small.
pub fn growth(targets: &mut Targets) {
    let mut cluster = Cluster::start();
    let mut cpu = Vec::new();
    println!("\n56 MIG slices, Kubernetes, --dcgm\nProcesses  CPU s/min  Resident MiB  Scrape ms  Series");
    for count in [PODS / 4, PODS / 2, PODS] {
        cluster.add(count - cluster.pods_created);
        let figures = measure(&[cluster.exporter()]).remove(0);
        println!(
            "{count:>9} {:>10.3} {:>13.1} {:>10.2} {:>7}",
            figures.cpu_s_per_minute, figures.resident_mib, figures.scrape_ms, figures.series
        );
        cpu.push(figures.cpu_s_per_minute);
        if count == PODS {
            targets.at_most("resident MiB with 500 processes", figures.resident_mib, MAX_RESIDENT_MIB);
        }
    }
    targets.at_most("CPU with 500 processes over that with 125", cpu[2] / cpu[0], 4.0);
    targets.at_most("CPU with 500 processes over that with 250", cpu[2] / cpu[1], 2.0);
}

/// Checks that the exporter's memory does not grow while a week's pods come and go.
///
/// The pods are replaced as fast as the API server accepts them, so the exporter's intervals are shortened too.
pub fn churn(targets: &mut Targets) {
    let mut cluster = Cluster::start();
    cluster.rig.replace_in_config("flush = '60s'", "flush = '2s'\ninterval = '200ms'\nseries_expiry = '1s'");
    // With no aggregator, a real spool is full within the first day, and then merges its records into quarter-hours.
    cluster.rig.set_config("spool", "max_size = '16MiB'");
    cluster.add(PODS);
    let exporter = cluster.exporter();
    let mut daily_medians = Vec::new();
    let mut week_peak = 0.0;
    println!("\nThe same with 500 processes, through a week of churn\nDay  Pods so far  Median MiB  Most MiB");
    for day in 1..=7 {
        let mut resident = Vec::new();
        for _ in 0..REPLACED_PER_DAY / REPLACED_AT_ONCE {
            let began = Instant::now();
            cluster.remove_oldest(REPLACED_AT_ONCE);
            cluster.add(REPLACED_AT_ONCE);
            std::thread::sleep(Duration::from_millis(200).saturating_sub(began.elapsed()));
            exporter.scrape().unwrap();
            resident.push(exporter.resident_mib());
        }
        cluster.wait_until_seen(&exporter);
        let peak = resident.iter().copied().fold(0.0, f64::max);
        let median = median(resident);
        println!("{day:>3} {:>12} {median:>11.1} {peak:>9.1}", cluster.pods_created);
        daily_medians.push(median);
        week_peak = peak.max(week_peak);
    }
    assert_eq!(Scrape(exporter.scrape().unwrap()).sum("gpuledger_series_dropped_total", &[]), Some(0.0));
    targets.at_most("most resident MiB in the week", week_peak, MAX_RESIDENT_MIB);
    targets.at_most("median MiB of day 7 over that of day 2", daily_medians[6] / daily_medians[1], 1.05);
}
