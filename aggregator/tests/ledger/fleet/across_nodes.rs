//! Findings that compare nodes with each other: drift, NVLink domains and quotas.

use super::*;

/// Returns the findings among `n1`, `n2` and `n3`, after `change` has been made to each node's report.
fn among_three(config: &str, change: impl Fn(usize, &mut NodeReport)) -> Vec<String> {
    let ledger = Ledger::in_memory().unwrap();
    for number in 1..=3 {
        let node = format!("n{number}");
        let mut node_report = report(&format!("n{number}"), 1);
        change(number, &mut node_report);
        deliver(&ledger, &node, &node_report);
    }
    open_findings(&ledger, config, 1)
}

#[test]
fn a_node_that_differs_from_its_kind_has_drifted_and_one_of_another_kind_has_not() {
    type Change = fn(&mut NodeReport);
    let cases: [(Change, &str); 7] = [
        (|report| report.devices[1].facts.driver_version = Some("595.1".into()), "driver_drift"),
        (|report| report.devices[1].facts.firmware_version = Some("95.00".into()), "firmware_drift"),
        (|report| report.devices.truncate(1), "topology_drift"),
        (|report| report.devices[1].facts.numa_node = Some(1), "topology_drift"),
        (|report| report.devices[1].fabric_domain = None, "topology_drift"),
        (|report| report.devices[1].facts.confidential_compute = Some("on".into()), "topology_drift"),
        (|report| report.rules_digest = "def".into(), "rules_drift"),
    ];
    let second = |change: &dyn Fn(&mut NodeReport)| {
        among_three("", |number, report| {
            if number == 2 {
                change(report)
            }
        })
    };
    for (change, kind) in cases {
        assert_eq!(second(&change), [format!("{kind} n2")]);
        let others: [Change; 2] = [
            |report| report.node_kind = Some("canary".into()),
            |report| {
                for device in &mut report.devices {
                    device.model = "A100".into();
                }
            },
        ];
        for other in others {
            let both_changes = |report: &mut NodeReport| {
                change(report);
                other(report);
            };
            assert_eq!(second(&both_changes), NONE, "{kind}");
        }
    }

    // A fact that is unknown does not count as a difference.
    let forget_facts = |report: &mut NodeReport| {
        for device in &mut report.devices {
            device.facts = DeviceFacts::default();
        }
    };
    assert_eq!(second(&forget_facts), NONE);

    // MIG switches a GPU's links off, so their absence is no drift.
    let enable_mig = |report: &mut NodeReport| {
        report.devices[0].mig = true;
        report.devices[0].fabric_domain = None;
    };
    assert_eq!(second(&enable_mig), NONE);
}

#[test]
fn the_one_node_that_has_the_aggregators_rules_is_not_the_one_that_has_drifted() {
    let mut found = among_three("", |number, report| {
        if number == 1 {
            report.rules_digest = Config::default().tenants.digest()
        }
    });
    found.sort();
    assert_eq!(found, ["rules_drift n2", "rules_drift n3"]);
}

/// Gives the node's first GPU to `workload`, and puts all its GPUs in the NVLink domain `fabric`.
fn hold(report: &mut NodeReport, workload: Workload, fabric: &str) {
    for device in &mut report.devices {
        device.fabric_domain = Some(fabric.into());
    }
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
        among_three(config, |number, report| hold(report, pod(&format!("ns{number}"), ""), fabrics[number - 1]))
    };
    assert_eq!(on(["rack.1", "rack.1", "rack.2"]), ["shared_fabric -"]);
    assert_eq!(on(["rack.1", "rack.2", "rack.2"]), NONE);
    assert_eq!(on(["local:0"; 3]), NONE);
}

#[test]
fn a_job_across_nodes_in_different_nvlink_domains() {
    let slurm_job = Workload::new(WorkloadKind::SlurmJob, "77");
    let on = |workload: &Workload, fabrics: [&str; 3]| {
        among_three("", |number, report| hold(report, workload.clone(), fabrics[number - 1]))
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
        among_three(&config, |number, report| hold(report, pod(&format!("ns{number}"), ""), "local:0"))
    };
    assert_eq!(with_quota("2.5"), ["over_quota -"]);
    assert_eq!(with_quota("3"), NONE);
}
