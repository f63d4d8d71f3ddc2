//! A reading that a device's driver failed to give.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    /// The call failed.
    Error,
    /// It answered with a value that cannot be true, which was dropped.
    Implausible,
    /// The driver took so long that the reading lies in a gap.
    Slow,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fault {
    pub reading: Cow<'static, str>,
    pub kind: FaultKind,
    /// A privilege is missing.
    pub denied: bool,
}
