//! The three limits of an MPS client, and how daemons and environments spell them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{MEMORY_VARIABLE, PRIORITY_VARIABLE, THREADS_VARIABLE};

/// A daemon shows a percentage to one decimal place.
const PERCENT_ROUNDING: f64 = 0.051;

/// `None` is unknown, or for memory no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub threads_percent: Option<f64>,
    pub memory_mib: Option<u64>,
    pub low_priority: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Knob {
    Threads,
    /// v2 has one for each device, which this is the UUID of. v3 has one for all.
    Memory(String),
    Priority,
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Knob::Threads => "active-thread percentage",
            Knob::Memory(_) => "pinned-memory limit",
            Knob::Priority => "client priority",
        })
    }
}

/// In MiB, with the size of the unit that it is given in.
fn size(text: &str) -> Option<(f64, f64)> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let unit = match unit.to_ascii_uppercase().trim_end_matches('B').trim_end_matches('I') {
        "M" => 1.0,
        "G" => 1_024.0,
        _ => return None,
    };
    Some((number.trim().parse::<f64>().ok().filter(|&number| number >= 0.0)? * unit, unit))
}

impl Knob {
    /// How much a value lets a client have: infinity for no limit, and `None` for what is no value.
    pub fn allowance(&self, text: &str) -> Option<f64> {
        let text = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        match (self, text.as_str()) {
            (Knob::Threads, "unlimited" | "_") => Some(100.0),
            (Knob::Threads, _) => text.trim_end_matches('%').parse().ok().filter(|&own| own > 0.0 && own <= 100.0),
            (Knob::Memory(_), "" | "0" | "_" | "none" | "unlimited") => Some(f64::INFINITY),
            (Knob::Memory(_), _) => {
                size(&text.replace('_', "")).map(|(mib, _)| if mib > 0.0 { mib } else { f64::INFINITY })
            }
            (Knob::Priority, "0" | "normal") => Some(1.0),
            (Knob::Priority, "1" | "below_normal") => Some(0.0),
            (Knob::Priority, _) => None,
        }
    }

    /// Whether a daemon that was given `wanted` may read it back as `found`. It rounds memory down to the unit that it
    /// shows: 1024M to 2047M come back as 1G.
    pub fn agrees(&self, wanted: &str, found: &str) -> bool {
        let Some((wanted, shown)) = self.allowance(wanted).zip(self.allowance(found)) else { return false };
        match self {
            Knob::Memory(_) => {
                wanted == shown || size(found).is_some_and(|(_, unit)| (shown..shown + unit).contains(&wanted))
            }
            Knob::Threads | Knob::Priority => (wanted - shown).abs() < PERCENT_ROUNDING,
        }
    }

    /// Whether only one setting reads back as `found`, so that setting `found` again restores it.
    pub fn is_exact(&self, found: &str) -> bool {
        !matches!(self, Knob::Memory(_)) || size(found).is_none_or(|(mib, unit)| mib == 0.0 || unit == 1.0)
    }

    /// This knob's part of `limits`, spelt in the manner of `present`.
    pub fn spell(&self, limits: Limits, present: &str) -> Option<String> {
        match self {
            Knob::Threads => limits.threads_percent.map(|percent| percent.to_string()),
            Knob::Memory(_) => limits.memory_mib.map(|mib| format!("{mib}M")),
            Knob::Priority if limits.low_priority != Some(true) => None,
            Knob::Priority => Some(if present.parse::<u8>().is_ok() { "1" } else { "below_normal" }.to_owned()),
        }
    }
}

impl Limits {
    pub(super) fn read(device: &str, mut value: impl FnMut(&Knob) -> Option<String>) -> Limits {
        let mut allowance = |knob: Knob| knob.allowance(&value(&knob)?);
        Limits {
            threads_percent: allowance(Knob::Threads),
            memory_mib: allowance(Knob::Memory(device.to_owned())).filter(|mib| mib.is_finite()).map(|mib| mib as u64),
            low_priority: allowance(Knob::Priority).map(|own| own == 0.0),
        }
    }

    /// Those that a client's variables ask for on `device`. Which device an ordinal means cannot be told, so one
    /// counts only where it is the sole entry.
    pub fn of_environment(device: &str, variable: impl Fn(&str) -> Option<String>) -> Limits {
        Limits::read(device, |knob| match knob {
            Knob::Threads => variable(THREADS_VARIABLE),
            Knob::Priority => variable(PRIORITY_VARIABLE),
            Knob::Memory(_) => {
                let list = variable(MEMORY_VARIABLE)?;
                let entries = Vec::from_iter(list.split(',').filter_map(|entry| entry.trim().split_once('=')));
                let is_its =
                    |name: &str| (name.len() > 4 && device.starts_with(name)) || (name == "0" && entries.len() == 1);
                entries.iter().find(|own| is_its(own.0)).map(|own| own.1.to_owned())
            }
        })
    }

    /// A client can lower what its daemon gives it, and cannot raise it.
    #[must_use]
    pub fn and(self, other: Limits) -> Limits {
        Limits {
            threads_percent: self.threads_percent.into_iter().chain(other.threads_percent).reduce(f64::min),
            memory_mib: self.memory_mib.into_iter().chain(other.memory_mib).min(),
            low_priority: self.low_priority.max(other.low_priority),
        }
    }
}
