//! What a device says of its own state. None of it is billed.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuledger_model::ids::GpuUuid;
use serde::{Deserialize, Serialize};

/// A figure that a device reports. Values are in base units: hertz, degrees Celsius, watts, joules, bytes, seconds,
/// and ratios from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Sensor {
    SmClock,
    MemoryClock,
    VideoClock,
    MaxSmClock,
    MaxMemoryClock,
    /// A mask of [`CLOCK_EVENTS`].
    ClockEvents,
    PerformanceState,
    Temperature,
    MemoryTemperature,
    SlowdownTemperature,
    ShutdownTemperature,
    Fan,
    Power,
    PowerLimit,
    RequestedPowerLimit,
    Energy,
    MigMode,

    Utilization,
    MemoryUtilization,
    Encoder,
    Decoder,

    MemoryTotal,
    MemoryUsed,
    MemoryFree,
    MemoryReserved,

    Graphics,
    Sm,
    Occupancy,
    Tensor,
    Dram,
    Fp64,
    Fp32,
    Fp16,
    Integer,
    Imma,
    Hmma,
    Dfma,

    /// This and the next three are in bytes a second.
    PcieTransmit,
    PcieReceive,
    NvlinkTransmit,
    NvlinkReceive,
    PcieGeneration,
    PcieWidth,
    PcieReplays,

    /// This and the next count from when the driver was loaded.
    EccCorrected,
    EccUncorrected,
    LifetimeEccCorrected,
    LifetimeEccUncorrected,
    RowsCorrected,
    RowsUncorrected,
    RemapPending,
    RemapFailed,
    PagesCorrected,
    PagesUncorrected,
    RetirementPending,

    /// This and the next five are the seconds for which the clocks were held down.
    LimitedByPower,
    LimitedByHeat,
    LimitedBySyncBoost,
    LimitedByBoard,
    LimitedByLowUse,
    LimitedByReliability,

    NvlinkFlitCrc,
    NvlinkDataCrc,
    NvlinkReplays,
    NvlinkRecoveries,

    VgpuLicensed,
}

impl Sensor {
    /// What GPM measures of any slice.
    pub const ACTIVITY: [Sensor; 12] = {
        use Sensor::*;
        [Graphics, Sm, Occupancy, Tensor, Dram, Fp64, Fp32, Fp16, Integer, Imma, Hmma, Dfma]
    };
}

/// The values of a device's sensors. A sensor that the device lacks is absent.
pub type Sensors = BTreeMap<Sensor, f64>;

/// The reasons for which clocks are below their maximum, by bit. The first nine names are dcgm-exporter's.
pub const CLOCK_EVENTS: [&str; 11] = [
    "gpu_idle",
    "clocks_setting",
    "power_cap",
    "hw_slowdown",
    "sync_boost",
    "sw_thermal",
    "hw_thermal",
    "hw_power_brake",
    "display_clocks",
    "board_limit",
    "reliability",
];

/// A figure of the board that is read only when a counters file asks for it. Its value is in the driver's own unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExtraField {
    /// One of NVML's field values, by its id and its scope.
    Field(u32, u32),
    /// A field whose id differs between drivers, by the id that the bindings have.
    RenumberedField(u32),
    /// A percentage of GPM's, by its id.
    Gpm(u32),
    /// One link's part of what the sensor sums over all links.
    LinkErrors(Sensor, u32),
    /// The bytes a second that the device sends over one link. The next two are those received, and both together.
    LinkTransmit(u32),
    LinkReceive(u32),
    LinkTraffic(u32),
    /// The memory banks in one of the five classes, from all spare rows left to none.
    SpareRowBanks(usize),
    DeviceCount,
    CudaVersion,
    /// The major number times 65,536, plus the minor.
    ComputeCapability,
    Index,
    MinorNumber,
    PciDeviceId,
    PciSubsystemId,
    ComputeMode,
    PersistenceMode,
    VirtualizationMode,
    GpmSupport,
    /// The number of MIG slices, which is 0 with MIG off.
    MigSlices,
    InforomChecksum,
    Bar1Total,
    Bar1Used,
    Bar1Free,
    ApplicationSmClock,
    ApplicationMemoryClock,
    MaxVideoClock,
    AutoBoost,
    MaxTemperature,
    MaxMemoryTemperature,
    TemperatureMargin,
    MinPowerLimit,
    MaxPowerLimit,
    DefaultPowerLimit,
    MaxPcieGeneration,
    MaxPcieWidth,
}

/// A text that identifies a board or its firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BoardLabel {
    NvmlVersion,
    Brand,
    Serial,
    OemInforom,
    EccInforom,
    PowerInforom,
    InforomImage,
}

/// A device's sensors and labels at one reading.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    /// The board's sensors. With MIG off, these include the memory and the activity.
    pub board: Sensors,
    /// The sensors of each GPU instance, by its id.
    pub instances: BTreeMap<u32, Sensors>,
    pub has_gpm: bool,
    /// The activity counters are a dcgm-exporter's last, and not of this interval.
    pub relayed: bool,
    /// Whether each NVLink is up.
    pub links: BTreeMap<u32, bool>,
    #[serde(rename = "inscriptions")]
    pub labels: Arc<BTreeMap<BoardLabel, String>>,
    /// The driver will report this device's XIDs.
    pub xids_watched: bool,
    #[serde(skip)]
    pub extras: Arc<BTreeMap<ExtraField, f64>>,
    /// The exporter has let go of the driver. The reading repeats the device's last layout, so that claims are booked.
    #[serde(skip)]
    pub driver_released: bool,
}

impl Telemetry {
    /// Returns the board's sensors, under `None`, and then each GPU instance's.
    pub fn scopes(&self) -> impl Iterator<Item = (Option<u32>, &Sensors)> + Clone {
        [(None, &self.board)].into_iter().chain(self.instances.iter().map(|(&id, sensors)| (Some(id), sensors)))
    }
}

/// An error that the driver reported. It names no process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Xid {
    pub gpu: GpuUuid,
    pub code: u32,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    /// The error happened between `since_ms` and `uptime_ms`.
    pub since_ms: i64,
    pub uptime_ms: i64,
}

impl Xid {
    /// The driver's code for an error that it cannot name. No true code is higher.
    pub const UNKNOWN: u32 = 999;
}

/// Returns what a common XID code means.
pub fn xid_meaning(code: u32) -> &'static str {
    match code {
        0 => "No Error",
        8 | 43 => "GPU stopped processing",
        13 => "Graphics engine exception",
        31 => "GPU memory page fault",
        32 => "Corrupt push buffer stream",
        45 => "Work cleaned up after an earlier error",
        48 => "Double-bit ECC error",
        61 | 62 => "Microcontroller fault",
        63 => "Memory row remapped or page retired",
        64 => "Memory row could not be remapped",
        68 => "Video decoder exception",
        74 => "NVLink error",
        79 => "GPU has fallen off the bus",
        92 => "High rate of single-bit ECC errors",
        94 => "Contained ECC error",
        95 => "Uncontained ECC error",
        109 => "Context switch timed out",
        119 => "GSP firmware call timed out",
        120 => "GSP firmware error",
        140 => "Unrecovered ECC error",
        _ => "Unknown Error",
    }
}
