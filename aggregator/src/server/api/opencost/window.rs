//! OpenCost's parameters `window`, `step` and `accumulate`. Days and weeks are those of the configured time zone.

use std::ops::Range;

use chrono::{Datelike, Days, NaiveDate};
use gpuledger_model::config::Moment;
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{DAY_MS, HOUR_MS, Month, QUARTER_MS, Timestamp};
use gpuledger_service::http::ApiError;

use super::parameters::AllocationParams;
use crate::ledger::usage::{Step, boundary};
use crate::server::request::{FromParam, Param};

const WINDOW_FORMS: &str = "today, yesterday, week, lastweek, month, lastmonth, a length such as 7d, or START,END";

/// A length is shorter than about a century, which keeps the arithmetic on dates in range.
const MAX_LENGTH_MS: i64 = 36_500 * DAY_MS;

/// The value of `accumulate` or `accumulateBy`.
#[derive(Clone, Copy)]
pub(super) enum Accumulation {
    /// The parameter `step` decides.
    Off,
    By(Step),
}

impl FromParam for Accumulation {
    fn from_param(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "t" | "1" | "all" => Ok(Accumulation::By(Step::Whole)),
            "false" | "f" | "0" | "none" => Ok(Accumulation::Off),
            "week" => Ok(Accumulation::By(Step::Week)),
            step => {
                step.parse().map(Accumulation::By).map_err(|_| "expected true, false, hour, day, week or month".into())
            }
        }
    }
}

/// Returns the periods that each get a set of allocations.
pub(super) fn steps(params: &AllocationParams, now: Timestamp, zone: &Zone) -> Result<Vec<Range<Timestamp>>, ApiError> {
    let text = params
        .window
        .text()
        .ok_or_else(|| ApiError::bad_request(format!("`window` is missing; give {WINDOW_FORMS}")))?;
    let window = parse_window(text.trim(), now, zone)
        .ok_or_else(|| ApiError::bad_request(format!("`window`: expected {WINDOW_FORMS}")))?;

    let start = boundary(window.start, zone);
    let starts_at_midnight = start == Timestamp::start_of_day(zone.date_at(start), zone);
    let requested_step = match params.step.value() {
        // From a midnight, `1d` means calendar days, which are not always 24 hours long.
        Some(Step::Every(DAY_MS)) if starts_at_midnight => Step::Day,
        step => step.unwrap_or(Step::Whole),
    };

    let accumulation = accumulation_step(&params.accumulate_by).or(accumulation_step(&params.accumulate));
    accumulation.unwrap_or(requested_step).divide(window, zone).map_err(ApiError::bad_request)
}

fn accumulation_step(param: &Param<Accumulation>) -> Option<Step> {
    match param.value()? {
        Accumulation::By(step) => Some(step),
        Accumulation::Off => None,
    }
}

fn parse_window(text: &str, now: Timestamp, zone: &Zone) -> Option<Range<Timestamp>> {
    let today = zone.date_at(now);
    let sunday = today - Days::new(today.weekday().num_days_from_sunday().into());
    let month = Month::containing(now, zone);

    let mut window = match text {
        "today" => whole_days(today..today.succ_opt()?, zone),
        "yesterday" => whole_days(today.pred_opt()?..today, zone),
        "week" => Timestamp::start_of_day(sunday, zone)..now,
        "lastweek" => whole_days(sunday - Days::new(7)..sunday, zone),
        "month" => month.range(zone).start..now,
        "lastmonth" => month.previous().range(zone),
        _ => parse_custom_window(text, now, zone)?,
    };

    // A script that asks for usage until now expects the quarter of an hour that is under way.
    if window.end > now.floor(QUARTER_MS) {
        window.end = window.end.ceil(QUARTER_MS);
    }
    Some(window)
}

