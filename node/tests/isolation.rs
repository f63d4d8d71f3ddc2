//! Each isolation finding has a case that raises it, and a near miss that does not.

use std::collections::BTreeSet;

use gpuledger_model::finding::Severity;
use gpuledger_model::wire::report::VFIO;

use gpuledger_node::bench::*;
use gpuledger_node::input::reading::{Layout, Process};
use gpuledger_node::input::view::{Amount, DeviceName, Grant, MemoryAmount, Target};

/// `red` and `rose` trust each other, and `blue` trusts neither. `firm` has a hard guarantee.
const TENANTS: &str = "
    [[tenant]]\nname = 'red'\ntrust_domain = 'warm'\nmatch = [{ user = 'red' }]
    [[tenant]]\nname = 'rose'\nparent = 'red'\nmatch = [{ user = 'rose' }]
    [[tenant]]\nname = 'blue'\ntrust_domain = 'cold'\nmatch = [{ user = 'blue' }]
    [[tenant]]\nname = 'firm'\nguarantee = 'hard'\nmatch = [{ user = 'firm' }]
";
const NONE: [&str; 0] = [];

/// Returns one process for each of these users.
fn users(names: &[&str]) -> Vec<Process> {
    (1..).zip(names).map(|(pid, name)| of_user(pid, name, 1_000, 0.2)).collect()
}

fn node(layouts: Vec<Layout>) -> Bench {
    Bench::new(TENANTS, layouts)
}

/// Returns a node with one GPU for each of these users. An empty name leaves its GPU free.
fn one_each(names: &[&str]) -> Bench {
    let layout = |&name: &&str| if name.is_empty() { with(Vec::new()) } else { with(users(&[name])) };
    node(names.iter().map(layout).collect())
}

/// Runs the node for 20 s, and returns the kinds of its findings.
fn raised(mut bench: Bench) -> Vec<String> {
    bench.run(20);
    bench.findings.into_iter().map(|finding| finding.kind).collect()
}

/// Has a scheduler grant the user an amount of the GPU with this index.
fn granted(mut bench: Bench, name: &str, index: usize, amount: Amount) -> Bench {
    let workload = users(&[name])[0].owner.workload.clone();
    let target = Target::Device(DeviceName::Uuid(gpu(index)));
    bench.view.active = true;
    bench.view.grants.push(Grant { workload, target, amount, unconfirmed_since_ms: None });
    bench
}

/// Gives each GPU an NVLink to the address that is listed for it.
fn linked(mut bench: Bench, peers: &[&str]) -> Bench {
    for ((facts, _), &peer) in bench.gpus.iter_mut().zip(peers) {
        facts.link_peers = [peer.to_owned()].into();
    }
    bench
}

#[test]
fn trust_domains_that_share_a_device_with_no_isolation() {
    assert_eq!(raised(node(vec![with(users(&["red", "blue"]))])), ["shared_device", "shared_host"]);
    let clients =
        users(&["red", "stranger"]).into_iter().map(|process| Process { mps_client: true, ..process }).collect();
    assert_eq!(raised(node(vec![with(clients)])), ["shared_device", "shared_host"]);
    let siblings = sliced(vec![(1, users(&["red"])), (1, users(&["blue"]))]);
    assert_eq!(raised(node(vec![siblings])), ["shared_device", "shared_host"]);
    assert_eq!(raised(node(vec![with(users(&["red", "rose"]))])), NONE);
    assert_eq!(raised(node(vec![with(users(&["stranger", "guest"]))])), NONE);
}

#[test]
fn trust_domains_in_separate_mig_instances() {
    let beside = |name| node(vec![sliced(vec![(1, users(&["red"])), (2, users(&[name]))])]);
    assert_eq!(raised(beside("blue")), ["shared_mig_device", "shared_host"]);
    assert_eq!(raised(beside("rose")), NONE);
}

#[test]
fn trust_domains_on_one_kernel() {
    assert_eq!(raised(one_each(&["red", "blue"])), ["shared_host"]);
    let mut in_a_vm = granted(granted(one_each(&["red", ""]), "red", 0, Amount::WHOLE), "blue", 1, Amount::WHOLE);
    in_a_vm.gpus[1].0.virtualization = Some(VFIO.into());
    assert_eq!(raised(in_a_vm), NONE);
}

#[test]
fn trust_domains_in_one_nvlink_domain() {
    assert_eq!(raised(linked(one_each(&["red", "blue"]), &["switch"; 2])), ["shared_host", "shared_fabric"]);
    let pairs = ["0000:01:00.0", "0000:00:00.0", "0000:03:00.0", "0000:02:00.0"];
    assert_eq!(raised(linked(one_each(&["red", "blue", "", ""]), &pairs)), ["shared_host", "shared_fabric"]);
    assert_eq!(raised(linked(one_each(&["red", "rose", "blue", ""]), &pairs)), ["shared_host"]);
}

