//! Cleans and compares the names of tenants, models and columns.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

/// Removes the differences that nobody can see: a no-break space for a space, and an accented letter
/// saved as two characters.
pub(super) fn normalise(name: &str) -> Cow<'_, str> {
    if name.is_ascii() {
        return name.into();
    }
    name.nfc()
        .map(|character| if character.is_whitespace() && !character.is_ascii() { ' ' } else { character })
        .collect::<String>()
        .into()
}

/// Reduces a name to its letters and digits in lower case, so that `Num GPUs`, `num_gpus` and `NUM-GPUS` are equal.
pub(super) fn fold(name: &str) -> String {
    name.nfkc().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Returns whether a cell is empty, or has what databases and data frames write for a missing value.
pub(super) fn is_absent(cell: &str) -> bool {
    const WORDS: [&str; 12] =
        ["", "-", "\\N", "N/A", "NA", "NaN", "NaT", "None", "None assigned", "NULL", "(null)", "Unknown"];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Returns whether a cell has what a spreadsheet shows for a formula without a value, such as `#N/A` or `#REF!`.
pub(super) fn is_formula_error(cell: &str) -> bool {
    let Some(word) = cell.strip_prefix('#') else { return false };
    word == "N/A"
        || (word.ends_with(['!', '?'])
            && !word.contains(|character: char| character.is_lowercase() || character == ' '))
}

/// The distinct names in one field. Names that fold to the same text may be typing mistakes, or may really differ, so
/// they are kept apart and pointed out.
#[derive(Default)]
pub(super) struct Spellings {
    names: HashSet<String>,
}

impl Spellings {
    pub fn add(&mut self, name: &str) {
        // Most rows repeat a name, and this check saves an allocation for each of them.
        if !self.names.contains(name) {
            self.names.insert(name.to_owned());
        }
    }

    /// Returns a warning about the names that look alike, if there are any. `plural` is a word such as "tenants".
    pub fn warning(&self, plural: &str) -> Option<String> {
        const MAX_PAIRS_SHOWN: usize = 5;
        let sorted: BTreeSet<&String> = self.names.iter().collect();
        let mut by_folded_name = HashMap::new();
        let mut pairs = Vec::new();
        for name in sorted {
            if let Some(similar) = by_folded_name.insert(fold(name), name) {
                pairs.push(format!("{similar:?} and {name:?}"));
            }
        }
        if pairs.is_empty() {
            return None;
        }
        pairs.truncate(MAX_PAIRS_SHOWN);
        Some(format!("Warning: these look alike, but count as different {plural}: {}.", pairs.join("; ")))
    }
}
