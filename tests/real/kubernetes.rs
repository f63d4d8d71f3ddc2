//! Follows pods from their creation on a real API server to the statement, under the project's own RBAC role.

mod dra;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, Node};
use gpuledger_tests::{
    ApiServer, Daemon, Identity, Kubelet, MockServer, Rig, Scrape, decimal_value, eventually, node_with, program, run,
};
use serde_json::{Value, json};

const HELD: &str = "gpuledger_tenant_held_gpu_seconds_total";
const UNHELD: &str = "gpuledger_unheld_gpu_seconds_total";
const UP: &str = "gpuledger_source_up";
const TOKEN: &str = "eyJhbGciOi-a-service-account-token";

/// Each tenant's GPU, and the share of it that it holds.
const SHARES: [(&str, usize, f64); 7] = [
    ("imaging", 0, 1.0),
    ("mig", 1, 3.0 / 7.0),
    ("replica", 2, 0.25),
    ("dra", 3, 1.0),
    ("vc-lab/lab", 4, 1.0),
    ("research", 5, 0.5),
    ("hami", 6, 0.25),
];

/// A real API server, with a mock kubelet and a simulated node of seven GPUs.
struct Cluster {
    api: ApiServer,
    kubelet: Kubelet,
    rig: Rig,
    node: Node,
}

impl Cluster {
    fn start() -> Cluster {
        Cluster::with_api_server(ApiServer::start())
    }

