//! Each workload's launches and its share of the busy time.

use gpuledger_node::bench::sliced;
use gpuledger_node::input::launches::LaunchReport;
use gpuledger_node::input::reading::Layout;
use gpuledger_node::{Input, fixtures};

use crate::run::{Client, Run, client, layout};

fn with_busy(busy: f64, clients: &[Client]) -> Layout {
    let processes = clients.iter().map(|client| client.process.clone()).collect();
    fixtures::whole(Some(busy), fixtures::users(processes, Vec::new()))
}

#[test]
fn each_instant_is_split_among_those_present_and_the_sum_is_what_the_driver_measured() {
    let clients = [client(1, "a", 1, 0..60), client(2, "b", 1, 40..80)];
    assert_eq!(Run::new("").measure(&clients).busy(), [("a", 50.0), ("b", 30.0)]);
    assert_eq!(Run::new("").measure_on(&with_busy(0.4, &clients), &clients).busy(), [("a", 25.0), ("b", 15.0)]);
    assert_eq!(Run::new("").measure_on(&with_busy(1.0, &clients), &clients).busy(), [("a", 62.5), ("b", 37.5)]);
}

#[test]
fn a_workload_gets_no_more_of_an_instant_for_having_more_processes() {
    let clients = [client(1, "a", 1, 0..100), client(2, "a", 1, 0..100), client(3, "b", 1, 0..100)];
    assert_eq!(Run::new("").measure(&clients).busy(), [("a", 50.0), ("b", 50.0)]);
}

#[test]
fn the_work_of_a_client_without_the_shim_is_unknown_and_is_not_given_to_the_others() {
    let clients = [client(1, "a", 1, 0..20), client(2, "b", 1, 20..100).without_shim(), client(3, "c", 1, 0..0)];
    assert_eq!(Run::new("").measure(&clients).busy(), [("a", 20.0), ("c", 0.0)]);
}

#[test]
fn a_shim_that_cannot_ask_its_driver_gives_launches_but_no_busy_time() {
    let clients = [client(1, "a", 1, 0..50)];
    let mut run = Run::new("");
    for _ in 0..10 {
        run.one_second(layout(&clients), |second| {
            let mut report = clients[0].report(second);
            for tick in &mut report.ticks {
                tick.is_outstanding = None;
            }
            vec![report]
        });
    }
    assert_eq!((run.gained(|gain| gain.launches), run.busy()), (vec![("a", 2_500)], vec![]));
}

#[test]
fn reports_that_lag_the_readings_are_matched_with_the_right_ones() {
    let at = |second: i64| {
        let (first, second) = if second % 2 == 0 { (0..80, 0..0) } else { (0..0, 0..20) };
        [client(1, "a", 1, first), client(2, "b", 1, second)]
    };
    let mut run = Run::new("");
    for second in 1..=110 {
        if second == 11 {
            run.gains.clear();
        }
        run.one_second(layout(&at(second)), |_| at(second - 1).map(|client| client.report(second - 1)).into());
    }
    assert_eq!(run.busy(), [("a", 40.0), ("b", 10.0)]);
}

#[test]
fn in_a_mig_instance_without_counters_the_share_is_of_the_instance() {
    let job = client(1, "a", 1, 0..70);
    let instances = sliced(vec![(1, Vec::new()), (2, vec![job.process.clone()])]);
    let mut run = Run::new("");
    for second in 1..=102 {
        if second == 3 {
            run.gains.clear();
        }
        run.one_second(instances.clone(), |_| vec![job.report(second)]);
    }
    assert_eq!(run.busy(), [("a", 10.0)]);
}

#[test]
fn launches_count_although_the_driver_never_lists_the_process_or_has_not_been_read_yet() {
    let short = |pid, user| LaunchReport { is_last: true, ..client(pid, user, 1, 0..10).report(1) };
    let mut run = Run::new("");
    run.step(Input::Launches(short(1, "early").into()));
    run.step(Input::Launches(LaunchReport { device: "elsewhere".into(), ..short(2, "lost") }.into()));
    run.one_second(layout(&[]), |_| vec![short(3, "brief")]);
    run.run(100, &[]);
    assert_eq!(run.gained(|gain| gain.launches), [("brief", 50), ("early", 50)]);
}
