//! A launch of a kernel or a graph: it waits for its turn, goes to the driver, and is counted.
//!
//! A launch that is not held takes the device's lock twice and reads the clock once or twice. It makes no system call.

use gpuledger_shim_pages::control::MAX_WAIT_NS;
use gpuledger_shim_pages::counters::flags;

use super::ask::{self, Asker};
use super::device::{self, Device, State};
use super::kernels::Launch;
use super::wait::BLOCKED_NS;
use super::{Forward, capture, sampler, timer};
use crate::driver::permit::{self, Permit};
use crate::driver::{self, SUCCESS, Status};
use crate::system::lock::Guard;
use crate::system::{now_ns, sleep};
use crate::units::{MICROSECOND, MILLISECOND};
use crate::work::{End, Request, Slots, Stream, StreamId, Verdict};

/// A launch asks whether earlier work is still outstanding only after this long a gap, so that asking costs little.
const GAP_NS: u64 = MILLISECOND;
/// A launch that takes this long may have blocked until its work was done. The first is for a driver that is known to
/// do so. The second is above what NVIDIA's driver takes to queue a launch.
const BLOCKING_LAUNCH_NS: u64 = 2 * MICROSECOND;
const SLOW_LAUNCH_NS: u64 = 50 * MICROSECOND;
/// After this many quick launches in a row, the next is taken to be quick too, which saves reading the clock.
const QUICK_LAUNCHES: u64 = 16;
/// Polls that are this close together show the end of a burst as well as a wait does.
const CLOSE_POLLS_NS: u64 = 250 * MICROSECOND;

pub fn run(launch: Launch, stream: Stream, forward: Forward) -> Status {
    // This comes first, since a graph's kernels are seen only while it is captured.
    launch.check_for_nccl();
    if capture::is_captured(stream) {
        return forward();
    }
    let key = launch.key();
    let bucket = key as u8;
    let id = StreamId { context: driver::current_context(), stream };
    let Some(device) = device::current(id.context) else { return run_without_device(bucket, forward) };

    let (mut state, mut began_ns) = admit(device, id, bucket);
    let ticket = state.work.begin_launch(id, bucket, began_ns);
    state.show_presence(began_ns);
    let must_wake_sampler = state.schedule.take_wake_up();
    let is_timing_wanted = state.timer.is_wanted();
    let is_quick = expect_quick_launch(&mut state, began_ns);
    drop(state);

    if must_wake_sampler {
        sampler::wake_up();
    }
    let timing = if is_timing_wanted { timer::start(device, id) } else { None };
    if must_wake_sampler || is_timing_wanted {
        began_ns = now_ns();
    }

    let status = forward();
    let is_accepted = status == SUCCESS;
    let ended_ns = if is_quick { began_ns } else { now_ns() };
    if let Some(timing) = timing {
        timer::stop(device, id, timing, is_accepted.then_some(key), ended_ns);
    }

    let mut state = device.state.lock();
    let is_alone = state.work.end_launch(ticket, is_accepted, ended_ns);
    if !is_accepted {
        state.show_presence(ended_ns);
        return status;
    }
    if !driver::can_query() {
        state.work.charge_launch(bucket, began_ns..ended_ns);
    }
    state.pages.count_launch(bucket);
    let is_first = state.pages.launches() == 1;
    let call_ns = ended_ns.saturating_sub(began_ns);
    // Kernels that end at once look like launches that block, and would have every launch ask.
    let may_have_blocked = is_alone
        && call_ns >= blocking_threshold_ns(&state)
        && (call_ns >= SLOW_LAUNCH_NS || !driver::can_query() || state.query_budget.afford(ended_ns));
    let needs_marker = matches!(stream, Stream::PerThread { .. }) && state.marker_budget.afford(ended_ns);
    drop(state);

    if needs_marker && let Some(permit) = Permit::take() {
        ask::mark(device, ticket.slot, id.context, &permit);
    }
    if may_have_blocked {
        check_whether_blocked(device, id, ticket.slot, began_ns, ended_ns);
    }
    if is_first {
        device::note_first_launch();
    }
    status
}

/// The driver cannot name a device. If it accepts the launch even so, that is counted on an unknown one.
#[cold]
fn run_without_device(bucket: u8, forward: Forward) -> Status {
    let status = forward();
    if status == SUCCESS
        && let Some(device) = device::open(driver::current_device())
    {
        device.state.lock().pages.count_launch(bucket);
    }
    status
}

