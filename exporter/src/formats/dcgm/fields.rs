//! dcgm-exporter's fields: their names in each release, their units, and what each is made from.

use gpuledger_node::input::telemetry::Sensor::{self, *};
use gpuledger_node::input::telemetry::{BoardLabel, ExtraField};

use super::extra_fields;

/// How a DCGM field's value is made from a device's telemetry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// A sensor's value, times a factor.
    Scaled(Sensor, f64),
    /// A sensor's bytes, rounded down to whole MiB.
    Mib(Sensor),
    /// The used share of the memory that the driver does not reserve.
    MemoryUsedRatio,
    /// A figure that is read only for this field, times a factor.
    Extra(ExtraField, f64),
    /// NVLink's traffic in both directions together, times a factor.
    NvlinkTraffic(f64),
    LastXid,
    XidsInWindow,
    ClockEventsInWindow,
    Text(Text),
}

/// A field whose value is text, and so can only be a label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Text {
    Inscribed(BoardLabel),
    DriverVersion,
    Vbios,
    Model,
    Uuid,
    PciAddress,
}

const fn plain(sensor: Sensor) -> Source {
    Source::Scaled(sensor, 1.0)
}

const fn percent(sensor: Sensor) -> Source {
    Source::Scaled(sensor, 100.0)
}

const fn mhz(sensor: Sensor) -> Source {
    Source::Scaled(sensor, 1e-6)
}

const fn nanoseconds(sensor: Sensor) -> Source {
    Source::Scaled(sensor, 1e9)
}

const fn inscribed(label: BoardLabel) -> Source {
    Source::Text(Text::Inscribed(label))
}

