//! Whether the devices are being read, and what is wrong, in words.

use gpuledger_model::text::printable;
use gpuledger_node::input::time::gap_ms;
use gpuledger_service::threads::lock;

use super::{Latest, Metrics, State};
use crate::collect::host;

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Condition {
    Read,
    Lost,
    /// It has no recent reading, or has never had one.
    Silent,
}

pub struct Status {
    pub read: usize,
    pub lost: usize,
    pub all: usize,
    pub problems: Vec<String>,
}

impl State {
    fn driver_problems(&self) -> Vec<String> {
        let failure = self.driver.failure.as_ref().map(|cause| format!("the driver cannot be opened: {cause}"));
        let released = self.driver.released.then(|| "the driver is released, so only claims are metered".to_owned());
        let hiding = self.devices.iter().filter(|(_, totals)| totals.latest.hides_instances).map(|(uuid, _)| {
            format!("{} may have MIG instances that the exporter is not allowed to see", printable(uuid.as_str()))
        });
        failure.into_iter().chain(released).chain(hiding).collect()
    }

    /// An older reading than `since_ms` no longer says how things are.
    pub(super) fn conditions(&self, since_ms: i64) -> impl Iterator<Item = (Option<&Latest>, Condition)> {
        let known = self.devices.values().map(move |own| match &own.latest {
            latest if latest.read_at_ms < since_ms => (Some(latest), Condition::Silent),
            latest => (Some(latest), if latest.lost { Condition::Lost } else { Condition::Read }),
        });
        let of_driver = self.devices.values().filter(|own| !own.latest.facts.is_passed_through()).count();
        let unseen = (self.driver.device_count as usize).saturating_sub(of_driver + self.moved_to_vfio);
        known.chain(std::iter::repeat_n((None, Condition::Silent), unseen))
    }
}

impl Metrics {
    pub(super) fn fresh_since_ms(&self, now_ms: i64) -> i64 {
        now_ms - gap_ms(&self.config.get().config.meter)
    }

    pub fn status(&self, now_ms: i64) -> Status {
        let (mut status, state) = (Status { read: 0, lost: 0, all: 0, problems: Vec::new() }, lock(&self.state));
        for (latest, condition) in state.conditions(self.fresh_since_ms(now_ms)) {
            status.all += 1;
            let Some((uuid, age_ms)) = latest.map(|own| (printable(own.device.uuid.as_str()), now_ms - own.read_at_ms))
            else {
                status.problems.push("a GPU has not answered since the start".to_owned());
                continue;
            };
            match condition {
                Condition::Read => status.read += 1,
                Condition::Lost => {
                    status.lost += 1;
                    status.problems.push(format!("{uuid} is lost"));
                }
                Condition::Silent => status.problems.push(format!("{uuid} has not been read for {} s", age_ms / 1_000)),
            }
        }
        drop(state);
        status.problems.extend(self.problems());
        status
    }

    /// What is wrong with the exporter's own set-up and sources.
    pub(crate) fn problems(&self) -> Vec<String> {
        let outside = (self.in_host_pid_namespace == Some(false)).then_some(host::OUTSIDE_HOST_PID_NAMESPACE);
        let refused = self.config.was_refused().then_some("its configuration was refused at the last reload");
        let mut problems: Vec<String> = outside.into_iter().chain(refused).map(str::to_owned).collect();
        problems.extend(lock(&self.state).driver_problems());
        problems.extend(self.health.problems());
        problems
    }
}
