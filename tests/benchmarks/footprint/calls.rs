//! Estimates the time that an exporter spends in the driver, from the stand-in's tally of its calls.

/// The cost of each call in milliseconds, as a user timed it on an RTX 5090 with driver 610. A name that ends in `*` is
/// a prefix.
const COSTS_MS: [(&str, f64); 14] = [
    ("nvmlDeviceGetPcieThroughput", 21.0),
    ("field 185", 3.3),
    ("nvmlDeviceGetTotalEnergyConsumption", 2.6),
    ("nvmlDeviceGetProcessUtilization", 1.7),
    ("field 197", 0.3),
    ("field 198", 0.3),
    ("nvmlDeviceGetComputeRunningProcesses*", 0.2),
    ("nvmlDeviceGetMPSComputeRunningProcesses*", 0.2),
    ("nvmlDeviceGetGraphicsRunningProcesses*", 0.2),
    ("nvmlDeviceGetUtilizationRates", 0.001),
    ("nvmlDeviceGetPowerUsage", 0.001),
    ("nvmlDeviceGetClockInfo", 0.001),
    ("nvmlDeviceGetMaxClockInfo", 0.001),
    ("nvmlDeviceGetClock", 0.001),
];

/// How much an exporter asks of the driver in one second.
pub struct CallRates {
    pub count: f64,
    /// The calls whose cost is not known, which `driver_ms` leaves out.
    pub untimed: f64,
    pub driver_ms: f64,
}

/// Works out the rates from a tally that has a line for each call made in `seconds`.
pub fn rates(tally: &str, seconds: f64) -> CallRates {
    let matches =
        |line: &str, name: &str| name.strip_suffix('*').map_or(line == name, |prefix| line.starts_with(prefix));
    let cost = |line: &str| COSTS_MS.iter().find(|(name, _)| matches(line, name)).map(|&(_, cost_ms)| cost_ms);
    let calls = || tally.lines().filter(|line| !line.starts_with("field"));
    CallRates {
        count: calls().count() as f64 / seconds,
        untimed: calls().filter(|line| cost(line).is_none()).count() as f64 / seconds,
        driver_ms: tally.lines().filter_map(cost).sum::<f64>() / seconds,
    }
}
