//! The node relies on bounds that the collectors keep. A recording may have been edited, so it is checked against them.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuledger_model::time::{DAY_MS, Timestamp};
use gpuledger_node::Input;
use gpuledger_node::input::launches::LaunchReport;
use gpuledger_node::input::limits::{
    MAX_DEVICES, MAX_ENERGY_MJ, MAX_HOLDS, MAX_KERNEL_NS, MAX_MEMORY_BYTES, MAX_REPORTED_LAUNCHES, MAX_SLICES,
};
use gpuledger_node::input::reading::{Activity, GpuInstance, Layout, Memory, Process, Reading};
use gpuledger_node::input::view::{MemoryAmount, NEVER_MS, ViewSnapshot};
use gpuledger_shim_pages::counters::RING_TICKS;

use super::Header;

const UPTIMES_MS: Range<i64> = 0..10 * 365 * DAY_MS;

/// The error says what is wrong with the line.
type Checked = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn ratio(value: Option<f64>) -> Checked {
    require(value.is_none_or(|ratio| (0.0..=1.0).contains(&ratio)), "a ratio is not between 0 and 1")
}

fn uptime(uptime_ms: i64) -> Checked {
    require(UPTIMES_MS.contains(&uptime_ms), "an uptime is not between 0 and ten years")
}

/// Checks the uptime since which something has been so, which may be "since before the exporter started".
fn since(since_ms: Option<i64>) -> Checked {
    match since_ms {
        None | Some(NEVER_MS) => Ok(()),
        Some(since_ms) => uptime(since_ms),
    }
}

fn distinct_ids(ids: impl ExactSizeIterator<Item = u32>) -> Checked {
    let count = ids.len();
    let distinct: BTreeSet<u32> = ids.collect();
    require(distinct.len() == count, "two MIG instances have one id")
}

pub(super) fn header(header: &Header) -> Checked {
    uptime(header.uptime_ms)?;
    require(Timestamp::PLAUSIBLE.contains(&header.wall_ms), "its date is not between the years 2000 and 2099")
}

pub(super) fn input(input: &Input) -> Checked {
    if let Some(uptime_ms) = input.uptime_ms() {
        uptime(uptime_ms)?;
    }
    match input {
        Input::Driver(driver) => require(driver.device_count <= MAX_DEVICES, "no node has that many GPUs")?,
        Input::Views(snapshots) => {
            for snapshot in snapshots {
                scheduler_view(snapshot)?;
            }
        }
        Input::Reading(reading) => device_reading(reading)?,
        Input::Xid(xid) => uptime(xid.since_ms)?,
        Input::Progress(progress) => {
            require(progress.message.is_plausible(), "its progress report has a figure that is out of range")?;
        }
        Input::Launches(report) => launch_report(report)?,
        Input::Host(processes) => {
            for (_, figures) in processes {
                uptime(figures.read_at_ms)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn launch_report(report: &LaunchReport) -> Checked {
    let LaunchReport { launches, mix, ticks, holds, .. } = report;
    let mut counts = mix.iter().map(|(_, launches)| launches).chain([launches]);
    require(counts.all(|&count| count <= MAX_REPORTED_LAUNCHES), "it has more launches than a process can make")?;
    require(mix.is_sorted_by(|earlier, later| earlier.0 < later.0), "its mix of kernels is not in order")?;
    require(ticks.len() <= RING_TICKS && holds.len() <= MAX_HOLDS, "it has more ticks or holds than a shim gives")?;

    let end_us = report.uptime_ms * 1_000;
    let tick_times = ticks.iter().map(|tick| tick.at_us);
    let are_ticks_in_order = [0].into_iter().chain(tick_times).chain([end_us]).is_sorted();
    require(are_ticks_in_order, "its ticks are not in order, or are later than the report")?;
    let hold_times = holds.iter().flat_map(|hold| [hold.start, hold.end]);
    let are_holds_in_order = [0].into_iter().chain(hold_times).chain([end_us]).is_sorted();
    require(are_holds_in_order, "its holds are not in order, or are later than the report")?;

    let mut timings = ticks.iter().filter_map(|tick| tick.timing);
    require(timings.all(|timing| (1..=MAX_KERNEL_NS).contains(&timing.duration_ns)), "a kernel's time is out of range")
}

fn scheduler_view(ViewSnapshot { view, stuck_since_ms }: &ViewSnapshot) -> Checked {
    since(*stuck_since_ms)?;
    since(view.blind_since_ms)?;
    for grant in &view.grants {
        since(grant.unconfirmed_since_ms)?;
        ratio(Some(grant.amount.compute))?;
        if let MemoryAmount::Ratio(memory) = grant.amount.memory {
            ratio(Some(memory))?;
        }
    }
    Ok(())
}

fn device_reading(reading: &Reading) -> Checked {
    let Some(board) = &reading.board else { return Ok(()) };
    require(board.energy_mj <= Some(MAX_ENERGY_MJ), "its energy is more than a board can count")?;
    match &board.layout {
        Layout::Whole { memory, activity, users } => slice(*memory, activity, users.processes.as_deref()),
        Layout::Mig { compute_slices, memory_slices, instances, .. } => {
            require(fit_device(instances, *compute_slices, *memory_slices), "its MIG instances do not fit the device")?;
            distinct_ids(instances.iter().map(|instance| instance.id))?;
            for instance in instances {
                gpu_instance(instance)?;
            }
            Ok(())
        }
    }
}

fn fit_device(instances: &[GpuInstance], compute_slices: u32, memory_slices: u32) -> bool {
    let is_count = |slices: u32| (1..=MAX_SLICES).contains(&slices);
    let has_sound_counts = |instance: &GpuInstance| {
        is_count(instance.compute_slices)
            && instance.memory_slices.is_none_or(is_count)
            && instance.compute_instances.iter().all(|compute| is_count(compute.compute_slices))
    };
    // The counts are checked first, so that their sum cannot overflow.
    is_count(compute_slices)
        && is_count(memory_slices)
        && instances.iter().all(has_sound_counts)
        && instances.iter().map(|instance| instance.compute_slices).sum::<u32>() <= compute_slices
}

fn gpu_instance(instance: &GpuInstance) -> Checked {
    let used_slices: u32 = instance.compute_instances.iter().map(|compute| compute.compute_slices).sum();
    require((1..=instance.compute_slices).contains(&used_slices), "a GPU instance's compute instances do not fit it")?;
    distinct_ids(instance.compute_instances.iter().map(|compute| compute.id))?;
    slice(instance.memory, &instance.activity, None)?;
    for compute in &instance.compute_instances {
        slice(instance.memory, &compute.activity, compute.users.processes.as_deref())?;
    }
    Ok(())
}

fn slice(memory: Option<Memory>, activity: &Activity, processes: Option<&[Process]>) -> Checked {
    let processes = processes.unwrap_or_default();
    let total_bytes = memory.map_or(MAX_MEMORY_BYTES, |memory| memory.total_bytes);
    let fits = (1..=MAX_MEMORY_BYTES).contains(&total_bytes)
        && memory.is_none_or(|memory| memory.used_bytes <= total_bytes)
        && processes.iter().all(|process| process.memory_bytes <= Some(total_bytes));
    require(fits, "more memory is used than there is")?;

    for counter in [activity.busy, activity.sm, activity.tensor, activity.dram] {
        ratio(counter)?;
    }
    for process in processes {
        ratio(process.sampled_activity)?;
        ratio(process.recent_activity)?;
    }
    Ok(())
}