#[test]
fn the_four_kinds_of_sharing_have_different_severities() {
    let mig = sliced(vec![(1, users(&["red"])), (2, users(&["blue"]))]);
    let mut bench = linked(node(vec![with(users(&["red", "blue"])), with(users(&["red"])), mig]), &["switch"; 2]);
    bench.run(20);
    let severities: Vec<_> = bench.findings.iter().map(|finding| finding.severity).collect();
    assert_eq!(severities, [Severity::Critical, Severity::High, Severity::Medium, Severity::Low]);
    assert_eq!(
        bench.findings[0].summary,
        "The trust domains cold (blue) and warm (red) share a GPU with no isolation between them."
    );
    assert!(bench.findings.iter().all(|finding| !finding.page && finding.start == START));
}

#[test]
fn a_hard_guarantee_on_soft_sharing() {
    let client = Process { mps_client: true, ..users(&["firm"]).remove(0) };
    assert_eq!(raised(node(vec![with(vec![client])])), ["guarantee_broken"]);
    assert_eq!(raised(node(vec![with(users(&["firm", "stranger"]))])), ["guarantee_broken"]);
    assert_eq!(raised(granted(one_each(&["firm"]), "firm", 0, Amount::ratio(0.5))), ["guarantee_broken"]);
    assert_eq!(raised(granted(one_each(&["firm"]), "firm", 0, Amount::WHOLE)), NONE);
    assert_eq!(raised(node(vec![sliced(vec![(1, users(&["firm"])), (2, users(&["stranger"]))])])), NONE);
}

#[test]
fn a_workload_across_fabric_domains() {
    let pairs = ["0000:01:00.0", "0000:00:00.0", "0000:03:00.0", "0000:02:00.0"];
    assert_eq!(raised(linked(one_each(&["", "red", "red", ""]), &pairs)), ["split_fabric"]);
    assert_eq!(raised(linked(one_each(&["", "", "red", "red"]), &pairs)), NONE);
    assert_eq!(raised(one_each(&["red", "red"])), NONE);
}

#[test]
fn a_workload_across_numa_nodes_though_it_would_fit_in_one() {
    let on_two_nodes = |names: &[&str]| {
        let mut bench = one_each(names);
        for (index, (facts, _)) in (0..).zip(&mut bench.gpus) {
            facts.numa_node = Some(index / 2);
        }
        raised(bench)
    };
    assert_eq!(on_two_nodes(&["", "red", "red", ""]), ["split_numa"]);
    assert_eq!(on_two_nodes(&["", "red", "red", "red"]), NONE);
    assert_eq!(on_two_nodes(&["red", "red", "", ""]), NONE);
}

#[test]
fn use_without_a_claim() {
    assert_eq!(raised(granted(one_each(&["red", "red"]), "red", 0, Amount::WHOLE)), ["unclaimed_use"]);
    assert_eq!(raised(granted(one_each(&["red", ""]), "red", 0, Amount::WHOLE)), NONE);
    // Nothing is raised without a scheduler, or with one that cannot be asked.
    assert_eq!(raised(one_each(&["red"])), NONE);
    let mut blind = granted(one_each(&["red", "red"]), "red", 0, Amount::WHOLE);
    blind.view.blind_since_ms = Some(0);
    assert_eq!(raised(blind), NONE);
}

#[test]
fn a_claim_that_cannot_be_placed_leaves_unobserved_only_what_it_may_be_for() {
    let unknown = || Target::Unknown("no reason".into());
    let instance = Target::MigIndex { device: DeviceName::Uuid(gpu(2)), index: 1 };
    let half = Amount::ratio(0.5);
    // The first GPU is half claimed, the second is free, and the third has one free instance.
    for (target, amount, expected) in [
        (unknown(), half, ["unobserved", "unobserved", "unobserved"]),
        (unknown(), Amount::WHOLE, ["idle", "unobserved", "unobserved"]),
        (Target::Device(DeviceName::SlurmIndex(7)), Amount::WHOLE, ["idle", "unobserved", "unobserved"]),
        (instance, Amount::WHOLE, ["idle", "idle", "unobserved"]),
        (Target::Device(DeviceName::Uuid(gpu(7))), Amount::WHOLE, ["idle", "idle", "idle"]),
        (Target::Mig("MIG-7".into()), Amount::WHOLE, ["idle", "idle", "idle"]),
    ] {
        let mut bench = granted(node(vec![with(vec![]), with(vec![]), sliced(vec![(1, vec![])])]), "rose", 0, half);
        let workload = users(&["red"])[0].owner.workload.clone();
        bench.view.grants.push(Grant { workload, target: target.clone(), amount, unconfirmed_since_ms: None });
        bench.run(9);
        assert_eq!(bench.kinds(), NONE);
        bench.run(1);
        assert_eq!(bench.kinds(), ["unplaced_claim"]);
        let records = bench.spans.iter().flat_map(|span| &span.records);
        let states = records.map(|record| record.holder.state()).filter(|state| !["held", "stranded"].contains(state));
        assert_eq!(states.collect::<Vec<_>>(), expected, "{target:?}");
    }
}

