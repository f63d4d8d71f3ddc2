//! A reading that a device's driver failed to give.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// How a reading failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    /// The call failed.
    Error,
    /// The driver answered with a value that cannot be true, which was dropped.
    Implausible,
    /// The driver took so long that the reading lies in a gap.
    Slow,
}

/// One failed reading.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fault {
    /// The name of what was being read, such as `gpm`.
    pub reading: Cow<'static, str>,
    pub kind: FaultKind,
    /// The call failed for want of a privilege.
    pub denied: bool,
}
