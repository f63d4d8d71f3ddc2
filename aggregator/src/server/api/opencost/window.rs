//! OpenCost's `window`, `step` and `accumulate`. Days are those of the configured zone.

use std::ops::Range;

use chrono::{Datelike, Days, NaiveDate};
use gpuledger_model::config::Moment;
use gpuledger_model::time::zone::Zone;
use gpuledger_model::time::{DAY_MS, HOUR_MS, Month, QUARTER_MS, Timestamp};
use gpuledger_service::http::Refusal;

use crate::ledger::usage::{Step, boundary};
use crate::server::api::call::Call;

const WINDOWS: &str = "today, yesterday, week, lastweek, month, lastmonth, a length such as 7d, or START,END";

/// Its milliseconds, and those of its unit.
fn length(text: &str) -> Option<(i64, i64)> {
    let units = [('s', 1_000), ('m', 60_000), ('h', HOUR_MS), ('d', DAY_MS), ('w', 7 * DAY_MS)];
    let (count, unit) = units.into_iter().find_map(|(sign, ms)| Some((text.strip_suffix(sign)?, ms)))?;
    Some((i64::from(count.parse::<u32>().ok()?) * unit, unit)).filter(|own| own.0 < 36_500 * DAY_MS)
}

fn instant(text: &str, zone: &Zone) -> Option<Timestamp> {
    let seconds = text.parse::<u32>().ok().map(|own| Timestamp(i64::from(own) * 1_000));
    seconds.or_else(|| text.replace(' ', "+").parse::<Moment>().ok()?.in_zone(zone).ok())
}

fn parse(text: &str, now: Timestamp, zone: &Zone) -> Option<Range<Timestamp>> {
    let (today, month) = (zone.date_at(now), Month::of(now, zone));
    let tomorrow = today.succ_opt()?;
    let sunday = today - Days::new(today.weekday().num_days_from_sunday().into());
    let days =
        |from: NaiveDate, until: NaiveDate| Timestamp::start_of_day(from, zone)..Timestamp::start_of_day(until, zone);
    let own = match text {
        "today" => days(today, tomorrow),
        "yesterday" => days(today.pred_opt()?, today),
        "week" => Timestamp::start_of_day(sunday, zone)..now,
        "lastweek" => days(sunday - Days::new(7), sunday),
        "month" => month.range(zone).start..now,
        "lastmonth" => month.previous().range(zone),
        _ => match (text.split_once(','), text.split_once(" offset ")) {
            (Some((start, end)), _) => instant(start.trim(), zone)?..instant(end.trim(), zone)?,
            (_, Some((own, offset))) => {
                let end = now + -length(offset)?.0;
                end + -length(own)?.0..end
            }
            _ => match length(text)? {
                (ms, unit) if unit >= DAY_MS => days(tomorrow - Days::new((ms / DAY_MS) as u64), tomorrow),
                (ms, unit) => {
                    let end = (now + 1).ceil(unit.max(QUARTER_MS));
                    end + -ms..end
                }
            },
        },
    };
    // A script that asks for usage until now expects the quarter of an hour that is under way.
    Some(own.start..if own.end > now.floor(QUARTER_MS) { own.end.ceil(QUARTER_MS) } else { own.end })
}

pub(super) fn steps(call: &Call) -> Result<Vec<Range<Timestamp>>, Refusal> {
    let zone = &call.config().timezone;
    let window = call.read("window", WINDOWS, |own| parse(own.trim(), call.now, zone))?;
    let window = window.ok_or_else(|| Refusal::bad(format!("`window` is missing; give {WINDOWS}")))?;
    let start = boundary(window.start, zone);
    let from_midnight = start == Timestamp::start_of_day(zone.date_at(start), zone);
    let step = call.read("step", "a multiple of 15m, such as 1h or 1d", |own| match own.parse().ok()? {
        Step::Every(DAY_MS) if from_midnight => Some(Step::Day),
        own => Some(own),
    })?;
    let accumulate = |own: &str| match own.to_lowercase().as_str() {
        "true" | "t" | "1" | "all" => Some(Some(Step::Whole)),
        "false" | "f" | "0" | "none" => Some(None),
        "week" => Some(Some(Step::Week)),
        own => own.parse().ok().map(Some),
    };
    let read = |name| call.read(name, "true, false, hour, day, week or month", accumulate).map(Option::flatten);
    let step = read("accumulateBy")?.or(read("accumulate")?).or(step).unwrap_or(Step::Whole);
    step.divide(window, zone).map_err(Refusal::bad)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_read_as_opencost_reads_them() {
        let zone = &gpuledger_model::config::Config::default().timezone;
        let at = |text: &str| instant(&format!("2026-{text}:00Z"), zone).unwrap();
        // A Wednesday.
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
            assert_eq!(parse(text, now, zone), Some(at(start)..at(end)), "{text}");
        }
        for text in ["soon", "7", "-1d", "4294967295w", "1,", "1h offset"] {
            assert_eq!(parse(text, now, zone), None, "{text}");
        }
    }
}
