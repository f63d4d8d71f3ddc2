//! A test hook that lets a simulation see each change to the state folder before it is made, and fail it or crash there.

use std::cell::RefCell;
use std::io;
use std::path::Path;

/// A change to the state folder that is about to be made.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// One part of a temporary file is written.
    Write(&'a Path),
    Rename(&'a Path, &'a Path),
    Remove(&'a Path),
    /// The renames and removals so far will survive a power cut.
    SyncFolder,
}

/// A function that is called before each change. If it returns an error, the change fails with that.
pub type Watcher = Box<dyn FnMut(Change) -> io::Result<()>>;

thread_local! {
    static WATCHER: RefCell<Option<Watcher>> = const { RefCell::new(None) };
}

/// Sets the watcher for the changes that this thread makes. The programs never set one.
pub fn set_watcher(watcher: Option<Watcher>) {
    WATCHER.set(watcher);
}

/// Shows the change to this thread's watcher, if it has one.
pub(crate) fn before(change: Change) -> io::Result<()> {
    WATCHER.with_borrow_mut(|watcher| watcher.as_mut().map_or(Ok(()), |watcher| watcher(change)))
}
