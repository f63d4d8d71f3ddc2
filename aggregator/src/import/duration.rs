//! Reads durations, which are either a plain number in some unit, or a text that names its own units.

/// The unit of a duration that is a plain number.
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
    /// Returns the length of one unit in milliseconds.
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

    /// Returns the unit that a column's name gives, as in `runtime_hours` or `elapsedMin`. A short form counts only as
    /// the last word, since `min_duration` is not in minutes.
    pub(super) fn from_column_name(column: &str) -> Option<DurationUnit> {
        const NAMES: [(DurationUnit, &str, &[&str]); 7] = [
            (DurationUnit::Nanoseconds, "nanosecond", &["ns", "nanos"]),
            (DurationUnit::Microseconds, "microsecond", &["us", "µs", "usec", "micros"]),
            (DurationUnit::Milliseconds, "millisecond", &["ms", "msec", "millis"]),
            (DurationUnit::Seconds, "second", &["s", "sec", "secs"]),
            (DurationUnit::Minutes, "minute", &["m", "min", "mins"]),
            (DurationUnit::Hours, "hour", &["h", "hr", "hrs"]),
            (DurationUnit::Days, "days", &["d", "day"]),
        ];

        // Split camel case into lower-case words.
        let mut spaced = String::new();
        for (previous, character) in " ".chars().chain(column.chars()).zip(column.chars()) {
            if previous.is_lowercase() && character.is_uppercase() {
                spaced.push(' ');
            }
            spaced.extend(character.to_lowercase());
        }

        let last = spaced.rsplit(|character: char| !character.is_alphabetic()).find(|word| !word.is_empty())?;
        let named = NAMES.iter().find(|(_, _, short)| short.contains(&last));
        named.or_else(|| NAMES.iter().find(|(_, long, _)| spaced.contains(long))).map(|(unit, ..)| *unit)
    }
}

/// Reads `1:30:00`, `2-01:30:00`, `2.01:30:00`, `PT1H30M` or `1h 30m`, and returns milliseconds.
pub(super) fn parse(text: &str) -> Result<i64, &'static str> {
    const NOT_A_DURATION: &str = "is not a duration; write seconds, H:MM:SS, PT1H30M or 1h 30m";
    if text.starts_with(['-', '−']) {
        return Err("is negative");
    }

    // Every form is rewritten in humantime's syntax.
    let with_units = match text.split(':').collect::<Vec<_>>()[..] {
        [first, minutes, seconds] if !minutes.contains('.') => {
            let (days, hours) = first.split_once(['-', '.']).unwrap_or(("0", first));
            format!("{days}d {hours}h {minutes}m {}s", seconds.replace(',', "."))
        }
        [_, _] => return Err("could be hours and minutes, or minutes and seconds; write it as H:MM:SS"),
        [period] if period.starts_with('P') => {
            // Before the T, an M is a month, which has no fixed length.
            let (days, time) = period[1..].split_once('T').unwrap_or((&period[1..], ""));
            if days.contains(['Y', 'M']) {
                return Err(NOT_A_DURATION);
            }
            format!("{days}{time}").to_lowercase().replace(',', ".")
        }
        // In upper case, humantime would read "1M" as a month.
        [_] => text.to_lowercase(),
        _ => return Err(NOT_A_DURATION),
    };

    // humantime panics on a sum near 2^64 seconds, which needs more digits than any real duration has.
    let digits = with_units.bytes().filter(u8::is_ascii_digit).count();
    if with_units.contains("mon") || digits >= 20 {
        return Err(NOT_A_DURATION);
    }
    let duration = gpuledger_model::time::parse_duration(&with_units).map_err(|_| NOT_A_DURATION)?;
    i64::try_from(duration.as_millis()).map_err(|_| NOT_A_DURATION)
}