/// Returns when the launch may go, with the device locked, and the time.
#[inline]
fn admit(device: &Device, id: StreamId, bucket: u8) -> (Guard<'_, State>, u64) {
    let now_ns = now_ns();
    let mut state = device.state.lock();
    let is_after_gap = !state.work.outstanding.is_empty() && now_ns >= state.work.seen_busy_ns + GAP_NS;
    if !is_after_gap && decide(&mut state, id, bucket, now_ns) == Verdict::Go {
        return (state, now_ns);
    }
    wait_for_turn(device, state, id, bucket, now_ns)
}

#[cold]
#[inline(never)]
fn wait_for_turn<'a>(
    device: &'a Device,
    mut state: Guard<'a, State>,
    id: StreamId,
    bucket: u8,
    began_ns: u64,
) -> (Guard<'a, State>, u64) {
    let deadline_ns = began_ns + MAX_WAIT_NS;
    let mut sleep_ns = 0;
    let mut was_held = false;
    loop {
        let outstanding = state.work.outstanding;
        drop(state);
        // A signal may cut this short, which only makes for one more round.
        if sleep_ns > 0 {
            sleep(sleep_ns);
        }
        let is_busy = ask::ask(device, outstanding, Asker::Program { context: id.context, end: End::Unseen });

        let now_ns = now_ns();
        state = device.state.lock();
        if !outstanding.is_empty() && is_busy == Some(false) && now_ns < state.work.seen_busy_ns + CLOSE_POLLS_NS {
            state.work.end_burst(began_ns, now_ns);
        }
        if was_held && !driver::can_query() {
            state.work.finish_overdue(now_ns);
            state.show_presence(now_ns);
        }

        let verdict = if now_ns < deadline_ns { decide(&mut state, id, bucket, now_ns) } else { Verdict::Go };
        let is_held = matches!(verdict, Verdict::Hold(_));
        state.work.holds.change(was_held, is_held, now_ns);
        was_held = is_held;
        match verdict {
            Verdict::Go => return (state, now_ns),
            Verdict::Hold(wait_ns) | Verdict::Drain(wait_ns) => sleep_ns = wait_ns.min(deadline_ns - now_ns),
        }
        // Only the shim's thread sees the connection close.
        if state.schedule.take_wake_up() {
            sampler::wake_up();
        }
    }
}

#[inline]
fn decide(state: &mut State, id: StreamId, bucket: u8, now_ns: u64) -> Verdict {
    state.foreign.refresh_order();
    let order = state.foreign.order.as_ref().filter(|order| {
        let is_observed_only = !order.is_forced && device::has_any_flag(flags::SEVERAL_GPUS | flags::NCCL);
        now_ns < order.valid_until_ns && !is_observed_only && !device::has_any_flag(flags::NO_THREAD)
    });
    let limit = order.and_then(|order| order.limit);
    let request = Request {
        id,
        bucket,
        order,
        victims_busy_until_ns: limit.and_then(|limit| state.foreign.victims_busy_until_ns(limit.victims, now_ns)),
        can_ask: driver::can_query() && !permit::is_paused(),
    };
    state.work.decide(&request, now_ns)
}

/// A wrong guess loses the end of one burst. None is made without queries, where calls are the only measure of work.
fn expect_quick_launch(state: &mut State, now_ns: u64) -> bool {
    let interval_ns = now_ns.saturating_sub(core::mem::replace(&mut state.launched_ns, now_ns));
    state.quick_launches = if interval_ns < blocking_threshold_ns(state) { state.quick_launches + 1 } else { 0 };
    state.quick_launches > QUICK_LAUNCHES && driver::can_query()
}

fn blocking_threshold_ns(state: &State) -> u64 {
    match (driver::can_query(), state.do_launches_block) {
        (false, _) => BLOCKED_NS,
        (true, true) => BLOCKING_LAUNCH_NS,
        (true, false) => SLOW_LAUNCH_NS,
    }
}

/// Treats a slow launch as a wait, if its work is done. Without queries, every slow launch is taken for one.
#[inline(never)]
fn check_whether_blocked(device: &Device, id: StreamId, slot: usize, began_ns: u64, ended_ns: u64) {
    let is_busy = ask::ask(device, Slots::only(slot), Asker::Program { context: id.context, end: End::Exact });
    let mut state = device.state.lock();
    if !driver::can_query() {
        let version = state.work.version;
        state.work.finish(slot, version, End::Exact, ended_ns);
        state.show_presence(ended_ns);
    } else if let Some(is_busy) = is_busy {
        // One slow launch among quick ones was more likely interrupted, and then the end of its work was missed.
        let did_launches_block = core::mem::replace(&mut state.do_launches_block, !is_busy);
        if !did_launches_block {
            return;
        }
    }
    state.work.end_burst(began_ns, ended_ns);
}
