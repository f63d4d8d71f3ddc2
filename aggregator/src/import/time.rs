//! Reads dates and times. A text that could mean two instants is an error, unless an option settles it.

use chrono::{LocalResult, NaiveDateTime, NaiveTime, TimeDelta};
use gpuledger_model::time::Timestamp;
use gpuledger_model::time::zone::Zone;
use gpuledger_service::tabular::date::{DateReader, split_date};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::Options;

/// Which instant is meant by a local time that occurs twice as the clocks go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RepeatedHour {
    Earlier,
    Later,
}

/// When a job held its GPUs.
pub(super) struct Times {
    pub start: Timestamp,
    pub end: Timestamp,
    /// Whether the job had not ended, so that `end` is the time of the export.
    pub running: bool,
}

const NOT_A_TIME: &str = "is not a time; write ISO 8601, such as 2026-01-31T14:00:00Z, or seconds since 1970";
const ORDER_ADVICE: &str = "pass --date-order dmy or mdy, or write YYYY-MM-DD";

/// Reads the times of one file, and remembers what they have shown and what was assumed about them.
pub(super) struct TimeReader<'a> {
    options: &'a Options,
    pub dates: DateReader,
    pub repeated_hour: Option<RepeatedHour>,
    /// Whether any time named no zone, and so was read in that of the options.
    pub used_zone: bool,
}

/// Returns whether the digits are a date such as 20260131, with or without a time. No epoch time of this century has 8,
/// 12 or 14 digits and begins with 20.
pub(super) fn is_compact(text: &str) -> bool {
    matches!(text.len(), 8 | 12 | 14) && text.starts_with("20") && text.parse::<u64>().is_ok()
}

/// Reads a time since 1970 in seconds, milliseconds, microseconds or nanoseconds. Only one of those units gives a
/// plausible year.
pub(super) fn from_epoch(number: Decimal) -> Result<Timestamp, String> {
    let as_unit = |ms_per_unit: Decimal| number.checked_mul(ms_per_unit)?.round().to_i64().map(Timestamp);
    let units = [Decimal::ONE_THOUSAND, Decimal::ONE, Decimal::new(1, 3), Decimal::new(1, 6)];
    units.into_iter().filter_map(as_unit).find(|time| Timestamp::PLAUSIBLE.contains(time)).ok_or_else(|| {
        "is no epoch time between the years 2000 and 2099; if it is a spreadsheet's day number, format the \
         column as YYYY-MM-DD hh:mm:ss"
            .to_owned()
    })
}

impl<'a> TimeReader<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            dates: DateReader::new(options.date_order, NOT_A_TIME, ORDER_ADVICE),
            repeated_hour: options.repeated_hour,
            used_zone: false,
        }
    }

    /// Reads a date, which a time of day and a zone may follow. An error continues a text that quotes `text`.
    pub fn read(&mut self, text: &str) -> Result<Timestamp, String> {
        let (date, rest) = split_date(text);
        let date = self.dates.read(date)?;
        let (since_midnight, zone) = parse_clock(rest).ok_or(NOT_A_TIME)?;
        let time = if rest.is_empty() {
            self.used_zone = true;
            Timestamp::start_of_day(date, &self.options.zone)
        } else {
            self.resolve_local_time(date.and_time(NaiveTime::MIN) + since_midnight, zone)?
        };
        if Timestamp::PLAUSIBLE.contains(&time) {
            Ok(time)
        } else {
            Err("is not between the years 2000 and 2099".into())
        }
    }

    /// Converts a local time to an instant. `zone` is the text after the time, and may be empty.
    fn resolve_local_time(&mut self, local: NaiveDateTime, zone: &str) -> Result<Timestamp, String> {
        let named: Option<Zone>;
        let zone = if zone.is_empty() {
            self.used_zone = true;
            &self.options.zone
        } else if let Some(offset) = parse_offset(zone) {
            return Ok(Timestamp((local - offset).and_utc().timestamp_millis()));
        } else {
            // Only a name with a slash is accepted, because an abbreviation such as IST or CST names several zones.
            named = if zone.contains('/') { zone.trim_matches(['[', ']']).parse().ok() } else { None };
            named
                .as_ref()
                .ok_or_else(|| format!("ends in {zone:?}, which is no offset such as +01:00 and no IANA zone"))?
        };
        let instant = match (zone.instants(local), self.repeated_hour) {
            (LocalResult::Single(instant), _)
            | (LocalResult::Ambiguous(instant, _), Some(RepeatedHour::Earlier))
            | (LocalResult::Ambiguous(_, instant), Some(RepeatedHour::Later)) => instant,
            (LocalResult::Ambiguous(..), None) => {
                return Err(format!(
                    "is ambiguous, as the clocks of {zone} show it twice; give it an offset, or pass \
                     --repeated-hour earlier or later, or the file's own --timezone"
                ));
            }
            (LocalResult::None, _) => {
                return Err(format!("does not exist in {zone}, whose clocks skip it; is another --timezone meant?"));
            }
        };
        Ok(instant)
    }
}

