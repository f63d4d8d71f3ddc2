//! The pipeline relies on bounds that the samplers keep. A recording may have been edited, so it is held to them.

use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_node::Input;
use gpuledger_node::input::limits::{MAX_DEVICES, MAX_ENERGY_MJ, MAX_MEMORY_BYTES, MAX_SLICES};
use gpuledger_node::input::reading::{Activity, GpuInstance, Layout, Memory, Reading, Users};
use gpuledger_node::input::view::{MemoryAmount, NEVER_MS, Snapshot};

use super::Header;

const UPTIMES_MS: std::ops::Range<i64> = 0..10 * 365 * DAY_MS;

type Verdict = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    holds.then_some(()).ok_or(otherwise)
}

fn ratios(all: impl IntoIterator<Item = Option<f64>>) -> Verdict {
    require(all.into_iter().flatten().all(|own| (0.0..=1.0).contains(&own)), "a ratio is not between 0 and 1")
}

fn uptimes(all: impl IntoIterator<Item = i64>) -> Verdict {
    require(all.into_iter().all(|own| UPTIMES_MS.contains(&own)), "an uptime is not between 0 and ten years")
}

fn each_once(ids: impl ExactSizeIterator<Item = u32>) -> Verdict {
    require(ids.len() == std::collections::BTreeSet::from_iter(ids).len(), "two MIG instances have one id")
}

pub(super) fn header(header: Header) -> Result<Header, String> {
    uptimes([header.uptime_ms])?;
    require(Timestamp::PLAUSIBLE.contains(&header.wall_ms), "its date is not between the years 2000 and 2099")?;
    Ok(header)
}

pub(super) fn input(input: &Input) -> Verdict {
    match input {
        Input::Reading(own) => reading(own),
        Input::Xid(xid) => uptimes([xid.since_ms, xid.uptime_ms]),
        Input::Views(views) => views.iter().try_for_each(view),
        Input::Tick(uptime_ms) => uptimes([*uptime_ms]),
        Input::Driver(driver) => require(driver.device_count <= MAX_DEVICES, "no node has that many GPUs"),
        Input::Faults { .. } => Ok(()),
    }
}

fn view(Snapshot { view, stuck_since_ms }: &Snapshot) -> Verdict {
    let since = view.grants.iter().map(|grant| grant.doubted_since_ms).chain([*stuck_since_ms, view.blind_since_ms]);
    uptimes(since.flatten().filter(|&own| own != NEVER_MS))?;
    view.grants.iter().try_for_each(|grant| match grant.amount.memory {
        MemoryAmount::Ratio(memory) => ratios([Some(grant.amount.compute), Some(memory)]),
        _ => ratios([Some(grant.amount.compute)]),
    })
}

fn reading(reading: &Reading) -> Verdict {
    uptimes([reading.uptime_ms])?;
    let Some(board) = &reading.board else { return Ok(()) };
    require(board.energy_mj <= Some(MAX_ENERGY_MJ), "its energy is more than a board can count")?;
    match &board.layout {
        Layout::Whole { memory, activity, users } => slice(*memory, activity, users),
        Layout::Mig { compute_slices, memory_slices, instances, .. } => {
            let counts = instances.iter().flat_map(|own| {
                let computes = own.compute_instances.iter().map(|compute| compute.compute_slices);
                computes.chain([own.compute_slices]).chain(own.memory_slices)
            });
            let sound = counts.chain([*compute_slices, *memory_slices]).all(|count| (1..=MAX_SLICES).contains(&count));
            let fits = || instances.iter().map(|own| own.compute_slices).sum::<u32>() <= *compute_slices;
            require(sound && fits(), "its MIG instances do not fit the device")?;
            each_once(instances.iter().map(|own| own.id))?;
            instances.iter().try_for_each(
                |GpuInstance { memory, activity, compute_instances, compute_slices, .. }| {
                    let used: u32 = compute_instances.iter().map(|own| own.compute_slices).sum();
                    require((1..=*compute_slices).contains(&used), "a GPU instance's compute instances do not fit it")?;
                    each_once(compute_instances.iter().map(|own| own.id))?;
                    slice(*memory, activity, &Users::default())?;
                    compute_instances.iter().try_for_each(|own| slice(*memory, &own.activity, &own.users))
                },
            )
        }
    }
}

fn slice(memory: Option<Memory>, activity: &Activity, users: &Users) -> Verdict {
    let (processes, total) =
        (|| users.processes.iter().flatten(), memory.map_or(MAX_MEMORY_BYTES, |own| own.total_bytes));
    let mut used = processes().filter_map(|own| own.memory_bytes).chain(memory.map(|own| own.used_bytes));
    require(
        (1..=MAX_MEMORY_BYTES).contains(&total) && used.all(|bytes| bytes <= total),
        "more memory is used than there is",
    )?;
    ratios([activity.busy, activity.sm, activity.tensor, activity.dram])?;
    ratios(processes().flat_map(|own| [own.sampled_activity, own.recent_activity]))
}
