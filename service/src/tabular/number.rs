//! Reads numbers with a decimal point or a decimal comma, and with or without grouped thousands.

use std::borrow::Cow;

use rust_decimal::Decimal;

/// The character between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// The reason why a text gives no number.
#[derive(Debug, PartialEq, Eq)]
pub enum NumberError {
    NotANumber,
    /// The text is like `1,234`, which is either over a thousand or a little over one.
    Ambiguous,
}

impl DecimalMark {
    /// Reads `text` with this decimal mark. The other mark, a space or an apostrophe may group the thousands.
    fn read(self, text: &str) -> Option<Decimal> {
        let (decimal, thousands) = match self {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
        };
        let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
        let is_grouping =
            |character: char| character == thousands || character.is_whitespace() || matches!(character, '\'' | '’');
        let mut whole = Cow::Borrowed(whole);
        if whole.contains(is_grouping) {
            let groups: Vec<&str> = whole.split(is_grouping).collect();
            let first = groups[0].trim_start_matches(['-', '+']);
            let is_first_valid = (1..=3).contains(&first.len()) && !first.starts_with('0');
            if !is_first_valid || groups[1..].iter().any(|group| group.len() != 3) {
                return None;
            }
            whole = groups.concat().into();
        }
        let plain = if fraction.is_empty() { whole } else { format!("{whole}.{fraction}").into() };
        if plain.contains(['e', 'E']) { Decimal::from_scientific(&plain).ok() } else { plain.parse().ok() }
    }

    /// Returns the mark that `text` must have been written with, if only one makes sense of it.
    pub fn proven_by(text: &str) -> Option<DecimalMark> {
        match (DecimalMark::Point.read(text), DecimalMark::Comma.read(text)) {
            (Some(_), None) => Some(DecimalMark::Point),
            (None, Some(_)) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

/// Reads a number. `choose_mark` is called only if both marks make sense of the text, and give different numbers.
#[inline]
pub fn parse(text: &str, choose_mark: impl FnOnce() -> Option<DecimalMark>) -> Result<Decimal, NumberError> {
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(whole.into());
    }
    let text = if text.starts_with('−') { Cow::Owned(text.replacen('−', "-", 1)) } else { Cow::Borrowed(text) };
    if text.contains('_') {
        return Err(NumberError::NotANumber);
    }
    match (DecimalMark::Point.read(&text), DecimalMark::Comma.read(&text)) {
        (Some(point), Some(comma)) if point != comma => match choose_mark() {
            Some(DecimalMark::Point) => Ok(point),
            Some(DecimalMark::Comma) => Ok(comma),
            None => Err(NumberError::Ambiguous),
        },
        (point, comma) => point.or(comma).ok_or(NumberError::NotANumber),
    }
}
