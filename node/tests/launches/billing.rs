//! What the shims' reports may and may not do to a bill.

use gpuledger_model::usage::record::Measure;
use gpuledger_node::Input;
use gpuledger_node::bench::sliced;
use gpuledger_node::input::launches::{LaunchReport, Tick, Timing};
use gpuledger_node::input::reading::Layout;
use gpuledger_node::input::view::{Amount, DeviceName, Grant, SchedulerView, Target, ViewSnapshot};
use proptest::prelude::*;

use crate::run::{BY_REPORTS, Client, Run, Timed, client, layout};

fn held(run: &Run) -> Vec<String> {
    run.booked(None)
}

#[test]
fn with_the_setting_the_bill_follows_the_reports_and_says_so() {
    let clients = [client(1, "a", 8, 0..60), client(2, "b", 8, 60..80)];
    assert_eq!(held(Run::new("").measure(&clients)), ["a 50 estimated", "b 50 estimated"]);

    let mut run = Run::new(BY_REPORTS);
    run.measure(&clients);
    assert_eq!(held(&run), ["a 75 reported", "b 25 reported"]);
    assert_eq!(run.booked(Some(Measure::Active)), ["a 60 reported", "b 20 reported"]);
}

#[test]
fn a_client_that_launches_nothing_still_pays_for_its_memory() {
    let clients = [client(1, "a", 8, 0..60), client(2, "b", 32, 0..0)];
    assert_eq!(held(Run::new(BY_REPORTS).measure(&clients)), ["a 60 reported", "b 40 reported"]);
}

#[test]
fn a_silent_client_keeps_its_estimate_even_if_only_one_of_its_processes_is_silent() {
    let reporting = [client(1, "a", 8, 0..60), client(2, "b", 8, 60..80)];
    let silent = vec![client(3, "c", 16, 0..100).without_shim()];
    let half_silent = vec![client(3, "c", 8, 0..100).without_shim(), client(4, "c", 8, 0..0)];
    for others in [silent, half_silent] {
        let clients = [reporting.to_vec(), others].concat();
        assert_eq!(
            held(Run::new(BY_REPORTS).measure(&clients)),
            ["a 37.5 reported", "b 12.5 reported", "c 50 estimated"]
        );
    }
}

#[test]
fn a_client_that_falls_silent_goes_back_to_its_estimate() {
    let mut run = Run::new(BY_REPORTS);
    run.measure(&[client(1, "a", 8, 0..60), client(2, "b", 8, 60..80)]);
    run.measure(&[client(1, "a", 8, 0..60).without_shim(), client(2, "b", 8, 60..80)]);
    assert_eq!(held(&run), ["a 50 estimated", "b 50 estimated"]);
}

#[test]
fn under_time_slicing_the_drivers_samples_decide_whatever_is_reported() {
    let sampled = |mut client: Client, activity| {
        client.process.mps_client = false;
        client.process.sampled_activity = Some(activity);
        client
    };
    let clients = [sampled(client(1, "a", 1, 0..100), 0.2), sampled(client(2, "b", 1, 0..0), 0.8)];
    assert_eq!(held(Run::new(BY_REPORTS).measure(&clients)), ["a 20 sampled", "b 80 sampled"]);
}

/// Returns a node whose scheduler has granted each of the clients this fraction of the GPU.
fn with_claims(config: &str, clients: &[Client], compute: f64) -> Run {
    let grant = |client: &Client| Grant {
        workload: client.process.owner.workload.clone(),
        target: Target::Device(DeviceName::Uuid("GPU-1".into())),
        amount: Amount::ratio(compute),
        unconfirmed_since_ms: None,
    };
    let view = SchedulerView { active: true, grants: clients.iter().map(grant).collect(), ..SchedulerView::default() };
    let mut run = Run::new(config);
    run.step(Input::Views(vec![ViewSnapshot { view: view.into(), stuck_since_ms: None }]));
    run
}

#[test]
fn reports_move_only_what_is_held_beyond_the_claims() {
    let within = [client(1, "a", 8, 0..0), client(2, "b", 8, 0..100)];
    assert_eq!(
        held(with_claims(BY_REPORTS, &within, 0.25).measure(&within)),
        ["a 25 measured", "b 25 measured", "idle 50 measured"]
    );

    let beyond = [client(1, "a", 40, 0..0), client(2, "b", 8, 0..50)];
    assert_eq!(
        held(with_claims("", &beyond, 0.25).measure(&beyond)),
        ["a 50 estimated", "b 25 measured", "idle 25 measured"]
    );
    assert_eq!(
        held(with_claims(BY_REPORTS, &beyond, 0.25).measure(&beyond)),
        ["a 37.5 reported", "b 37.5 reported", "idle 25 measured"]
    );

    let as_declared = format!("{BY_REPORTS}\nshared_weight = 'declared'");
    assert_eq!(
        held(with_claims(&as_declared, &beyond, 0.25).measure(&beyond)),
        ["a 25 measured", "b 25 measured", "idle 50 measured"]
    );
}

/// A job's work takes 30% of the time alone. It then gets a neighbour, who makes that work take `inflation` times as long.
fn beside_a_neighbour(inflation: i64, timed: impl Fn(i64) -> Timed) -> (Vec<String>, Vec<String>) {
    let job = |inflation| Client { timing: timed(inflation), ..client(1, "job", 8, 0..30 * inflation) };
    let mut run = Run::new(BY_REPORTS);
    run.run(10, &[job(1)]);
    let neighbour = client(2, "neighbour", 8, 0..90);
    run.run(1, &[job(1), Client { outstanding: 0..0, ..neighbour.clone() }]);
    run.measure(&[job(inflation), neighbour]);
    (held(&run), run.booked(Some(Measure::Active)))
}

