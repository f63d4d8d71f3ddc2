//! Tests how single readings are divided.

use gpuledger_model::config::{MigWeight, SharedWeight};
use gpuledger_model::units::MIB;
use gpuledger_model::usage::record::Measure;

use super::*;
use crate::fixtures::*;
use crate::input::reading::*;

/// Each share as "who sharing held basis", with held time in devices.
fn held_with(layout: &Layout, settings: &Meter) -> Vec<String> {
    let show = |share: &Share| {
        let tenant = share.holder.owner().and_then(|owner| owner.tenant.as_ref());
        let who = tenant.map_or(share.holder.state(), |tenant| &tenant.name);
        match share.holder.sharing() {
            Some(sharing) => format!("{who} {sharing:?} {:.4} {:?}", devices(share.parts.0), share.basis),
            None => format!("{who} {:.4}", devices(share.parts.0)),
        }
    };
    divide(layout, settings).iter().map(show).collect()
}

fn held(layout: &Layout) -> Vec<String> {
    held_with(layout, &Meter::default())
}

fn active(layout: &Layout) -> Vec<String> {
    let show = |share: &Share| match share.activity[Measure::Active] {
        Some(figure) => format!("{:.4} {:?}", devices(figure.amount), figure.basis),
        None => "unknown".to_owned(),
    };
    divide(layout, &Meter::default()).iter().map(show).collect()
}

fn devices(parts: u64) -> f64 {
    parts as f64 / 5_040_000.0
}

fn client(pid: u32, name: &str, gib: u64) -> Process {
    Process { mps_client: true, ..process(pid, name, gib, Some(0.0)) }
}

fn server(mib: u64, sampled_activity: f64) -> Process {
    Process { named_mps_server: true, memory_bytes: Some(mib * MIB), ..process(9, "root", 0, Some(sampled_activity)) }
}

/// Makes a GPU instance with these compute and memory slices, and one compute instance for each entry of `computes`.
fn instance(id: u32, slices: (u32, u32), busy: Option<f64>, computes: Vec<(u32, Vec<Process>)>) -> GpuInstance {
    let (compute_slices, memory_slices) = slices;
    let compute = |(id, (compute_slices, processes))| ComputeInstance {
        id,
        index: None,
        uuid: None,
        profile: "p".into(),
        compute_slices,
        activity: Activity::default(),
        users: users(processes, vec![]),
    };
    GpuInstance {
        id,
        compute_slices,
        memory_slices: Some(memory_slices),
        memory: Some(Memory::dedicated(u64::from(memory_slices) * 10 * GIB, 0)),
        activity: Activity { busy, ..Activity::default() },
        compute_instances: (0..).zip(computes).map(compute).collect(),
    }
}

fn mig(instances: Vec<GpuInstance>) -> Layout {
    Layout::Mig { compute_slices: 7, memory_slices: 8, instances, hides_instances: false }
}

#[test]
fn a_lone_workload_holds_the_whole_device_however_many_processes_it_has() {
    let layout = whole(Some(0.3), users(vec![process(1, "a", 1, Some(0.1)), process(2, "a", 2, Some(0.1))], vec![]));
    assert_eq!(held(&layout), ["a Exclusive 1.0000 Measured"]);
    assert_eq!(active(&layout), ["0.3000 Measured"]);
    assert_eq!(divide(&layout, &Meter::default())[0].memory_bytes, Some(3 * GIB));
}

#[test]
fn three_workloads_on_a_gpu_that_is_71_percent_busy_are_71_percent_active_together() {
    let processes = vec![process(1, "a", 8, Some(0.4)), process(2, "b", 8, Some(0.2)), process(3, "c", 32, Some(0.2))];
    let layout = whole(Some(0.71), users(processes, vec![]));
    // The third weighs its memory, 32 of 80 GiB, and the others their activity.
    assert_eq!(
        held(&layout),
        ["a TimeSlice 0.4000 Sampled", "b TimeSlice 0.2000 Sampled", "c TimeSlice 0.4000 Sampled"]
    );
    assert_eq!(active(&layout), ["0.3550 Sampled", "0.1775 Sampled", "0.1775 Sampled"]);
}

