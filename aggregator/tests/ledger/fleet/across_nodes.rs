//! Drift, NVLink domains and quotas.

use super::*;

/// The findings among `n1`, `n2` and `n3`, with `change` made to each one's report.
fn among_three(config: &str, change: impl Fn(usize, &mut NodeReport)) -> Vec<String> {
    let store = Ledger::in_memory().unwrap();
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

#[test]
fn the_one_node_that_has_the_aggregators_rules_is_not_the_one_that_has_drifted() {
    let mut found = among_three("", |number, own| {
        if number == 1 {
            own.rules_digest = Config::default().tenants.digest()
        }
    });
    found.sort();
    assert_eq!(found, ["rules_drift n2", "rules_drift n3"]);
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
