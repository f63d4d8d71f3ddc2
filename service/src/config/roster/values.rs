//! Reads a roster's cells as names, codes, numbers, dates and addresses. An error continues a quotation of the cell.

use chrono::{Datelike, Days, NaiveDateTime, NaiveTime};
use gpuledger_model::config::{Moment, RosterSettings};
use gpuledger_model::time::Timestamp;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use toml::{Table, Value};

use super::field::Field;
use crate::tabular::cell::{fold, normalise};
use crate::tabular::date::{DateOrder, DateReader, split_date};
use crate::tabular::input::LINE_BREAK;
use crate::tabular::number::{self, DecimalMark, NumberError};

/// These divide any cell that may have several values. A comma does too, where no value can have one.
pub(super) const SEPARATORS: [char; 5] = [';', '|', '\n', '\r', LINE_BREAK];

const NOT_A_DATE: &str = "is not a date; write 2026-01-31, or 2026-01-31T12:00:00Z";
const ORDER_ADVICE: &str = "give the roster date_order = \"dmy\" or \"mdy\", or write YYYY-MM-DD";
const AMBIGUOUS_NUMBER: &str = "is ambiguous; write it with no mark between the thousands, and at most two decimals";

/// A row's `from` or `until`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bound {
    pub at: Timestamp,
    /// The date or the time as the configuration would have it.
    pub text: String,
}

/// A cell of the column of shares.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Share {
    pub number: Decimal,
    /// Whether it is a percentage, and not a weight.
    pub is_percent: bool,
}

/// Reads the values of one roster.
pub(super) struct ValueReader<'a> {
    settings: &'a RosterSettings,
    is_workbook: bool,
    dates: DateReader,
}

impl<'a> ValueReader<'a> {
    pub fn new(settings: &'a RosterSettings, date_order: Option<DateOrder>, is_workbook: bool) -> Self {
        ValueReader { settings, is_workbook, dates: DateReader::new(date_order, NOT_A_DATE, ORDER_ADVICE) }
    }

    /// Reads the value of one of a tenant's keys. A cost centre with shares is a table.
    pub fn value(&self, field: Field, cell: &str, header: &str) -> Result<Value, String> {
        Ok(match field {
            Field::CostCentre => match shares(cell)? {
                Some(shares) => shares.into(),
                None => self.code(cell)?.into(),
            },
            Field::Account => self.code(cell)?.into(),
            Field::Discount => {
                let percent = decimal(cell.trim_end_matches('%'))?;
                let has_sign_in_header = header.contains('%') || fold(header).contains("percent");
                // An export may write 15% as 0.15 even below such a header.
                let is_percent = cell.contains('%') || (has_sign_in_header && percent >= Decimal::ONE);
                if !is_percent && !percent.is_zero() {
                    return Err("could be a fraction or a percentage; write it as in 15%".to_owned());
                }
                format!("{percent}%").into()
            }
            Field::Budget => self.amount(cell)?.to_string().into(),
            Field::GpuQuota => quota(cell)?.into(),
            Field::FairShare => cell.parse::<i64>().map_err(|_| "is not a whole number")?.into(),
            Field::Priority | Field::Guarantee => name(cell)?.to_lowercase().replace([' ', '_'], "-").into(),
            _ => name(cell)?.into(),
        })
    }

    /// Reads a cost centre or an account, which is text even if it has only digits.
    fn code(&self, cell: &str) -> Result<String, String> {
        // Exports write ="0417" or '0417, so that a spreadsheet keeps the zero.
        let as_formula = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
        let code = as_formula.or(cell.strip_prefix('\'').filter(|rest| !rest.contains('\''))).unwrap_or(cell);
        let is_rounded = code.split_once("E+").is_some_and(|(digits, _)| decimal(digits).is_ok());
        if is_rounded || (self.is_workbook && code.parse::<NaiveDateTime>().is_ok()) {
            return Err(
                "is what a spreadsheet made of a code; format the column as text, and fill it in again".to_owned()
            );
        }
        let is_single_code = |part: &str| part.contains(char::is_numeric) && !part.trim().contains(' ');
        let is_list = code.contains(SEPARATORS) || (code.contains(',') && code.split(',').all(is_single_code));
        let has_shares = code.contains(['%', '=']) || (code.contains('/') && code.matches(':').count() > 1);
        if is_list || has_shares {
            return Err(
                "has several codes; give one, or a share for each cost centre, as in 4711=60; 4712=40".to_owned()
            );
        }
        name(code)
    }

    /// Reads a number that may have the currency's code or sign.
    fn amount(&self, cell: &str) -> Result<Decimal, String> {
        let currency = self.settings.currency;
        let sign = match currency.code() {
            "EUR" => "€",
            "GBP" => "£",
            "JPY" | "CNY" => "¥",
            _ => "$",
        };
        let digits = cell.replace(currency.code(), "").replace(sign, "");
        // The three digits of 20,000 cannot be cents, nor those of 20.000 euros. But a database's 500.000 dollars, or a
        // workbook's 1.125, may be a number with decimals.
        let mark = || match digits.contains(',') {
            _ if currency.decimals() >= 3 => None,
            true => Some(DecimalMark::Point),
            false => (currency.code() == "EUR" && !self.is_workbook).then_some(DecimalMark::Comma),
        };
        match number::parse(digits.trim(), mark) {
            Ok(amount) => Ok(amount.normalize()),
            Err(NumberError::Ambiguous) => Err(AMBIGUOUS_NUMBER.to_owned()),
            Err(NumberError::NotANumber) => Err(format!("is not a number, or not a sum of {}", currency.code())),
        }
    }

