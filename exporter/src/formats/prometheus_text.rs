//! Prometheus's text format, for series whose names are not ours to choose.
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

pub(crate) fn push_header(text: &mut String, name: &str, kind: &str, help: &str) {
    text.extend(["# HELP ", name, " "]);
    push_escaped(text, help, false);
    text.extend(["\n# TYPE ", name, " ", kind, "\n"]);
}

/// To six places, which leaves none of the noise of a change of unit.
pub(crate) fn rounded(value: f64) -> f64 {
    if value.abs() < 1e9 { (value * 1e6).round() / 1e6 } else { value.round() }
}

/// `labels` are as [`push_label`] makes them, and the first is not empty.
pub(crate) fn push_sample(text: &mut String, name: &str, labels: [&str; 3], value: f64) {
    text.extend([name, "{", &labels[0][1..], labels[1], labels[2], "} "]);
    // A String takes whatever is written to it.
    let _ = writeln!(text, "{}", rounded(value));
}

#[derive(Debug, PartialEq)]
pub(crate) struct Sample<'a> {
    pub name: &'a str,
    /// The values are still escaped.
    pub labels: Vec<(&'a str, &'a str)>,
    pub value: f64,
}

impl<'a> Sample<'a> {
    /// `None` for any line but a sample.
    pub fn parse(line: &'a str) -> Option<Sample<'a>> {
        let line = Some(line.trim()).filter(|line| !line.starts_with('#'))?;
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
            let mut escaped = false;
            let end = quoted.find(|c| {
                !std::mem::replace(&mut escaped, false) && {
                    escaped = c == '\\';
                    c == '"'
                }
            })?;
            labels.push((label, &quoted[..end]));
            rest = &quoted[end + 1..];
        };
        Some(Sample { name: name.trim_end(), labels, value })
    }

    /// An empty label is no label.
    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.iter().find(|(own, value)| *own == name && !value.is_empty()).map(|own| own.1)
    }
}
