//! Dates and times. One that could mean two instants is an error unless an option settles it.

use chrono::{LocalResult, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use gpuledger_model::time::Timestamp;
use gpuledger_model::time::zone::Zone;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RepeatedHour {
    Earlier,
    Later,
}

const NOT_A_TIME: &str = "is not a time; write ISO 8601, such as 2026-01-31T14:00:00Z, or seconds since 1970";
const NO_SUCH_DATE: &str = "is a date that does not exist";

pub(super) struct TimeReader<'a> {
    options: &'a Options,
    /// The order that earlier dates such as 31/01/2026 have shown.
    shown_order: Option<DateOrder>,
    pub repeated_hour: Option<RepeatedHour>,
    pub used_zone: bool,
    pub assumed_day_first: bool,
}

/// No epoch time of this century has 8, 12 or 14 digits and begins with 20, but 20260131 does.
pub(super) fn is_compact(text: &str) -> bool {
    matches!(text.len(), 8 | 12 | 14) && text.starts_with("20") && text.parse::<u64>().is_ok()
}

/// Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a plausible year.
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
            shown_order: None,
            repeated_hour: options.repeated_hour,
            used_zone: false,
            assumed_day_first: false,
        }
    }

    pub fn read(&mut self, text: &str) -> Result<Timestamp, String> {
        let (date, rest) = split(text);
        let date = self.date(date)?;
        let (since_midnight, zone) = clock(rest).ok_or(NOT_A_TIME)?;
        let time = if rest.is_empty() {
            self.used_zone = true;
            Timestamp::start_of_day(date, &self.options.zone)
        } else {
            self.place(date.and_time(NaiveTime::MIN) + since_midnight, zone)?
        };
        if Timestamp::PLAUSIBLE.contains(&time) {
            Ok(time)
        } else {
            Err("is not between the years 2000 and 2099".into())
        }
    }

    fn date(&mut self, text: &str) -> Result<NaiveDate, String> {
        let mut pieces =
            text.split(['-', '/', '.']).map(str::trim).map(|piece| Some((piece.parse::<u32>().ok()?, piece.len())));
        let numbers = [pieces.next(), pieces.next(), pieces.next(), pieces.next()];
        let (year, month, day) = match numbers {
            [Some(Some((year, 4))), Some(Some((month, _))), Some(Some((day, _))), None] => (year, month, day),
            [Some(Some((first, ..=2))), Some(Some((second, _))), Some(Some((year, digits @ (2 | 4)))), None] => {
                let year = if digits == 2 { 2000 + year } else { year };
                match self.order(first, second, digits == 4, text.contains('.'))? {
                    DateOrder::Dmy => (year, second, first),
                    DateOrder::Mdy => (year, first, second),
                }
            }
            _ => return named_date(text).ok_or_else(|| NOT_A_TIME.to_owned()),
        };
        NaiveDate::from_ymd_opt(year as i32, month, day).ok_or_else(|| NO_SUCH_DATE.to_owned())
    }

    fn order(&mut self, first: u32, second: u32, full_year: bool, dotted: bool) -> Result<DateOrder, String> {
        const FIX: &str = "pass --date-order dmy or mdy, or write YYYY-MM-DD";
        if let Some(order) = self.options.date_order {
            return Ok(order);
        }
        let order = match (first, second) {
            _ if !full_year => return Err(format!("is ambiguous, as its year has two digits; {FIX}")),
            _ if first == second => return Ok(DateOrder::Dmy),
            (13.., _) => DateOrder::Dmy,
            (_, 13..) => DateOrder::Mdy,
            // Wherever dates are written with dots, the day comes first.
            _ if dotted => {
                self.assumed_day_first = true;
                DateOrder::Dmy
            }
            _ => return Err(format!("is ambiguous, as either number could be the month; {FIX}")),
        };
        if *self.shown_order.get_or_insert(order) != order {
            return Err("has its day and month the other way round from an earlier row".to_owned());
        }
        Ok(order)
    }

    fn place(&mut self, local: NaiveDateTime, zone: &str) -> Result<Timestamp, String> {
        let named: Option<Zone>;
        let zone = if zone.is_empty() {
            self.used_zone = true;
            &self.options.zone
        } else if let Some(offset) = offset(zone) {
            return Ok(Timestamp((local - offset).and_utc().timestamp_millis()));
        } else {
            // An abbreviation such as IST or CST names several zones.
            named = zone.trim_matches(['[', ']']).parse().ok().filter(|_| zone.contains('/'));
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

/// The date, and what follows it.
fn split(text: &str) -> (&str, &str) {
    let bytes = text.as_bytes();
    let between_digits = |w: &[u8]| w[0].is_ascii_digit() && w[1].eq_ignore_ascii_case(&b'T') && w[2].is_ascii_digit();
    if let Some(at) = bytes.windows(3).position(between_digits) {
        return (&text[..=at], &text[at + 2..]);
    }
    if bytes.len() > 8 && bytes.iter().all(u8::is_ascii_digit) {
        return text.split_at(8);
    }
    let Some(colon) = text.find(':') else { return (text, "") };
    let (date, rest) = text.split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    (date.trim_end_matches(|c: char| c.is_whitespace() || c == ',' || c == '_'), rest)
}

/// ISO 8601's other forms, and dates that name their month.
fn named_date(text: &str) -> Option<NaiveDate> {
    const FORMATS: [&str; 9] = [
        "%Y%m%d",
        "%G-W%V-%u",
        "%d %B %Y",
        "%d-%B-%Y",
        "%d/%B/%Y",
        "%B %d %Y",
        "%Y-%B-%d",
        "%A %d %B %Y",
        "%A %B %d %Y",
    ];
    let text = text.replace(',', "");
    // Chrono takes "26" for a year, and "2026011" for a date.
    let whole = text.len() == 8 || text.contains(char::is_alphabetic);
    let plausible = |date: &NaiveDate| (1000..10_000).contains(&chrono::Datelike::year(date));
    FORMATS.iter().filter_map(|format| NaiveDate::parse_from_str(&text, format).ok()).find(plausible).filter(|_| whole)
}

/// The time since midnight, and the zone that follows it.
fn clock(text: &str) -> Option<(TimeDelta, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !matches!(c, ':' | '.' | ',')).unwrap_or(text.len());
    let (digits, mut rest) = (&text[..end], text[end..].trim_start());
    let (digits, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, ""));
    let fields = pairs(digits)?;
    if fields.len() > 3 || (!fraction.is_empty() && fields.len() < 3) || !fraction.bytes().all(|b| b.is_ascii_digit()) {
        return None;
    }
    let [mut hours, minutes, seconds] = std::array::from_fn(|index| fields.get(index).copied().unwrap_or(0));
    let millis = fraction.bytes().chain([b'0'; 3]).take(3).fold(0, |sum, digit| 10 * sum + i64::from(digit - b'0'));

    let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    if let Some(half) = ["am", "pm"].iter().position(|half| word.eq_ignore_ascii_case(half)) {
        hours = Some(hours).filter(|hours| (1..=12).contains(hours))? % 12 + 12 * half as i64;
        rest = after.trim_start();
    }
    let since_midnight = TimeDelta::milliseconds(((hours * 60 + minutes) * 60 + seconds) * 1_000 + millis);
    (minutes < 60 && seconds <= 60 && since_midnight <= TimeDelta::days(1)).then_some((since_midnight, rest))
}