#[test]
fn mps_clients_are_weighed_by_memory_wherever_the_driver_puts_their_load_and_the_server_is_no_tenant() {
    for (on_server, on_client, listed) in
        [(0.8, 0.0, true), (0.0, 0.8, true), (0.0, 0.0, true), (0.0, 0.8, false), (0.8, 0.0, false), (0.0, 0.0, false)]
    {
        let first = Process { sampled_activity: Some(on_client), mps_client: listed, ..client(1, "a", 2) };
        let second = Process { mps_client: listed, ..client(2, "b", 6) };
        let layout = whole(Some(0.8), users(vec![first, second, server(30, on_server)], vec![]));
        assert_eq!(held(&layout), ["a Mps 0.2500 Estimated", "b Mps 0.7500 Estimated"]);
        assert_eq!(active(&layout), ["0.2000 Estimated", "0.6000 Estimated"]);
    }
}

#[test]
fn a_process_outside_mps_keeps_its_own_samples_beside_clients() {
    let layout =
        whole(Some(0.9), users(vec![client(1, "a", 8), process(2, "b", 1, Some(0.3)), server(30, 0.6)], vec![]));
    assert_eq!(held(&layout), ["a Mps 0.2500 Estimated", "b TimeSlice 0.7500 Estimated"]);
    assert_eq!(active(&layout), ["0.6000 Estimated", "0.3000 Sampled"]);
}

#[test]
fn a_process_that_only_bears_the_servers_name_is_a_workload() {
    assert_eq!(held(&whole(Some(0.0), users(vec![server(256, 0.0)], vec![]))), ["idle 1.0000"]);
    assert_eq!(held(&whole(Some(0.0), users(vec![server(257, 0.0)], vec![]))), ["root Exclusive 1.0000 Measured"]);
}

#[test]
fn work_that_no_listed_process_explains_is_unattributed_and_not_idle() {
    assert_eq!(held(&whole(Some(0.5), users(vec![server(30, 0.5)], vec![]))), ["unattributed Mps 1.0000 Estimated"]);
    let unlisted = |used_bytes, busy| Layout::Whole {
        memory: Some(Memory::dedicated(80 * GIB, used_bytes)),
        activity: Activity { busy: Some(busy), ..Activity::default() },
        users: users(vec![], vec![]),
    };
    assert_eq!(held(&unlisted(9 * GIB, 0.5)), ["unattributed Exclusive 1.0000 Estimated"]);
    // A process has just exited, or its memory is slow to be released.
    assert_eq!(held(&unlisted(0, 0.5)), ["idle 1.0000"]);
    assert_eq!(held(&unlisted(9 * GIB, 0.0)), ["idle 1.0000"]);
}

#[test]
fn a_slice_whose_processes_cannot_be_listed_is_unobserved_beyond_its_claims() {
    assert_eq!(held(&whole(Some(0.0), SliceUsers::default())), ["unobserved 1.0000"]);
    let layout =
        whole(None, SliceUsers { processes: None, claims: vec![claim("a", 0.25, 0.0)], ..SliceUsers::default() });
    assert_eq!(held(&layout), ["a TimeSlice 0.2500 Measured", "unobserved 0.7500"]);
}

#[test]
fn unknown_figures_are_never_taken_for_zero() {
    let blank = |pid, name| Process { memory_bytes: None, ..process(pid, name, 0, None) };
    let layout = whole(None, users(vec![blank(1, "a"), blank(2, "b")], vec![]));
    assert_eq!(held(&layout), ["a TimeSlice 0.5000 Estimated", "b TimeSlice 0.5000 Estimated"]);
    assert_eq!(active(&layout), ["unknown", "unknown"]);

    let layout =
        whole(Some(0.6), users(vec![blank(1, "a"), process(2, "b", 2, None), process(3, "c", 6, None)], vec![]));
    assert_eq!(held(&layout)[0], "a TimeSlice 0.3333 Estimated");
    assert_eq!(active(&layout), ["0.2000 Estimated", "0.1000 Estimated", "0.3000 Estimated"]);
}

#[test]
fn a_claim_that_never_opens_its_gpu_is_held_and_not_active() {
    let layout = whole(Some(0.0), users(vec![], vec![claim("a", 1.0, 1.0)]));
    assert_eq!(held(&layout), ["a Exclusive 1.0000 Measured"]);
    assert_eq!(active(&layout), ["0.0000 Measured"]);
}

