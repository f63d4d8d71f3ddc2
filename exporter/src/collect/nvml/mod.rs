//! Reads devices through NVML, NVIDIA's management library.
//!
//! A [`Driver`] is the loaded library, and a [`DeviceReader`] takes the readings of one device through it. Any call on
//! a device may block for ever, so those calls are made only on the threads that [`sampling`] starts for them.

mod calls;
mod device;
mod extras;
mod facts;
mod gpm;
mod links;
mod listed_ids;
mod mig;
mod process_lists;
mod processes;
mod raw;
mod recent;
pub mod sampling;
mod sensors;
mod unlisted;
mod utilization;
mod xids;

use std::path::Path;

use gpuledger_node::input::driver::DriverState;
use gpuledger_node::input::limits::MAX_DEVICES;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

pub use self::device::{DeviceReader, Identity};
pub use self::extras::WantedExtras;

const DEFAULT_LIBRARY: &str = "libnvidia-ml.so.1";

/// An open NVML library. Dropping it shuts NVML down.
pub struct Driver {
    nvml: Nvml,
    watches: xids::Watches,
    pub version: Option<String>,
    pub device_count: u32,
    /// The library is the simulator's stand-in, which says so in its version.
    pub simulated: bool,
}

/// Why the driver could not be opened.
#[derive(Debug, thiserror::Error)]
#[error(
    "no NVIDIA driver to meter: {cause}.\n\
     If it is installed elsewhere, name its library with --nvml-library.\n\
     To see gpuledger work without a GPU, run `gpuledger demo`."
)]
pub struct NoDriver {
    pub cause: String,
    /// The library or the kernel module is missing, as during an upgrade.
    pub is_absent: bool,
}

impl Driver {
    /// Loads and initialises `library`, or else the default one. A driver without any GPU is an error.
    pub fn load(library: Option<&Path>) -> Result<Driver, NoDriver> {
        let library = library.unwrap_or(Path::new(DEFAULT_LIBRARY));
        let failed = |error: NvmlError| {
            let detail = match &error {
                NvmlError::LibloadingError(cause) => format!("cannot be loaded ({cause})"),
                other => format!("did not start ({other})"),
            };
            let is_absent = matches!(error, NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded);
            NoDriver { cause: format!("{} {detail}", library.display()), is_absent }
        };
        let nvml = Nvml::builder().lib_path(library.as_os_str()).init().map_err(failed)?;
        let device_count = nvml.device_count().map_err(failed)?;
        if device_count == 0 {
            return Err(NoDriver { cause: format!("{} reports no GPU", library.display()), is_absent: false });
        }
        if device_count > MAX_DEVICES {
            return Err(NoDriver {
                cause: format!("{} reports {device_count} GPUs, which cannot be true", library.display()),
                is_absent: false,
            });
        }
        let watches = (0..device_count).map(|_| Default::default()).collect();
        let simulated = nvml.sys_nvml_version().is_ok_and(|version| version.contains("simulated"));
        Ok(Driver { version: nvml.sys_driver_version().ok(), device_count, simulated, watches, nvml })
    }

    /// Returns the state that the node is given for a driver that has just been opened.
    pub fn state(&self) -> DriverState {
        let Driver { version, device_count, simulated, .. } = self;
        DriverState {
            version: version.clone(),
            device_count: *device_count,
            simulated: *simulated,
            ..DriverState::default()
        }
    }

    /// Returns the reason to reopen the driver, if it has been unloaded or its number of GPUs has changed.
    pub fn has_changed(&self) -> Option<String> {
        match self.nvml.device_count() {
            Ok(count) => (count != self.device_count).then(|| format!("it now has {count} GPUs")),
            Err(error) => calls::is_stale(&error).then(|| error.to_string()),
        }
    }

    /// Returns whether this driver's process lists are unusable. See [`garbles_processes`].
    pub fn garbles_processes(&self) -> bool {
        self.version.as_deref().is_some_and(garbles_processes)
    }

    /// The open kernel modules from 535.113 to 575.51, but for the last of 570, list threads in place of processes.
    fn lists_threads(&self) -> bool {
        let release = self.version.as_deref().and_then(release);
        matches!(release, Some((535, 113..) | (545..=565, _) | (570, ..148) | (575, ..57)))
    }
}

/// The first two numbers of a driver's version.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// Drivers 535.43 to 535.86 enlarged the process record without renaming the call, so reading
/// their lists gives scrambled ids and can overrun the buffer.
pub fn garbles_processes(version: &str) -> bool {
    matches!(release(version), Some((535, 43..=86)))
}

impl Drop for Driver {
    fn drop(&mut self) {
        for watch in self.watches.drain(..).filter_map(|slot| slot.into_inner()) {
            watch.set.free(&self.nvml);
        }
    }
}
