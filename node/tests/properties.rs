//! The accounting rules hold for any mix of workloads. Seeds are fixed, so a failure repeats.

#![allow(clippy::unwrap_used)]

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::{self, MigWeight, SharedWeight};
use gpuledger_model::ids::GpuUuid;
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::{Holder, Measure, Owner, Slice};
use gpuledger_model::usage::span::{Device, Span, SpanSet};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_node::input::reading::*;
use gpuledger_node::input::time::Now;
use gpuledger_node::meter::Meter;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const PARTS: u64 = 5_040_000;
const START: Timestamp = Timestamp(1_793_491_200_000);

fn owner() -> impl Strategy<Value = Arc<Owner>> {
    (0..7_u32).prop_map(|number| {
        let tenant = (number > 0).then(|| Tenant { name: format!("t{}", number % 3), source: TenantSource::Rule });
        Arc::new(Owner { workload: Workload::new(WorkloadKind::User, number.to_string()), tenant })
    })
}

fn ratio() -> impl Strategy<Value = f64> {
    prop_oneof![1 => Just(0.0), 1 => Just(1.0), 4 => 0.0..1.0]
}

fn bytes() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), 0..300_u64 << 20, 0..80_u64 << 30]
}

prop_compose! {
    fn process()(
        pid in 1..5_u32, owner in owner(), memory_bytes in weighted(0.8, bytes()), sampled_activity in weighted(0.7, ratio()),
        recent_activity in weighted(0.5, ratio()), mps_client in prop::bool::weighted(0.3), named_mps_server in prop::bool::weighted(0.15),
    ) -> Process {
        Process { id: ProcessId { start_ticks: Some(1), pid }, owner, memory_bytes, sampled_activity, recent_activity, mps_client, named_mps_server, unclaimed: false }
    }
}

fn users() -> impl Strategy<Value = SliceUsers> {
    let claim = (owner(), ratio(), ratio(), prop::bool::weighted(0.8))
        .prop_map(|(owner, compute, memory, confirmed)| Claim { owner, compute, memory, confirmed });
    let claims = prop_oneof![Just(Vec::new()), vec(claim, 1..5)];
    (weighted(0.9, vec(process(), 0..7)), claims, vec(prop::bool::weighted(0.1), 3)).prop_map(
        |(processes, claims, flags)| SliceUsers {
            processes,
            claims,
            claims_unknown: flags[0],
            in_fractions: flags[0],
            list_may_be_partial: flags[1],
            has_unlisted_activity: flags[2],
        },
    )
}

fn activity() -> impl Strategy<Value = Activity> {
    vec(weighted(0.7, ratio()), 4).prop_map(|ratios| Activity {
        busy: ratios[0],
        sm: ratios[1],
        tensor: ratios[2],
        dram: ratios[3],
        ..Activity::default()
    })
}

fn memory() -> impl Strategy<Value = Option<Memory>> {
    weighted(
        0.8,
        (bytes(), prop::bool::weighted(0.1)).prop_map(|(used_bytes, host_managed)| Memory {
            total_bytes: 80 << 30,
            used_bytes,
            host_managed,
        }),
    )
}

/// Keeps each item whose slices still fit in `room`.
fn fitting<T>(items: Vec<T>, mut room: u32, slices: fn(&T) -> u32) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if let Some(left) = room.checked_sub(slices(&item)) {
            room = left;
            kept.push(item);
        }
    }
    kept
}

prop_compose! {
    fn instance()(
        compute_slices in select(vec![1_u32, 2, 3, 4, 7]), memory_slices in weighted(0.8, select(vec![1, 2, 4, 8])),
        memory in memory(), instance_activity in activity(), computes in vec((1..4_u32, activity(), users()), 1..4),
    ) -> GpuInstance {
        let compute = |(id, (slices, activity, users))| {
            ComputeInstance { id, index: None, uuid: None, profile: "p".into(), compute_slices: compute_slices.min(slices), activity, users }
        };
        let compute_instances = fitting((0..).zip(computes).map(compute).collect(), compute_slices, |compute| compute.compute_slices);
        GpuInstance { id: 0, compute_slices, memory_slices, memory, activity: instance_activity, compute_instances }
    }
}

fn layout() -> impl Strategy<Value = Layout> {
    let mig = (select(vec![(7, 8), (4, 4)]), vec(instance(), 0..6), prop::bool::weighted(0.2)).prop_map(
        |((compute_slices, memory_slices), all, hides_instances)| {
            let numbered = (0..).zip(all).map(|(id, instance)| GpuInstance { id, ..instance }).collect();
            Layout::Mig {
                compute_slices,
                memory_slices,
                instances: fitting(numbered, compute_slices, |instance| instance.compute_slices),
                hides_instances,
            }
        },
    );
    prop_oneof![
        (memory(), activity(), users()).prop_map(|(memory, activity, users)| Layout::Whole { memory, activity, users }),
        mig
    ]
}

prop_compose! {
    fn settings()(
        mig_weight in select(vec![MigWeight::Compute, MigWeight::Memory, MigWeight::Larger]),
        shared_weight in select(vec![SharedWeight::Larger, SharedWeight::Declared]),
    ) -> config::Meter {
        config::Meter { interval: Duration::from_secs(300), mig_weight, shared_weight, ..Default::default() }
    }
}

