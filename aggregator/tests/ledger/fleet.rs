//! Nodes' reports, and what the aggregator makes of them together.

use gpuledger::fleet::Presence;
use gpuledger::ingest::Arrival;
use gpuledger::store::{DATABASE_FILE, Retirement, Store};
use gpuledger_model::config::Config;
use gpuledger_model::finding::{Accepted, Finding, Kind, Place};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::node::{DeviceFacts, DeviceReport, Holding, NodeReport, passthrough_id};
use gpuledger_model::record::{Owner, Sharing, Slice};
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use crate::support::*;

const NONE: [&str; 0] = [];

fn minute(number: i64) -> Timestamp {
    at("2026-11-10 12:00") + number * MINUTE
}

/// Two linked H100s on one NUMA node, named `H100#NODE-0` and `-1`.
fn report(node: &str, at_minute: i64) -> NodeReport {
    let device = |index| DeviceReport {
        uuid: GpuUuid::new(&format!("H100#{node}-{index}")),
        model: "H100".into(),
        mig: false,
        lost: false,
        fabric_domain: Some("local:0".into()),
        facts: DeviceFacts {
            pci_address: Some(format!("0000:0{index}:00.0")),
            numa_node: Some(0),
            driver_version: Some("590.48.01".into()),
            firmware_version: Some("96.00".into()),
            confidential_compute: Some("off".into()),
            ..DeviceFacts::default()
        },
    };
    NodeReport {
        at: minute(at_minute),
        exporter_version: "1".into(),
        node_kind: None,
        rules_digest: "abc".into(),
        overdue_after_ms: 121_000,
        problems: Vec::new(),
        devices: vec![device(0), device(1)],
        holdings: Vec::new(),
        findings: Vec::new(),
    }
}

/// With the minute of usage that ends at the report, which is when it arrives.
fn deliver(store: &Store, node: &str, report: &NodeReport) {
    let span = |own: &DeviceReport| {
        span_on(own.uuid.as_str(), Slice::whole(), user("a", Sharing::Exclusive), report.at + -MINUTE, report.at)
    };
    let spans: Vec<_> = report.devices.iter().map(span).collect();
    let mut parcel = parcel(uuid::Uuid::new_v4().as_u128(), 1, []);
    parcel.body = wire::encode(&Origin { node: node.into(), ..origin() }, &spans, Some(report)).unwrap();
    assert_eq!(store.ingest(&[Arrival::open(parcel, LATER).unwrap()], report.at).unwrap()[0].detail, None);
}

/// Each standing finding as "kind node".
fn standing(store: &Store, config: &str, at_minute: i64) -> Vec<String> {
    let findings = store.findings(None, &Config::parse(config).unwrap(), minute(at_minute)).unwrap();
    findings.iter().map(|own| format!("{} {}", own.kind, own.node.as_deref().unwrap_or("-"))).collect()
}

/// The findings among `n1`, `n2` and `n3`, with `change` made to each one's report.
fn among_three(config: &str, change: impl Fn(usize, &mut NodeReport)) -> Vec<String> {
    let store = Store::in_memory().unwrap();
    for number in 1..=3 {
        let (node, mut own) = (format!("n{number}"), report(&format!("n{number}"), 1));
        change(number, &mut own);
        deliver(&store, &node, &own);
    }
    standing(&store, config, 1)
}

