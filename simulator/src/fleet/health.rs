//! A device's errors, and its sensors as they follow its load.

use serde::{Deserialize, Serialize};

use super::physics::DeviceInstant;

/// The bytes a second that a fully busy device sends and receives.
pub const PCIE_AT_FULL_LOAD: [f64; 2] = [2e9, 6e9];
pub const NVLINK_AT_FULL_LOAD: [f64; 2] = [4e10, 5e10];

/// A device's error counters and events. Each pair counts the corrected errors and then the uncorrected ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub ecc_errors: [u64; 2],
    /// The errors from before the driver was loaded.
    pub earlier_ecc_errors: [u64; 2],
    pub remapped_rows: [u32; 2],
    pub remap_failed: bool,
    pub pcie_replays: u32,
    pub links_down: Vec<u32>,
    /// The replays of each link.
    pub link_replays: u64,
    /// The reasons for which the clock is held down, as NVML's bit mask.
    pub clock_events: u64,
    pub power_capped_ms: u64,
    pub encoder_percent: u32,
    pub decoder_percent: u32,
    /// The XIDs, in the order of their times.
    pub xids: Vec<Xid>,
}

/// An error that the driver reports as an event.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Xid {
    pub at_ms: i64,
    pub code: u64,
    pub gpu_instance: Option<u32>,
}

impl DeviceInstant<'_> {
    pub fn celsius(&self) -> u32 {
        30 + (40.0 * self.load()).round() as u32
    }

    /// Only boards with MIG have memory with a sensor.
    pub fn memory_celsius(&self) -> Option<u32> {
        (self.device.spec().compute_slices() > 0).then(|| self.celsius() + 6)
    }

    pub fn sm_mhz(&self) -> u32 {
        if self.load() > 0.0 { 1_980 } else { 345 }
    }

    pub fn memory_mhz(&self) -> u32 {
        2_619
    }
}
