//! Durations: the unit of a plain number, and the forms that name their own.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum DurationUnit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
}

impl DurationUnit {
    pub(super) fn milliseconds(self) -> rust_decimal::Decimal {
        let (count, scale) = match self {
            Self::Nanoseconds => (1, 6),
            Self::Microseconds => (1, 3),
            Self::Milliseconds => (1, 0),
            Self::Seconds => (1_000, 0),
            Self::Minutes => (60_000, 0),
            Self::Hours => (3_600_000, 0),
            Self::Days => (86_400_000, 0),
        };
        rust_decimal::Decimal::new(count, scale)
    }

    /// The unit that a column's name gives: `runtime_hours`, `elapsedMin`. A short form counts only as
    /// the last word, since `min_duration` is not in minutes.
    pub(super) fn named_in(column: &str) -> Option<DurationUnit> {
        const NAMES: [(DurationUnit, &str, &[&str]); 7] = [
            (DurationUnit::Nanoseconds, "nanosecond", &["ns", "nanos"]),
            (DurationUnit::Microseconds, "microsecond", &["us", "µs", "usec", "micros"]),
            (DurationUnit::Milliseconds, "millisecond", &["ms", "msec", "millis"]),
            (DurationUnit::Seconds, "second", &["s", "sec", "secs"]),
            (DurationUnit::Minutes, "minute", &["m", "min", "mins"]),
            (DurationUnit::Hours, "hour", &["h", "hr", "hrs"]),
            (DurationUnit::Days, "days", &["d", "day"]),
        ];
        let mut spaced = String::new();
        for (before, c) in " ".chars().chain(column.chars()).zip(column.chars()) {
            if before.is_lowercase() && c.is_uppercase() {
                spaced.push(' ');
            }
            spaced.extend(c.to_lowercase());
        }
        let last = spaced.rsplit(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty())?;
        let named = NAMES.iter().find(|(_, _, short)| short.contains(&last));
        named.or_else(|| NAMES.iter().find(|(_, long, _)| spaced.contains(long))).map(|(unit, ..)| *unit)
    }
}

/// `1:30:00`, `2-01:30:00`, `2.01:30:00`, `PT1H30M` or `1h 30m`, in milliseconds.
pub(super) fn parse(text: &str) -> Result<i64, &'static str> {
    if text.starts_with(['-', '−']) {
        return Err("is negative");
    }
    let spelled = match text.split(':').collect::<Vec<_>>()[..] {
        [first, minutes, seconds] if !minutes.contains('.') => {
            let (days, hours) = first.split_once(['-', '.']).unwrap_or(("0", first));
            format!("{days}d {hours}h {minutes}m {}s", seconds.replace(',', "."))
        }
        [_, _] => return Err("could be hours and minutes, or minutes and seconds; write it as H:MM:SS"),
        [period] if period.starts_with('P') => {
            // Before the T, an M is a month, which has no fixed length.
            let (days, time) = period[1..].split_once('T').unwrap_or((&period[1..], ""));
            if days.contains(['Y', 'M']) {
                String::new()
            } else {
                format!("{days}{time}").to_lowercase().replace(',', ".")
            }
        }
        // Likewise "1M" would be a month to humantime.
        [_] => text.to_lowercase(),
        _ => String::new(),
    };
    // It also panics on a sum near 2^64 seconds, which takes more digits than any real duration has.
    let readable = !spelled.contains("mon") && spelled.bytes().filter(u8::is_ascii_digit).count() < 20;
    let duration = readable.then(|| gpuledger_model::time::parse_duration(&spelled).ok()).flatten();
    let millis = duration.and_then(|duration| i64::try_from(duration.as_millis()).ok());
    millis.ok_or("is not a duration; write seconds, H:MM:SS, PT1H30M or 1h 30m")
}
