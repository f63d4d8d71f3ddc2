//! Cleans and compares the text of cells.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// This text replaces a formula that no spreadsheet has calculated, as in a workbook that a script wrote.
pub const UNCALCULATED: &str = "#UNCALCULATED!";

const MAX_QUOTED_CHARS: usize = 80;

/// Trims what editors leave around a cell: spaces, invisible marks, and quotes that the CSV reader has kept because a
/// space came before them.
#[inline]
pub fn clean(cell: &str) -> &str {
    let is_padding = |character: char| {
        character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\x1a')
    };
    let trimmed = cell.trim_matches(is_padding);
    match trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !cell.starts_with('"') => inner.trim_matches(is_padding),
        _ => trimmed,
    }
}

/// Removes the differences that nobody can see: a no-break space for a space, and an accented letter
/// saved as two characters.
#[inline]
pub fn normalise(name: &str) -> Cow<'_, str> {
    if name.is_ascii() {
        return name.into();
    }
    name.nfc()
        .map(|character| if character.is_whitespace() && !character.is_ascii() { ' ' } else { character })
        .collect::<String>()
        .into()
}

/// Reduces a name to its letters and digits in lower case, so that `Num GPUs`, `num_gpus` and `NUM-GPUS` are equal.
#[inline]
pub fn fold(name: &str) -> String {
    name.nfkc().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Returns whether a cell is empty, or has what databases and data frames write for a missing value.
#[inline]
pub fn is_absent(cell: &str) -> bool {
    const WORDS: [&str; 12] =
        ["", "-", "\\N", "N/A", "NA", "NaN", "NaT", "None", "None assigned", "NULL", "(null)", "Unknown"];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Returns whether a cell has what a spreadsheet shows for a formula without a value, such as `#N/A` or `#REF!`.
#[inline]
pub fn is_formula_error(cell: &str) -> bool {
    let Some(word) = cell.strip_prefix('#') else { return false };
    word == "N/A"
        || (word.ends_with(['!', '?'])
            && !word.contains(|character: char| character.is_lowercase() || character == ' '))
}

/// Returns whether a cell has a word that begins a row of totals.
pub fn is_total(cell: &str) -> bool {
    ["total", "totals", "grandtotal", "subtotal", "sum"].contains(&fold(cell).as_str())
}

/// Cuts a text to a length that can be quoted in an error.
pub fn shorten(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}