/// The numbers of `14:30:00`, `9:05` or `143000`.
fn pairs(digits: &str) -> Option<Vec<i64>> {
    let number = |text: &str| text.parse::<u8>().ok().map(i64::from);
    if digits.contains(':') || digits.len() == 1 {
        return digits.split(':').map(number).collect();
    }
    (0..digits.len()).step_by(2).map(|at| number(digits.get(at..at + 2)?)).collect()
}

/// `Z`, `UTC`, `+01:00`, `-0800` or `GMT +1`. A zone's name may follow the digits, and adds nothing.
fn offset(text: &str) -> Option<TimeDelta> {
    let text = text.split('[').next()?.to_ascii_uppercase().replace('−', "-");
    let signed = ["UTC", "GMT", "Z"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(&text).trim();
    if signed.is_empty() {
        return (!text.is_empty()).then(TimeDelta::zero);
    }
    let (signed, name) = signed.split_once(' ').unwrap_or((signed, ""));
    if !name.is_empty() && !name.starts_with(|c: char| c.is_alphabetic() || c == '(') {
        return None;
    }
    let (sign, digits) =
        signed.strip_prefix('+').map(|rest| (1, rest)).or_else(|| Some((-1, signed.strip_prefix('-')?)))?;
    match pairs(digits)?[..] {
        [hours @ ..=14] => Some(TimeDelta::hours(sign * hours)),
        [hours @ ..=14, minutes @ ..60] => Some(TimeDelta::minutes(sign * (60 * hours + minutes))),
        _ => None,
    }
}
