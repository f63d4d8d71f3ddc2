//! Errors in the configuration, each with the line at fault.

use serde::Deserialize;
use toml::Spanned;
use toml::de::DeTable;

use super::roster::Origins;
use crate::text::printable;

/// A mistake in the configuration. It quotes its line, without anything that could be a secret, or else names the row
/// of the roster.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{place}: {message}{quotation}")]
pub struct ConfigError {
    pub line: usize,
    place: String,
    pub(super) message: String,
    quotation: String,
}

/// Cuts a line off after a key that names a secret, or after a URL's scheme. Errors are logged, and a URL can be a
/// secret.
fn without_secret(line: &str) -> String {
    let secret_start = match line.split_once('=') {
        Some((key, _)) if key.contains("secret") => Some(key.len() + 1),
        _ => line.find("://").map(|offset| offset + 3),
    };
    match secret_start {
        Some(start) => printable(&format!("{}…", &line[..start])),
        None => printable(line),
    }
}

/// An error that lists each term that can never apply, with its line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IneffectiveTerms(String);

impl IneffectiveTerms {
    pub(super) fn new(errors: &[ConfigError]) -> Self {
        let messages: Vec<String> = errors.iter().map(ConfigError::to_string).collect();
        IneffectiveTerms(messages.join("\n"))
    }
}

/// The text of a configuration, which turns the parser's byte offsets into lines.
pub(super) struct Source<'a> {
    pub text: &'a str,
    line_ends: Vec<usize>,
    pub roster: Option<Origins<'a>>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        Source {
            text,
            line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
            roster: Origins::find(text),
        }
    }

    pub fn line_of(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|&end| end < offset)
    }

    pub fn error_at(&self, offset: usize, message: &str) -> ConfigError {
        // Serde speaks of fields and variants, which mean nothing to someone who writes TOML.
        let message = message.replace("unknown field", "unknown key").replace("unknown variant", "unknown name");
        self.error_on(self.line_of(offset), &message)
    }

    pub fn toml_error(&self, error: &toml::de::Error) -> ConfigError {
        self.error_at(error.span().map_or(0, |span| span.start), error.message())
    }

    pub fn deserialize<T: Deserialize<'a>>(&self, root: Spanned<DeTable<'a>>) -> Result<T, ConfigError> {
        T::deserialize(toml::Deserializer::from(root)).map_err(|error| self.toml_error(&error))
    }

    pub fn error_on(&self, line: usize, message: &str) -> ConfigError {
        let message = self.roster.as_ref().map_or_else(|| message.to_owned(), |roster| roster.translate(message, line));
        if let Some(roster) = &self.roster
            && let Some(place) = roster.place(line)
        {
            return ConfigError { line, place: format!("{}, {place}", roster.file), message, quotation: String::new() };
        }
        let source_line = without_secret(self.text.lines().nth(line - 1).unwrap_or_default().trim());
        ConfigError { line, place: format!("line {line}"), message, quotation: format!("\n  {line} | {source_line}") }
    }

    /// Resolves each entry of a list, and reports a failure at that entry. `resolve` is also given the entry's line.
    pub fn resolve_each<Entry, T>(
        &self,
        entries: &[Spanned<Entry>],
        mut resolve: impl FnMut(&Entry, usize) -> Result<T, String>,
    ) -> Result<Vec<T>, ConfigError> {
        let resolve_one = |entry: &Spanned<Entry>| {
            let offset = entry.span().start;
            resolve(entry.get_ref(), self.line_of(offset)).map_err(|message| self.error_at(offset, &message))
        };
        entries.iter().map(resolve_one).collect()
    }
}
