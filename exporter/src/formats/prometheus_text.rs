//! Writes and parses Prometheus's text format, for series whose names another program has chosen.
//!
//! prometheus-client would put `_total` after a counter's name, and it has no parser.

use std::fmt::Write;

fn push_escaped(text: &mut String, value: &str, quotes: bool) {
    for c in value.chars() {
        match c {
            '\\' => text.push_str("\\\\"),
            '\n' => text.push_str("\\n"),
            '"' if quotes => text.push_str("\\\""),
            c => text.push(c),
        }
    }
}

/// Appends `,NAME="VALUE"`.
pub(crate) fn push_label(labels: &mut String, name: &str, value: &str) {
    labels.extend([",", name, "=\""]);
    push_escaped(labels, value, true);
    labels.push('"');
}

/// Appends a metric's `# HELP` and `# TYPE` lines.
pub(crate) fn push_header(text: &mut String, name: &str, kind: &str, help: &str) {
    text.extend(["# HELP ", name, " "]);
    push_escaped(text, help, false);
    text.extend(["\n# TYPE ", name, " ", kind, "\n"]);
}

/// Rounds to six decimal places, which removes the floating-point noise of a change of unit.
pub(crate) fn rounded(value: f64) -> f64 {
    if value.abs() < 1e9 { (value * 1e6).round() / 1e6 } else { value.round() }
}

/// Appends one sample's line. Each part of `labels` comes from [`push_label`], and the first must not be empty.
pub(crate) fn push_sample(text: &mut String, name: &str, labels: [&str; 3], value: f64) {
    text.extend([name, "{", &labels[0][1..], labels[1], labels[2], "} "]);
    // Writing to a String cannot fail.
    let _ = writeln!(text, "{}", rounded(value));
}

/// Returns the position of the first quote in `text` that is not escaped.
fn closing_quote(text: &str) -> Option<usize> {
    let mut characters = text.char_indices();
    while let Some((position, character)) = characters.next() {
        match character {
            '"' => return Some(position),
            '\\' => _ = characters.next(),
            _ => {}
        }
    }
    None
}

/// One parsed line of a page of metrics.
#[derive(Debug, PartialEq)]
pub(crate) struct Sample<'a> {
    pub name: &'a str,
    /// The values are still escaped.
    pub labels: Vec<(&'a str, &'a str)>,
    pub value: f64,
}

impl<'a> Sample<'a> {
    /// Returns `None` for any line that is not a sample.
    pub fn parse(line: &'a str) -> Option<Sample<'a>> {
        let line = line.trim();
        if line.starts_with('#') {
            return None;
        }
        let mut labels = Vec::new();
        let Some((name, mut rest)) = line.split_once('{') else {
            let mut words = line.split_whitespace();
            return Some(Sample { name: words.next()?, labels, value: words.next()?.parse().ok()? });
        };
        let value = loop {
            rest = rest.trim_start_matches([',', ' ']);
            if let Some(after) = rest.strip_prefix('}') {
                break after.split_whitespace().next()?.parse().ok()?;
            }
            let (label, quoted) = rest.split_once("=\"")?;
            let end = closing_quote(quoted)?;
            labels.push((label, &quoted[..end]));
            rest = &quoted[end + 1..];
        };
        Some(Sample { name: name.trim_end(), labels, value })
    }

    /// Returns a label's value. An empty label counts as absent, as it does in Prometheus.
    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.iter().find(|(label, value)| *label == name && !value.is_empty()).map(|&(_, value)| value)
    }
}