#[test]
fn a_node_that_differs_from_its_kind_has_drifted_and_one_of_another_kind_has_not() {
    type Change = fn(&mut NodeReport);
    let cases: [(Change, &str); 7] = [
        (|own| own.devices[1].facts.driver_version = Some("595.1".into()), "driver_drift"),
        (|own| own.devices[1].facts.firmware_version = Some("95.00".into()), "firmware_drift"),
        (|own| own.devices.truncate(1), "topology_drift"),
        (|own| own.devices[1].facts.numa_node = Some(1), "topology_drift"),
        (|own| own.devices[1].fabric_domain = None, "topology_drift"),
        (|own| own.devices[1].facts.confidential_compute = Some("on".into()), "topology_drift"),
        (|own| own.rules_digest = "def".into(), "rules_drift"),
    ];
    let second = |change: &dyn Fn(&mut NodeReport)| {
        among_three("", |number, own| {
            if number == 2 {
                change(own)
            }
        })
    };
    for (change, kind) in cases {
        assert_eq!(second(&change), [format!("{kind} n2")]);
        let others: [Change; 2] = [
            |own| own.node_kind = Some("canary".into()),
            |own| own.devices.iter_mut().for_each(|own| own.model = "A100".into()),
        ];
        for other in others {
            assert_eq!(second(&|own| [change, other].iter().for_each(|change| change(own))), NONE, "{kind}");
        }
    }
    // What is unknown differs from nothing, and MIG switches links off.
    assert_eq!(second(&|own| own.devices.iter_mut().for_each(|own| own.facts = DeviceFacts::default())), NONE);
    assert_eq!(second(&|own| (own.devices[0].mig, own.devices[0].fabric_domain) = (true, None)), NONE);
}

fn hold(report: &mut NodeReport, workload: Workload, fabric: &str) {
    report.devices.iter_mut().for_each(|device| device.fabric_domain = Some(fabric.into()));
    let gpus = vec![(report.devices[0].uuid.clone(), Parts::DEVICE)];
    report.holdings.push(Holding { owner: Owner { workload, tenant: None }, gpus });
}

fn pod(namespace: &str, controller: &str) -> Workload {
    Workload::new(WorkloadKind::Pod, "p").with(Attribute::Namespace, namespace).with(Attribute::Controller, controller)
}

#[test]
fn trust_domains_in_one_nvlink_domain_across_nodes() {
    let config = "[[tenant]]\nname = 'a'\ntrust_domain = 'x'\nmatch = [{ namespace = 'ns1' }]\n\
        [[tenant]]\nname = 'b'\nmatch = [{ namespace = 'ns*' }]";
    let on = |fabrics: [&str; 3]| {
        among_three(config, |number, own| hold(own, pod(&format!("ns{number}"), ""), fabrics[number - 1]))
    };
    assert_eq!(on(["rack.1", "rack.1", "rack.2"]), ["shared_fabric -"]);
    assert_eq!(on(["rack.1", "rack.2", "rack.2"]), NONE);
    assert_eq!(on(["local:0"; 3]), NONE);
}

#[test]
fn a_job_across_nodes_in_different_nvlink_domains() {
    let slurm_job = Workload::new(WorkloadKind::SlurmJob, "77");
    let on = |workload: &Workload, fabrics: [&str; 3]| {
        among_three("", |number, own| hold(own, workload.clone(), fabrics[number - 1]))
    };
    for workload in [&slurm_job, &pod("ns", "Job/train")] {
        assert_eq!(on(workload, ["rack.1", "rack.1", "rack.2"]), ["split_fabric -"]);
        assert_eq!(on(workload, ["rack.1"; 3]), NONE);
    }
    assert_eq!(on(&pod("ns", "Deployment/web"), ["rack.1", "rack.1", "rack.2"]), NONE);
    assert_eq!(on(&slurm_job, ["local:0", "local:1", "local:2"]), NONE);
}

#[test]
fn a_tenant_and_its_descendants_beyond_its_quota() {
    let with_quota = |quota: &str| {
        let config = format!(
            "[[tenant]]\nname = 'department'\ngpu_quota = {quota}\nmatch = [{{ namespace = 'ns1' }}]\n\
             [[tenant]]\nname = 'team'\nparent = 'department'\nmatch = [{{ namespace = 'ns*' }}]"
        );
        among_three(&config, |number, own| hold(own, pod(&format!("ns{number}"), ""), "local:0"))
    };
    assert_eq!(with_quota("2.5"), ["over_quota -"]);
    assert_eq!(with_quota("3"), NONE);
}

