//! The devices that the process has launched on.

use core::ffi::c_int;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::link::{self, ForeignPages, Link, OwnPages};
use super::{sampler, socket_path};
use crate::driver;
use crate::system::lock::Lock;
use crate::system::{now_ns, page};

static DEVICES: [AtomicPtr<Device>; 32] = [const { AtomicPtr::new(core::ptr::null_mut()) }; 32];
static OPENING: Lock<()> = Lock::new(());

pub struct Device {
    ordinal: Option<c_int>,
    pub state: Lock<State>,
    pub link: Lock<Link>,
}

pub struct State {
    pub pages: OwnPages,
    pub foreign: ForeignPages,
}

pub fn all() -> impl Iterator<Item = &'static Device> {
    // SAFETY: A device is never freed.
    DEVICES.iter().map_while(|device| unsafe { device.load(Acquire).as_ref() })
}

pub fn open(ordinal: Option<c_int>) -> Option<&'static Device> {
    let find = || all().find(|device| device.ordinal == ordinal);
    find().or_else(|| {
        let _opening = OPENING.lock();
        find().or_else(|| {
            let place = DEVICES.get(all().count())?;
            let (pages, files) = link::create_pages()?;
            let link = Link::new(ordinal.and_then(driver::device_uuid).unwrap_or_default(), files);
            let state = State { pages, foreign: ForeignPages::default() };
            let device = page::leak(Device { ordinal, state: Lock::new(state), link: Lock::new(link) })?;
            device.link.lock().serve(device, socket_path()?, now_ns());
            place.store(core::ptr::from_ref(device).cast_mut(), Release);
            sampler::start();
            Some(device)
        })
    })
}