#[test]
fn the_same_work_costs_the_same_when_a_neighbour_slows_it() {
    let kernels = |inflation| Timed::KernelUs(500 * inflation as u64);
    let bursts = |inflation| Timed::BurstUs(5_000 * inflation as u32);
    let unslowed = beside_a_neighbour(1, kernels);
    assert_eq!(unslowed.0, ["job 25 reported", "neighbour 75 reported"]);
    assert_eq!(beside_a_neighbour(3, kernels), unslowed);
    assert_eq!(beside_a_neighbour(3, bursts), unslowed);

    // Three times as much work, at the usual speed, does cost more.
    assert_eq!(beside_a_neighbour(3, |_| kernels(1)).0, ["job 50 reported", "neighbour 50 reported"]);
}

#[test]
fn a_training_run_that_only_the_detectors_know_to_be_slowed_weighs_the_work_that_it_gets_done() {
    let job = |launches| Client { launches, ..client(1, "job", 8, 0..100) };
    let mut run = Run::new(BY_REPORTS);
    run.run(100, &[job(12)]);
    let shared = [job(3), client(2, "neighbour", 8, 0..100)];
    run.run(60, &shared);
    assert_eq!(held(run.measure(&shared)), ["job 20 reported", "neighbour 80 reported"]);
}

#[test]
fn a_paced_neighbour_pays_neither_for_work_nor_for_memory_while_it_is_held() {
    let victim = client(1, "victim", 8, 0..80);
    let free = client(2, "neighbour", 40, 0..80);
    let paced = Client { outstanding: 0..20, held: 20..100, ..free.clone() };
    assert_eq!(
        held(Run::new(BY_REPORTS).measure(&[victim.clone(), free])),
        ["neighbour 50 reported", "victim 50 reported"]
    );

    let mut run = Run::new(BY_REPORTS);
    assert_eq!(held(run.measure(&[victim, paced])), ["neighbour 20 reported", "victim 80 reported"]);
    assert_eq!(run.gained(|gain| gain.paced_us), [("neighbour", 80_000_000), ("victim", 0)]);
}

prop_compose! {
    /// A tick of any content. Its time is an offset from its report's, and is mostly plausible.
    fn forged_tick()(
        at_us in prop_oneof![8 => -1_000_000..=0i64, 1 => any::<i64>()],
        counts in any::<[u32; 4]>(),
        is_outstanding in proptest::option::weighted(0.9, any::<bool>()),
        timing in proptest::option::of((0..3u32, any::<u64>())),
    ) -> Tick {
        let [launches, burst_us, burst_launches, held_us] = counts;
        let timing = timing.map(|(key, duration_ns)| Timing { key, duration_ns });
        Tick { at_us, launches, burst_us, burst_launches, held_us, is_outstanding, timing }
    }
}

/// Runs one second for each list of ticks. The clients `a` and `b` send them in turn, and `c` sends nothing.
fn run_forged(config: &str, layout: &Layout, clients: &[Client], seconds: &[Vec<Tick>]) -> Run {
    let mut run = Run::new(config);
    for ticks in seconds {
        run.one_second(layout.clone(), |second| {
            let dated = |tick: &Tick| Tick { at_us: tick.at_us.saturating_add(second * 1_000_000), ..*tick };
            let forge = |(client, ticks): (&Client, &[Tick])| {
                let mut ticks: Vec<Tick> = ticks.iter().map(dated).collect();
                if second % 4 != 0 {
                    ticks.sort_by_key(|tick| tick.at_us);
                }
                LaunchReport { ticks, launches: u64::MAX, ..client.report(second) }
            };
            clients[..2].iter().zip(ticks.chunks(20)).map(forge).collect()
        });
    }
    run
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn forged_reports_change_no_record_by_default_and_no_total_or_silent_share_with_the_setting(
        seconds in proptest::collection::vec(proptest::collection::vec(forged_tick(), 40), 12),
        is_mig in any::<bool>(),
    ) {
        let clients = [client(1, "a", 1, 0..50), client(2, "b", 2, 0..50), client(3, "c", 4, 50..90)];
        let processes = clients.iter().map(|client| client.process.clone()).collect();
        let layout = if is_mig { sliced(vec![(1, Vec::new()), (2, processes)]) } else { layout(&clients) };
        let honest = run_forged("", &layout, &clients, &vec![Vec::new(); seconds.len()]).spans;
        prop_assert_eq!(&run_forged("", &layout, &clients, &seconds).spans, &honest);

        let divided = run_forged(BY_REPORTS, &layout, &clients, &seconds).spans;
        prop_assert_ne!(&divided, &honest);
        for (divided, honest) in divided.iter().zip(&honest) {
            prop_assert_eq!(divided.check(), Ok(()));
            for (divided, honest) in divided.records.iter().zip(&honest.records) {
                let tenant = honest.holder.owner().and_then(|owner| owner.tenant.as_ref());
                if tenant.is_none_or(|tenant| tenant.name == "c") {
                    prop_assert_eq!(divided.held, honest.held);
                    prop_assert_eq!(divided.figures[Measure::Active], honest.figures[Measure::Active]);
                }
            }
            let [divided, honest]: [Option<u64>; 2] = [divided, honest].map(|span| {
                span.records.iter().filter_map(|record| record.figures.amount(Measure::Active)).reduce(|sum, amount| sum + amount)
            });
            prop_assert_eq!(divided, honest);
        }
    }
}