#[test]
fn a_node_is_silent_once_it_is_overdue_and_missing_only_if_it_never_reported() {
    let (store, config) = (Store::in_memory().unwrap(), "[fleet]\nexpected_nodes = ['n[1-2]', 'west/n1']");
    deliver(&store, "n1", &report("n1", 1));
    assert_eq!(standing(&store, "[fleet]\nexpected_nodes = ['n1', 'east/n1']", 3), NONE);
    let mut found = standing(&store, config, 4);
    found.sort();
    assert_eq!(found, ["node_missing n1", "node_missing n2", "node_silent n1"]);
    let nodes = store.nodes("2026-11".parse().unwrap(), &Config::default(), minute(4)).unwrap();
    assert_eq!((nodes[0].state, nodes[0].coverage.unwrap().to_string()), (Presence::Silent, "0.250000".into()));
}

#[test]
fn the_aggregators_own_absence_is_not_held_against_a_node_that_was_reporting() {
    let (store, config) = (Store::in_memory().unwrap(), Config::default());
    deliver(&store, "dead", &report("dead", 1));
    deliver(&store, "alive", &report("alive", 10));
    store.review(&config, minute(10)).unwrap();
    store.start_listening(minute(60));
    assert_eq!(standing(&store, "", 61), ["node_silent dead"]);
    assert_eq!(standing(&store, "", 63), ["node_silent dead", "node_silent alive"]);

    deliver(&store, "dead", &report("dead", 64));
    store.review(&config, minute(64)).unwrap();
    let all = store.findings(Some(minute(0)), &config, minute(64)).unwrap();
    assert_eq!(
        all.iter().map(|own| (own.start, own.end)).collect::<Vec<_>>(),
        [(minute(10), None), (minute(1), Some(minute(64)))]
    );
}

fn with_finding(at_minute: i64, end: Option<i64>) -> NodeReport {
    let finding = Finding::new(Kind::IdleClaim, Place::default(), "", "idle".into(), minute(0));
    NodeReport { findings: vec![Finding { end: end.map(minute), ..finding }], ..report("n1", at_minute) }
}

#[test]
fn an_episode_is_one_row_with_the_right_end_in_whatever_order_its_reports_arrive() {
    let reports = [with_finding(1, None), with_finding(2, None), with_finding(4, Some(3)), report("n1", 5)];
    for (order, end) in [
        (&[0, 1][..], None),
        (&[1, 0], None),
        (&[0, 1, 2, 3], Some(3)),
        (&[3, 2, 0, 1], Some(3)),
        (&[0, 1, 3], Some(2)),
        (&[3, 0], Some(1)),
    ] {
        let store = Store::in_memory().unwrap();
        order.iter().for_each(|&index| deliver(&store, "n1", &reports[index]));
        let found = store.findings(Some(minute(0)), &Config::default(), minute(2)).unwrap();
        assert_eq!(found.iter().map(|own| own.end).collect::<Vec<_>>(), [end.map(minute)], "{order:?}");
    }
}

#[test]
fn an_acceptance_silences_a_finding_until_it_expires() {
    let (store, config) = (Store::in_memory().unwrap(), Config::parse("[findings]\npage = ['idle_claim']").unwrap());
    deliver(&store, "n1", &with_finding(1, None));
    let pages = |at_minute| store.findings(None, &config, minute(at_minute)).unwrap()[0].page;
    assert!(pages(1));
    let accepted = Accepted { reason: "a demo".into(), until: minute(3) };
    store.accept(&with_finding(1, None).findings[0].id, Some(accepted), &config, minute(1)).unwrap();
    assert_eq!([2, 3].map(pages), [false, true]);
}

fn order(node: &str) -> Retirement {
    Retirement { node: node.into(), cluster: None, gpu_uuid: None, from: None, reason: None, undo: false }
}