#[test]
fn a_claim_on_a_quarter_weighs_a_quarter_until_it_uses_more() {
    let using =
        |activity| whole(Some(activity), users(vec![process(1, "a", 1, Some(activity))], vec![claim("a", 0.25, 0.1)]));
    assert_eq!(held(&using(0.2)), ["a TimeSlice 0.2500 Measured", "idle 0.7500"]);
    assert_eq!(held(&using(0.6)), ["a TimeSlice 0.6000 Sampled", "idle 0.4000"]);
    let declared = Meter { shared_weight: SharedWeight::Declared, ..Meter::default() };
    assert_eq!(held_with(&using(0.6), &declared), ["a TimeSlice 0.2500 Measured", "idle 0.7500"]);
}

#[test]
fn a_process_without_a_claim_still_counts_and_excess_is_scaled_down_together() {
    let layout = whole(Some(0.25), users(vec![process(1, "b", 1, Some(0.25))], vec![claim("a", 1.0, 1.0)]));
    let shares = held(&layout);
    assert!(shares[0].starts_with("a TimeSlice 0.8000") && shares[1].starts_with("b TimeSlice 0.2000"), "{shares:?}");
    assert_eq!(active(&layout), ["0.0000 Measured", "0.2500 Measured"]);
}

#[test]
fn mig_slices_weigh_their_compute_and_the_rest_is_stranded() {
    let layout = mig(vec![
        instance(1, (3, 4), Some(0.5), vec![(3, vec![process(1, "a", 1, None)])]),
        instance(2, (3, 4), None, vec![(1, vec![process(2, "b", 1, None)]), (1, vec![])]),
    ]);
    assert_eq!(held(&layout), ["a Mig 0.4286 Measured", "b Mig 0.1429 Measured", "idle 0.1429", "stranded 0.2857"]);
    assert_eq!(active(&layout), ["0.2143 Measured", "unknown", "unknown", "unknown"]);
}

#[test]
fn a_gpu_instances_activity_goes_to_the_sibling_that_runs() {
    let layout = mig(vec![instance(1, (3, 4), Some(0.5), vec![(1, vec![]), (2, vec![process(1, "a", 1, None)])])]);
    assert_eq!(active(&layout), ["0.0000 Measured", "0.2143 Measured", "unknown"]);
}

#[test]
fn mps_inside_mig_divides_only_its_slice() {
    let layout = mig(vec![instance(
        1,
        (4, 4),
        Some(1.0),
        vec![(4, vec![client(1, "a", 1), client(2, "b", 3), server(30, 0.0)])],
    )]);
    assert_eq!(held(&layout), ["a Mps 0.1429 Estimated", "b Mps 0.4286 Estimated", "stranded 0.4286"]);
}

#[test]
fn mig_weight_may_follow_memory_or_the_larger_of_the_two() {
    let empty = |id, (compute, memory)| instance(id, (compute, memory), None, vec![(compute, vec![])]);
    let weighed = |mig_weight, layout: &Layout| held_with(layout, &Meter { mig_weight, ..Meter::default() });
    let four_small = mig((0..4).map(|id| empty(id, (1, 2))).collect());
    assert_eq!(weighed(MigWeight::Compute, &four_small)[3..], ["idle 0.1429", "stranded 0.4286"]);
    assert_eq!(weighed(MigWeight::Memory, &four_small), ["idle 0.2500"; 4]);
    // 4/7 and 1/2 come to 15/14 of a device.
    assert_eq!(
        weighed(MigWeight::Larger, &mig(vec![empty(1, (4, 4)), empty(2, (3, 4))])),
        ["idle 0.5333", "idle 0.4667"]
    );
    assert_eq!(weighed(MigWeight::Larger, &mig(vec![empty(2, (3, 4))])), ["idle 0.5000", "stranded 0.5000"]);
}

#[test]
fn an_idle_process_with_the_servers_name_does_not_change_its_neighbours_bills() {
    let pair = vec![process(1, "a", 1, Some(0.8)), process(2, "b", 16, Some(0.05))];
    let with_decoy = [&pair[..], &[server(100, 0.0)]].concat();
    for processes in [pair, with_decoy] {
        assert_eq!(
            held(&whole(Some(0.85), users(processes, vec![]))),
            ["a TimeSlice 0.8000 Sampled", "b TimeSlice 0.2000 Sampled"]
        );
    }
}

