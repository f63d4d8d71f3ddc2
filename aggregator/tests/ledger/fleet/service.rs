//! Which nodes and GPUs are in service.

use super::*;

fn retire_command(node: &str) -> RetireCommand {
    RetireCommand { node: node.into(), cluster: None, gpu_uuid: None, from: None, reason: None, undo: false }
}

/// Returns the fleet's capacity and unobserved time at minute 100, in GPU-minutes.
fn minutes(ledger: &Ledger) -> [i64; 2] {
    let fleet = ledger.statement("2026-11".parse().unwrap(), &Config::default(), minute(100)).unwrap().fleet.all;
    [fleet.capacity_gpu_hours, fleet.unobserved_gpu_hours].map(|hours| (hours.as_f64() * 60.0).round() as i64)
}

#[test]
fn a_retired_node_has_no_more_unobserved_time_until_it_reports_again() {
    let ledger = Ledger::in_memory().unwrap();
    deliver(&ledger, "n1", &with_finding(1, None));
    assert_eq!(minutes(&ledger), [200, 198]);
    assert_eq!(
        ledger.retire(&RetireCommand { from: Some(minute(11)), ..retire_command("n1") }, minute(50)).unwrap().len(),
        2
    );
    assert_eq!((minutes(&ledger), open_findings(&ledger, "", 100)), ([22, 20], vec![]));
    ledger.retire(&retire_command("n1"), minute(50)).unwrap();
    assert_eq!(minutes(&ledger), [2, 0]);
    // A backlog from before the order does not undo it.
    deliver(&ledger, "n1", &report("n1", 4));
    assert_eq!((minutes(&ledger), open_findings(&ledger, "", 100)), ([8, 4], vec![]));

    deliver(&ledger, "n1", &report("n1", 91));
    assert_eq!((minutes(&ledger), open_findings(&ledger, "", 100)), ([28, 22], vec!["node_silent n1".to_owned()]));
    ledger.retire(&retire_command("n1"), minute(95)).unwrap();
    assert_eq!(minutes(&ledger), [10, 4]);
    ledger.retire(&RetireCommand { undo: true, ..retire_command("n1") }, minute(96)).unwrap();
    assert_eq!(minutes(&ledger), [28, 22]);
    assert!(ledger.retire(&RetireCommand { undo: true, ..retire_command("n1") }, minute(96)).is_err());
    assert!(ledger.retire(&RetireCommand { from: Some(minute(97)), ..retire_command("n1") }, minute(96)).is_err());
}

#[test]
fn one_gpu_can_be_retired_and_one_that_has_moved_stays_in_service() {
    let ledger = Ledger::in_memory().unwrap();
    deliver(&ledger, "n1", &report("n1", 1));
    let mut moved = report("n1", 100);
    moved.devices.truncate(1);
    deliver(&ledger, "n2", &moved);
    let gpu = |uuid: &str| RetireCommand { gpu_uuid: Some(uuid.into()), ..retire_command("n1") };
    assert!(ledger.retire(&gpu("H100#n1-0"), minute(100)).is_err());
    assert_eq!(ledger.retire(&gpu("H100#n1-1"), minute(100)).unwrap(), ["H100#n1-1"]);
    assert_eq!((minutes(&ledger), open_findings(&ledger, "", 100)), ([101, 98], vec![]));
}

#[test]
fn a_gpu_leaves_service_when_another_id_takes_its_address_and_is_named_if_it_only_falls_silent() {
    let ledger = Ledger::in_memory().unwrap();
    let mut later = report("n1", 11);
    deliver(&ledger, "n1", &report("n1", 1));
    later.devices[0].uuid = GpuUuid::new("H100#new");
    deliver(&ledger, "n1", &later);
    assert_eq!((minutes(&ledger), open_findings(&ledger, "", 11)), ([200, 196], vec![]));

    later.devices.pop();
    for (at_minute, expected) in [(13, vec![]), (14, vec!["gpu_silent n1"])] {
        deliver(&ledger, "n1", &NodeReport { at: minute(at_minute), ..later.clone() });
        assert_eq!(open_findings(&ledger, "", at_minute), expected);
    }
}

#[test]
fn two_nodes_of_one_name_do_not_retire_each_others_gpus() {
    let ledger = Ledger::in_memory().unwrap();
    for (gpu, at_minute) in [("GPU-1", 1), ("GPU-2", 1), ("GPU-2", 2)] {
        let mut node_report = report("n1", at_minute);
        node_report.devices.truncate(1);
        node_report.devices[0].uuid = GpuUuid::new(gpu);
        deliver(&ledger, "n1", &node_report);
    }
    assert_eq!(minutes(&ledger), [200, 197]);
}

#[test]
fn an_order_about_a_node_leaves_an_earlier_one_about_its_gpu_alone() {
    let ledger = Ledger::in_memory().unwrap();
    let mut later = report("n1", 21);
    deliver(&ledger, "n1", &report("n1", 1));
    ledger.retire(&retire_command("n1"), minute(2)).unwrap();
    deliver(&ledger, "n1", &report("n1", 11));
    later.devices.pop();
    deliver(&ledger, "n1", &later);
    ledger.retire(&RetireCommand { gpu_uuid: Some("H100#n1-1".into()), ..retire_command("n1") }, minute(22)).unwrap();
    let before = minutes(&ledger);
    let undo = RetireCommand { undo: true, ..retire_command("n1") };
    assert!(ledger.retire(&undo, minute(23)).is_err());
    ledger.retire(&retire_command("n1"), minute(24)).unwrap();
    ledger.retire(&undo, minute(25)).unwrap();
    assert_eq!(minutes(&ledger), before);
}

#[test]
fn a_node_whose_exporter_stops_sending_reports_has_no_open_findings() {
    let ledger = Ledger::in_memory().unwrap();
    deliver(&ledger, "n1", &with_finding(1, None));
    send(&ledger, &[encoded_batch(1, 1, [exclusive("H100#n1-0", "a", "2026-11-10 11:00", 1)])]);
    assert_eq!(open_findings(&ledger, "", 2), ["idle_claim n1"]);
    send(&ledger, &[encoded_batch(1, 2, [exclusive("H100#n1-0", "a", "2026-11-10 12:01", 1)])]);
    assert_eq!(open_findings(&ledger, "", 2), NONE);
}

#[test]
fn a_clock_that_was_ahead_hides_no_silence_and_keeps_no_gpu_retired() {
    let ledger = Ledger::in_memory().unwrap();
    let ahead = minute(400 * 24 * 60);
    ledger.start_listening(ahead);
    deliver_at(&ledger, "n1", &report("n1", 1), ahead);
    let mut replaced = report("n1", 11);
    replaced.devices[0].uuid = GpuUuid::new("H100#new");
    deliver_at(&ledger, "n1", &replaced, ahead);
    assert_eq!(open_findings(&ledger, "", 12), NONE);

    // The GPU that was taken out now is another node's only one.
    let mut moved = report("n1", 20);
    moved.devices.truncate(1);
    deliver(&ledger, "n2", &moved);
    assert_eq!(open_findings(&ledger, "", 30), ["node_silent n1", "node_silent n2"]);
}
