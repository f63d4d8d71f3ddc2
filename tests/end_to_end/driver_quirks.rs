//! Tests driver figures and process lists that are misleading, and boards that differ from an ordinary one.

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Job, MpsListing, Node, Role};
use gpuledger_tests::{Daemon, Identity, Rig, decimal_value, node_with, program, run};

use crate::{HELD, UNHELD, shares};

const ACTIVE: &str = "gpuledger_tenant_active_gpu_seconds_total";
const FAULTS: &str = "gpuledger_driver_faults_total";
const VISION: &[(&str, &str)] = &[("tenant", "vision")];
const SPEECH: &[(&str, &str)] = &[("tenant", "speech")];
const IDLE: &[(&str, &str)] = &[("state", "idle")];
const STRANDED: &[(&str, &str)] = &[("state", "stranded")];
const UNATTRIBUTED: &[(&str, &str)] = &[("state", "unattributed")];
const UNOBSERVED: &[(&str, &str)] = &[("state", "unobserved")];

fn new_rig() -> Rig {
    Rig::new(Identity::Staged, "1s")
}

fn single_gpu_node(model: Model, jobs: Vec<Job>) -> Node {
    node_with(vec![Device { jobs, ..Device::new(model, 1) }])
}

/// Simulates the node and starts an exporter on it.
fn start_metering(rig: &Rig, node: &Node) -> Daemon {
    rig.simulate(node);
    rig.start_exporter("state", None)
}

#[test]
fn a_lone_tenant_with_managed_memory_and_a_bursty_load_holds_all_of_its_gpu() {
    for model in [Model::A100, Model::H100] {
        let mut rig = new_rig();
        let job = Job { managed_mib: 55_000, pulse_ms: Some(200), ..rig.job("vision", 5_000, 1.0) };
        let exporter = start_metering(&rig, &single_gpu_node(model, vec![job]));
        assert_eq!(shares(&exporter, 4.0, [VISION]), [1.0], "{model:?}");
    }
}

#[test]
fn mps_clients_share_equally_where_much_of_the_memory_is_managed() {
    for listing in [MpsListing::Disjoint, MpsListing::ComputeOnly] {
        let mut rig = new_rig();
        let managed = Job { role: Role::MpsClient, managed_mib: 49_500, ..rig.job("vision", 500, 0.5) };
        let ordinary = Job { role: Role::MpsClient, ..rig.job("speech", 10_000, 0.5) };
        let mut node = single_gpu_node(Model::A100, vec![managed, ordinary, rig.mps_server()]);
        node.quirks.mps_listing = listing;
        let found = shares(&start_metering(&rig, &node), 2.5, [VISION, SPEECH, &[("basis", "estimated")]]);
        assert_eq!(found, [0.5, 0.5, 1.0], "{listing:?}");
    }
}

#[test]
fn work_that_only_the_samples_show_is_not_billed_to_the_listed_workload_beside_it() {
    let mut rig = new_rig();
    let hidden = Job { hidden: true, ..rig.job("speech", 30_000, 0.6) };
    let jobs = vec![rig.job("vision", 1_000, 0.2), hidden];
    let exporter = start_metering(&rig, &single_gpu_node(Model::A100, jobs));
    exporter.wait_for_metric(UNHELD, UNATTRIBUTED, 0.0);
    assert_eq!(shares(&exporter, 0.5, [VISION, UNATTRIBUTED]), [0.25, 0.75]);
}