    fn with_api_server(api: ApiServer) -> Cluster {
        let rig = Rig::new(Identity::Staged, "1s");
        rig.set_config("kubernetes", &format!("kubeconfig = {:?}", api.kubeconfig()));
        rig.set_config("metadata", "annotations = ['*']");
        rig.replace_in_config(
            "[[rate]]",
            "[[tenant]]\nname = 'imaging'\nmatch = [{ namespace_labels = { team = 'imaging' } }]\n[[rate]]",
        );
        rig.replace_in_config("[[rate]]", "[[tenant]]\nname = 'research'\nmatch = [{ queue = 'research' }]\n[[rate]]");
        rig.replace_in_config("series_expiry = '3s'", "series_expiry = '1h'");
        let mut devices: Vec<Device> = (0..7).map(|serial| Device::new(Model::H100, serial)).collect();
        devices[1] = devices[1].clone().with_mig(&[(1, "3g.40gb"), (2, "4g.40gb")]);
        let cluster = Cluster { api, kubelet: rig.start_kubelet(), rig, node: node_with(devices) };
        cluster.rig.simulate(&cluster.node);

        let versions = json!([{"name": "v2alpha2", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]);
        let names = json!({"plural": "podgroups", "kind": "PodGroup"});
        let spec = json!({"group": "scheduling.run.ai", "scope": "Namespaced", "names": names, "versions": versions});
        let definition = json!({"metadata": {"name": "podgroups.scheduling.run.ai"}, "spec": spec});
        cluster.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
        cluster
    }

    fn exporter(&self, state_dir: &str, aggregator: Option<&str>) -> Daemon {
        Daemon::start(self.rig.exporter_command(state_dir, aggregator).args(["--node", "n1"]))
    }

    /// Creates the pod `name` in a namespace of that name, and returns a process in its container.
    fn create(&mut self, name: &str, metadata: Value, limits: Value) -> Job {
        let team = if name == "whole" { "imaging" } else { "other" };
        self.api.create("/api/v1/namespaces", &json!({"metadata": {"name": name, "labels": {"team": team}}}));
        let container = json!({"name": "main", "image": "trainer:1", "resources": {"limits": limits}, "env": [{"name": "KEY", "value": TOKEN}]});
        let mut pod = json!({"metadata": metadata, "spec": {"nodeName": "n1", "containers": [container]}});
        pod["metadata"]["name"] = name.into();
        let pods = format!("/api/v1/namespaces/{name}/pods");
        let uid = self.api.create(&pods, &pod)["metadata"]["uid"].as_str().unwrap().to_owned();
        let id = uid.replace('-', "").repeat(2);
        let status = json!({"name": "main", "containerID": format!("containerd://{id}"), "image": "trainer:1"});
        self.api.patch(
            &format!("{pods}/{name}/status"),
            &json!({"status": {"phase": "Running", "containerStatuses": [status]}}),
        );
        let slice = format!("kubepods-pod{}.slice", uid.replace('-', "_"));
        self.rig.job_in_cgroup(&format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"), 2_000, 0.1)
    }

    /// Creates one pod of each kind, for the tenants of [`SHARES`]. Returns their processes, which are not yet on their
    /// GPUs.
    fn create_all(&mut self) -> Vec<Job> {
        let uuids: Vec<String> = self.node.devices.iter().map(|device| device.uuid.clone()).collect();
        let none = || json!({});
        let one = || json!({"nvidia.com/gpu": 1});
        let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d9c7", "uid": "u", "controller": true}]);
        let mut jobs = vec![self.create(
            "whole",
            json!({"labels": {"pod-template-hash": "5d9c7"}, "ownerReferences": owner}),
            one(),
        )];
        self.kubelet.admit("whole", "whole", &[&uuids[0]]);

        jobs.push(self.create("mig", none(), json!({"nvidia.com/mig-3g.40gb": 1})));
        self.kubelet.admit("mig", "mig", &["MIG-00000001-5111-4000-8000-000000000000"]);

        jobs.push(self.create("replica", none(), one()));
        self.kubelet.replicate(&uuids[2], 4);
        self.kubelet.admit("replica", "replica", &[&format!("{}::3", uuids[2])]);

        let device = json!({"name": "gpu-9", "attributes": {"type": {"string": "gpu"}, "uuid": {"string": uuids[3]}}});
        let pool = json!({"name": "n1", "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.nvidia.com", "nodeName": "n1", "pool": pool, "devices": [device]});
        self.api
            .create("/apis/resource.k8s.io/v1/resourceslices", &json!({"metadata": {"name": "n1-gpus"}, "spec": spec}));
        jobs.push(self.create("dra", none(), none()));
        self.kubelet.admit_with_claim("dra", "dra", "n1", "gpu-9");
        self.create_monitor();

        let annotations = json!({"vcluster.loft.sh/object-name": "train", "vcluster.loft.sh/object-namespace": "inner",
            "vcluster.loft.sh/token-abcdefgh": TOKEN});
        jobs.push(self.create(
            "vc-lab",
            json!({"labels": {"vcluster.loft.sh/managed-by": "lab"}, "annotations": annotations}),
            one(),
        ));
        self.kubelet.admit("vc-lab", "vc-lab", &[&uuids[4]]);

        let group = json!({"runai-gpu-group": "g1"});
        let reservation = "kai-resource-reservation";
        self.create(reservation, json!({"labels": group}), one());
        self.kubelet.admit(reservation, reservation, &[&uuids[5]]);
        jobs.push(self.create("kai", json!({"labels": group, "annotations": {"gpu-fraction": "0.5"}}), none()));
        let pod_group = json!({"apiVersion": "scheduling.run.ai/v2alpha2", "kind": "PodGroup", "metadata": {"name": "pg"}, "spec": {"queue": "research"}});
        let path = "/apis/scheduling.run.ai/v2alpha2/namespaces/kai/podgroups";
        eventually("PodGroups to be served", || {
            self.api.call("POST", path, "application/json", &pod_group.to_string()).ok()
        });
        self.api
            .patch("/api/v1/namespaces/kai/pods/kai", &json!({"metadata": {"annotations": {"pod-group-name": "pg"}}}));
        self.kubelet.admit("kai", "kai", &[]);

        let annotations = json!({"hami.io/vgpu-devices-allocated": format!("{},NVIDIA,8000,25:;", uuids[6])});
        jobs.push(self.create(
            "hami",
            json!({"annotations": annotations}),
            json!({"nvidia.com/gpu": 1, "nvidia.com/gpucores": 25, "nvidia.com/gpumem": 8000}),
        ));
        self.kubelet.admit("hami", "hami", &[&format!("{}-4", uuids[0])]);
        jobs
    }

    /// Creates a pod with admin access to the DRA pod's GPU.
    fn create_monitor(&mut self) {
        self.create("monitor", json!({}), json!({}));
        self.api.patch(
            "/api/v1/namespaces/monitor",
            &json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}),
        );
        let claims = "/apis/resource.k8s.io/v1/namespaces/monitor/resourceclaims";
        let request = json!({"name": "all", "exactly": {"deviceClassName": "gpu.nvidia.com", "adminAccess": true}});
        self.api.create(
            claims,
            &json!({"metadata": {"name": "monitor-gpu"}, "spec": {"devices": {"requests": [request]}}}),
        );
        let result =
            json!({"request": "all", "driver": "gpu.nvidia.com", "pool": "n1", "device": "gpu-9", "adminAccess": true});
        self.api.patch(
            &format!("{claims}/monitor-gpu/status"),
            &json!({"status": {"allocation": {"devices": {"results": [result]}}}}),
        );
        self.kubelet.admit_with_claim("monitor", "monitor", "n1", "gpu-9");
    }

