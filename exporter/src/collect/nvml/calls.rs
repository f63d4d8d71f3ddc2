//! Classifies the driver's answers as values, unsupported readings or faults, so that no failure goes unnoticed.

use std::collections::HashSet;

use gpuledger_node::input::fault::{Fault, FaultKind};
use nvml_wrapper::error::NvmlError;

/// Why a reading was abandoned.
#[derive(Debug)]
pub(super) enum Abort {
    /// The driver reports the device lost.
    Lost,
    /// Without this answer the device would be divided wrongly. The next reading covers the time.
    Incomplete,
}

/// Checks the results of one device's driver calls. Each fault is counted every time and logged once.
pub(super) struct Calls {
    index: u32,
    pub faults: Vec<Fault>,
    /// The driver has said that it must be opened again.
    pub stale: bool,
    logged: HashSet<Fault>,
}

/// Whether the driver has been unloaded or replaced since it was opened.
pub(super) fn is_stale(error: &NvmlError) -> bool {
    matches!(error, NvmlError::Uninitialized | NvmlError::DriverNotLoaded | NvmlError::LibRmVersionMismatch)
}

/// Whether the error says that this driver, device or handle never gives such a reading.
pub(super) fn is_unsupported(error: &NvmlError) -> bool {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, InvalidArg, NotSupported, UnexpectedVariant};
    const DEPRECATED: u32 = 26;
    matches!(
        error,
        NotSupported | InvalidArg | FunctionNotFound | FailedToLoadSymbol(_) | UnexpectedVariant(DEPRECATED)
    )
}

impl Calls {
    pub fn new(index: u32) -> Self {
        Self { index, faults: Vec::new(), stale: false, logged: HashSet::new() }
    }

    /// Checks a value that the reading can do without. Most failures give `None`.
    pub fn optional<T>(&mut self, reading: &'static str, answer: Result<T, NvmlError>) -> Result<Option<T>, Abort> {
        match answer {
            Err(error) if is_unsupported(&error) => Ok(None),
            answer => match self.required(reading, answer) {
                Err(Abort::Incomplete) if !self.stale => Ok(None),
                // A call about a link or the system can report that another GPU is lost, so only the calls for
                // this device's memory and energy are believed.
                Err(Abort::Lost) if !["memory", "energy"].contains(&reading) => Ok(None),
                other => other.map(Some),
            },
        }
    }

    /// Checks a value without which the device cannot be divided. Any failure abandons the reading.
    pub fn required<T>(&mut self, reading: &'static str, answer: Result<T, NvmlError>) -> Result<T, Abort> {
        answer.map_err(|error| {
            self.failed(reading, &error);
            self.stale |= is_stale(&error);
            if matches!(error, NvmlError::GpuLost) { Abort::Lost } else { Abort::Incomplete }
        })
    }

    /// Returns `value` if it is in range, and otherwise records a fault. A value is never clamped.
    pub fn within<T: PartialOrd + std::fmt::Debug>(
        &mut self,
        reading: &'static str,
        value: T,
        range: std::ops::RangeInclusive<T>,
    ) -> Option<T> {
        if range.contains(&value) {
            return Some(value);
        }
        self.note(reading, FaultKind::Implausible, &format!("{value:?} is outside {range:?}"));
        None
    }

    /// Converts a percentage to a ratio, if it is in range.
    pub fn ratio(&mut self, reading: &'static str, percent: f64) -> Option<f64> {
        self.within(reading, percent, 0.0..=100.0).map(|percent| percent / 100.0)
    }

    /// Records a call that returned an error.
    pub fn failed(&mut self, reading: &'static str, error: &NvmlError) {
        let denied = matches!(error, NvmlError::NoPermission);
        self.count(Fault { reading: reading.into(), kind: FaultKind::Error, denied }, error);
    }

    /// Records a fault other than a failed call, such as an implausible value.
    pub fn note(&mut self, reading: &'static str, kind: FaultKind, cause: &str) {
        self.count(Fault { reading: reading.into(), kind, denied: false }, &cause);
    }

    fn count(&mut self, fault: Fault, cause: &dyn std::fmt::Display) {
        if self.logged.insert(fault.clone()) {
            tracing::warn!("GPU {}: cannot read {}: {cause}", self.index, fault.reading);
        }
        self.faults.push(fault);
    }
}