#[test]
fn mig_instances_that_the_driver_hides_are_unobserved_and_counted_as_a_fault() {
    for (hidden_slices, held) in [(vec![0, 1], 0.0), (vec![1], 0.429)] {
        let mut rig = new_rig();
        let jobs = vec![rig.job("vision", 1_000, 0.5), Job { slice: 1, ..rig.job("speech", 1_000, 0.5) }];
        let device = Device::new(Model::H100, 1).with_mig(&[(1, "3g.40gb"), (2, "4g.40gb")]);
        let mut node = node_with(vec![Device { jobs, hidden_slices, ..device }]);
        node.quirks.unprivileged = true;
        let exporter = start_metering(&rig, &node);
        let [vision, stranded, unobserved] = shares(&exporter, 0.5, [VISION, STRANDED, UNOBSERVED]);
        assert_eq!((vision, stranded), (held, 0.0));
        assert!((unobserved + held - 1.0).abs() < 1e-9);
        assert!(exporter.scrape().sum(FAULTS, &[("reading", "mig_parent")]) > Some(0.0));
        assert!(exporter.body("/health").contains("may have MIG instances that the exporter is not allowed to see"));

        let on_node = |command: &str| {
            let mut exporter = program("gpuledger-exporter");
            run(rig.on_simulated_host(exporter.args([command, "--config"]).arg(rig.path("config.toml"))))
        };
        let doctor = on_node("doctor");
        assert!(!doctor.success && doctor.stdout.contains("fail  MIG"), "{doctor:#?}");
        let top = on_node("top").succeeded();
        assert!(!top.lines().find(|line| line.contains("(unobserved)")).unwrap().contains("measured"), "{top}");

        node.quirks.unprivileged = false;
        rig.simulate(&node);
        exporter.wait_for_metric(HELD, SPEECH, 0.0);
        assert!(!exporter.body("/health").contains("MIG"));
    }
}

#[test]
fn a_small_graphics_process_holds_a_gpu_while_it_is_busy_and_an_idle_display_server_does_not() {
    for (demand, expected) in [(0.9, [1.0, 0.0]), (0.0, [0.0, 1.0])] {
        let mut rig = new_rig();
        let renderer = Job { role: Role::Graphics, ..rig.job("vision", 200, demand) };
        let display_server = Job { role: Role::Graphics, ..rig.job("speech", 150, 0.0) };
        let exporter = start_metering(&rig, &single_gpu_node(Model::A40, vec![renderer, display_server]));
        assert_eq!(shares(&exporter, 0.5, [VISION, IDLE]), expected);
    }
}

#[test]
fn a_load_that_is_busy_for_the_same_fifth_of_each_second_is_a_fifth_active() {
    let mut rig = new_rig();
    rig.use_default_timing();
    let mut device = |model, serial| {
        let jobs = vec![Job { pulse_ms: Some(200), ..rig.job("vision", 1_000, 1.0) }];
        Device { jobs, ..Device::new(model, serial) }
    };
    let node = node_with(vec![device(Model::H100, 1), device(Model::A100, 2)]);
    let exporter = start_metering(&rig, &node);
    let scrape = exporter.wait_for_metric(HELD, &[("basis", "measured")], 12.0);
    let seconds = |index: usize, metric, basis| {
        scrape.sum(metric, &[("gpu_uuid", &node.devices[index].uuid), ("basis", basis)]).unwrap_or(0.0)
    };
    let with_gpm = seconds(0, ACTIVE, "measured") / seconds(0, HELD, "measured");
    let without_gpm = (seconds(1, ACTIVE, "sampled") + seconds(1, ACTIVE, "measured")) / seconds(1, HELD, "measured");
    assert!((with_gpm - 0.2).abs() < 0.05 && (without_gpm - 0.2).abs() < 0.05, "{with_gpm} and {without_gpm}");
}

#[test]
fn scrambled_lists_are_refused_whatever_the_drivers_version() {
    for (count, expected) in [(2, [0.5, 0.5, 0.0]), (3, [0.0, 0.0, 1.0])] {
        let mut rig = new_rig();
        let jobs = ["vision", "speech", "search"][..count].iter().map(|name| rig.job(name, 1_000, 0.3)).collect();
        let mut node = single_gpu_node(Model::A100, jobs);
        node.quirks.scrambled_lists = true;
        let exporter = start_metering(&rig, &node);
        // In a scrambled list of two records, the second reads as a process with the id 0.
        if count == 2 {
            exporter.wait_for_metric(UNHELD, UNATTRIBUTED, 0.3);
        }
        assert_eq!(shares(&exporter, 0.5, [VISION, UNATTRIBUTED, UNOBSERVED]), expected, "{count} processes");
        assert!(exporter.scrape().sum(FAULTS, &[("reading", "processes"), ("kind", "implausible")]) > Some(0.0));
    }
}

