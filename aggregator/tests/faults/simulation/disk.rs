//! A state folder that can fill up, be damaged, stop its program between two writes, and lose power.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use gpuledger_exporter::system::watch::{Change, set_watcher};

use super::fault_rng::FaultRng;

/// The panic payload that stops an exporter between two writes.
struct Crash;

/// A change that a power cut may still undo.
enum Unsynced {
    Renamed { from: PathBuf, to: PathBuf, replaced: Option<Vec<u8>> },
    Removed(PathBuf, Vec<u8>),
}

#[derive(Default)]
struct State {
    changes_until_crash: Option<i64>,
    writes_until_full: Option<i64>,
    unsynced: Vec<Unsynced>,
    /// The contents of the acknowledged batches that the spool has deleted.
    removed_sent: Vec<Vec<u8>>,
}

/// Counts one step down, and returns whether the countdown had already reached zero.
fn runs_out(countdown: &mut Option<i64>) -> bool {
    let Some(left) = countdown else { return false };
    *left -= 1;
    *left < 0
}

impl State {
    /// Runs before each change to the folder, and may fail it or crash the exporter.
    fn before(&mut self, change: Change) -> io::Result<()> {
        if runs_out(&mut self.changes_until_crash) {
            resume_unwind(Box::new(Crash));
        }
        match change {
            Change::Write(_) if runs_out(&mut self.writes_until_full) => return Err(io::ErrorKind::StorageFull.into()),
            Change::Write(_) => {}
            Change::SyncFolder => self.unsynced.clear(),
            Change::Rename(from, to) => {
                self.unsynced.push(Unsynced::Renamed { from: from.into(), to: to.into(), replaced: fs::read(to).ok() })
            }
            Change::Remove(path) => {
                let Ok(content) = fs::read(path) else { return Ok(()) };
                if path.extension().is_some_and(|extension| extension == "sent") {
                    self.removed_sent.push(content.clone());
                }
                self.unsynced.push(Unsynced::Removed(path.into(), content));
            }
        }
        Ok(())
    }
}

/// One exporter's state folder, with the faults that are set up for it.
pub struct Disk {
    pub state_dir: PathBuf,
    state: Rc<RefCell<State>>,
}

impl Disk {
    pub fn new(state_dir: PathBuf) -> Disk {
        Disk { state_dir, state: Rc::default() }
    }

    /// Runs `work`, and stops it once it has made `crash_after` changes. Returns `None` if it was stopped.
    pub fn run<T>(&self, crash_after: Option<i64>, work: impl FnOnce() -> T) -> Option<T> {
        self.state.borrow_mut().changes_until_crash = crash_after;
        let state = self.state.clone();
        set_watcher(Some(Box::new(move |change| state.borrow_mut().before(change))));
        let result = catch_unwind(AssertUnwindSafe(work));
        set_watcher(None);
        match result {
            Ok(value) => Some(value),
            Err(cause) if cause.is::<Crash>() => None,
            Err(cause) => resume_unwind(cause),
        }
    }

    /// Makes the disk full after this many more writes. `None` gives it room again.
    pub fn fill_after(&self, writes: Option<i64>) {
        self.state.borrow_mut().writes_until_full = writes;
    }

    pub fn is_filling(&self) -> bool {
        self.state.borrow().writes_until_full.is_some()
    }

    /// Returns the contents of the acknowledged batches that were deleted since the last call.
    pub fn take_removed_sent(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.state.borrow_mut().removed_sent)
    }

    /// Keeps the unsynced changes up to a random point and undoes the rest, as a journalling file system does.
    pub fn cut_power(&self, rng: &mut FaultRng) {
        let mut unsynced = std::mem::take(&mut self.state.borrow_mut().unsynced);
        for change in unsynced.split_off(rng.index(unsynced.len() + 1)).into_iter().rev() {
            match change {
                Unsynced::Removed(path, content) => fs::write(path, content).unwrap(),
                Unsynced::Renamed { from, to, replaced } => {
                    fs::rename(&to, from).unwrap();
                    if let Some(content) = replaced {
                        fs::write(&to, content).unwrap();
                    }
                }
            }
        }
    }

    /// Lists the spool's files, in order.
    pub fn files(&self) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(self.state_dir.join("spool")) else { return Vec::new() };
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    /// Cuts the file short, or else flips a bit. Returns what it held.
    pub fn damage(&self, path: &Path, tear: bool, rng: &mut FaultRng) -> Vec<u8> {
        self.state.borrow_mut().unsynced.clear();
        let whole = fs::read(path).unwrap();
        let mut bytes = whole.clone();
        let at = (rng.share() * whole.len() as f64) as usize;
        match bytes.get_mut(at) {
            Some(byte) if !tear => *byte ^= 0x10,
            _ => bytes.truncate(at),
        }
        fs::write(path, bytes).unwrap();
        whole
    }

    /// Deletes the state folder, and returns what the spool's files held.
    pub fn wipe(&self) -> Vec<Vec<u8>> {
        self.state.borrow_mut().unsynced.clear();
        let contents = self.files().iter().map(|path| fs::read(path).unwrap()).collect();
        if self.state_dir.exists() {
            fs::remove_dir_all(&self.state_dir).unwrap();
        }
        contents
    }
}
