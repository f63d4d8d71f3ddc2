//! Writes a roster's rows as TOML in which each line names its row, and finds that row again for an error.
//!
//! ```toml
//! [from_roster] # teams.csv
//! [[from_roster.tenant]] # line 2
//! name = "vision" # line 2
//! cost_centre = "0417" # line 5
//! ```

use toml::Value;

use crate::text::printable;

pub(super) const KEY: &str = "from_roster";
const HEADING: &str = "\n[from_roster] # ";
const COMMENT: &str = " # ";

/// The text that a roster adds to a configuration. Each `place` is a row of the roster, such as "line 2".
pub struct Appendix(String);

impl Appendix {
    pub fn new(file: &str) -> Self {
        Appendix(format!("{HEADING}{}\n", printable(file)))
    }

    /// Begins an entry of a list such as `tenant` or `funding`.
    pub fn entry(&mut self, list: &str, place: &str) {
        self.line(&format!("[[{KEY}.{list}]]"), place);
    }

    pub fn value(&mut self, key: &str, value: &Value, place: &str) {
        self.line(&format!("{key} = {value}"), place);
    }

    /// Writes an array whose items each have their own place, unless it has none.
    pub fn array(&mut self, key: &str, items: &[(Value, &str)]) {
        let Some((_, first_place)) = items.first() else { return };
        self.line(&format!("{key} = ["), first_place);
        for (item, place) in items {
            self.line(&format!("{item},"), place);
        }
        self.line("]", first_place);
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn line(&mut self, text: &str, place: &str) {
        self.0.extend([text, COMMENT, place, "\n"]);
    }
}

/// Where the lines of a configuration's appendix came from.
pub(in crate::config) struct Origins<'a> {
    pub file: &'a str,
    /// The line of the appendix's heading.
    heading_line: usize,
    lines: Vec<&'a str>,
}

impl<'a> Origins<'a> {
    /// Returns `None` for a text that has no appendix.
    pub fn find(text: &'a str) -> Option<Self> {
        let (before, appendix) = text.rsplit_once(HEADING)?;
        let lines: Vec<&str> = appendix.lines().collect();
        Some(Origins { file: lines.first()?, heading_line: before.matches('\n').count() + 2, lines })
    }

    /// Returns the roster's row for a line of the text, or `None` for a line of the configuration file.
    pub fn place(&self, line: usize) -> Option<&'a str> {
        let index = line.checked_sub(self.heading_line)?;
        self.lines.get(index)?.rsplit_once(COMMENT).map(|(_, place)| place)
    }

    /// Rewrites a message about `line`, so that each "line N" in it names a row or a line that people can open.
    pub fn translate(&self, message: &str, line: usize) -> String {
        let mut pieces = message.split("line ");
        let mut translated = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|character: char| character.is_ascii_digit());
            let is_whole_word = !translated.ends_with(char::is_alphanumeric);
            let named = piece[..piece.len() - rest.len()].parse::<usize>().ok().filter(|_| is_whole_word);
            translated += &match (named, named.and_then(|named| self.place(named))) {
                (_, Some(place)) => format!("{place} of {}{rest}", self.file),
                (Some(named), None) if self.place(line).is_some() => format!("line {named} of the configuration{rest}"),
                _ => format!("line {piece}"),
            };
        }
        match self.place(line) {
            Some(_) => {
                translated.replace("its [[tenant]] up", "its row up (rows follow each [[tenant]] with a `match`)")
            }
            None => translated,
        }
    }
}
