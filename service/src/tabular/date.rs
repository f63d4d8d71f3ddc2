//! Reads dates as they are written around the world. A text that could mean two days is an error.

use chrono::NaiveDate;

const NO_SUCH_DATE: &str = "is a date that does not exist";

/// The order of the numbers in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// The day comes first, then the month and the year
    Dmy,
    /// The month comes first, then the day and the year
    Mdy,
}

/// Reads the dates of one file, and remembers what they have shown and what was assumed about them.
pub struct DateReader {
    given_order: Option<DateOrder>,
    /// The order that earlier dates such as 31/01/2026 have shown.
    shown_order: Option<DateOrder>,
    not_a_date: &'static str,
    order_advice: &'static str,
    pub assumed_day_first: bool,
}

impl DateReader {
    /// `not_a_date` is the error for a text that is no date, and `order_advice` says what to do about an ambiguous one.
    pub fn new(given_order: Option<DateOrder>, not_a_date: &'static str, order_advice: &'static str) -> Self {
        DateReader { given_order, shown_order: None, not_a_date, order_advice, assumed_day_first: false }
    }

    /// Reads a date without a time. An error continues a text that quotes `text`.
    #[inline]
    pub fn read(&mut self, text: &str) -> Result<NaiveDate, String> {
        // Each piece is a number with its count of digits. A fourth piece is taken only to see that there is none.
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
            _ => return named_date(text).ok_or_else(|| self.not_a_date.to_owned()),
        };
        NaiveDate::from_ymd_opt(year as i32, month, day).ok_or_else(|| NO_SUCH_DATE.to_owned())
    }

    /// Decides whether a date's `first` or `second` number is its day. All dates of a file must have the same order.
    fn order(&mut self, first: u32, second: u32, full_year: bool, dotted: bool) -> Result<DateOrder, String> {
        let fix = self.order_advice;
        if let Some(order) = self.given_order {
            return Ok(order);
        }
        let order = match (first, second) {
            _ if !full_year => return Err(format!("is ambiguous, as its year has two digits; {fix}")),
            _ if first == second => return Ok(DateOrder::Dmy),
            (13.., _) => DateOrder::Dmy,
            (_, 13..) => DateOrder::Mdy,
            // Wherever dates are written with dots, the day comes first.
            _ if dotted => {
                self.assumed_day_first = true;
                DateOrder::Dmy
            }
            _ => return Err(format!("is ambiguous, as either number could be the month; {fix}")),
        };
        if *self.shown_order.get_or_insert(order) != order {
            return Err("has its day and month the other way round from an earlier row".to_owned());
        }
        Ok(order)
    }
}

/// Splits a text into its date and what follows the date.
#[inline]
pub fn split_date(text: &str) -> (&str, &str) {
    let bytes = text.as_bytes();
    let is_t_between_digits = |window: &[u8]| matches!(window, [b'0'..=b'9', b'T' | b't', b'0'..=b'9']);
    if let Some(last_digit) = bytes.windows(3).position(is_t_between_digits) {
        return (&text[..=last_digit], &text[last_digit + 2..]);
    }
    if bytes.len() > 8 && bytes.iter().all(u8::is_ascii_digit) {
        return text.split_at(8);
    }
    let Some(colon) = text.find(':') else { return (text, "") };
    let (date, rest) =
        text.split_at(text[..colon].trim_end_matches(|character: char| character.is_ascii_digit()).len());
    (date.trim_end_matches(|character: char| character.is_whitespace() || character == ',' || character == '_'), rest)
}

/// Reads ISO 8601's compact dates and week dates, and dates that name their month.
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
    // Chrono would accept "2026011" as a date, and "26" as a year.
    if text.len() != 8 && !text.contains(char::is_alphabetic) {
        return None;
    }
    let has_full_year = |date: &NaiveDate| (1000..10_000).contains(&chrono::Datelike::year(date));
    FORMATS.iter().filter_map(|format| NaiveDate::parse_from_str(&text, format).ok()).find(has_full_year)
}