    /// Reads a `from`, an `until` or a last day, of which it returns the end. It returns `None` for a date such as
    /// 9999-12-31 or 1900-01-01, which exports write for a period that is open.
    pub fn bound(&mut self, cell: &str, field: Field) -> Result<Option<Bound>, String> {
        let (date, clock) = split_date(cell);
        let mut date = self.dates.read(date)?;
        let is_open = if field == Field::From { date.year() < 2000 } else { date.year() >= 2099 };
        if is_open {
            return Ok(None);
        }
        let is_midnight =
            clock.is_empty() || clock.eq_ignore_ascii_case("12:00:00 AM") || clock.parse() == Ok(NaiveTime::MIN);
        if field == Field::LastDay {
            if !is_midnight && !clock.starts_with("23:59") {
                return Err("has a time of day; give that as `until`".to_owned());
            }
            date = date + Days::new(1);
        }
        let text = if is_midnight || field == Field::LastDay { date.to_string() } else { format!("{date}T{clock}") };
        let moment: Moment = text.parse().map_err(|_| NOT_A_DATE)?;
        let at = moment.in_zone(&self.settings.timezone).map_err(|cause| format!("is no certain time: {cause}"))?;
        Ok(Some(Bound { at, text }))
    }
}

/// Reads a name, in which a line break is only a wrapped line.
pub(super) fn name(cell: &str) -> Result<String, String> {
    let lines: Vec<&str> =
        cell.split(['\n', '\r', LINE_BREAK]).map(str::trim).filter(|line| !line.is_empty()).collect();
    let name = normalise(&lines.join(" ")).into_owned();
    if name.contains(char::is_control) { Err("has a control character".to_owned()) } else { Ok(name) }
}

/// Reads a number that is too small to have a mark between its thousands.
fn decimal(text: &str) -> Result<Decimal, String> {
    let mark = || Some(if text.contains(',') { DecimalMark::Comma } else { DecimalMark::Point });
    number::parse(text.trim(), mark).map(|number| number.normalize()).map_err(|_| "is not a number".to_owned())
}

/// Reads a number of GPUs.
fn quota(cell: &str) -> Result<f64, &'static str> {
    match number::parse(cell, || None) {
        Ok(gpus) => gpus.to_f64().ok_or("is too large"),
        Err(NumberError::Ambiguous) => Err(AMBIGUOUS_NUMBER),
        Err(NumberError::NotANumber) => Err("is not a number"),
    }
}

pub(super) fn share(cell: &str) -> Result<Share, String> {
    Ok(Share { number: decimal(cell.trim_end_matches('%'))?, is_percent: cell.contains('%') })
}

/// Writes a cost centre's weight as the configuration has it.
pub(super) fn weight_value(weight: Decimal) -> Option<Value> {
    if weight.is_integer() { weight.to_i64().map(Value::from) } else { weight.to_f64().map(Value::from) }
}

/// Reads `4711=60; 4712=40` or `4711 (60%), 4712 (40%)`. It returns `None` for a cell of any other form.
fn shares(cell: &str) -> Result<Option<Table>, String> {
    let items: Vec<&str> =
        if cell.contains(SEPARATORS) { cell.split(SEPARATORS).collect() } else { cell.split(',').collect() };
    let items: Vec<&str> = items.into_iter().map(str::trim).filter(|item| !item.is_empty()).collect();
    let mut shares = Table::new();
    let mut percent = Decimal::ZERO;
    for item in &items {
        let marks: &[char] = if item.contains('%') { &['=', ':', '('] } else { &['=', ':'] };
        let Some((code, weight)) = item.rsplit_once(marks) else { return Ok(None) };
        let Ok(weight) = decimal(weight.trim_end_matches([')', '%', ' '])) else { return Ok(None) };
        percent = percent.saturating_add(weight);
        if shares.insert(name(code)?, weight_value(weight).ok_or("has a share that is too large")?).is_some() {
            return Err(format!("names {:?} twice", code.trim()));
        }
    }
    // One code may well have a colon in it.
    if items.len() < 2 && !cell.contains('%') {
        return Ok(None);
    }
    if cell.contains('%') && percent != Decimal::ONE_HUNDRED {
        return Err(format!("has shares that add up to {percent}%, not 100%"));
    }
    Ok(Some(shares))
}

/// Reads a list of mail addresses, each bare or in the form `Name <address>`.
pub(super) fn addresses(cell: &str) -> Result<Vec<String>, String> {
    let mut addresses = Vec::new();
    for group in cell.split(SEPARATORS) {
        let pieces: Vec<&str> = group.split(',').collect();
        for (index, piece) in pieces.iter().enumerate() {
            // A name may have a comma, as in "Vision, Lead <address>".
            if !piece.contains('@') && pieces.get(index + 1).is_some_and(|next| next.contains('<')) {
                continue;
            }
            let mut words = Vec::new();
            let mut rest = *piece;
            while let Some((_, after)) = rest.split_once('<') {
                let (address, after) = after.split_once('>').ok_or("has a < that is not closed")?;
                words.push(address.trim());
                rest = after;
            }
            words.extend(rest.split_whitespace());
            for word in words {
                if !word.contains('@') {
                    return Err(format!(
                        "has {word:?}, which is no mail address; correct it, or have the roster `ignore` the column"
                    ));
                }
                addresses.push(word.trim_start_matches("mailto:").to_owned());
            }
        }
    }
    Ok(addresses)
}
