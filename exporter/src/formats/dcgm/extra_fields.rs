//! The DCGM fields that NVML can give too, but that are read only if a counters file names them.

use gpuledger_node::input::telemetry::ExtraField::{self, *};
use gpuledger_node::input::telemetry::Sensor;
use nvml_wrapper_sys::bindings::field_id::*;
use nvml_wrapper_sys::bindings::{
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVDEC_0_UTIL as FIRST_DECODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVJPG_0_UTIL as FIRST_JPEG_DECODER,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_NVOFA_0_UTIL as FIRST_OPTICAL_FLOW,
};

use super::fields::Source;

/// DCGM has a field for each of this many links.
const LINKS: u32 = 18;
const ALL_LINKS: u32 = u32::MAX;

const fn plain(extra: ExtraField) -> Source {
    Source::Extra(extra, 1.0)
}

const fn field(id: u32) -> Source {
    plain(Field(id, 0))
}

const fn over_links(id: u32) -> Source {
    plain(Field(id, ALL_LINKS))
}

const fn watts(milliwatts: ExtraField) -> Source {
    Source::Extra(milliwatts, 1e-3)
}

const fn mib(bytes: ExtraField) -> Source {
    Source::Extra(bytes, 1.0 / 1_048_576.0)
}

/// Each field's names, without the prefix `DCGM_FI_`: its original name, and its name in DCGM 4.6 where that differs.
#[rustfmt::skip]
const FIELDS: &[(&[&str], Source)] = &[
    (&["DEV_COUNT", "SYSTEM_GPU_QUANTITY"], plain(DeviceCount)),
    (&["CUDA_DRIVER_VERSION"], plain(CudaVersion)),
    (&["DEV_CUDA_COMPUTE_CAPABILITY", "CUDA_GPU_COMPUTE_CAPABILITY"], plain(ComputeCapability)),
    (&["DEV_NVML_INDEX"], plain(Index)),
    (&["DEV_MINOR_NUMBER", "DEV_GPU_MINOR_NUMBER"], plain(MinorNumber)),
    (&["DEV_PCI_COMBINED_ID"], plain(PciDeviceId)),
    (&["DEV_PCI_SUBSYS_ID"], plain(PciSubsystemId)),
    (&["DEV_COMPUTE_MODE", "DEV_GPU_COMPUTE_MODE"], plain(ComputeMode)),
    (&["DEV_PERSISTENCE_MODE", "DEV_GPU_PERSISTENCE_MODE"], plain(PersistenceMode)),
    (&["DEV_VIRTUAL_MODE", "DEV_GPU_VIRTUAL_MODE"], plain(VirtualizationMode)),
    (&["DEV_GPM_SUPPORT"], plain(GpmSupport)),
    (&["DEV_MIG_MAX_SLICES"], plain(MigSlices)),
    (&["DEV_INFOROM_CONFIG_CHECK", "DEV_INFOROM_CHECKSUM"], plain(InforomChecksum)),
    (&["DEV_GET_GPU_RECOVERY_ACTION", "DEV_GPU_RECOVERY_ACTION"], field(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)),

    (&["DEV_BAR1_TOTAL"], mib(Bar1Total)),
    (&["DEV_BAR1_USED"], mib(Bar1Used)),
    (&["DEV_BAR1_FREE"], mib(Bar1Free)),

    (&["DEV_APP_SM_CLOCK"], plain(ApplicationSmClock)),
    (&["DEV_APP_MEM_CLOCK"], plain(ApplicationMemoryClock)),
    (&["DEV_MAX_VIDEO_CLOCK"], plain(MaxVideoClock)),
    (&["DEV_AUTOBOOST", "DEV_CLOCKS_AUTOBOOST_MODE"], plain(AutoBoost)),
    (&["DEV_TOTAL_APP_CLOCKS_VIOLATION"], field(NVML_FI_DEV_PERF_POLICY_TOTAL_APP_CLOCKS)),
    (&["DEV_TOTAL_BASE_CLOCKS_VIOLATION"], field(NVML_FI_DEV_PERF_POLICY_TOTAL_BASE_CLOCKS)),
    (&["DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP_NS"], field(NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP)),
    (&["DEV_CLOCKS_EVENT_REASON_SYNC_BOOST_NS"], field(NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST)),
    (&["DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS"], plain(RenumberedField(NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN))),
    (&["DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN_NS"], plain(RenumberedField(NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN))),
    (&["DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN_NS"], plain(RenumberedField(NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN))),

    (&["DEV_GPU_MAX_OP_TEMP", "DEV_GPU_MAX_OP_TEMP_CELSIUS"], plain(MaxTemperature)),
    (&["DEV_MEM_MAX_OP_TEMP", "DEV_MEMORY_MAX_OP_TEMP_CELSIUS"], plain(MaxMemoryTemperature)),
    (&["DEV_GPU_TEMP_LIMIT", "DEV_GPU_TEMP_MARGIN_CELSIUS"], plain(TemperatureMargin)),
    (&["DEV_POWER_USAGE_INSTANT", "DEV_BOARD_POWER_RAW_WATTS"], watts(Field(NVML_FI_DEV_POWER_INSTANT, 0))),
    (&["DEV_POWER_MGMT_LIMIT_MIN", "DEV_BOARD_POWER_LIMIT_MIN_WATTS"], watts(MinPowerLimit)),
    (&["DEV_POWER_MGMT_LIMIT_MAX", "DEV_BOARD_POWER_LIMIT_MAX_WATTS"], watts(MaxPowerLimit)),
    (&["DEV_POWER_MGMT_LIMIT_DEF", "DEV_BOARD_POWER_LIMIT_DEFAULT_WATTS"], watts(DefaultPowerLimit)),

    (&["DEV_PCIE_MAX_LINK_GEN"], plain(MaxPcieGeneration)),
    (&["DEV_PCIE_MAX_LINK_WIDTH"], plain(MaxPcieWidth)),
    (&["DEV_PCIE_COUNT_CORRECTABLE_ERRORS", "DEV_PCIE_CORRECTABLE_ERROR_TOTAL"], field(NVML_FI_DEV_PCIE_COUNT_CORRECTABLE_ERRORS)),
    (&["DEV_C2C_LINK_COUNT", "DEV_C2C_LINK_QUANTITY"], field(NVML_FI_DEV_C2C_LINK_COUNT)),
    (&["DEV_C2C_LINK_STATUS"], field(NVML_FI_DEV_C2C_LINK_GET_STATUS)),
    (&["DEV_C2C_MAX_BANDWIDTH"], field(NVML_FI_DEV_C2C_LINK_GET_MAX_BW)),
    (&["DEV_C2C_LINK_ERROR_INTR"], field(NVML_FI_DEV_C2C_LINK_ERROR_INTR)),
    (&["DEV_C2C_LINK_ERROR_REPLAY"], field(NVML_FI_DEV_C2C_LINK_ERROR_REPLAY)),
    (&["DEV_C2C_LINK_ERROR_REPLAY_B2B"], field(NVML_FI_DEV_C2C_LINK_ERROR_REPLAY_B2B)),
    (&["DEV_C2C_LINK_POWER_STATE"], field(NVML_FI_DEV_C2C_LINK_POWER_STATE)),

    (&["DEV_ECC_CURRENT", "DEV_ECC_MODE"], field(NVML_FI_DEV_ECC_CURRENT)),
    (&["DEV_ECC_PENDING"], field(NVML_FI_DEV_ECC_PENDING)),
    (&["DEV_ECC_SBE_VOL_L1"], field(NVML_FI_DEV_ECC_SBE_VOL_L1)),   (&["DEV_ECC_DBE_VOL_L1"], field(NVML_FI_DEV_ECC_DBE_VOL_L1)),
    (&["DEV_ECC_SBE_VOL_L2"], field(NVML_FI_DEV_ECC_SBE_VOL_L2)),   (&["DEV_ECC_DBE_VOL_L2"], field(NVML_FI_DEV_ECC_DBE_VOL_L2)),
    (&["DEV_ECC_SBE_VOL_DEV"], field(NVML_FI_DEV_ECC_SBE_VOL_DEV)), (&["DEV_ECC_DBE_VOL_DEV"], field(NVML_FI_DEV_ECC_DBE_VOL_DEV)),
    (&["DEV_ECC_SBE_VOL_REG"], field(NVML_FI_DEV_ECC_SBE_VOL_REG)), (&["DEV_ECC_DBE_VOL_REG"], field(NVML_FI_DEV_ECC_DBE_VOL_REG)),
    (&["DEV_ECC_SBE_VOL_TEX"], field(NVML_FI_DEV_ECC_SBE_VOL_TEX)), (&["DEV_ECC_DBE_VOL_TEX"], field(NVML_FI_DEV_ECC_DBE_VOL_TEX)),
    (&["DEV_ECC_SBE_AGG_L1"], field(NVML_FI_DEV_ECC_SBE_AGG_L1)),   (&["DEV_ECC_DBE_AGG_L1"], field(NVML_FI_DEV_ECC_DBE_AGG_L1)),
    (&["DEV_ECC_SBE_AGG_L2"], field(NVML_FI_DEV_ECC_SBE_AGG_L2)),   (&["DEV_ECC_DBE_AGG_L2"], field(NVML_FI_DEV_ECC_DBE_AGG_L2)),
    (&["DEV_ECC_SBE_AGG_DEV"], field(NVML_FI_DEV_ECC_SBE_AGG_DEV)), (&["DEV_ECC_DBE_AGG_DEV"], field(NVML_FI_DEV_ECC_DBE_AGG_DEV)),
    (&["DEV_ECC_SBE_AGG_REG"], field(NVML_FI_DEV_ECC_SBE_AGG_REG)), (&["DEV_ECC_DBE_AGG_REG"], field(NVML_FI_DEV_ECC_DBE_AGG_REG)),
    (&["DEV_ECC_SBE_AGG_TEX"], field(NVML_FI_DEV_ECC_SBE_AGG_TEX)), (&["DEV_ECC_DBE_AGG_TEX"], field(NVML_FI_DEV_ECC_DBE_AGG_TEX)),
    (&["DEV_ECC_DBE_VOL_CBU"], field(NVML_FI_DEV_ECC_DBE_VOL_CBU)), (&["DEV_ECC_DBE_AGG_CBU"], field(NVML_FI_DEV_ECC_DBE_AGG_CBU)),
    (&["DEV_BANKS_REMAP_ROWS_AVAIL_MAX", "DEV_BANK_REMAP_AVAIL_MAX"], plain(SpareRowBanks(0))),
    (&["DEV_BANKS_REMAP_ROWS_AVAIL_HIGH", "DEV_BANK_REMAP_AVAIL_HIGH"], plain(SpareRowBanks(1))),
    (&["DEV_BANKS_REMAP_ROWS_AVAIL_PARTIAL", "DEV_BANK_REMAP_AVAIL_PARTIAL"], plain(SpareRowBanks(2))),
    (&["DEV_BANKS_REMAP_ROWS_AVAIL_LOW", "DEV_BANK_REMAP_AVAIL_LOW"], plain(SpareRowBanks(3))),
    (&["DEV_BANKS_REMAP_ROWS_AVAIL_NONE", "DEV_BANK_REMAP_AVAIL_NONE"], plain(SpareRowBanks(4))),

    (&["DEV_NVLINK_ECC_DATA_ERROR_COUNT_TOTAL", "DEV_NVLINK_ECC_ERROR_TOTAL"], field(NVML_FI_DEV_NVLINK_ECC_DATA_ERROR_COUNT_TOTAL)),
    (&["DEV_NVLINK_COUNT_TX_PACKETS", "DEV_NVLINK_TX_PACKET_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_XMIT_PACKETS)),
    (&["DEV_NVLINK_COUNT_TX_BYTES", "DEV_NVLINK_TX_BYTES_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES)),
    (&["DEV_NVLINK_COUNT_TX_DISCARDS"], over_links(NVML_FI_DEV_NVLINK_COUNT_XMIT_DISCARDS)),
    (&["DEV_NVLINK_COUNT_RX_PACKETS", "DEV_NVLINK_RX_PACKET_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_RCV_PACKETS)),
    (&["DEV_NVLINK_COUNT_RX_BYTES", "DEV_NVLINK_RX_BYTES_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES)),
    (&["DEV_NVLINK_COUNT_RX_MALFORMED_PACKET_ERRORS", "DEV_NVLINK_RX_PACKET_MALFORMED_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS)),
    (&["DEV_NVLINK_COUNT_RX_BUFFER_OVERRUN_ERRORS", "DEV_NVLINK_RX_PACKET_DROPPED_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS)),
    (&["DEV_NVLINK_COUNT_RX_ERRORS", "DEV_NVLINK_RX_ERROR_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS)),
    (&["DEV_NVLINK_COUNT_RX_REMOTE_ERRORS", "DEV_NVLINK_RX_REMOTE_ERROR_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS)),
    (&["DEV_NVLINK_COUNT_RX_GENERAL_ERRORS", "DEV_NVLINK_RX_GENERAL_ERROR_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS)),
    (&["DEV_NVLINK_COUNT_RX_SYMBOL_ERRORS", "DEV_NVLINK_RX_SYMBOL_ERROR_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS)),
    (&["DEV_NVLINK_COUNT_EFFECTIVE_ERRORS", "DEV_NVLINK_EFFECTIVE_ERROR_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS)),
    (&["DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS", "DEV_NVLINK_INTEGRITY_ERROR_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS)),
    (&["DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS", "DEV_NVLINK_RECOVERY_SUCCESSFUL_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS)),
    (&["DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS", "DEV_NVLINK_RECOVERY_FAILED_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS)),
    (&["DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS", "DEV_NVLINK_RECOVERY_EVENT_TOTAL"], over_links(NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS)),
];

/// The names of a field that DCGM has for each link or engine, with `#` for its number; how many there are; and
/// the source of the one with a given number.
type NumberedField = (&'static [&'static str], u32, fn(u32) -> Source);

#[rustfmt::skip]
const NUMBERED: &[NumberedField] = &[
    (&["DEV_NVLINK_CRC_FLIT_ERROR_COUNT_L#", "DEV_NVLINK_CRC_FLIT_ERROR_L#_TOTAL"], LINKS, |link| plain(LinkErrors(Sensor::NvlinkFlitCrc, link))),
    (&["DEV_NVLINK_CRC_DATA_ERROR_COUNT_L#", "DEV_NVLINK_CRC_DATA_ERROR_L#_TOTAL"], LINKS, |link| plain(LinkErrors(Sensor::NvlinkDataCrc, link))),
    (&["DEV_NVLINK_REPLAY_ERROR_COUNT_L#", "DEV_NVLINK_REPLAY_ERROR_L#_TOTAL"], LINKS, |link| plain(LinkErrors(Sensor::NvlinkReplays, link))),
    (&["DEV_NVLINK_RECOVERY_ERROR_COUNT_L#", "DEV_NVLINK_RECOVERY_ERROR_L#_TOTAL"], LINKS, |link| plain(LinkErrors(Sensor::NvlinkRecoveries, link))),
    (&["DEV_NVLINK_BANDWIDTH_L#", "DEV_NVLINK_THROUGHPUT_L#"], LINKS, |link| Source::Extra(LinkTraffic(link), 1e-6)),
    (&["DEV_NVLINK_TX_BANDWIDTH_L#", "DEV_NVLINK_TX_THROUGHPUT_L#"], LINKS, |link| Source::Extra(LinkTransmit(link), 1e-6)),
    (&["DEV_NVLINK_RX_BANDWIDTH_L#", "DEV_NVLINK_RX_THROUGHPUT_L#"], LINKS, |link| Source::Extra(LinkReceive(link), 1e-6)),
    (&["PROF_NVLINK_L#_TX_BYTES"], LINKS, |link| plain(LinkTransmit(link))),
    (&["PROF_NVLINK_L#_RX_BYTES"], LINKS, |link| plain(LinkReceive(link))),
    (&["PROF_NVDEC#_ACTIVE", "PROF_NVDEC_UTIL_#_RATIO"], 8, |engine| Source::Extra(Gpm(FIRST_DECODER + engine), 0.01)),
    (&["PROF_NVJPG#_ACTIVE", "PROF_NVJPG_UTIL_#_RATIO"], 8, |engine| Source::Extra(Gpm(FIRST_JPEG_DECODER + engine), 0.01)),
    (&["PROF_NVOFA#_ACTIVE", "PROF_NVOFA_UTIL_#_RATIO"], 2, |engine| Source::Extra(Gpm(FIRST_OPTICAL_FLOW + engine), 0.01)),
];

/// Returns the source of a field, given its name without the prefix `DCGM_FI_`.
pub(crate) fn find(name: &str) -> Option<Source> {
    if let Some((_, source)) = FIELDS.iter().find(|(names, _)| names.contains(&name)) {
        return Some(*source);
    }
    NUMBERED.iter().find_map(|(patterns, count, source)| {
        let is_named = |number: &u32| patterns.iter().any(|pattern| pattern.replace('#', &number.to_string()) == name);
        (0..*count).find(is_named).map(source)
    })
}

/// Returns the names of the fields that are not numbered by link or engine.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    FIELDS.iter().flat_map(|(names, _)| names.iter().copied())
}
