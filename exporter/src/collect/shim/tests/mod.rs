//! A listener in a folder of its own, and clients that play the shim's part by hand.

mod connections;
mod counters;
mod coverage;

use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_node::input::launches::LaunchReport;
use gpuledger_service::config::{ConfigFile, LiveConfig};
use gpuledger_service::threads::wait_until;
use gpuledger_shim_pages::control::{self, Order};
use gpuledger_shim_pages::messages::{Message, SOCKET};
use gpuledger_shim_pages::{counters as layout, presence};
use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tempfile::TempDir;

use super::pages::FIXED_SIZE;
use super::transport::{self, Received};
use super::{Clients, listen};
use crate::collect::host::Roots;
use crate::system::{clock, socket};

pub(crate) const DEVICE: &str = "01020304-0506-0708-090a-0b0c0d0e0f10";
const HELLO: Message =
    Message::Hello { device: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], is_repeat: false };

#[track_caller]
fn eventually(is_done: impl Fn() -> bool) {
    assert!(wait_until(Duration::from_secs(60), is_done));
}

fn page(words: usize, seals: SealFlag) -> File {
    let file = File::from(memfd_create(c"page", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING).unwrap());
    file.set_len(words as u64 * 8).unwrap();
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).unwrap();
    file
}

fn set_word(page: &File, index: usize, value: u64) {
    page.write_all_at(&value.to_ne_bytes(), index as u64 * 8).unwrap();
}

fn send(connection: &OwnedFd, words: &[u64], pages: &[&File]) {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let descriptors: Vec<RawFd> = pages.iter().map(|page| page.as_raw_fd()).collect();
    let rights = [ControlMessage::ScmRights(&descriptors)];
    sendmsg::<()>(connection.as_raw_fd(), &[IoSlice::new(&bytes)], &rights, MsgFlags::MSG_NOSIGNAL, None).unwrap();
}

/// Returns the next message with its page, or `None` if there is no more.
pub(crate) fn receive(connection: &OwnedFd) -> Option<(Message, File)> {
    match transport::receive(connection) {
        Ok(Received::Message(message, mut pages)) => Some((message, pages.remove(0).into())),
        _ => None,
    }
}

pub(crate) struct Exporter {
    pub clients: Arc<Clients>,
    folder: TempDir,
}

/// A client that has been welcomed.
pub(crate) struct Shim {
    pub connection: OwnedFd,
    control: File,
}

impl Shim {
    pub fn order(&self) -> Order {
        let mut words = [[0; 8]; control::WORDS];
        self.control.read_exact_at(words.as_flattened_mut(), 0).unwrap();
        Order::decode(words.map(u64::from_ne_bytes)).unwrap()
    }
}

impl Exporter {
    pub fn start() -> Exporter {
        Exporter::with_proc_root("/proc")
    }

    fn with_proc_root(proc_root: &str) -> Exporter {
        let config = LiveConfig::fixed(ConfigFile { config: Config::default(), text: String::new() });
        let roots = Roots { proc_root: proc_root.into(), sys_root: "/sys".into(), node: None };
        let context = roots.context(config, None).unwrap();
        let folder = tempfile::tempdir().unwrap();
        listen(&context, folder.path()).unwrap();
        Exporter { clients: context.shim, folder }
    }

    fn connect(&self) -> OwnedFd {
        let connection = socket::with_short_path(&self.folder.path().join(SOCKET), transport::connect).unwrap();
        fcntl(&connection, FcntlArg::F_SETFL(OFlag::empty())).unwrap();
        connection
    }

    fn count(&self, outcome: &str) -> u64 {
        self.clients.status.lock().connections.get(outcome).copied().unwrap_or(0)
    }

    fn greet(&self, hello: Message, pages: &[&File]) -> Shim {
        let accepted = self.count("accepted");
        let connection = self.connect();
        send(&connection, &hello.encode(), pages);
        let (message, control) = receive(&connection).unwrap();
        assert_eq!(message, Message::Welcome);
        eventually(|| self.count("accepted") > accepted);
        Shim { connection, control }
    }

    /// Connects a client whose presence page has these seals as well as those of its size.
    pub fn add_shim(&self, presence_seals: SealFlag) -> Shim {
        self.greet(HELLO, &[&page(layout::WORDS, FIXED_SIZE), &page(presence::WORDS, FIXED_SIZE | presence_seals)])
    }

    pub fn reports(&self) -> Vec<LaunchReport> {
        self.clients.take_reports(clock::uptime_ms())
    }
}
