//! The pages as files. A client's pages are never mapped, so nothing that it does to them can fault the exporter.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};

use gpuledger_shim_pages::control::{self, Order};
use gpuledger_shim_pages::{counters, presence};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::counters::{Snapshot, WORD_BYTES};

pub(super) const FIXED_SIZE: SealFlag = SealFlag::F_SEAL_SHRINK.union(SealFlag::F_SEAL_GROW);

/// Returns the file, if it is a memfd of `words` words that has all of `seals`.
fn checked(page: OwnedFd, words: usize, seals: SealFlag) -> Option<File> {
    // The seals are checked first, since asking for the size of a file on a tenant's own file system could hang.
    let present = SealFlag::from_bits_retain(fcntl(&page, FcntlArg::F_GET_SEALS).ok()?);
    let file = File::from(page);
    (present.contains(seals) && file.metadata().ok()?.len() == (words * WORD_BYTES) as u64).then_some(file)
}

/// Returns a presence page that may be given to neighbours, since none of them could write to it.
pub(super) fn presence_page(page: OwnedFd) -> Option<File> {
    checked(page, presence::WORDS, FIXED_SIZE | SealFlag::F_SEAL_FUTURE_WRITE)
}

/// A client's counter page.
pub(super) struct CounterPage(File);

impl CounterPage {
    pub fn new(page: OwnedFd) -> Option<CounterPage> {
        checked(page, counters::WORDS, FIXED_SIZE).map(CounterPage)
    }

    fn ticks_written(&self) -> io::Result<u64> {
        let mut word = [0; WORD_BYTES];
        self.0.read_exact_at(&mut word, (counters::TICKS_WRITTEN * WORD_BYTES) as u64)?;
        Ok(u64::from_ne_bytes(word))
    }

    pub fn read(&self) -> io::Result<Snapshot> {
        let written_before = self.ticks_written()?;
        let mut words = vec![[0; WORD_BYTES]; counters::WORDS];
        self.0.read_exact_at(words.as_flattened_mut(), 0)?;
        Ok(Snapshot { written_before, words, written_after: self.ticks_written()? })
    }
}

/// A client's control page. The exporter never reads it back.
pub(super) struct ControlPage(File);

impl ControlPage {
    pub fn new(order: &Order) -> io::Result<ControlPage> {
        let file = File::from(memfd_create(c"gpuledger-control", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.set_len((control::WORDS * WORD_BYTES) as u64)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(FIXED_SIZE | SealFlag::F_SEAL_SEAL))?;
        // A client could otherwise open its copy again for writing, through /proc.
        file.set_permissions(Permissions::from_mode(0o400))?;
        let page = ControlPage(file);
        page.write(order)?;
        Ok(page)
    }

    /// Opens the page for its client, which can only read it.
    pub fn read_only(&self) -> io::Result<File> {
        File::open(format!("/proc/self/fd/{}", self.0.as_raw_fd()))
    }

    pub fn write(&self, order: &Order) -> io::Result<()> {
        self.0.write_all_at(order.encode().map(u64::to_ne_bytes).as_flattened(), 0)
    }
}