#[test]
fn a_gb10_is_divided_without_a_figure_for_its_memory() {
    let mut rig = new_rig();
    let jobs = vec![rig.job("vision", 19_135, 0.6), rig.job("speech", 2_000, 0.2)];
    let mut node = single_gpu_node(Model::GB10, jobs);
    let exporter = start_metering(&rig, &node);
    assert_eq!(shares(&exporter, 0.5, [VISION, SPEECH]), [0.75, 0.25]);
    let scrape = exporter.scrape();
    assert_eq!(scrape.sum("gpuledger_tenant_memory_bytes", VISION), Some(19_135.0 * f64::from(1 << 20)));
    assert_eq!((scrape.sum("gpuledger_device_memory_used_bytes", &[]), scrape.sum(FAULTS, &[])), (None, None));

    // A GB10 has no memory figure that could confirm unlisted work, so the exporter must go by activity alone.
    for job in &mut node.devices[0].jobs {
        job.hidden = true;
    }
    rig.simulate(&node);
    exporter.wait_for_metric(UNHELD, UNATTRIBUTED, 0.0);
    assert_eq!(shares(&exporter, 0.5, [UNATTRIBUTED]), [1.0]);
}

#[test]
fn the_page_cache_in_a_gh200s_memory_is_no_sign_of_a_workload() {
    let mut rig = new_rig();
    let mut node = single_gpu_node(Model::GH200, vec![rig.mps_server()]);
    node.devices[0].page_cache_mib = 60_000;
    let exporter = start_metering(&rig, &node);
    assert_eq!(shares(&exporter, 0.5, [UNATTRIBUTED]), [0.0]);

    node.devices[0].jobs = vec![Job { pulse_ms: Some(200), ..rig.job("vision", 1_000, 1.0) }];
    rig.simulate(&node);
    exporter.wait_for_metric(HELD, VISION, 0.0);
    assert_eq!(shares(&exporter, 2.5, [VISION]), [1.0]);
}

#[test]
fn a_vgpu_is_one_whole_device_of_its_own_model_and_strands_nothing() {
    for counts_own_instances in [false, true] {
        let mut rig = new_rig();
        let mig_backed = Device::new(Model::A100Vgpu, 1).with_mig(&[(0, "3g.40gb")]);
        let mut node = node_with(vec![
            Device { jobs: vec![rig.job("vision", 1_000, 0.5)], ..mig_backed },
            Device { jobs: vec![rig.job("speech", 1_000, 0.5)], ..Device::new(Model::A40Vgpu, 2) },
        ]);
        node.quirks.unprivileged = true;
        node.quirks.vgpu_counts_own_instances = counts_own_instances;
        rig.simulate(&node);
        let aggregator = rig.start_aggregator();
        let exporter = rig.start_exporter("state", Some(&aggregator.url()));
        exporter.wait_for_metric(HELD, VISION, 0.3);
        let scrape = exporter.wait_for_metric(HELD, SPEECH, 0.3);
        assert_eq!((scrape.sum(UNHELD, &[]), scrape.sum(FAULTS, &[])), (None, None));
        exporter.stop();

        let statement = rig.statement();
        assert_eq!(statement["gpu_hours"], statement["fleet"]["capacity_gpu_hours"]);
        assert_eq!(decimal_value(&statement["fleet"]["stranded_gpu_hours"]), 0.0);
        let lines = statement["tenants"].as_array().unwrap().iter().map(|tenant| &tenant["lines"][0]);
        let lines: Vec<_> = lines.map(|line| (line["model"].as_str().unwrap(), line["energy_kwh"].is_null())).collect();
        assert!(lines.contains(&("GRID A100D-3-40C", true)) && lines.contains(&("NVIDIA A40-12Q", true)), "{lines:?}");
    }
}