/// Reads a time of day. Returns the time since midnight, and the text of the zone that follows it.
fn parse_clock(text: &str) -> Option<(TimeDelta, &str)> {
    let end = text
        .find(|character: char| !character.is_ascii_digit() && !matches!(character, ':' | '.' | ','))
        .unwrap_or(text.len());
    let (digits, fraction) = text[..end].split_once(['.', ',']).unwrap_or((&text[..end], ""));
    let fields = clock_fields(digits)?;
    let is_fraction_valid =
        fraction.is_empty() || (fields.len() == 3 && fraction.bytes().all(|byte| byte.is_ascii_digit()));
    if fields.len() > 3 || !is_fraction_valid {
        return None;
    }
    let field = |index: usize| fields.get(index).copied().unwrap_or(0);
    let mut hours = field(0);
    let minutes = field(1);
    let seconds = field(2);
    let millis = fraction.bytes().chain([b'0'; 3]).take(3).fold(0, |sum, digit| 10 * sum + i64::from(digit - b'0'));

    let mut rest = text[end..].trim_start();
    let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    let is_pm = word.eq_ignore_ascii_case("pm");
    if is_pm || word.eq_ignore_ascii_case("am") {
        if !(1..=12).contains(&hours) {
            return None;
        }
        hours = hours % 12 + if is_pm { 12 } else { 0 };
        rest = after.trim_start();
    }

    let since_midnight = TimeDelta::milliseconds(((hours * 60 + minutes) * 60 + seconds) * 1_000 + millis);
    (minutes < 60 && seconds <= 60 && since_midnight <= TimeDelta::days(1)).then_some((since_midnight, rest))
}

/// Returns the numbers of `14:30:00`, `9:05` or `143000`.
fn clock_fields(digits: &str) -> Option<Vec<i64>> {
    let number = |text: &str| text.parse::<u8>().ok().map(i64::from);
    if digits.contains(':') || digits.len() == 1 {
        return digits.split(':').map(number).collect();
    }
    (0..digits.len()).step_by(2).map(|start| number(digits.get(start..start + 2)?)).collect()
}

/// Reads `Z`, `UTC`, `+01:00`, `-0800` or `GMT +1`. A zone's name may follow the digits, and is ignored.
fn parse_offset(text: &str) -> Option<TimeDelta> {
    let text = text.split('[').next()?.to_ascii_uppercase().replace('−', "-");
    let signed = ["UTC", "GMT", "Z"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(&text).trim();
    if signed.is_empty() {
        return (!text.is_empty()).then(TimeDelta::zero);
    }
    let (signed, name) = signed.split_once(' ').unwrap_or((signed, ""));
    if !name.is_empty() && !name.starts_with(|character: char| character.is_alphabetic() || character == '(') {
        return None;
    }
    let (sign, digits) = match signed.strip_prefix('+') {
        Some(digits) => (1, digits),
        None => (-1, signed.strip_prefix('-')?),
    };
    match clock_fields(digits)?[..] {
        [hours @ ..=14] => Some(TimeDelta::hours(sign * hours)),
        [hours @ ..=14, minutes @ ..60] => Some(TimeDelta::minutes(sign * (60 * hours + minutes))),
        _ => None,
    }
}
