//! What the controller asks of the shim in one process.

use std::ops::Range;
use std::sync::Arc;

use crate::input::reading::ProcessId;

/// When one process is to be held on one device. A process without an order runs freely.
#[derive(Clone, Debug, PartialEq)]
pub struct PaceOrder {
    pub process: ProcessId,
    /// The device, as the process's reports name it.
    pub device: Arc<str>,
    /// A span of uptime, in microseconds, in which all its launches are held.
    pub probe_us: Option<Range<i64>>,
    pub limit: Option<PaceLimit>,
}

/// A limit on the share of a device's time that a process gets.
#[derive(Clone, Debug, PartialEq)]
pub struct PaceLimit {
    pub kind: PaceKind,
    /// The share of each period in which the process may run at least, from 0 to 1.
    pub share: f64,
    pub period_ms: i64,
    /// This places the open part of a duty cycle in each period. With 0, it is at the period's start.
    pub seed: u64,
    /// About this much of the process's work may be on the device at once.
    pub in_flight_us: i64,
    /// The processes on the same device that the limit protects. With none, the limit always applies.
    pub victims: Vec<ProcessId>,
    /// The limit is waived while none of the victims has had work outstanding for this long.
    pub rest_us: i64,
}

/// When a limit holds launches back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PaceKind {
    /// The process is held for a fixed part of each period.
    DutyCycle,
    /// The process is held while a victim has work outstanding.
    Gate,
}
