//! Errors in the configuration, each with the line at fault.

use toml::Spanned;

use crate::text::printable;

/// A mistake in the configuration. It quotes its line, without anything that could be a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}: {message}\n  {line} | {source_line}")]
pub struct ConfigError {
    pub line: usize,
    pub(super) message: String,
    source_line: String,
}

impl ConfigError {
    pub(super) fn new(text: &str, line: usize, message: &str) -> ConfigError {
        let source_line = without_secret(text.lines().nth(line - 1).unwrap_or_default().trim());
        ConfigError { line, message: message.to_owned(), source_line }
    }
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
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        Source { text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    pub fn line_of(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|&end| end < offset)
    }

    pub fn error_at(&self, offset: usize, message: &str) -> ConfigError {
        // Serde speaks of fields and variants, which mean nothing to someone who writes TOML.
        let message = message.replace("unknown field", "unknown key").replace("unknown variant", "unknown name");
        ConfigError::new(self.text, self.line_of(offset), &message)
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
