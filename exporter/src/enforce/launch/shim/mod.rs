//! Works out the environment in which a command loads the CUDA shim, above the driver that it would have found.
//!
//! A shim that does not load would take CUDA away from the command. So the `loader` is asked first, both where the
//! driver is and whether the shim in its `folder` would work, and on any doubt the command goes without.

mod folder;
mod loader;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use gpuledger_shim_pages::messages::DRIVER_ALIAS;

pub use self::folder::usual_bases;
use self::loader::Loader;
use crate::collect::shim::{FOLDER_PREFIX, LaunchOutcome};
use crate::system::child::ChildError;

/// The shim, as the build script has compiled it.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgpuledger_shim.so"));
const DRIVER: &str = "libcuda.so.1";
/// Some programs open the driver by the name that is meant for linking.
const UNVERSIONED_DRIVER: &str = "libcuda.so";
pub const PATH_VARIABLE: &str = "LD_LIBRARY_PATH";

/// Why a command cannot be given the shim.
#[derive(Debug, thiserror::Error)]
pub enum ShimError {
    #[error("the loader finds no {DRIVER}")]
    NoDriver,
    #[error("the loader finds {}, which is a stub and no driver", .0.display())]
    Stub(PathBuf),
    #[error("it loads from no folder ({}); set TMPDIR to one that allows programs", .0.join("; "))]
    CannotLoad(Vec<String>),
    #[error("the command's RPATH or LD_PRELOAD puts {} ahead of it", .0.display())]
    Bypassed(PathBuf),
    #[error("the loader cannot be asked: {0}")]
    Loader(#[from] ChildError),
    #[error("Slurm cannot pass on {0}, which is too long or is not one line of text")]
    NotExportable(&'static str),
}

impl ShimError {
    pub fn outcome(&self) -> LaunchOutcome {
        match self {
            ShimError::NoDriver | ShimError::Stub(_) => LaunchOutcome::NoDriver,
            ShimError::CannotLoad(_) => LaunchOutcome::CannotLoad,
            ShimError::Bypassed(_) => LaunchOutcome::Bypassed,
            ShimError::Loader(_) | ShimError::NotExportable(_) => LaunchOutcome::Other,
        }
    }
}

/// A copy of the shim that a command would load.
#[derive(Debug)]
pub struct Prepared {
    pub folder: PathBuf,
    pub driver: PathBuf,
    /// The command's `LD_LIBRARY_PATH`, which begins with the folder.
    pub library_path: OsString,
}

fn without(library_path: &OsStr, is_unwanted: impl Fn(&Path) -> bool) -> OsString {
    let entries = library_path.as_bytes().split(|&byte| byte == b':');
    let kept: Vec<&[u8]> = entries.filter(|entry| !is_unwanted(OsStr::from_bytes(entry).as_ref())).collect();
    // A lone empty entry stands for the current folder, and an empty list for nothing.
    OsString::from_vec(if kept == [b""] && !library_path.is_empty() { b".".to_vec() } else { kept.join(&b':') })
}

/// Removes the folders that an earlier launcher has added. That may have run on another node, and on this one its
/// folder may belong to somebody else.
pub fn without_earlier_launches(library_path: &OsStr) -> OsString {
    let is_user_folder = |name: &OsStr| name.as_bytes().starts_with(FOLDER_PREFIX.as_bytes());
    without(library_path, |entry| entry.iter().nth_back(1).is_some_and(is_user_folder))
}

fn is_same_file(path: &Path, other: &Path) -> bool {
    fs::canonicalize(path).is_ok_and(|path| fs::canonicalize(other).is_ok_and(|other| path == other))
}

/// Returns the driver that the command would load without the shim.
fn find_driver(loader: &Loader, library_path: &OsStr) -> Result<PathBuf, ShimError> {
    let driver = loader.find(DRIVER, library_path)?.ok_or(ShimError::NoDriver)?;
    let file = fs::canonicalize(&driver).map_err(|_| ShimError::NoDriver)?;
    if file.parent().is_some_and(|folder| folder.ends_with("stubs")) {
        return Err(ShimError::Stub(driver));
    }
    // A shim is never put above another shim.
    Ok(fs::canonicalize(file.with_file_name(DRIVER_ALIAS)).unwrap_or(driver))
}

/// Writes the shim under the first of `bases` from which it loads.
fn install(loader: &Loader, content: &folder::Content, rest: &OsStr, bases: &[PathBuf]) -> Result<Prepared, ShimError> {
    let mut causes = Vec::new();
    for base in bases {
        let folder = match folder::install(base, content) {
            Ok(folder) => folder,
            Err(cause) => {
                causes.push(format!("{}: {cause}", base.display()));
                continue;
            }
        };
        let mut library_path = OsString::from(&folder);
        if !rest.is_empty() {
            library_path.extend([OsStr::new(":"), rest]);
        }
        match loader.complaint(&folder.join(DRIVER), &library_path)? {
            Some(complaint) => causes.push(complaint),
            None => return Ok(Prepared { folder, driver: content.driver.to_owned(), library_path }),
        }
    }
    Err(ShimError::CannotLoad(causes))
}

/// Prepares the shim for a command that would otherwise start with `library_path`. Without a command, it prepares for
/// a program that has no search path of its own.
pub fn prepare(command: Option<&OsStr>, library_path: &OsStr, bases: &[PathBuf]) -> Result<Prepared, ShimError> {
    let rest = without(&without_earlier_launches(library_path), |entry| entry.join(DRIVER_ALIAS).is_symlink());
    let loader = Loader::new(command)?;
    let driver = find_driver(&loader, &rest)?;
    let has_unversioned_name = loader.find(UNVERSIONED_DRIVER, &rest)?.is_some_and(|path| is_same_file(&path, &driver));

    let content = folder::Content { library: LIBRARY, driver: &driver, has_unversioned_name };
    let prepared = install(&loader, &content, &rest, bases)?;
    match loader.find(DRIVER, &prepared.library_path)? {
        Some(found) if found.starts_with(&prepared.folder) => Ok(prepared),
        found => Err(ShimError::Bypassed(found.unwrap_or(driver))),
    }
}