    /// Asserts that each tenant holds exactly its share over the next second.
    #[track_caller]
    fn assert_shares(&self, exporter: &Daemon) {
        let before = exporter.scrape();
        let after =
            exporter.wait_for_metric(HELD, &[("tenant", "dra")], before.sum(HELD, &[("tenant", "dra")]).unwrap() + 1.0);
        let grown =
            |metric, labels: &[_]| after.sum(metric, labels).unwrap_or(0.0) - before.sum(metric, labels).unwrap_or(0.0);
        for (tenant, index, share) in SHARES {
            let gpu = ("gpu_uuid", self.node.devices[index].uuid.as_str());
            let found = grown(HELD, &[gpu, ("tenant", tenant)]) / (grown(HELD, &[gpu]) + grown(UNHELD, &[gpu]));
            assert!((found - share).abs() < 1e-6, "{tenant} holds {found}\n{}", after.0);
        }
    }
}

fn wait_for_source(exporter: &Daemon, name: &str, up: f64) -> Scrape {
    let has_state = |scrape: &Scrape| scrape.sum(UP, &[("source", name)]) == Some(up);
    eventually(&format!("the source {name} to be at {up}"), || Some(exporter.scrape()).filter(has_state))
}

#[test]
fn pods_of_every_kind_are_billed_from_creation_to_statement_through_a_restart_of_the_api_server() {
    let mut cluster = Cluster::start();
    let aggregator = cluster.rig.start_aggregator();
    let exporter = cluster.exporter("state", Some(&aggregator.url()));
    wait_for_source(&exporter, "pods", 1.0);
    let began = Instant::now();
    let jobs = cluster.create_all();
    for (tenant, ..) in SHARES {
        exporter.wait_for_metric(HELD, &[("tenant", tenant)], 0.0);
    }
    let all_held = Instant::now();
    cluster.assert_shares(&exporter);

    let in_vcluster = jobs[4].pid.to_string();
    for (device, job) in cluster.node.devices.iter_mut().zip(jobs) {
        device.jobs.push(job);
    }
    cluster.rig.simulate(&cluster.node);
    let scrape = exporter.wait_for_metric("gpuledger_tenant_memory_bytes", &[], 7.0 * 2_000.0 * 1_048_576.0 - 1.0);
    for labels in [
        [("tenant", "imaging"), ("workload_controller", "Deployment/web")],
        [("vcluster_namespace", "inner"), ("vcluster_pod", "train")],
    ] {
        assert_eq!(scrape.sum("gpuledger_workload_info", &labels), Some(1.0));
    }
    cluster.assert_shares(&exporter);
    let mut identify = program("gpuledger-exporter");
    identify.args(["identify", &in_vcluster, "--node", "n1", "--config"]).arg(cluster.rig.path("config.toml"));
    let explained = run(identify.arg("--proc-root").arg(cluster.rig.path("proc"))).json();
    assert_eq!([&explained["tenant"], &explained["workload"]["attributes"]["vcluster_pod"]], ["vc-lab/lab", "train"]);

    // The workloads keep their tenants while the API server is down, even when the exporter restarts meanwhile.
    cluster.api.kill();
    wait_for_source(&exporter, "pods", 0.0);
    cluster.assert_shares(&exporter);
    let mut logs = exporter.stop();
    let exporter = cluster.exporter("state", Some(&aggregator.url()));
    exporter.wait_for_metric(HELD, &[("tenant", "hami"), ("basis", "measured")], 0.0);
    cluster.assert_shares(&exporter);
    cluster.api.restart();
    for name in ["pods", "namespaces", "resource_slices"] {
        wait_for_source(&exporter, name, 1.0);
    }
    cluster.assert_shares(&exporter);
    assert_eq!(exporter.get("/findings").1, "[]");
    let at_least = all_held.elapsed().as_secs_f64();

    // The new watch works: one pod finishes, which only the API server says, and another is force-deleted.
    for device in &mut cluster.node.devices {
        device.jobs.clear();
    }
    cluster.rig.simulate(&cluster.node);
    cluster.api.patch("/api/v1/namespaces/whole/pods/whole/status", &json!({"status": {"phase": "Succeeded"}}));
    cluster
        .api
        .call("DELETE", "/api/v1/namespaces/vc-lab/pods/vc-lab?gracePeriodSeconds=0", "application/json", "")
        .unwrap();
    cluster.kubelet.remove("vc-lab");
    for index in [0, 4] {
        exporter.wait_for_metric(UNHELD, &[("gpu_uuid", &cluster.node.devices[index].uuid), ("state", "idle")], 0.0);
    }
    logs += &exporter.stop();
    let at_most = began.elapsed().as_secs_f64();

    let statement = cluster.rig.statement();
    let tenants = statement["tenants"].as_array().unwrap();
    for (tenant, _, share) in SHARES {
        let seconds =
            decimal_value(&tenants.iter().find(|billed| billed["tenant"] == tenant).unwrap()["gpu_seconds"]) / share;
        assert!((at_least..at_most).contains(&seconds), "{tenant}: {seconds} s, outside {at_least}..{at_most}");
    }
    assert!(!statement.to_string().contains("reservation"));
    assert_eq!(statement["fleet"]["unattributed_gpu_hours"], "0.000000");
    let stored = run(std::process::Command::new("grep").args(["-rl", TOKEN]).arg(cluster.rig.path("")));
    assert!(stored.stdout.is_empty() && !logs.contains(TOKEN), "{stored:?}");
}

