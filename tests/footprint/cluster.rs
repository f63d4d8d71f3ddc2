//! A Kubernetes node with 56 MIG slices, on which each process is a pod with a replica of a slice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gpuledger_simulator::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node};
use gpuledger_tests::{ApiServer, Identity, Kubelet, Rig, Scrape, eventually, node_of};
use serde_json::json;

use crate::Targets;
use crate::gauge::{self, Subject, median};

const PODS: usize = 500;
const SLICES: usize = 56;
const REPLICAS: usize = 9;
const NAMESPACES: usize = 40;
/// Each pod lives for eight hours.
const REPLACED_A_DAY: usize = 3 * PODS;
const REPLACED_AT_ONCE: usize = 10;
const MOST_MIB: f64 = 30.0;

struct Cluster {
    api: ApiServer,
    kubelet: Kubelet,
    rig: Rig,
    node: Node,
    /// The oldest first: each pod's number, and its process.
    pods: VecDeque<(usize, u32)>,
    made: usize,
}

fn path(number: usize) -> (String, String) {
    (format!("team-{}", number % NAMESPACES), format!("trainer-{number:05}-7d9f8b6c5d-x2x9z"))
}

/// As the stand-in names it.
fn mig_uuid(slice: usize) -> String {
    format!("MIG-{:08x}-5111-4000-8000-{:012x}", slice / 7, slice % 7)
}

impl Cluster {
    fn start() -> Cluster {
        let (api, rig) = (ApiServer::start(), Rig::new(Identity::Staged, "60s"));
        rig.use_default_timing();
        rig.set("kubernetes", &format!("kubeconfig = {:?}", api.kubeconfig()));
        let layout: Vec<_> = (7..14).map(|id| (id, "1g.10gb")).collect();
        let node = node_of((0..8).map(|serial| Device::new(Model::H100, serial).with_mig(&layout)).collect());
        let namespace =
            |number| ("POST", "/api/v1/namespaces".to_owned(), json!({"metadata": {"name": path(number).0}}));
        api.call_all((0..NAMESPACES).map(namespace));
        let kubelet = rig.kubelet();
        (0..SLICES).for_each(|slice| kubelet.replicate(&mig_uuid(slice), REPLICAS as u32));
        Cluster { api, kubelet, rig, node, pods: VecDeque::new(), made: 0 }
    }

    fn add(&mut self, count: usize) {
        let numbers = self.made..self.made + count;
        let url = |number| format!("/api/v1/namespaces/{}/pods", path(number).0);
        let made = self.api.call_all(numbers.clone().map(|number| {
            let container = json!({"name": "main", "image": "example.com/trainer:1.4", "resources": {"limits": {"nvidia.com/gpu": 1}}});
            let metadata = json!({"name": path(number).1, "labels": {"app": "trainer"}});
            ("POST", url(number), json!({"metadata": metadata, "spec": {"nodeName": "n1", "containers": [container]}}))
        }));
        let mut statuses = Vec::new();
        for (number, pod) in numbers.zip(made) {
            let ((namespace, name), uid) = (path(number), pod["metadata"]["uid"].as_str().unwrap());
            let (id, place) = (uid.replace('-', "").repeat(2), number % PODS);
            let status = json!({"name": "main", "containerID": format!("containerd://{id}"), "image": "example.com/trainer:1.4"});
            let status = json!({"status": {"phase": "Running", "containerStatuses": [status]}});
            statuses.push(("PATCH", format!("{}/{name}/status", url(number)), status));
            let slice = place % SLICES;
            self.kubelet.admit(&namespace, &name, &[&format!("{}::{}", mig_uuid(slice), place / SLICES)]);
            let job = self.rig.job_in(&format!("/kubepods/burstable/pod{uid}/{id}"), 1_000, 0.1);
            self.pods.push_back((number, job.pid));
            self.node.devices[slice / 7].jobs.push(Job { slice: slice % 7, ..job });
        }
        self.api.call_all(statuses);
        self.made += count;
        self.rig.simulate(&self.node);
    }

