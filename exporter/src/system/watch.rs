//! Lets a simulation see each change to the state folder before it is made, and fail it or stop there.

use std::cell::RefCell;
use std::io;
use std::path::Path;

#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// One part of a temporary file.
    Write(&'a Path),
    Rename(&'a Path, &'a Path),
    Remove(&'a Path),
    /// The renames and removals so far will survive a power cut.
    SyncFolder,
}

pub type Watcher = Box<dyn FnMut(Change) -> io::Result<()>>;

thread_local! {
    static WATCHER: RefCell<Option<Watcher>> = const { RefCell::new(None) };
}

/// For the changes that this thread makes. The programs set none.
pub fn set_watcher(watcher: Option<Watcher>) {
    WATCHER.set(watcher);
}

pub(crate) fn before(change: Change) -> io::Result<()> {
    WATCHER.with_borrow_mut(|watcher| watcher.as_mut().map_or(Ok(()), |watcher| watcher(change)))
}
