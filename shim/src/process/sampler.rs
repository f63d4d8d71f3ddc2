//! The shim's own thread. It serves the connections, keeps the presence pages fresh, and ticks at random instants.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use gpuledger_shim_pages::control::scramble;
use gpuledger_shim_pages::counters::{Tick, Timing, flags};

use super::ask::{Asker, ask};
use super::device::{self, Device, State};
use super::pages::PRESENCE_LEAD_NS;
use super::{kernels, lifetime, socket_path, timer};
use crate::driver;
use crate::driver::permit::Permit;
use crate::system::thread::{self, Inside};
use crate::system::{now_ns, sleep_on, wake};
use crate::units::{MILLISECOND, SECOND};
use crate::work::End;

/// The mean time between ticks before any order has come.
const FIRST_TICK_NS: u64 = 20 * MILLISECOND;
/// The mean time between ticks while there is no exporter, or the process has had no work for [`IDLE_AFTER_NS`].
const SLOW_TICK_NS: u64 = 500 * MILLISECOND;
const IDLE_AFTER_NS: u64 = 2 * SECOND;
/// The longest sleep while the process works. It is also the time in which a closed connection frees a held thread.
const ACTIVE_SLEEP_NS: u64 = PRESENCE_LEAD_NS / 3;
/// Work that cannot be asked after is taken for done when it has shown no sign for this long.
const PRESUMED_DONE_NS: u64 = SECOND;
/// The thread looks at most this often whether it has outlived the program's threads.
const ROLL_CALL_NS: u64 = 200 * MILLISECOND;

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static WAKE_UPS: AtomicU32 = AtomicU32::new(0);

/// When a device has its next tick.
#[derive(Default)]
pub struct Schedule {
    mean_ns: u64,
    due_ns: u64,
    /// When a launch last found the thread asleep.
    woken_ns: u64,
    /// Whether the thread sleeps long for want of launches.
    wants_wake_up: bool,
}

impl Schedule {
    /// Returns whether the caller, which is about to launch, must call [`wake_up`].
    #[inline]
    pub fn take_wake_up(&mut self) -> bool {
        if self.wants_wake_up {
            self.woken_ns = now_ns();
        }
        core::mem::take(&mut self.wants_wake_up)
    }

    /// Draws the next instant, so that ticks cannot fall into step with the program's own rhythm.
    fn draw(&mut self, mean_ns: u64, now_ns: u64) {
        let tenth_ns = mean_ns / 10;
        self.mean_ns = mean_ns;
        self.due_ns = now_ns + tenth_ns + scramble(now_ns).checked_rem(18 * tenth_ns).unwrap_or(0);
    }
}

/// Starts the thread, or tells it of a new device.
pub fn start() {
    if IS_STARTED.swap(true, Relaxed) {
        wake_up();
    } else if !(lifetime::watch() && thread::spawn(run)) {
        device::raise_flag(flags::NO_THREAD);
    }
}

/// Notes that the child of a fork has no such thread.
pub fn reset() {
    IS_STARTED.store(false, Relaxed);
}

pub fn wake_up() {
    WAKE_UPS.fetch_add(1, SeqCst);
    wake(&WAKE_UPS);
}

extern "C" fn run(_: usize) -> usize {
    let _inside = Inside::enter();
    thread::set_name(c"gpuledger-shim");
    let Some(path) = socket_path() else { return 0 };
    let mut chores_ns = 0;
    let mut roll_call_ns = 0;
    loop {
        let wake_ups = WAKE_UPS.load(SeqCst);
        let began_ns = now_ns();
        if began_ns >= roll_call_ns {
            // The C library ends the process when its last thread returns.
            if thread::is_last() {
                return 0;
            }
            roll_call_ns = began_ns + ROLL_CALL_NS;
        }
        if began_ns >= chores_ns
            && let Some(_permit) = Permit::take()
        {
            if chores_ns == 0 {
                driver::relax_capture_mode();
            }
            kernels::check_for_nccl_library();
            chores_ns = began_ns + SECOND;
        }

        let mut next_ns = began_ns + SECOND;
        for device in device::all() {
            let mut link = device.link.lock();
            link.serve(device, path, began_ns);
            let retry_ns = link.next_attempt_ns();
            drop(link);
            next_ns = next_ns.min(visit(device, retry_ns.is_none())).min(retry_ns.unwrap_or(u64::MAX));
        }
        sleep_on(&WAKE_UPS, wake_ups, next_ns.saturating_sub(now_ns()));
    }
}

/// Does what is due on a device, and returns when to come back.
fn visit(device: &Device, is_connected: bool) -> u64 {
    let state = device.state.lock();
    let is_due = state.schedule.mean_ns != 0 && now_ns() >= state.schedule.due_ns;
    drop(state);
    if is_due {
        tick(device);
    }

    let now_ns = now_ns();
    let mut state = device.state.lock();
    state.foreign.inspect_order();
    state.show_flags();
    state.show_presence(now_ns);

    let has_work = !state.work.outstanding.is_empty() || state.work.holds.threads > 0;
    let is_idle = !has_work && now_ns >= state.work.seen_busy_ns.max(state.schedule.woken_ns) + IDLE_AFTER_NS;
    let is_active = is_connected && !is_idle;
    let ordered_ns = state.foreign.order.as_ref().map_or(FIRST_TICK_NS, |order| order.tick_ns);
    let mean_ns = if is_active { ordered_ns } else { ordered_ns.max(SLOW_TICK_NS) };

    let schedule = &mut state.schedule;
    schedule.wants_wake_up = is_connected && is_idle;
    if is_due || mean_ns != schedule.mean_ns {
        schedule.draw(mean_ns, now_ns);
    }
    if is_active { schedule.due_ns.min(now_ns + ACTIVE_SLEEP_NS) } else { schedule.due_ns }
}

fn tick(device: &Device) {
    let outstanding = device.state.lock().work.outstanding;
    let answer = ask(device, outstanding, Asker::Sampler);
    let now_ns = now_ns();
    let timing = timer::collect(device, now_ns);

    let mut state = device.state.lock();
    let is_awaited = state.work.waiters > 0;
    if answer.is_none() && !is_awaited && now_ns >= state.work.seen_busy_ns + PRESUMED_DONE_NS {
        let version = state.work.version;
        for slot in outstanding.iter() {
            state.work.finish(slot, version, End::Guessed, now_ns);
        }
        state.work.bursts.abandon();
    }
    // A thread that waits on its own default stream shows that there is work, although nobody else can ask.
    let is_outstanding = answer.or(is_awaited.then_some(true)).filter(|_| driver::can_query());
    write_tick(&mut state, is_outstanding, timing);
}

pub fn write_tick(state: &mut State, is_outstanding: Option<bool>, timing: Option<Timing>) {
    let at_ns = now_ns();
    state.pages.append(Tick {
        at_ns,
        launches: state.pages.launches(),
        burst_ns: state.work.bursts.total_ns,
        burst_launches: state.work.bursts.launches,
        held_ns: state.work.holds.settle(at_ns),
        is_outstanding,
        timing,
    });
}
