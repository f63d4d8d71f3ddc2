//! Writes a workbook's number as its format shows it, where that changes what the number means as a text.

use rust_decimal::Decimal;
use rust_decimal::prelude::FromPrimitive;

/// A part of a number format.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// A digit, or a zero where the number has none.
    Digit,
    Literal(char),
}

/// Returns `number` as a percentage, or with the zeros and the literal text of a format such as `0000` or `"CC"00-00`.
/// Any other format, such as one that groups thousands or rounds, leaves the number as it is.
pub(super) fn shown(number: f64, format: &str) -> String {
    let format = format.split(';').next().unwrap_or_default();
    if is_percentage(format)
        && let Some(percent) = Decimal::from_f64(number * 100.0)
    {
        return format!("{}%", percent.round_dp(10).normalize());
    }
    let plain = number.to_string();
    let formatted = match (plain.split_once('.'), format.split_once('.')) {
        (None, _) => fill(&plain, format),
        (Some((whole, fraction)), Some((whole_format, zeros))) if zeros.bytes().all(|byte| byte == b'0') => {
            fill(whole, whole_format).map(|whole| format!("{whole}.{fraction:0<width$}", width = zeros.len()))
        }
        (Some(_), _) => None,
    };
    formatted.unwrap_or(plain)
}

/// Returns whether a format has a percent sign that is not literal text, and so shows a hundred times the number.
fn is_percentage(format: &str) -> bool {
    let mut unquoted = format.split('"').step_by(2);
    unquoted.any(|part| part.replace("\\%", "").replace("_%", "").contains('%'))
}

/// Puts `digits` in the places that `format` has for them, from the right. The first place takes all that are left.
fn fill(digits: &str, format: &str) -> Option<String> {
    let parts = parse(format)?;
    let first_place = parts.iter().position(|&part| part == Part::Digit)?;
    if digits.starts_with('-') {
        return None;
    }
    let mut digits = digits.chars().rev();
    let mut reversed = Vec::new();
    for (index, part) in parts.into_iter().enumerate().rev() {
        reversed.push(match part {
            Part::Digit => digits.next().unwrap_or('0'),
            Part::Literal(character) => character,
        });
        if index == first_place {
            reversed.extend(digits.by_ref());
        }
    }
    Some(reversed.into_iter().rev().collect())
}

/// Returns `None` for a format that has anything but digits and literal text.
fn parse(format: &str) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    let mut characters = format.trim_start_matches('#').chars();
    while let Some(character) = characters.next() {
        match character {
            '0' => parts.push(Part::Digit),
            '-' | ' ' => parts.push(Part::Literal(character)),
            '\\' => parts.push(Part::Literal(characters.next()?)),
            '"' => parts.extend(characters.by_ref().take_while(|&quoted| quoted != '"').map(Part::Literal)),
            // This leaves a space as wide as the next character.
            '_' => _ = characters.next(),
            // Brackets hold a colour or a locale.
            '[' => _ = characters.find(|&bracketed| bracketed == ']'),
            _ => return None,
        }
    }
    Some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_keeps_its_zeros_and_gains_no_decimals() {
        for (number, format, expected) in [
            (417.0, "0000", "0417"),
            (47110.0, "0000", "47110"),
            (417.0, "0000_);(0000)", "0417"),
            (417.0, r#""CC"00\-000"#, "CC00-417"),
            (417.0, "[$-409]0000", "0417"),
            (4711.0, "General", "4711"),
            (4711.0, "0.0", "4711"),
            (4711.0, "#,##0.00", "4711"),
            (417.1, "0000.00", "0417.10"),
            (417.125, "0.00", "417.125"),
            (0.07, "0%", "7%"),
            (0.125, "0%", "12.5%"),
            (0.15, r"0.0%_);\(0.0%\)", "15%"),
            (15.0, r#"0"%""#, "15%"),
            (15.0, r"0\%", "15%"),
            (-3.0, "000", "-3"),
        ] {
            assert_eq!(shown(number, format), expected, "{number} as {format}");
        }
    }
}
