//! Everything that a node learns.

use serde::{Deserialize, Serialize};

use crate::input::driver::DriverState;
use crate::input::fault::Fault;
use crate::input::reading::Reading;
use crate::input::telemetry::Xid;
use crate::input::view::Snapshot;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Driver(DriverState),
    Views(Vec<Snapshot>),
    Reading(Box<Reading>),
    Faults { index: u32, faults: Vec<Fault> },
    Xid(Xid),
    Tick(i64),
}

impl Input {
    pub fn uptime_ms(&self) -> Option<i64> {
        match self {
            Input::Reading(reading) => Some(reading.uptime_ms),
            Input::Xid(xid) => Some(xid.uptime_ms),
            Input::Tick(uptime_ms) => Some(*uptime_ms),
            _ => None,
        }
    }
}