/// The fields that are made from what is always read, without the prefix `DCGM_FI_`.
#[rustfmt::skip]
const FIELDS: &[(&str, Source)] = &[
    // The default list up to 4.8, and beside each its name and unit from 4.9 on.
    ("DEV_SM_CLOCK", mhz(SmClock)),                      ("DEV_SM_CLOCK_HERTZ", plain(SmClock)),
    ("DEV_MEM_CLOCK", mhz(MemoryClock)),                 ("DEV_MEMORY_CLOCK_HERTZ", plain(MemoryClock)),
    ("DEV_MEMORY_TEMP", plain(MemoryTemperature)),       ("DEV_MEMORY_TEMP_CELSIUS", plain(MemoryTemperature)),
    ("DEV_GPU_TEMP", plain(Temperature)),                ("DEV_GPU_TEMP_CELSIUS", plain(Temperature)),
    ("DEV_POWER_USAGE", plain(Power)),                   ("DEV_BOARD_POWER_WATTS", plain(Power)),
    ("DEV_TOTAL_ENERGY_CONSUMPTION", Source::Scaled(Energy, 1e3)), ("DEV_GPU_ENERGY_JOULES_TOTAL", plain(Energy)),
    ("DEV_PCIE_REPLAY_COUNTER", plain(PcieReplays)),     ("DEV_PCIE_REPLAY_TOTAL", plain(PcieReplays)),
    ("DEV_GPU_UTIL", percent(Utilization)),              ("DEV_GPU_UTIL_RATIO", plain(Utilization)),
    ("DEV_MEM_COPY_UTIL", percent(MemoryUtilization)),   ("DEV_MEMORY_UTIL_RATIO", plain(MemoryUtilization)),
    ("DEV_ENC_UTIL", percent(Encoder)),                  ("DEV_ENC_UTIL_RATIO", plain(Encoder)),
    ("DEV_DEC_UTIL", percent(Decoder)),                  ("DEV_DEC_UTIL_RATIO", plain(Decoder)),
    ("DEV_XID_ERRORS", Source::LastXid),                 ("DEV_XID_ERROR", Source::LastXid),
    ("DEV_FB_FREE", Source::Mib(MemoryFree)),            ("DEV_FB_FREE_BYTES", plain(MemoryFree)),
    ("DEV_FB_USED", Source::Mib(MemoryUsed)),            ("DEV_FB_USED_BYTES", plain(MemoryUsed)),
    ("DEV_FB_RESERVED", Source::Mib(MemoryReserved)),    ("DEV_FB_RESERVED_BYTES", plain(MemoryReserved)),
    ("DEV_FB_TOTAL", Source::Mib(MemoryTotal)),          ("DEV_FB_CAPACITY_BYTES", plain(MemoryTotal)),
    ("DEV_NVLINK_BANDWIDTH_TOTAL", Source::NvlinkTraffic(1e-6)),
    ("DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", Source::NvlinkTraffic(1.0)),
    ("DEV_VGPU_LICENSE_STATUS", plain(VgpuLicensed)),
    ("DEV_UNCORRECTABLE_REMAPPED_ROWS", plain(RowsUncorrected)), ("DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", plain(RowsUncorrected)),
    ("DEV_CORRECTABLE_REMAPPED_ROWS", plain(RowsCorrected)), ("DEV_ROW_REMAP_CORRECTABLE_TOTAL", plain(RowsCorrected)),
    ("DEV_ROW_REMAP_FAILURE", plain(RemapFailed)),       ("DEV_ROW_REMAP_FAILED", plain(RemapFailed)),
    ("DRIVER_VERSION", Source::Text(Text::DriverVersion)), ("SYSTEM_DRIVER_VERSION", Source::Text(Text::DriverVersion)),
    ("PROF_GR_ENGINE_ACTIVE", plain(Graphics)),          ("PROF_GR_ENGINE_UTIL_RATIO", plain(Graphics)),
    ("PROF_PIPE_TENSOR_ACTIVE", plain(Tensor)),          ("PROF_TENSOR_UTIL_RATIO", plain(Tensor)),
    ("PROF_DRAM_ACTIVE", plain(Dram)),                   ("PROF_DRAM_UTIL_RATIO", plain(Dram)),
    ("PROF_PCIE_TX_BYTES", plain(PcieTransmit)),
    ("PROF_PCIE_RX_BYTES", plain(PcieReceive)),

    ("PROF_SM_ACTIVE", plain(Sm)),                       ("PROF_SM_UTIL_RATIO", plain(Sm)),
    ("PROF_SM_OCCUPANCY", plain(Occupancy)),             ("PROF_SM_OCCUPANCY_RATIO", plain(Occupancy)),
    ("PROF_PIPE_FP64_ACTIVE", plain(Fp64)),              ("PROF_FP64_UTIL_RATIO", plain(Fp64)),
    ("PROF_PIPE_FP32_ACTIVE", plain(Fp32)),              ("PROF_FP32_UTIL_RATIO", plain(Fp32)),
    ("PROF_PIPE_FP16_ACTIVE", plain(Fp16)),              ("PROF_FP16_UTIL_RATIO", plain(Fp16)),
    ("PROF_PIPE_INT_ACTIVE", plain(Integer)),            ("PROF_INT_UTIL_RATIO", plain(Integer)),
    ("PROF_PIPE_TENSOR_IMMA_ACTIVE", plain(Imma)),       ("PROF_IMMA_UTIL_RATIO", plain(Imma)),
    ("PROF_PIPE_TENSOR_HMMA_ACTIVE", plain(Hmma)),       ("PROF_HMMA_UTIL_RATIO", plain(Hmma)),
    ("PROF_PIPE_TENSOR_DFMA_ACTIVE", plain(Dfma)),       ("PROF_DFMA_UTIL_RATIO", plain(Dfma)),
    ("PROF_NVLINK_TX_BYTES", plain(NvlinkTransmit)),
    ("PROF_NVLINK_RX_BYTES", plain(NvlinkReceive)),

    ("DEV_FB_USED_PERCENT", Source::MemoryUsedRatio),    ("DEV_FB_USED_RATIO", Source::MemoryUsedRatio),
    ("DEV_NVLINK_TX_BANDWIDTH_TOTAL", Source::Scaled(NvlinkTransmit, 1e-6)),
    ("DEV_NVLINK_RX_BANDWIDTH_TOTAL", Source::Scaled(NvlinkReceive, 1e-6)),
    ("DEV_VIDEO_CLOCK", mhz(VideoClock)),
    ("DEV_MAX_SM_CLOCK", mhz(MaxSmClock)),
    ("DEV_MAX_MEM_CLOCK", mhz(MaxMemoryClock)),
    ("DEV_CLOCKS_EVENT_REASONS", plain(ClockEvents)),    ("DEV_CLOCK_THROTTLE_REASONS", plain(ClockEvents)),
    ("DEV_PSTATE", plain(PerformanceState)),
    ("DEV_SLOWDOWN_TEMP", plain(SlowdownTemperature)),
    ("DEV_SHUTDOWN_TEMP", plain(ShutdownTemperature)),
    ("DEV_FAN_SPEED", percent(Fan)),
    ("DEV_ENFORCED_POWER_LIMIT", plain(PowerLimit)),
    ("DEV_POWER_MGMT_LIMIT", plain(RequestedPowerLimit)),
    ("DEV_MIG_MODE", plain(MigMode)),
    ("DEV_PCIE_LINK_GEN", plain(PcieGeneration)),
    ("DEV_PCIE_LINK_WIDTH", plain(PcieWidth)),
    ("DEV_PCIE_TX_THROUGHPUT", Source::Scaled(PcieTransmit, 1.0 / 1_024.0)),
    ("DEV_PCIE_RX_THROUGHPUT", Source::Scaled(PcieReceive, 1.0 / 1_024.0)),
    ("DEV_POWER_VIOLATION", nanoseconds(LimitedByPower)),
    ("DEV_THERMAL_VIOLATION", nanoseconds(LimitedByHeat)),
    ("DEV_SYNC_BOOST_VIOLATION", nanoseconds(LimitedBySyncBoost)),
    ("DEV_BOARD_LIMIT_VIOLATION", nanoseconds(LimitedByBoard)),
    ("DEV_LOW_UTIL_VIOLATION", nanoseconds(LimitedByLowUse)),
    ("DEV_RELIABILITY_VIOLATION", nanoseconds(LimitedByReliability)),
    ("DEV_ECC_SBE_VOL_TOTAL", plain(EccCorrected)),
    ("DEV_ECC_DBE_VOL_TOTAL", plain(EccUncorrected)),
    ("DEV_ECC_SBE_AGG_TOTAL", plain(LifetimeEccCorrected)),
    ("DEV_ECC_DBE_AGG_TOTAL", plain(LifetimeEccUncorrected)),
    ("DEV_ROW_REMAP_PENDING", plain(RemapPending)),
    ("DEV_RETIRED_SBE", plain(PagesCorrected)),
    ("DEV_RETIRED_DBE", plain(PagesUncorrected)),
    ("DEV_RETIRED_PENDING", plain(RetirementPending)),
    ("DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", plain(NvlinkFlitCrc)),
    ("DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL", plain(NvlinkDataCrc)),
    ("DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", plain(NvlinkReplays)),
    ("DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", plain(NvlinkRecoveries)),

    ("NVML_VERSION", inscribed(BoardLabel::NvmlVersion)),
    ("DEV_BRAND", inscribed(BoardLabel::Brand)),
    ("DEV_SERIAL", inscribed(BoardLabel::Serial)),
    ("DEV_OEM_INFOROM_VER", inscribed(BoardLabel::OemInforom)),
    ("DEV_ECC_INFOROM_VER", inscribed(BoardLabel::EccInforom)),
    ("DEV_POWER_INFOROM_VER", inscribed(BoardLabel::PowerInforom)),
    ("DEV_INFOROM_IMAGE_VER", inscribed(BoardLabel::InforomImage)),
    ("DEV_VBIOS_VERSION", Source::Text(Text::Vbios)),
    ("DEV_NAME", Source::Text(Text::Model)),
    ("DEV_UUID", Source::Text(Text::Uuid)),
    ("DEV_PCI_BUSID", Source::Text(Text::PciAddress)),
];

