//! Describes a simulated machine, and installs its driver in a folder.

use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::api::ENTRIES;
use crate::{device, truth};

const FILE: &str = "machine.json";

/// The GPUs of a machine, and what its driver can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// The UUID of each GPU, as NVML writes it.
    pub gpus: Vec<String>,
    /// The driver's CUDA version, such as 12040 for 12.4.
    pub version: i32,
    /// The exports that the library is installed without.
    pub lacks: Vec<String>,
    /// Whether a new object gets the handle of one that was destroyed, as it can with a real driver. This hides some
    /// uses of stale handles.
    pub reuses_handles: bool,
}

impl Machine {
    pub fn new(gpus: Vec<String>) -> Machine {
        Machine { gpus, version: 13_050, lacks: Vec::new(), reuses_handles: false }
    }

    /// Leaves the driver only these exports.
    pub fn keep_only(&mut self, exports: &[&str]) {
        let others = ENTRIES.iter().map(|entry| entry.symbol).filter(|symbol| !exports.contains(symbol));
        self.lacks = others.map(str::to_owned).collect();
    }

    /// Makes the driver one of an earlier CUDA version, without the exports that came later.
    pub fn go_back_to(&mut self, version: i32) {
        self.version = version;
        let later = ENTRIES.iter().filter(|entry| entry.version > version);
        self.lacks = later.map(|entry| entry.symbol.to_owned()).collect();
    }

    /// Creates `folder` with a `libcuda.so.1` in it, which is made from the built `library`.
    pub fn install(&self, library: &Path, folder: &Path) -> io::Result<()> {
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join(FILE), serde_json::to_vec(self)?)?;
        std::fs::write(folder.join(device::log::FILE), "")?;
        std::fs::write(folder.join(truth::ILLEGAL_CALLS_FILE), "")?;

        let installed = folder.join("libcuda.so.1");
        if self.lacks.is_empty() {
            return symlink(library, installed);
        }
        let mut bytes = std::fs::read(library)?;
        for symbol in &self.lacks {
            hide_export(&mut bytes, symbol)?;
        }
        std::fs::write(installed, bytes)
    }

    pub(crate) fn read(folder: &Path) -> io::Result<Machine> {
        Ok(serde_json::from_slice(&std::fs::read(folder.join(FILE))?)?)
    }

    /// Returns a GPU's UUID as the bytes that CUDA gives.
    pub(crate) fn uuid(&self, device: usize) -> Option<[u8; 16]> {
        let (_, digits) = self.gpus.get(device)?.split_once('-')?;
        Some(u128::from_str_radix(&digits.replace('-', ""), 16).ok()?.to_be_bytes())
    }
}

/// Misspells a name in the library's table of dynamic strings, which is the first place in the file to have it.
fn hide_export(library: &mut [u8], symbol: &str) -> io::Result<()> {
    let entry = format!("\0{symbol}\0");
    let found = library.windows(entry.len()).position(|window| window == entry.as_bytes());
    let start = found.ok_or_else(|| io::Error::other(format!("the stand-in does not export {symbol}")))?;
    library[start + 1] = b'_';
    Ok(())
}
