//! The state of NVIDIA's driver on the node.

use serde::{Deserialize, Serialize};

/// What is known of the driver. A collector sends it at the start, and again whenever it changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverState {
    pub version: Option<String>,
    pub device_count: u32,
    /// The library is the simulator's stand-in.
    pub simulated: bool,
    /// How often the driver has been opened again.
    pub reopenings: u64,
    /// Why the driver cannot be opened now.
    pub failure: Option<String>,
    /// The exporter has let go of the driver on request.
    pub released: bool,
}
