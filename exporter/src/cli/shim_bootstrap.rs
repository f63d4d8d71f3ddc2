//! `gpuledger-exporter shim-bootstrap` serves the library that loads the shim into unchanged pods, which is in
//! `shim/bootstrap`. Only the image's build and that library run it.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

use gpuledger_shim_pages::messages::{SOCKET, SOCKET_VARIABLE};

use crate::collect::shim::PROBLEM_VARIABLE;
use crate::enforce::launch::shim::{self, PATH_VARIABLE};

/// The library, as the build script has compiled it.
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim-bootstrap.so"));

/// The subcommands of `shim-bootstrap`.
#[derive(clap::Subcommand)]
pub enum BootstrapCommand {
    /// Print the library
    Library,
    /// Print the variables that load the shim into the parent process's program. Each ends with a zero byte, and one
    /// more ends the list
    Variables {
        /// Have the shim connect to the exporter that uses this state folder
        #[arg(long, value_name = "DIR")]
        state_dir: PathBuf,
    },
}

/// Puts the shim's folder just before the driver's in a search path, or last if the driver was found elsewhere.
///
/// This is decided before a container's entry point runs, and NVIDIA's images then link a forward-compatibility driver
/// into an earlier folder. That driver must still win, even though it leaves the program without the shim.
fn path_with_shim(library_path: &OsStr, shim_folder: &Path, driver: &Path) -> OsString {
    if library_path.is_empty() {
        return shim_folder.into();
    }
    // An empty entry stands for the current folder.
    let has_driver = |entry: &&[u8]| {
        std::path::absolute(Path::new(".").join(OsStr::from_bytes(entry)))
            .is_ok_and(|folder| driver.starts_with(folder))
    };
    let mut entries: Vec<&[u8]> = library_path.as_bytes().split(|&byte| byte == b':').collect();
    let position = entries.iter().position(has_driver).unwrap_or(entries.len());
    entries.insert(position, shim_folder.as_os_str().as_bytes());
    OsString::from_vec(entries.join(&b':'))
}

fn variables(state_dir: &Path) -> Vec<(&'static str, OsString)> {
    let program = format!("/proc/{}/exe", parent_id());
    let library_path = shim::without_earlier_launches(&std::env::var_os(PATH_VARIABLE).unwrap_or_default());
    match shim::prepare(Some(program.as_ref()), &library_path, &shim::usual_bases()) {
        Ok(prepared) => vec![
            (PATH_VARIABLE, path_with_shim(&library_path, &prepared.folder, &prepared.driver)),
            (SOCKET_VARIABLE, state_dir.join(SOCKET).into()),
        ],
        Err(error) => vec![(PROBLEM_VARIABLE, <&str>::from(error.outcome()).into())],
    }
}

/// Prints what the subcommand asks for.
pub fn run(command: BootstrapCommand) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match command {
        BootstrapCommand::Library => out.write_all(LIBRARY)?,
        BootstrapCommand::Variables { state_dir } => {
            for (name, value) in variables(&state_dir) {
                out.write_all(&[name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat())?;
            }
            out.write_all(b"\0")?;
        }
    }
    Ok(out.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shim_is_found_before_its_driver_and_after_every_earlier_folder() {
        let here = std::env::current_dir().unwrap().join("libcuda.so.1");
        for (library_path, driver, expected) in [
            ("", Path::new("/usr/lib/libcuda.so.1"), "/shim"),
            ("/a:/b", Path::new("/usr/lib/libcuda.so.1"), "/a:/b:/shim"),
            ("/a:/lib:/lib64/:/c", Path::new("/lib64/libcuda.so.1"), "/a:/lib:/shim:/lib64/:/c"),
            ("/absent::/b", &here, "/absent:/shim::/b"),
        ] {
            assert_eq!(path_with_shim(library_path.as_ref(), "/shim".as_ref(), driver), expected);
        }
    }
}
