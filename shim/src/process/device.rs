//! The devices that the process has launched on, and the flags that hold for all of them.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use gpuledger_shim_pages::counters::flags;

use super::ask::Markers;
use super::budget::Budget;
use super::link::{self, Link};
use super::pages::{ForeignPages, OwnPages};
use super::sampler::{self, Schedule};
use super::socket_path;
use super::timer::Timer;
use crate::driver::{self, Handle};
use crate::system::lock::Lock;
use crate::system::{now_ns, page};
use crate::units::SECOND;
use crate::work::Work;

const MAX_DEVICES: usize = 64;

static DEVICES: [AtomicPtr<Device>; MAX_DEVICES] = [const { AtomicPtr::new(null_mut()) }; MAX_DEVICES];
/// This is held while a device is opened. It has the time before which a failed attempt is not made again.
static OPENING: Lock<u64> = Lock::new(0);
static FLAGS: AtomicU64 = AtomicU64::new(0);

pub struct Device {
    /// This is `None` if the driver could not say.
    pub ordinal: Option<c_int>,
    /// The context of the latest launch, which saves asking the driver for its device.
    pub context: AtomicUsize,
    pub state: Lock<State>,
    /// Whoever holds both locks takes this one first.
    pub link: Lock<Link>,
}

pub struct State {
    pub pages: OwnPages,
    pub foreign: ForeignPages,
    pub work: Work,
    pub markers: Markers,
    pub marker_budget: Budget,
    /// This is for asking whether a short launch has blocked.
    pub query_budget: Budget,
    pub timer: Timer,
    pub schedule: Schedule,
    /// Whether the last slow launch came back with its work done, as it does where launches block.
    pub do_launches_block: bool,
    /// When the latest launch began, and how many in a row have come too quickly for any to have blocked.
    pub launched_ns: u64,
    pub quick_launches: u64,
}

impl State {
    pub fn show_presence(&mut self, now_ns: u64) {
        self.pages.show_presence(!self.work.outstanding.is_empty(), now_ns);
    }

    pub fn show_flags(&mut self) {
        let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
        let lacks = flag(!driver::can_query(), flags::NO_QUERIES) | flag(!driver::can_time(), flags::NO_TIMING);
        let bad_page = flag(self.foreign.is_control_bad(), flags::BAD_CONTROL_PAGE);
        self.pages.show_flags(FLAGS.load(Relaxed) | lacks | bad_page);
    }
}

pub fn has_any_flag(flags: u64) -> bool {
    FLAGS.load(Relaxed) & flags != 0
}

/// Sets a flag on all devices, present and future.
pub fn raise_flag(flag: u64) {
    if FLAGS.fetch_or(flag, Relaxed) & flag == 0 {
        for device in all() {
            device.state.lock().show_flags();
        }
    }
}

pub fn all() -> impl Iterator<Item = &'static Device> {
    // SAFETY: A device is never freed.
    DEVICES.iter().map_while(|device| unsafe { device.load(Acquire).as_ref() })
}

/// Returns the device of this thread's context, and opens it if it is new.
///
/// If the driver cannot name a device, this is the first one that was opened, if any.
#[inline]
pub fn current(context: Handle) -> Option<&'static Device> {
    if let Some(device) = all().find(|device| context != 0 && device.context.load(Relaxed) == context) {
        return Some(device);
    }
    let Some(ordinal) = driver::current_device() else { return all().next() };
    let device = open(Some(ordinal))?;
    if context != 0 {
        device.context.store(context, Relaxed);
    }
    Some(device)
}

/// Returns a device. For a new one it makes the pages, and offers them to the exporter before it returns.
pub fn open(ordinal: Option<c_int>) -> Option<&'static Device> {
    let find = || all().find(|device| device.ordinal == ordinal);
    if let Some(device) = find() {
        return Some(device);
    }

    let uuid = ordinal.and_then(driver::device_uuid).unwrap_or_default();
    let mut retry_ns = OPENING.lock();
    if find().is_none() && now_ns() >= *retry_ns && create(ordinal, uuid).is_none() {
        *retry_ns = now_ns() + SECOND;
    }
    find()
}

#[cold]
#[inline(never)]
fn create(ordinal: Option<c_int>, uuid: [u8; 16]) -> Option<()> {
    let place = DEVICES.get(all().count())?;
    let (pages, files) = link::create_pages()?;
    let mut state = State {
        pages,
        foreign: ForeignPages::default(),
        work: Work::new(driver::can_query()),
        markers: Markers::default(),
        marker_budget: Budget::default(),
        query_budget: Budget::default(),
        timer: Timer::default(),
        schedule: Schedule::default(),
        do_launches_block: true,
        launched_ns: 0,
        quick_launches: 0,
    };
    state.show_flags();
    let link = Lock::new(Link::new(uuid, files));
    let device = page::leak(Device { ordinal, context: AtomicUsize::new(0), state: Lock::new(state), link })?;

    device.link.lock().serve(device, socket_path()?, now_ns());
    place.store(core::ptr::from_ref(device).cast_mut(), Release);
    sampler::start();
    // A flag may have been raised while the device was not listed yet.
    device.state.lock().show_flags();
    Some(())
}

/// Raises the flag for several GPUs, if that is due. The driver has just accepted a device's first launch.
pub fn note_first_launch() {
    if all().filter(|device| device.ordinal.is_some() && device.state.lock().pages.launches() > 0).count() > 1 {
        raise_flag(flags::SEVERAL_GPUS);
    }
}

/// Forgets the parent's devices.
///
/// # Safety
/// This is only for the child of a fork, which has no other thread.
pub unsafe fn reset() {
    for device in all() {
        // SAFETY: The caller vouches that no holder exists.
        unsafe { device.link.free() };
        device.link.lock().close();
    }
    for place in &DEVICES {
        place.store(null_mut(), Relaxed);
    }
    // SAFETY: As above.
    unsafe { OPENING.free() };
    FLAGS.store(0, Relaxed);
}
