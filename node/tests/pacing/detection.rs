//! What the launches show. A toy trainer works for 130 ms in each 138, so beside a neighbour that nearly always has
//! work, a factor of 1.6 on its work slows it about 1.5 times.

use gpuledger_node::bench::START;

use crate::job::{Arrivals, Job};
use crate::world::{DRY_RUN, ENFORCE, World};

/// Enforces, but waits so long before a pace that only the probes act.
const PROBES_ONLY: &str = "[control]\nmode = 'enforce'\nharm_for = '1h'";

#[test]
fn a_trainer_is_compared_with_its_time_alone_and_a_dry_run_holds_nobody() {
    let mut world = World::crowded(DRY_RUN, Job::trainer("victim"));
    let outcomes = world.run(90);
    assert_eq!(world.verdict(), "measured noisy 1.5");
    assert_eq!(outcomes[1].held, 0.0);
    let details = world.finding().unwrap().details;
    assert_eq!([&details["baseline"], &details["measured_by"]], ["alone", "launches"]);
    assert!(details["control"].as_str().unwrap().starts_with("a dry run would pace"), "{details:?}");

    world.jobs.pop();
    world.run(90);
    assert_eq!(world.verdict(), "none");
}

#[test]
fn a_neighbour_without_the_shim_is_named_too() {
    let mut world = World::crowded(ENFORCE, Job::trainer("victim"));
    world.jobs[1].has_shim = false;
    world.run(90);
    assert_eq!(world.verdict(), "measured noisy 1.5");
    assert_eq!(world.percent("noisy"), 100);
}

#[test]
fn a_server_is_measured_by_its_requests_time_however_they_arrive() {
    for arrivals in [Arrivals::Random(50.0), Arrivals::Even(50)] {
        let mut server = Job::server("victim");
        server.arrivals = arrivals;
        let mut world = World::crowded(DRY_RUN, server);
        world.run(90);
        assert_eq!(world.verdict(), "measured noisy 1.6");
    }
}

#[test]
fn probes_confirm_harm_that_has_no_history_and_cost_under_two_percent() {
    let mut never_waits = Job::trainer("victim");
    never_waits.waits = false;
    for (victim, slowdown) in [(Job::trainer("victim"), 1.54), (never_waits, 1.54), (Job::server("victim"), 1.57)] {
        let mut world = World::new(PROBES_ONLY, vec![victim, Job::trainer("noisy")]);
        let held: Vec<f64> = (0..10).map(|_| world.run(10)[1].held).collect();
        for windows in 1..=held.len() {
            assert!(held[..windows].iter().sum::<f64>() / (windows as f64) < 0.02, "{held:?}");
        }
        let impact = world.finding().unwrap().impact.unwrap();
        assert!(world.verdict().starts_with("confirmed noisy"), "{impact:?}");
        assert!((impact.slowdown.unwrap() - slowdown).abs() < 0.12, "{impact:?}");
    }
}

#[test]
fn short_windows_work_too() {
    let settings = format!("[meter]\ninterval = '100ms'\n[detect]\nwindow = '500ms'\n{PROBES_ONLY}");
    let mut victim = Job::trainer("victim");
    victim.burst_ms = 20.0;
    victim.arrivals = Arrivals::AfterGap(0);
    let mut world = World::new(&settings, vec![victim, Job::trainer("noisy")]);
    assert!(world.run(30)[1].held < 0.02);
    assert!(world.verdict().starts_with("confirmed noisy"), "{}", world.verdict());
}

#[test]
fn probes_pick_the_harmful_one_of_two_neighbours_that_started_together() {
    let mut harmless = Job::trainer("other");
    harmless.is_harmful = false;
    let mut world = World::crowded(PROBES_ONLY, Job::trainer("victim"));
    world.jobs.push(harmless);
    world.run(120);
    assert_eq!(world.verdict(), "confirmed noisy 1.5");
}

#[test]
fn only_a_tenant_that_has_opted_in_is_probed_and_only_if_it_can_be_paced() {
    let mut uses_nccl = Job::trainer("other");
    uses_nccl.is_paceable = false;
    let mut world = World::new(ENFORCE, vec![Job::trainer("victim"), Job::trainer("stranger"), uses_nccl]);
    assert!(world.run(120).iter().all(|outcome| outcome.held == 0.0));

    let mut world =
        World::new(&format!("{ENFORCE}\nprobes = false"), vec![Job::trainer("victim"), Job::trainer("noisy")]);
    assert!(world.run(120).iter().all(|outcome| outcome.held == 0.0));
}

#[test]
fn what_a_workload_does_to_itself_is_not_blamed_on_a_harmless_neighbour() {
    type Change = fn(&mut Job);
    type NewJob = fn(&'static str) -> Job;
    let changes: [(&str, NewJob, i64, Change); 6] = [
        ("another mix as the neighbour starts", Job::trainer, 0, |job| (job.kernel, job.kernel_length) = (2, 2.0)),
        ("starved of input as the neighbour starts", Job::trainer, 0, |job| job.arrivals = Arrivals::AfterGap(120)),
        ("longer kernels, which nothing shows", Job::trainer, 100, |job| job.kernel_length = 1.7),
        ("a long checkpoint", Job::trainer, 20, |job| job.arrivals = Arrivals::AfterGap(7_000)),
        ("falling demand", Job::server, 0, |job| job.arrivals = Arrivals::Random(150.0)),
        ("a burst of demand", Job::server, 0, |job| job.arrivals = Arrivals::Random(15.0)),
    ];
    for (what, job, after_seconds, change) in changes {
        let mut world = World::crowded(DRY_RUN, job("victim"));
        world.jobs[1].is_harmful = false;
        world.run(after_seconds);
        change(&mut world.jobs[0]);
        world.run(120);
        assert!(!world.has_measured, "{what}");
    }
}

#[test]
fn probes_overrule_a_history_that_blames_the_wrong_cause() {
    let mut world = World::crowded(PROBES_ONLY, Job::trainer("victim"));
    world.jobs[1].is_harmful = false;
    world.jobs[0].kernel_length = 1.6;
    world.run(180);
    assert_eq!(world.verdict(), "none");
}

#[test]
fn harm_is_dated_from_when_it_began_and_not_from_the_neighbours_arrival() {
    let mut world = World::crowded(DRY_RUN, Job::trainer("victim"));
    world.jobs[1].is_harmful = false;
    world.run(300);
    let began_ms = world.now_ms;
    world.jobs[1].is_harmful = true;
    world.jobs[1].kernel = 2;
    world.run(80);
    let late_ms = world.finding().unwrap().start - (START + began_ms);
    assert!((-10_000..=30_000).contains(&late_ms), "{late_ms}");
}
