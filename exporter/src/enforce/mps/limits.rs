//! The three limits of an MPS client, and how daemons and environment variables write them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{MEMORY_VARIABLE, PRIORITY_VARIABLE, THREADS_VARIABLE};

/// A daemon shows a percentage to one decimal place.
const PERCENT_ROUNDING: f64 = 0.051;

/// A client's limits. `None` means unknown, or for memory that there is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub threads_percent: Option<f64>,
    pub memory_mib: Option<u64>,
    pub low_priority: Option<bool>,
}

/// One of the three limits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    Threads,
    /// v2 has a memory limit for each device, which this UUID names. v3 has one for all devices.
    Memory(String),
    Priority,
}

impl fmt::Display for LimitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            LimitKind::Threads => "active-thread percentage",
            LimitKind::Memory(_) => "pinned-memory limit",
            LimitKind::Priority => "client priority",
        })
    }
}

/// An amount of memory, as it was written.
struct Size {
    mib: f64,
    /// The unit that it was written in, which is also its precision.
    unit_mib: f64,
}

fn parse_size(text: &str) -> Option<Size> {
    let (number, unit) = text.split_at(text.find(|letter: char| letter.is_ascii_alphabetic())?);
    let unit_mib = match unit.to_ascii_uppercase().trim_end_matches('B').trim_end_matches('I') {
        "M" => 1.0,
        "G" => 1_024.0,
        _ => return None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0)?;
    Some(Size { mib: number * unit_mib, unit_mib })
}

impl LimitKind {
    /// Returns how much a value lets a client have, so that values can be compared. No memory limit is infinity, and
    /// text that is not a valid value is `None`.
    pub fn allowance(&self, text: &str) -> Option<f64> {
        let text = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        // The daemon writes `-` for no limit, which the line above has made `_`.
        match (self, text.as_str()) {
            (LimitKind::Threads, "unlimited" | "_") => Some(100.0),
            (LimitKind::Threads, _) => {
                text.trim_end_matches('%').parse().ok().filter(|&percent| percent > 0.0 && percent <= 100.0)
            }
            (LimitKind::Memory(_), "" | "0" | "_" | "none" | "unlimited") => Some(f64::INFINITY),
            (LimitKind::Memory(_), _) => {
                parse_size(&text.replace('_', "")).map(|size| if size.mib > 0.0 { size.mib } else { f64::INFINITY })
            }
            (LimitKind::Priority, "0" | "normal") => Some(1.0),
            (LimitKind::Priority, "1" | "below_normal") => Some(0.0),
            (LimitKind::Priority, _) => None,
        }
    }

    /// Whether a daemon that was given `wanted` may read it back as `found`. It rounds memory down to the unit that it
    /// shows: 1024M to 2047M come back as 1G.
    pub fn agrees(&self, wanted: &str, found: &str) -> bool {
        let Some((wanted, shown)) = self.allowance(wanted).zip(self.allowance(found)) else { return false };
        match self {
            LimitKind::Memory(_) => {
                wanted == shown
                    || parse_size(found).is_some_and(|size| (shown..shown + size.unit_mib).contains(&wanted))
            }
            LimitKind::Threads | LimitKind::Priority => (wanted - shown).abs() < PERCENT_ROUNDING,
        }
    }

    /// Whether only one setting reads back as `found`, so that setting `found` again restores it.
    pub fn is_exact(&self, found: &str) -> bool {
        !matches!(self, LimitKind::Memory(_))
            || parse_size(found).is_none_or(|size| size.mib == 0.0 || size.unit_mib == 1.0)
    }

    /// Writes this limit's value from `limits` in the style of `present`, the value that the daemon shows.
    pub fn format(&self, limits: Limits, present: &str) -> Option<String> {
        match self {
            LimitKind::Threads => limits.threads_percent.map(|percent| percent.to_string()),
            LimitKind::Memory(_) => limits.memory_mib.map(|mib| format!("{mib}M")),
            LimitKind::Priority if limits.low_priority != Some(true) => None,
            LimitKind::Priority => Some(if present.parse::<u8>().is_ok() { "1" } else { "below_normal" }.to_owned()),
        }
    }
}

impl Limits {
    /// Parses the three limits on `device` from the texts that `value` returns.
    pub(super) fn read(device: &str, mut value: impl FnMut(&LimitKind) -> Option<String>) -> Limits {
        let mut allowance = |kind: LimitKind| kind.allowance(&value(&kind)?);
        Limits {
            threads_percent: allowance(LimitKind::Threads),
            memory_mib: allowance(LimitKind::Memory(device.to_owned()))
                .filter(|mib| mib.is_finite())
                .map(|mib| mib as u64),
            low_priority: allowance(LimitKind::Priority).map(|priority| priority == 0.0),
        }
    }

    /// Returns the limits that a client's variables ask for on `device`. An ordinal does not identify a device, so it
    /// counts only if it is the sole entry.
    pub fn from_environment(device: &str, variable: impl Fn(&str) -> Option<String>) -> Limits {
        Limits::read(device, |kind| match kind {
            LimitKind::Threads => variable(THREADS_VARIABLE),
            LimitKind::Priority => variable(PRIORITY_VARIABLE),
            LimitKind::Memory(_) => {
                let list = variable(MEMORY_VARIABLE)?;
                let entries: Vec<_> = list.split(',').filter_map(|entry| entry.trim().split_once('=')).collect();
                let names_device = |name: &str| {
                    (name.len() > "GPU-".len() && device.starts_with(name)) || (name == "0" && entries.len() == 1)
                };
                entries.iter().find(|(name, _)| names_device(name)).map(|&(_, size)| size.to_owned())
            }
        })
    }

    /// Returns the tighter of each limit. A client can lower what its daemon gives it, but cannot raise it.
    #[must_use]
    pub fn tighter(self, other: Limits) -> Limits {
        Limits {
            threads_percent: self.threads_percent.into_iter().chain(other.threads_percent).reduce(f64::min),
            memory_mib: self.memory_mib.into_iter().chain(other.memory_mib).min(),
            low_priority: self.low_priority.max(other.low_priority),
        }
    }
}
