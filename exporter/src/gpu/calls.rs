//! Sorts the driver's answers into values, absences and faults, so that none is skipped in silence.

use std::collections::HashSet;

use nvml_wrapper::error::NvmlError;

/// Why a reading was given up.
#[derive(Debug)]
pub(super) enum Abort {
    /// The driver reports the device lost.
    Lost,
    /// Without this answer the device would be divided wrongly. The next reading covers the time.
    Incomplete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    /// The call failed.
    Error,
    /// It answered with a value that cannot be true, which was dropped.
    Implausible,
    /// The driver took so long that the reading lies in a gap.
    Slow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fault {
    pub reading: &'static str,
    pub kind: FaultKind,
}

/// The faults of one device. Each is counted every time and logged once.
pub(super) struct Calls {
    index: u32,
    pub faults: Vec<Fault>,
    logged: HashSet<Fault>,
}

/// Whether the error says that this driver, device or handle never gives such a reading.
pub(super) fn is_unsupported(error: &NvmlError) -> bool {
    use NvmlError::{FailedToLoadSymbol, FunctionNotFound, InvalidArg, NotSupported};
    matches!(error, NotSupported | InvalidArg | FunctionNotFound | FailedToLoadSymbol(_))
}

impl Calls {
    pub fn new(index: u32) -> Self {
        Self { index, faults: Vec::new(), logged: HashSet::new() }
    }

    /// For a reading that may be unknown.
    pub fn optional<T>(&mut self, reading: &'static str, answer: Result<T, NvmlError>) -> Result<Option<T>, Abort> {
        match answer {
            Err(error) if is_unsupported(&error) => Ok(None),
            answer => match self.required(reading, answer) {
                Err(Abort::Incomplete) => Ok(None),
                other => other.map(Some),
            },
        }
    }

    /// For a reading without which the device cannot be divided.
    pub fn required<T>(&mut self, reading: &'static str, answer: Result<T, NvmlError>) -> Result<T, Abort> {
        answer.map_err(|error| {
            self.note(Fault { reading, kind: FaultKind::Error }, &error);
            if matches!(error, NvmlError::GpuLost) { Abort::Lost } else { Abort::Incomplete }
        })
    }

    /// `value`, unless it is out of range. It is never clamped.
    pub fn within<T: PartialOrd + std::fmt::Debug>(
        &mut self,
        reading: &'static str,
        value: T,
        range: std::ops::RangeInclusive<T>,
    ) -> Option<T> {
        if range.contains(&value) {
            return Some(value);
        }
        self.note(Fault { reading, kind: FaultKind::Implausible }, &format!("{value:?} is outside {range:?}"));
        None
    }

    /// A percentage as a ratio.
    pub fn ratio(&mut self, reading: &'static str, percent: f64) -> Option<f64> {
        self.within(reading, percent, 0.0..=100.0).map(|percent| percent / 100.0)
    }

    pub fn note(&mut self, fault: Fault, cause: &dyn std::fmt::Display) {
        self.faults.push(fault);
        if self.logged.insert(fault) {
            tracing::warn!("GPU {}: cannot read {}: {cause}", self.index, fault.reading);
        }
    }
}