/// Meters readings of `(uptime, energy counter, layout or lost)`, and gathers the spans as a flush does.
fn meter(settings: &config::Meter, readings: Vec<(i64, u64, Option<Layout>)>) -> Vec<Span> {
    let mut meter = Meter::new(settings.clone(), None, Now { wall: START, uptime_ms: 0 });
    let device = Device { uuid: GpuUuid::new("GPU-1"), model: "M".into() };
    let mut set = SpanSet::default();
    for (uptime_ms, energy_mj, layout) in readings {
        let board = layout.map(|layout| Board { energy_mj: Some(energy_mj), power_mw: None, layout });
        set.extend(meter.observe(&Reading {
            telemetry: Default::default(),
            device: device.clone(),
            facts: Default::default(),
            uptime_ms,
            board,
        }));
    }
    set.take()
}

fn totals(spans: &[Span], measure: Option<Measure>) -> HashMap<(Holder, Slice), u64> {
    let mut totals = HashMap::new();
    for record in spans.iter().flat_map(|span| &span.records) {
        if let Some(amount) = measure.map_or(Some(record.held.amount), |measure| record.figures.amount(measure)) {
            *totals.entry((record.holder.clone(), record.slice.clone())).or_default() += amount;
        }
    }
    totals
}

fn exact_measures() -> impl Iterator<Item = Option<Measure>> {
    [None, Some(Measure::Memory)].into_iter().chain(Measure::ACTIVITY.map(Some))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_gpu_second_is_counted_once_under_any_mix_of_workloads_gaps_and_losses(
        settings in settings(),
        steps in vec((prop_oneof![4 => 1..900_000_i64, 1 => 900_001..4_000_000_i64], 0..700_u64, weighted(0.9, layout())), 2..7),
    ) {
        let mut uptime_ms = 0;
        let mut counter = 0;
        let mut board_mj = 0;
        let mut readings: Vec<(i64, u64, Option<Layout>)> = Vec::new();
        for (step_ms, watts, layout) in steps {
            uptime_ms += step_ms;
            counter += watts * step_ms as u64;
            if layout.is_some() && readings.last().is_some_and(|(_, _, last_layout)| last_layout.is_some()) {
                board_mj += watts * step_ms as u64;
            }
            readings.push((uptime_ms, counter, layout));
        }
        let (first_ms, _, _) = readings[0];
        let spans = meter(&settings, readings);

        let mut booked_until = START + first_ms;
        for span in &spans {
            prop_assert_eq!(span.start, booked_until);
            prop_assert_eq!(span.records.iter().map(|record| record.held.amount).sum::<u64>(), PARTS * (span.end - span.start) as u64);
            booked_until = span.end;
        }
        prop_assert_eq!(booked_until, START + uptime_ms);
        prop_assert_eq!(totals(&spans, Some(Measure::Energy)).values().sum::<u64>(), board_mj);
        // The aggregator accepts whatever the meter makes.
        let body = wire::encode(&Origin { cluster: "c".into(), node: "n".into(), simulated: true }, &spans, None).unwrap();
        prop_assert_eq!(wire::decode(&body).unwrap().spans, spans);
    }

    #[test]
    fn the_holders_activity_adds_up_to_the_devices(settings in settings(), memory in memory(), busy in ratio(), users in users()) {
        let layout = Layout::Whole { memory, activity: Activity { busy: Some(busy), ..Activity::default() }, users };
        let spans = meter(&settings, vec![(0, 0, Some(layout.clone())), (1, 0, Some(layout))]);
        prop_assert_eq!(totals(&spans, Some(Measure::Active)).values().sum::<u64>(), (busy * PARTS as f64).round() as u64);
    }

    #[test]
    fn a_sample_in_the_middle_of_an_interval_changes_no_total(
        settings in settings(), layout in layout(), from_ms in 0..900_000_i64, pieces in [1..450_000_i64, 1..450_000_i64], watts in 0..700_u64,
    ) {
        let at = |ms: i64| (from_ms + ms, watts * ms as u64, Some(layout.clone()));
        let whole = meter(&settings, vec![at(0), at(pieces[0] + pieces[1])]);
        let cut = meter(&settings, vec![at(0), at(pieces[0]), at(pieces[0] + pieces[1])]);
        for measure in exact_measures() {
            prop_assert_eq!(totals(&whole, measure), totals(&cut, measure));
        }
        // Energy is divided in whole millijoules at each sample: the board's total is exact, and a
        // holder's is within one for each time that it was rounded.
        let [whole, cut] = [&whole, &cut].map(|spans| totals(spans, Some(Measure::Energy)));
        prop_assert_eq!(whole.values().sum::<u64>(), cut.values().sum::<u64>());
        prop_assert!(whole.iter().all(|(holder, amount)| amount.abs_diff(cut[holder]) < 3));
    }

    #[test]
    fn cutting_a_span_in_two_changes_no_total_and_both_pieces_balance(
        settings in settings(), layouts in [layout(), layout()], change_ms in 1..60_000_i64, cut_ms in 1..60_000_i64, energy_mj in 0..40_000_u64,
    ) {
        let [first, second] = layouts.map(Some);
        let whole = meter(&settings, vec![(0, 0, first.clone()), (change_ms, energy_mj, first), (60_000, 3 * energy_mj, second)]);
        let mut head = whole[0].clone();
        let tail = head.split_off(START + cut_ms);
        let pieces = [head, tail];
        for measure in exact_measures().chain([Some(Measure::Energy)]) {
            prop_assert_eq!(totals(&whole, measure), totals(&pieces, measure));
        }
        for (piece, ms) in pieces.iter().zip([cut_ms, 60_000 - cut_ms]) {
            prop_assert_eq!(piece.records.iter().map(|record| record.held.amount).sum::<u64>(), PARTS * ms as u64);
            prop_assert_eq!(piece.records.iter().filter_map(|record| record.figures.amount(Measure::Energy)).sum::<u64>(), piece.board_energy_mj.unwrap());
        }
    }
}