    fn remove_oldest(&mut self, count: usize) {
        let gone: Vec<_> = self.pods.drain(..count).collect();
        self.node
            .devices
            .iter_mut()
            .for_each(|device| device.jobs.retain(|job| gone.iter().all(|own| own.1 != job.pid)));
        self.rig.simulate(&self.node);
        self.api.call_all(gone.iter().map(|&(number, pid)| {
            let (namespace, name) = path(number);
            self.kubelet.remove(&name);
            self.rig.end(pid);
            ("DELETE", format!("/api/v1/namespaces/{namespace}/pods/{name}"), json!({"gracePeriodSeconds": 0}))
        }));
    }

    fn exporter(&self) -> Subject {
        let mut command = self.rig.exporter_command(&format!("state-{}", self.made), None);
        command.args(["--address", "127.0.0.1:9001", "--node", "n1", "--dcgm"]);
        let subject = Subject::start("gpuledger-exporter", &mut command, 9001, "gpuledger_tenant_held");
        self.wait_until_seen(&subject);
        subject
    }

    /// A figure means nothing unless every pod is being metered under its name.
    fn wait_until_seen(&self, subject: &Subject) {
        eventually("every pod to be metered", || {
            let text = subject.scrape()?;
            let named = text.lines().filter(|line| line.starts_with("gpuledger_workload_memory_bytes{tenant=\"team-"));
            let named = named.filter(|line| !line.ends_with(" 0")).count();
            (named == self.pods.len() && text.contains(&path(self.made - 1).1)).then_some(())
        });
    }
}

pub fn growth(targets: &mut Targets) {
    let (mut cluster, mut cpu) = (Cluster::start(), Vec::new());
    println!("\n56 MIG slices, Kubernetes, --dcgm\nProcesses  CPU s/min  Resident MiB  Scrape ms  Series");
    for count in [PODS / 4, PODS / 2, PODS] {
        cluster.add(count - cluster.made);
        let own = gauge::measure(&[cluster.exporter()]).remove(0);
        println!(
            "{count:>9} {:>10.3} {:>13.1} {:>10.2} {:>7}",
            own.cpu_s_a_minute, own.resident_mib, own.scrape_ms, own.series
        );
        cpu.push(own.cpu_s_a_minute);
        if count == PODS {
            targets.at_most("resident MiB with 500 processes", own.resident_mib, MOST_MIB);
        }
    }
    targets.at_most("CPU with 500 processes over that with 125", cpu[2] / cpu[0], 4.0);
    targets.at_most("CPU with 500 processes over that with 250", cpu[2] / cpu[1], 2.0);
}

/// The pods come and go as fast as the API server takes them, so the exporter's own times are shortened too.
pub fn churn(targets: &mut Targets) {
    let mut cluster = Cluster::start();
    cluster.rig.replace("flush = '60s'", "flush = '2s'\ninterval = '200ms'\nseries_expiry = '1s'");
    // With no aggregator, a real spool is full within the first day, and is coarsened from then on.
    cluster.rig.set("spool", "max_size = '16MiB'");
    cluster.add(PODS);
    let (subject, mut days) = (cluster.exporter(), Vec::new());
    println!("\nThe same with 500 processes, through a week of churn\nDay  Pods so far  Median MiB  Most MiB");
    for day in 1..=7 {
        let mut resident = Vec::new();
        for _ in 0..REPLACED_A_DAY / REPLACED_AT_ONCE {
            let began = Instant::now();
            cluster.remove_oldest(REPLACED_AT_ONCE);
            cluster.add(REPLACED_AT_ONCE);
            std::thread::sleep(Duration::from_millis(200).saturating_sub(began.elapsed()));
            subject.scrape().unwrap();
            resident.push(subject.resident_mib());
        }
        cluster.wait_until_seen(&subject);
        let (most, middle) = (resident.iter().copied().fold(0.0, f64::max), median(resident));
        println!("{day:>3} {:>12} {middle:>11.1} {most:>9.1}", cluster.made);
        days.push((middle, most));
    }
    assert_eq!(Scrape(subject.scrape().unwrap()).sum("gpuledger_series_dropped_total", &[]), Some(0.0));
    targets.at_most("most resident MiB in the week", days.iter().map(|day| day.1).fold(0.0, f64::max), MOST_MIB);
    targets.at_most("median MiB of day 7 over that of day 2", days[6].0 / days[1].0, 1.05);
}