#[test]
fn the_role_has_no_verb_to_spare_and_a_refusal_is_named_and_stalls_nothing() {
    let mut cluster = Cluster::start();
    cluster.create_all();
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpuledger-exporter";
    let rules = cluster.api.call("GET", path, "application/json", "").unwrap()["rules"].clone();
    let sources = ["pods", "namespaces", "resource_slices", "resource_claims", "pod_groups"];
    assert_eq!(rules.as_array().unwrap().len(), sources.len());
    for (index, name) in sources.into_iter().enumerate() {
        let verbs = rules[index]["verbs"].as_array().unwrap();
        let resource = rules[index]["resources"][0].as_str().unwrap();
        for verb in verbs {
            let mut fewer = rules.clone();
            fewer[index]["verbs"] =
                verbs.iter().filter(|other| *other != verb).cloned().chain([json!("unused")]).collect();
            cluster.api.patch(path, &json!({"rules": fewer}));
            let refusal = format!("cannot {} resource \"{resource}\"", verb.as_str().unwrap());
            let exporter = cluster.exporter(&format!("state-{name}-{verb}"), None);
            eventually(&refusal, || exporter.log().contains(&refusal).then_some(()));
            wait_for_source(&exporter, name, 0.0);
            exporter.wait_for_metric(HELD, &[("tenant", "mig")], 0.1);
        }
    }
}

#[test]
fn a_pod_that_asks_is_scraped_at_the_address_that_the_api_server_gives_it() {
    let mut cluster = Cluster::start();
    let count = std::sync::Arc::new(AtomicU64::new(0));
    let server = MockServer::start(move |request| {
        let page = format!("frames_total {}", count.fetch_add(10, Ordering::SeqCst));
        (if request.uri() == "/own" { 200 } else { 404 }, page.into_bytes())
    });
    let settings = [("port", server.url.rsplit(':').next().unwrap()), ("path", "/own"), ("counter", "frames")];
    let annotations =
        serde_json::Map::from_iter(settings.map(|(key, value)| (format!("gpuledger/progress-{key}"), value.into())));
    cluster.create("render", json!({"annotations": annotations}), json!({"nvidia.com/gpu": 1}));
    cluster.kubelet.admit("render", "render", &[&cluster.node.devices[0].uuid]);
    let exporter = cluster.exporter("state", None);
    eventually("it to lack an address", || exporter.log().contains("no pod address").then_some(()));
    cluster.api.patch("/api/v1/namespaces/render/pods/render/status", &json!({"status": {"podIP": "127.0.0.1"}}));
    exporter.wait_for_metric(
        "gpuledger_workload_reported_work_total",
        &[("workload_name", "render"), ("counted", "steps")],
        20.0,
    );
}