/// More names that DCGM 4.6 gives to those fields, each with its older name. The units are the same.
#[rustfmt::skip]
const RENAMED: &[(&str, &str)] = &[
    ("DEV_GPU_BRAND", "DEV_BRAND"),                      ("DEV_GPU_NAME", "DEV_NAME"),
    ("DEV_GPU_UUID", "DEV_UUID"),                        ("DEV_BOARD_SERIAL", "DEV_SERIAL"),
    ("DEV_PCI_BUS_ID", "DEV_PCI_BUSID"),                 ("SYSTEM_NVML_VERSION", "NVML_VERSION"),
    ("DEV_INFOROM_OEM_VERSION", "DEV_OEM_INFOROM_VER"),  ("DEV_INFOROM_ECC_VERSION", "DEV_ECC_INFOROM_VER"),
    ("DEV_INFOROM_POWER_VERSION", "DEV_POWER_INFOROM_VER"), ("DEV_INFOROM_IMAGE_VERSION", "DEV_INFOROM_IMAGE_VER"),
    ("DEV_PAGE_RETIRED_SBE_TOTAL", "DEV_RETIRED_SBE"),   ("DEV_PAGE_RETIRED_DBE_TOTAL", "DEV_RETIRED_DBE"),
    ("DEV_PAGE_RETIRED_PENDING", "DEV_RETIRED_PENDING"), ("DEV_GPU_PSTATE", "DEV_PSTATE"),
    ("DEV_GPU_TEMP_SLOWDOWN_CELSIUS", "DEV_SLOWDOWN_TEMP"), ("DEV_GPU_TEMP_SHUTDOWN_CELSIUS", "DEV_SHUTDOWN_TEMP"),
    ("DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", "DEV_ENFORCED_POWER_LIMIT"),
    ("DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS", "DEV_POWER_MGMT_LIMIT"),
    ("DEV_NVLINK_THROUGHPUT_TOTAL", "DEV_NVLINK_BANDWIDTH_TOTAL"),
    ("DEV_NVLINK_TX_THROUGHPUT_TOTAL", "DEV_NVLINK_TX_BANDWIDTH_TOTAL"),
    ("DEV_NVLINK_RX_THROUGHPUT_TOTAL", "DEV_NVLINK_RX_BANDWIDTH_TOTAL"),
    ("DEV_NVLINK_ERROR_DL_CRC", "DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_CRC_ERROR_TOTAL", "DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_ERROR_DL_REPLAY", "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_REPLAY_TOTAL", "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_ERROR_DL_RECOVERY", "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_RECOVERY_TOTAL", "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_CRC_FLIT_ERROR_TOTAL", "DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_CRC_DATA_ERROR_TOTAL", "DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_REPLAY_ERROR_TOTAL", "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL"),
    ("DEV_NVLINK_RECOVERY_ERROR_TOTAL", "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL"),
];

