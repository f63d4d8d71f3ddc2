//! A state folder that can fill up, be damaged, stop its program between two writes, and lose power.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use gpuledger_exporter::system::watch::{Change, set_watcher};

use super::dice::Dice;

struct Crash;

/// What a power cut may still undo.
enum Unsynced {
    Renamed { from: PathBuf, to: PathBuf, replaced: Option<Vec<u8>> },
    Removed(PathBuf, Vec<u8>),
}

#[derive(Default)]
struct State {
    changes_until_crash: Option<i64>,
    writes_until_full: Option<i64>,
    unsynced: Vec<Unsynced>,
    removed_sent: Vec<Vec<u8>>,
}

impl State {
    fn before(&mut self, change: Change) -> io::Result<()> {
        let runs_out =
            |left: &mut Option<i64>| left.as_mut().is_some_and(|left| std::mem::replace(left, *left - 1) <= 0);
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
                self.removed_sent.extend(path.extension().is_some_and(|own| own == "sent").then(|| content.clone()));
                self.unsynced.push(Unsynced::Removed(path.into(), content));
            }
        }
        Ok(())
    }
}

pub struct Disk {
    pub state_dir: PathBuf,
    state: Rc<RefCell<State>>,
}

impl Disk {
    pub fn new(state_dir: PathBuf) -> Disk {
        Disk { state_dir, state: Rc::default() }
    }

    /// `None` if `work` was stopped, which is once it has made `crash_after` changes.
    pub fn run<T>(&self, crash_after: Option<i64>, work: impl FnOnce() -> T) -> Option<T> {
        self.state.borrow_mut().changes_until_crash = crash_after;
        let state = self.state.clone();
        set_watcher(Some(Box::new(move |change| state.borrow_mut().before(change))));
        let result = catch_unwind(AssertUnwindSafe(work));
        set_watcher(None);
        result.map_err(|cause| cause.downcast::<Crash>().unwrap_or_else(|other| resume_unwind(other))).ok()
    }

    pub fn fill_after(&self, writes: Option<i64>) {
        self.state.borrow_mut().writes_until_full = writes;
    }

    pub fn is_filling(&self) -> bool {
        self.state.borrow().writes_until_full.is_some()
    }

    pub fn take_removed_sent(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.state.borrow_mut().removed_sent)
    }

    /// As a journal does, it keeps the changes up to some point.
    pub fn cut_power(&self, dice: &mut Dice) {
        let mut unsynced = std::mem::take(&mut self.state.borrow_mut().unsynced);
        for change in unsynced.split_off(dice.index(unsynced.len() + 1)).into_iter().rev() {
            match change {
                Unsynced::Removed(path, content) => fs::write(path, content).unwrap(),
                Unsynced::Renamed { from, to, replaced } => {
                    fs::rename(&to, from).unwrap();
                    replaced.into_iter().for_each(|content| fs::write(&to, content).unwrap());
                }
            }
        }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state_dir.join("spool")).into_iter().flatten();
        let mut files = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        files.sort();
        files
    }

    /// Cuts the file short, or else flips a bit. Returns what it held.
    pub fn damage(&self, path: &Path, tear: bool, dice: &mut Dice) -> Vec<u8> {
        self.state.borrow_mut().unsynced.clear();
        let whole = fs::read(path).unwrap();
        let (mut bytes, at) = (whole.clone(), (dice.share() * whole.len() as f64) as usize);
        match bytes.get_mut(at) {
            Some(byte) if !tear => *byte ^= 0x10,
            _ => bytes.truncate(at),
        }
        fs::write(path, bytes).unwrap();
        whole
    }

    /// Returns what the files held.
    pub fn wipe(&self) -> Vec<Vec<u8>> {
        self.state.borrow_mut().unsynced.clear();
        let contents = self.files().iter().map(|path| fs::read(path).unwrap()).collect();
        if self.state_dir.exists() {
            fs::remove_dir_all(&self.state_dir).unwrap();
        }
        contents
    }
}
