//! Durations that are more than a plain number.

use std::time::Duration;

/// Milliseconds in the unit of a plain number, which the column's name may give: `runtime_hours`.
pub(super) fn unit_of(column: &str) -> (i64, &'static str) {
    let mut spaced = String::new();
    for (before, c) in " ".chars().chain(column.chars()).zip(column.chars()) {
        if before.is_lowercase() && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
    }
    let unit = |word| match word {
        "ms" | "msec" | "millis" | "milliseconds" => Some((1, "milliseconds")),
        "s" | "sec" | "secs" | "seconds" => Some((1_000, "seconds")),
        "min" | "mins" | "minutes" => Some((60_000, "minutes")),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some((3_600_000, "hours")),
        "day" | "days" => Some((86_400_000, "days")),
        _ => None,
    };
    spaced.rsplit(|c: char| !c.is_alphabetic()).find_map(unit).unwrap_or((1_000, "seconds"))
}

/// `1:30:00`, `2-01:30:00`, `PT1H30M` or `1h 30m`, in milliseconds.
pub(super) fn parse(text: &str) -> Result<i64, &'static str> {
    if text.starts_with(['-', '−']) {
        return Err("is negative");
    }
    let spelled = if text.contains(':') {
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        match clock.split(':').collect::<Vec<_>>()[..] {
            [hours, minutes, seconds] => format!("{days}d {hours}h {minutes}m {}s", seconds.replace(',', ".")),
            [_, _] => return Err("could be hours and minutes, or minutes and seconds; write it as H:MM:SS"),
            _ => String::new(),
        }
    } else if let Some(period) = text.strip_prefix('P') {
        // Before the T, an M is a month, which has no fixed length.
        let (days, time) = period.split_once('T').unwrap_or((period, ""));
        if days.contains(['Y', 'M']) { String::new() } else { format!("{days}{time}").to_lowercase().replace(',', ".") }
    } else {
        // Likewise "1M" would be a month to humantime.
        text.to_lowercase()
    };
    let duration = humantime::parse_duration(&spelled).ok().filter(|_| !spelled.contains("mon"));
    let millis = |duration: Duration| i64::try_from(duration.as_millis()).ok();
    duration.and_then(millis).ok_or("is not a duration; write seconds, H:MM:SS, PT1H30M or 1h 30m")
}
