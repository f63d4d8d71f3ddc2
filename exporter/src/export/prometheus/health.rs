//! Says whether the devices are being read, and what is wrong, in words.

use gpuledger_model::text::printable;
use gpuledger_service::threads::lock;

use super::totals::Totals;
use super::{Latest, Metrics};
use crate::collect::host;
use crate::system::health::describe_failures;

/// How a device is answering.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Condition {
    Read,
    /// The driver reports it lost.
    Lost,
    /// It has no recent reading, or has never had one.
    Silent,
}

impl Condition {
    pub fn new(latest: &Latest, fresh_since_ms: i64) -> Condition {
        if latest.read_at_ms < fresh_since_ms {
            Condition::Silent
        } else if latest.lost {
            Condition::Lost
        } else {
            Condition::Read
        }
    }
}

/// What `/health` and `top` say: how many devices are read or lost, how many there are, and what is wrong.
#[derive(Default)]
pub struct HealthReport {
    pub read: usize,
    pub lost: usize,
    pub all: usize,
    pub problems: Vec<String>,
}

impl Totals {
    /// Returns how many of the driver's devices have never given a reading.
    pub fn never_read(&self) -> usize {
        let read = self.devices.values().filter(|device| !device.latest.facts.is_passed_through()).count();
        (self.driver.device_count as usize).saturating_sub(read + self.moved_to_vfio)
    }

    fn driver_problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(cause) = &self.driver.failure {
            problems.push(format!("the driver cannot be opened: {cause}"));
        }
        if self.driver.released {
            problems.push("the driver is released, so only claims are metered".to_owned());
        }
        for device in self.devices.values().filter(|device| device.latest.hides_instances) {
            let uuid = printable(device.uuid());
            problems.push(format!("{uuid} may have MIG instances that the exporter is not allowed to see"));
        }
        problems
    }
}

impl Metrics {
    pub fn health(&self, now_ms: i64) -> HealthReport {
        let fresh_since_ms = self.fresh_since_ms(now_ms);
        let totals = lock(&self.totals);
        let mut report = HealthReport { all: totals.devices.len() + totals.never_read(), ..HealthReport::default() };
        for device in totals.devices.values() {
            let uuid = printable(device.uuid());
            match Condition::new(&device.latest, fresh_since_ms) {
                Condition::Read => report.read += 1,
                Condition::Lost => {
                    report.lost += 1;
                    report.problems.push(format!("{uuid} is lost"));
                }
                Condition::Silent => {
                    let seconds = (now_ms - device.latest.read_at_ms) / 1_000;
                    report.problems.push(format!("{uuid} has not been read for {seconds} s"));
                }
            }
        }
        for _ in 0..totals.never_read() {
            report.problems.push("a GPU has not answered since the start".to_owned());
        }
        drop(totals);

        report.problems.extend(self.problems());
        report
    }

    /// Describes what is wrong with the exporter's own set-up and sources.
    pub(crate) fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if self.statuses.in_host_pid_namespace == Some(false) {
            problems.push(host::OUTSIDE_HOST_PID_NAMESPACE.to_owned());
        }
        if self.config.was_refused() {
            problems.push("its configuration was refused at the last reload".to_owned());
        }
        problems.extend(lock(&self.totals).driver_problems());
        problems.extend(describe_failures(&self.statuses.sources()));
        problems
    }
}
