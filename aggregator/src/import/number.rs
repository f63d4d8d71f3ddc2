//! Numbers with a decimal point or a decimal comma, and with or without grouped thousands.

use std::borrow::Cow;

use rust_decimal::Decimal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NumberError {
    NotANumber,
    /// Such as `1,234`, which is either a thousand and more or a little over one.
    Ambiguous,
}

impl DecimalMark {
    /// The decimal mark, and the other one, which groups thousands.
    fn marks(self) -> (char, char) {
        match self {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
        }
    }

    fn read(self, text: &str) -> Option<Decimal> {
        let (decimal, thousands) = self.marks();
        let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
        let grouping = |c: char| c == thousands || c.is_whitespace() || matches!(c, '\'' | '’');
        let mut whole = Cow::Borrowed(whole);
        if whole.contains(grouping) {
            let groups: Vec<&str> = whole.split(grouping).collect();
            let first = groups[0].trim_start_matches(['-', '+']);
            if !(1..=3).contains(&first.len())
                || first.starts_with('0')
                || groups[1..].iter().any(|group| group.len() != 3)
            {
                return None;
            }
            whole = groups.concat().into();
        }
        let plain = if fraction.is_empty() { whole } else { format!("{whole}.{fraction}").into() };
        if plain.contains(['e', 'E']) { Decimal::from_scientific(&plain).ok() } else { plain.parse().ok() }
    }

    /// The mark that `text` must have been written with, if only one makes sense of it.
    pub(super) fn proven_by(text: &str) -> Option<DecimalMark> {
        match (DecimalMark::Point.read(text), DecimalMark::Comma.read(text)) {
            (Some(_), None) => Some(DecimalMark::Point),
            (None, Some(_)) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

/// `settle` is asked only about a number that both marks make sense of, and differently.
pub(super) fn parse(text: &str, settle: impl FnOnce() -> Option<DecimalMark>) -> Result<Decimal, NumberError> {
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(whole.into());
    }
    let text = if text.starts_with('−') { Cow::Owned(text.replacen('−', "-", 1)) } else { Cow::Borrowed(text) };
    if text.contains('_') {
        return Err(NumberError::NotANumber);
    }
    match (DecimalMark::Point.read(&text), DecimalMark::Comma.read(&text)) {
        (Some(point), Some(comma)) if point != comma => match settle() {
            Some(DecimalMark::Point) => Ok(point),
            Some(DecimalMark::Comma) => Ok(comma),
            None => Err(NumberError::Ambiguous),
        },
        (point, comma) => point.or(comma).ok_or(NumberError::NotANumber),
    }
}