#[test]
fn a_small_listed_workload_is_not_billed_for_unlisted_work_beside_it() {
    let beside = |used_gib, has_unlisted_activity| Layout::Whole {
        memory: Some(Memory::dedicated(80 * GIB, used_gib * GIB)),
        activity: Activity { busy: Some(1.0), ..Activity::default() },
        users: SliceUsers { has_unlisted_activity, ..users(vec![process(1, "a", 1, Some(0.02))], vec![]) },
    };
    assert_eq!(held(&beside(70, true)), ["a TimeSlice 0.0200 Sampled", "unattributed TimeSlice 0.9800 Estimated"]);
    assert_eq!(active(&beside(70, true)), ["0.0200 Sampled", "0.9800 Sampled"]);
    for one_sign_only in [beside(1, true), beside(70, false)] {
        assert_eq!(held(&one_sign_only), ["a Exclusive 1.0000 Measured"]);
    }
}

#[test]
fn a_weight_takes_recent_activity_and_active_time_the_intervals_own() {
    let steady = |pid, name, now, recent| Process { recent_activity: Some(recent), ..process(pid, name, 1, Some(now)) };
    let layout = whole(Some(1.0), users(vec![steady(1, "a", 0.0, 0.8), steady(2, "b", 1.0, 0.2)], vec![]));
    assert_eq!(held(&layout), ["a TimeSlice 0.8000 Sampled", "b TimeSlice 0.2000 Sampled"]);
    assert_eq!(active(&layout), ["0.0000 Sampled", "1.0000 Sampled"]);
}

#[test]
fn work_that_the_driver_hides_belongs_to_the_claimants_and_their_memory_is_unknown() {
    let layout = Layout::Whole {
        memory: Some(Memory::dedicated(80 * GIB, 9 * GIB)),
        activity: Activity { busy: Some(0.6), ..Activity::default() },
        users: users(vec![], vec![claim("a", 0.5, 0.0), claim("b", 0.25, 0.0)]),
    };
    assert_eq!(held(&layout), ["a TimeSlice 0.5000 Measured", "b TimeSlice 0.2500 Measured", "idle 0.2500"]);
    assert_eq!(active(&layout), ["0.4000 Estimated", "0.2000 Estimated", "0.0000 Measured"]);
    assert_eq!(divide(&layout, &Meter::default())[0].memory_bytes, None);
}

#[test]
fn memory_is_not_a_weight_once_over_a_quarter_of_what_is_in_use_belongs_to_no_listed_process() {
    let using = |used_bytes| Layout::Whole {
        memory: Some(Memory::dedicated(80 * GIB, used_bytes)),
        activity: Activity::default(),
        users: users(vec![client(1, "a", 3), client(2, "b", 27), server(0, 0.0)], vec![]),
    };
    assert_eq!(held(&using(40 * GIB)), ["a Mps 0.1000 Estimated", "b Mps 0.9000 Estimated"]);
    assert_eq!(held(&using(40 * GIB + 1)), ["a Mps 0.5000 Estimated", "b Mps 0.5000 Estimated"]);
}

#[test]
fn outside_the_hosts_pid_namespace_a_list_is_believed_only_if_the_memory_supports_it() {
    let seen = |used_gib: Option<u64>, processes| Layout::Whole {
        memory: used_gib.map(|gib| Memory::dedicated(80 * GIB, gib * GIB)),
        activity: Activity { busy: Some(0.0), ..Activity::default() },
        users: SliceUsers { list_may_be_partial: true, ..users(processes, vec![]) },
    };
    assert_eq!(held(&seen(Some(0), vec![])), ["idle 1.0000"]);
    assert_eq!(held(&seen(Some(9), vec![])), ["unobserved 1.0000"]);
    assert_eq!(held(&seen(None, vec![])), ["unobserved 1.0000"]);
    let lone = || vec![process(1, "a", 1, Some(0.0))];
    assert_eq!(held(&seen(Some(1), lone())), ["a Exclusive 1.0000 Measured"]);
    assert_eq!(held(&seen(Some(9), lone())), ["a Exclusive 1.0000 Estimated"]);
}

#[test]
fn a_momentary_utilisation_is_overridden_by_samples_that_contradict_it() {
    let momentary = |busy| Layout::Whole {
        memory: None,
        activity: Activity { busy: Some(busy), busy_momentary: true, ..Activity::default() },
        users: users(vec![process(1, "a", 1, Some(0.1))], vec![]),
    };
    assert_eq!([0.0, 1.0].map(|busy| active(&momentary(busy))), [["0.1000 Sampled"]; 2]);
    assert_eq!(active(&momentary(0.12)), ["0.1200 Measured"]);
}