/// The fleet's capacity and unobserved time at minute 100, in GPU-minutes.
fn minutes(store: &Store) -> [i64; 2] {
    let fleet = store.statement("2026-11".parse().unwrap(), &Config::default(), minute(100)).unwrap().fleet.all;
    [fleet.capacity_gpu_hours, fleet.unobserved_gpu_hours].map(|hours| (hours.as_f64() * 60.0).round() as i64)
}

#[test]
fn a_retired_node_has_no_more_unobserved_time_until_it_reports_again() {
    let store = Store::in_memory().unwrap();
    deliver(&store, "n1", &with_finding(1, None));
    assert_eq!(minutes(&store), [200, 198]);
    assert_eq!(store.retire(&Retirement { from: Some(minute(11)), ..order("n1") }, minute(50)).unwrap().len(), 2);
    assert_eq!((minutes(&store), standing(&store, "", 100)), ([22, 20], vec![]));
    store.retire(&order("n1"), minute(50)).unwrap();
    assert_eq!(minutes(&store), [2, 0]);
    // A backlog from before the order does not undo it.
    deliver(&store, "n1", &report("n1", 4));
    assert_eq!((minutes(&store), standing(&store, "", 100)), ([8, 4], vec![]));

    deliver(&store, "n1", &report("n1", 91));
    assert_eq!((minutes(&store), standing(&store, "", 100)), ([28, 22], vec!["node_silent n1".to_owned()]));
    store.retire(&order("n1"), minute(95)).unwrap();
    assert_eq!(minutes(&store), [10, 4]);
    store.retire(&Retirement { undo: true, ..order("n1") }, minute(96)).unwrap();
    assert_eq!(minutes(&store), [28, 22]);
    assert!(store.retire(&Retirement { undo: true, ..order("n1") }, minute(96)).is_err());
    assert!(store.retire(&Retirement { from: Some(minute(97)), ..order("n1") }, minute(96)).is_err());
}

#[test]
fn one_gpu_can_be_retired_and_one_that_has_moved_stays_in_service() {
    let store = Store::in_memory().unwrap();
    deliver(&store, "n1", &report("n1", 1));
    let mut moved = report("n1", 100);
    moved.devices.truncate(1);
    deliver(&store, "n2", &moved);
    let gpu = |uuid: &str| Retirement { gpu_uuid: Some(uuid.into()), ..order("n1") };
    assert!(store.retire(&gpu("H100#n1-0"), minute(100)).is_err());
    assert_eq!(store.retire(&gpu("H100#n1-1"), minute(100)).unwrap(), ["H100#n1-1"]);
    assert_eq!((minutes(&store), standing(&store, "", 100)), ([101, 98], vec!["node_silent n1".to_owned()]));
}

#[test]
fn a_gpu_that_was_first_met_under_vfio_is_not_in_the_fleet_twice_once_it_shows_its_uuid() {
    let store = Store::in_memory().unwrap();
    let mut bound = report("n1", 99);
    bound.devices[0].uuid = passthrough_id("east", "n1", "0000:00:00.0");
    bound.at = minute(1);
    deliver(&store, "n1", &bound);
    deliver(&store, "n1", &report("n1", 100));
    assert_eq!(minutes(&store), [102, 98]);
}

#[test]
fn a_ledger_from_before_nodes_were_kept_opens_whole_and_lists_them() {
    let data = tempfile::tempdir().unwrap();
    let before = {
        let store = Store::open(data.path()).unwrap();
        deliver(&store, "n1", &report("n1", 1));
        minutes(&store)
    };
    let undo = "DROP TABLE device; DROP TABLE node; DROP TABLE finding; DROP TABLE acceptance; DROP TABLE retirement;
        DELETE FROM migration WHERE version > 1";
    duckdb::Connection::open(data.path().join(DATABASE_FILE)).unwrap().execute_batch(undo).unwrap();
    let store = Store::open(data.path()).unwrap();
    assert_eq!((minutes(&store), standing(&store, "", 100)), (before, vec!["node_silent n1".to_owned()]));
    assert_eq!(store.retire(&order("n1"), minute(100)).unwrap().len(), 2);
}