/// Names that are not of DCGM's own pattern: dcgm-exporter's own, and then those of its release 1.
#[rustfmt::skip]
const OTHERS: &[(&str, Source)] = &[
    ("DCGM_EXP_XID_ERRORS_COUNT", Source::XidsInWindow),
    ("DCGM_EXP_CLOCK_EVENTS_COUNT", Source::ClockEventsInWindow),
    ("dcgm_sm_clock", mhz(SmClock)),
    ("dcgm_memory_clock", mhz(MemoryClock)),
    ("dcgm_gpu_utilization", percent(Utilization)),
    ("dcgm_mem_copy_utilization", percent(MemoryUtilization)),
    ("dcgm_enc_utilization", percent(Encoder)),
    ("dcgm_dec_utilization", percent(Decoder)),
    ("dcgm_ecc_sbe_volatile_total", plain(EccCorrected)),
    ("dcgm_ecc_dbe_volatile_total", plain(EccUncorrected)),
    ("dcgm_ecc_sbe_aggregate_total", plain(LifetimeEccCorrected)),
    ("dcgm_ecc_dbe_aggregate_total", plain(LifetimeEccUncorrected)),
    ("dcgm_retired_pages_sbe", plain(PagesCorrected)),
    ("dcgm_retired_pages_dbe", plain(PagesUncorrected)),
    ("dcgm_retired_pages_pending", plain(RetirementPending)),
    ("dcgm_nvlink_flit_crc_error_count_total", plain(NvlinkFlitCrc)),
    ("dcgm_nvlink_data_crc_error_count_total", plain(NvlinkDataCrc)),
];

