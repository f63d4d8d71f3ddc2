//! A device's connection to the exporter, and the pages that come and go over it.

use core::ffi::CStr;

use gpuledger_shim_pages::messages::{MAX_VICTIMS, Message};

use super::device::Device;
use super::pages::OwnPages;
use crate::system::descriptor::Descriptor;
use crate::system::page::{Page, Writers};
use crate::system::socket::{Received, Socket};
use crate::units::SECOND;

const RETRY_NS: u64 = SECOND;
/// No more messages than this are read at once, so that a flood of them cannot keep the thread busy.
const MAX_MESSAGES: usize = 4 * MAX_VICTIMS;

/// The files behind [`OwnPages`], which each new exporter is given.
pub struct OwnFiles {
    counters: Descriptor,
    presence: Option<Descriptor>,
}

pub fn create_pages() -> Option<(OwnPages, OwnFiles)> {
    let (counters, counters_file) = Page::create(c"gpuledger-counters", Writers::Anyone)?;
    let (presence, presence_file) = Page::create(c"gpuledger-presence", Writers::Nobody).unzip();
    Some((OwnPages::new(counters, presence), OwnFiles { counters: counters_file, presence: presence_file }))
}

pub struct Link {
    uuid: [u8; 16],
    /// This is `None` only in the child of a fork.
    files: Option<OwnFiles>,
    socket: Option<Socket>,
    /// Whether an exporter has answered, and so has had the counter page.
    was_welcomed: bool,
    retry_ns: u64,
}

impl Link {
    pub fn new(uuid: [u8; 16], files: OwnFiles) -> Link {
        Link { uuid, files: Some(files), socket: None, was_welcomed: false, retry_ns: 0 }
    }

    /// Returns when to connect again, unless there is a connection.
    pub fn next_attempt_ns(&self) -> Option<u64> {
        self.socket.is_none().then_some(self.retry_ns)
    }

    /// Reads what the exporter has sent, and connects if that is due.
    pub fn serve(&mut self, device: &Device, path: &CStr, now_ns: u64) {
        self.receive(device);
        if self.socket.is_none() && now_ns >= self.retry_ns {
            self.retry_ns = now_ns + RETRY_NS;
            self.socket = self.connect(device, path);
        }
    }

    /// Closes the descriptors that the child of a fork has inherited, so that the connection ends with the parent.
    pub fn close(&mut self) {
        self.socket = None;
        self.files = None;
    }

    fn connect(&mut self, device: &Device, path: &CStr) -> Option<Socket> {
        let socket = Socket::connect(path)?;
        let files = self.files.as_mut()?;
        let is_closed = |file: &Descriptor| file.number().is_none();
        if is_closed(&files.counters) || files.presence.as_ref().is_some_and(is_closed) {
            *files = replace_pages(device)?;
        }
        let hello = Message::Hello { device: self.uuid, is_repeat: self.was_welcomed };
        socket.send(hello, &files.counters, files.presence.as_ref())?;
        Some(socket)
    }

    fn receive(&mut self, device: &Device) {
        for _ in 0..MAX_MESSAGES {
            let Some(socket) = &self.socket else { return };
            // Each page that is replaced is unmapped after the device's lock has been released.
            match socket.receive() {
                Received::Nothing => return,
                Received::Closed => {
                    self.socket = None;
                    let _old = core::mem::take(&mut device.state.lock().foreign);
                }
                Received::Message(Some(Message::Welcome), file) => {
                    self.was_welcomed = true;
                    let page = file.as_ref().and_then(Page::open);
                    let _old = device.state.lock().foreign.replace_control(page);
                }
                Received::Message(Some(Message::Victim { slot }), file) => {
                    let page = file.as_ref().and_then(Page::open);
                    let _old = device.state.lock().foreign.replace_victim(slot, page);
                }
                Received::Message(..) => {}
            }
        }
    }
}

/// Moves the counts to new pages, because the program has closed the descriptors of the old ones.
fn replace_pages(device: &Device) -> Option<OwnFiles> {
    let (mut pages, files) = create_pages()?;
    let mut state = device.state.lock();
    pages.copy_counts(&state.pages);
    core::mem::swap(&mut state.pages, &mut pages);
    Some(files)
}