#[test]
fn an_unplaced_claim_excuses_only_its_own_holder_and_only_where_it_may_be() {
    let with_claim = |names: &[&str], target| {
        let mut bench = granted(one_each(names), "red", 0, Amount::WHOLE);
        bench.view.grants[0].target = target;
        raised(bench).into_iter().collect::<BTreeSet<_>>()
    };
    let both = BTreeSet::from(["unclaimed_use", "unplaced_claim"].map(String::from));
    assert_eq!(with_claim(&["red"], Target::Unknown(String::new())), BTreeSet::from(["unplaced_claim".to_owned()]));
    assert_eq!(with_claim(&["rose"], Target::Unknown(String::new())), both);
    assert_eq!(with_claim(&["red"], Target::Device(DeviceName::Uuid(gpu(7)))), both);
}

#[test]
fn more_memory_than_the_fraction() {
    let using = |mib, amount| raised(granted(node(vec![with(vec![of_user(1, "red", mib, 0.1)])]), "red", 0, amount));
    let sized = Amount { compute: 0.0, memory: MemoryAmount::Mib(20_480) };
    for amount in [Amount::ratio(0.25), sized] {
        assert_eq!(using(20_480 + 257, amount), ["memory_over_fraction"]);
        assert_eq!(using(20_480 + 256, amount), NONE);
    }
    assert_eq!(using(70_000, Amount { compute: 0.25, ..Amount::ratio(0.0) }), NONE);
}

#[test]
fn a_claim_that_stays_inactive() {
    let at = |activity| with(vec![of_user(1, "red", 1_000, activity)]);
    let holding =
        |layout| granted(Bench::new("[findings]\nidle_after = '100s'", vec![layout]), "red", 0, Amount::WHOLE);
    for layout in [with(vec![]), at(0.0), sliced(vec![(1, vec![])])] {
        let mut bench = holding(layout);
        bench.run(99);
        assert_eq!(bench.kinds(), NONE);
        bench.run(1);
        assert_eq!((bench.kinds(), bench.findings[0].start), (vec!["idle_claim"], START));
    }
    // One second of work starts the count again, and ends a finding.
    let mut bench = holding(at(0.0));
    for (idle_seconds, expected) in [(99, 0), (99, 0), (100, 1), (99, 0)] {
        bench.gpus[0].1 = at(0.0);
        bench.run(idle_seconds);
        assert_eq!(bench.findings.len(), expected);
        bench.gpus[0].1 = at(0.01);
        bench.run(1);
    }
    // A workload whose activity is unknown does not count as inactive.
    let mut unknown = holding(sliced(vec![(1, users(&["red"]))]));
    unknown.run(200);
    assert_eq!(unknown.kinds(), NONE);
}

#[test]
fn an_acceptance_covers_its_tenants_until_it_expires_and_only_chosen_kinds_page() {
    let config = format!(
        "[findings]\npage = ['shared_device']\n{TENANTS}\n[[accept]]\nkind = 'shared_device'\nnode = 'n*'\n\
         tenants = ['red', 'blue']\nreason = 'agreed'\nuntil = 2026-11-01T00:01:00Z"
    );
    let mut bench = Bench::new(&config, vec![with(users(&["red", "blue"]))]);
    let verdicts = |bench: &mut Bench, seconds| {
        bench.run(seconds);
        bench.findings.iter().map(|finding| (finding.accepted.is_some(), finding.page)).collect::<Vec<_>>()
    };
    assert_eq!(verdicts(&mut bench, 20), [(true, false), (false, false)]);
    bench.gpus[0].1 = with(users(&["red", "blue", "rose"]));
    assert_eq!(verdicts(&mut bench, 1), [(false, true), (false, false)]);
    bench.gpus[0].1 = with(users(&["red", "blue"]));
    assert_eq!([38, 1].map(|seconds| verdicts(&mut bench, seconds)[0]), [(true, false), (false, true)]);
}