/// Patterns, without the prefix `DCGM_`, for the fields that DCGM has but that are not served here. A name that is
/// neither served nor listed here is most likely a typo.
#[rustfmt::skip]
const UNSERVED: &[&str] = &[
    "EXP_GPU_HEALTH_STATUS", "EXP_P2P_STATUS", "FI_SYSTEM_*", "FI_*CUDA_*", "FI_IMEX_*", "FI_GPU_TOPOLOGY_*",
    "FI_PROCESS_NAME", "FI_DEV_NVSWITCH_*", "FI_DEV_SXID_*", "FI_DEV_NVLINK_*", "FI_DEV_*_NVLINK_*", "FI_DEV_CPU_*",
    "FI_DEV_CONNECTX_*", "FI_DEV_*VGPU_*", "FI_DEV_FABRIC_*", "FI_DEV_DIAG_*", "FI_DEV_PLATFORM_*", "FI_DEV_MIG_*",
    "FI_DEV_ECC_[SD]BE_*", "FI_DEV_MEMORY_UNREPAIRABLE*", "FI_DEV_*_POWER_PROFILE_*", "FI_DEV_*_POWER_UTIL_*",
    "FI_DEV_PWR_SMOOTHING_*", "FI_DEV_CC_MODE", "FI_DEV_MEM*_AFFINITY_?", "FI_DEV_INFOROM_*", "FI_PROF_NVLINK_*",
    "FI_PROF_C2C_*", "FI_PROF_*MEM_CACHE_*", "FI_PROF_*_TOTAL", "FI_DEV_SRAM_*", "FI_DEV_THRESHOLD_SRM",
];

fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|&&(key, _)| key == name).map(|&(_, value)| value)
}

/// Returns the source of a served field, under any name that a release of dcgm-exporter has given it.
pub(crate) fn find(name: &str) -> Option<Source> {
    if let Some(source) = look_up(OTHERS, name) {
        return Some(source);
    }
    // The rest of release 1's names are today's in lower case, most of them without `fi_dev_`.
    if let Some(old_name) = name.strip_prefix("dcgm_")
        && old_name == old_name.to_lowercase()
    {
        let name = old_name.to_uppercase();
        return look_up(FIELDS, &name.strip_prefix("FI_").map_or_else(|| format!("DEV_{name}"), str::to_owned));
    }
    let name = name.strip_prefix("DCGM_FI_")?;
    look_up(FIELDS, look_up(RENAMED, name).unwrap_or(name)).or_else(|| extra_fields::find(name))
}

/// Returns whether DCGM has this field although it is not served here. The patterns also match typos of served names,
/// so a name that is one edit from one of [`FIELDS`] is excluded. No real field is that close.
pub(crate) fn is_unserved(name: &str) -> bool {
    let mut patterns = UNSERVED.iter().flat_map(|pattern| glob::Pattern::new(&format!("DCGM_{pattern}")));
    patterns.any(|pattern| pattern.matches(name)) && nearest_of(field_names(), name, 1).is_none()
}

/// Returns the served field whose name is nearest to `name`, if it is at most `max_edits` away.
pub(crate) fn nearest(name: &str, max_edits: usize) -> Option<String> {
    nearest_of(field_names().chain(extra_fields::names()), name, max_edits)
}

fn field_names() -> impl Iterator<Item = &'static str> {
    FIELDS.iter().map(|&(name, _)| name)
}

fn nearest_of(known: impl Iterator<Item = &'static str>, name: &str, max_edits: usize) -> Option<String> {
    let name = name.to_uppercase();
    let known = known.map(|field| format!("DCGM_FI_{field}"));
    let (edits, nearest) = known.map(|field| (strsim::damerau_levenshtein(&name, &field), field)).min()?;
    (edits <= max_edits).then_some(nearest)
}
