//! What a simulated device's sensors read.

use gpuledger_model::units::MIB;
use gpuledger_node::input::telemetry::Sensor::*;
use gpuledger_node::input::telemetry::{Sensors, Telemetry};
use gpuledger_simulator::fleet::health::PCIE_AT_FULL_LOAD;
use gpuledger_simulator::fleet::physics::{
    DRAM_PER_BUSY, DeviceInstant, OCCUPANCY_PER_BUSY, SM_PER_BUSY, TENSOR_PER_BUSY,
};

fn slice_sensors(instant: &DeviceInstant, slice: usize) -> Sensors {
    let total = (instant.device.memory_mib(slice) * MIB) as f64;
    let used = (instant.used_memory_mib(slice) * MIB) as f64;
    let mut sensors = Sensors::from([(MemoryTotal, total), (MemoryUsed, used), (MemoryFree, total - used)]);
    if instant.device.spec().has_gpm {
        let per_busy = [
            (Graphics, 1.0),
            (Sm, SM_PER_BUSY),
            (Occupancy, OCCUPANCY_PER_BUSY),
            (Tensor, TENSOR_PER_BUSY),
            (Dram, DRAM_PER_BUSY),
        ];
        sensors.extend(per_busy.map(|(sensor, share)| (sensor, share * instant.instance_busy(slice))));
    }
    sensors
}

/// `joules` is the board's counter. A lost device has no sensors.
pub(super) fn telemetry(instant: &DeviceInstant, joules: f64) -> Telemetry {
    if instant.lost {
        return Telemetry::default();
    }
    let device = instant.device;
    let health = &device.health;
    let mut board = Sensors::from([
        (Power, instant.watts()),
        (PowerLimit, device.spec().peak_watts),
        (Energy, joules),
        (Temperature, instant.celsius().into()),
        (SmClock, f64::from(instant.sm_mhz()) * 1e6),
        (MemoryClock, f64::from(instant.memory_mhz()) * 1e6),
        (ClockEvents, health.clock_events as f64),
        (PcieTransmit, PCIE_AT_FULL_LOAD[0] * instant.load()),
        (PcieReceive, PCIE_AT_FULL_LOAD[1] * instant.load()),
        (EccCorrected, health.ecc_errors[0] as f64),
        (EccUncorrected, health.ecc_errors[1] as f64),
    ]);
    if let Some(celsius) = instant.memory_celsius() {
        board.insert(MemoryTemperature, celsius.into());
    }
    if device.mig.is_none() {
        board.extend(slice_sensors(instant, 0));
        board.insert(Utilization, instant.busy(0));
    }
    let instance = |slice| Some((device.mig_slice(slice)?.gpu_instance, slice_sensors(instant, slice)));
    let instances = device.slices().into_iter().filter_map(instance).collect();
    Telemetry { board, instances, has_gpm: device.spec().has_gpm, xids_watched: true, ..Telemetry::default() }
}