/// Parses `START,END`, `LENGTH offset LENGTH`, or a length that reaches up to the present.
fn parse_custom_window(text: &str, now: Timestamp, zone: &Zone) -> Option<Range<Timestamp>> {
    if let Some((start, end)) = text.split_once(',') {
        return Some(parse_time(start.trim(), zone)?..parse_time(end.trim(), zone)?);
    }
    if let Some((length, offset)) = text.split_once(" offset ") {
        let end = now + -Length::parse(offset)?.total_ms;
        return Some(end + -Length::parse(length)?.total_ms..end);
    }

    // As in OpenCost, a length includes the whole of the day or the hour that is under way.
    let Length { total_ms, unit_ms } = Length::parse(text)?;
    if unit_ms >= DAY_MS {
        let tomorrow = zone.date_at(now).succ_opt()?;
        let days = Days::new((total_ms / DAY_MS) as u64);
        Some(whole_days(tomorrow - days..tomorrow, zone))
    } else {
        let end = (now + 1).ceil(unit_ms.max(QUARTER_MS));
        Some(end + -total_ms..end)
    }
}

fn whole_days(days: Range<NaiveDate>, zone: &Zone) -> Range<Timestamp> {
    Timestamp::start_of_day(days.start, zone)..Timestamp::start_of_day(days.end, zone)
}

/// Parses Unix seconds, a date or a time.
fn parse_time(text: &str, zone: &Zone) -> Option<Timestamp> {
    if let Ok(seconds) = text.parse::<u32>() {
        return Some(Timestamp(i64::from(seconds) * 1_000));
    }
    // The `+` of an offset arrives as a space unless the client has escaped it.
    text.replace(' ', "+").parse::<Moment>().ok()?.in_zone(zone).ok()
}

/// A length such as `7d`. Its unit matters too, because the window ends on a multiple of it.
struct Length {
    total_ms: i64,
    unit_ms: i64,
}

impl Length {
    fn parse(text: &str) -> Option<Length> {
        let units = [('s', 1_000), ('m', 60_000), ('h', HOUR_MS), ('d', DAY_MS), ('w', 7 * DAY_MS)];
        let (count, unit_ms) =
            units.into_iter().find_map(|(suffix, unit_ms)| Some((text.strip_suffix(suffix)?, unit_ms)))?;
        let total_ms = i64::from(count.parse::<u32>().ok()?) * unit_ms;
        (total_ms < MAX_LENGTH_MS).then_some(Length { total_ms, unit_ms })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_read_as_opencost_reads_them() {
        let zone = &gpuledger_model::config::Config::default().timezone;
        let at = |text: &str| parse_time(&format!("2026-{text}:00Z"), zone).unwrap();
        // This is a Wednesday.
        let now = at("03-11T10:20");
        for (text, start, end) in [
            ("today", "03-11T00:00", "03-12T00:00"),
            ("yesterday", "03-10T00:00", "03-11T00:00"),
            ("week", "03-08T00:00", "03-11T10:30"),
            ("lastweek", "03-01T00:00", "03-08T00:00"),
            ("month", "03-01T00:00", "03-11T10:30"),
            ("lastmonth", "02-01T00:00", "03-01T00:00"),
            ("30m", "03-11T10:00", "03-11T10:30"),
            ("2h", "03-11T09:00", "03-11T11:00"),
            ("7d", "03-05T00:00", "03-12T00:00"),
            ("1h offset 1d", "03-10T09:20", "03-10T10:20"),
            ("1772323200,1772326800", "03-01T00:00", "03-01T01:00"),
            ("2026-03-01T02:00:00 02:00,2026-03-02T00:00:00Z", "03-01T00:00", "03-02T00:00"),
        ] {
            assert_eq!(parse_window(text, now, zone), Some(at(start)..at(end)), "{text}");
        }
        for text in ["soon", "7", "-1d", "4294967295w", "1,", "1h offset"] {
            assert_eq!(parse_window(text, now, zone), None, "{text}");
        }
    }
}
