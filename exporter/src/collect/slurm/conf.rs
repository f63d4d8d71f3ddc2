//! Parses the syntax that `slurm.conf` and `gres.conf` share: lines of `Key=Value`, comments, continued lines and
//! `Include`.

use std::io::ErrorKind;
use std::path::Path;

use gpuledger_model::config::host_list;
use gpuledger_model::text;

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_LIST_LENGTH: usize = 1 << 20;

/// One line that has settings.
pub(super) struct Line {
    /// This is `FILE, line N`, for error messages.
    pub location: String,
    settings: Vec<(String, String)>,
}

impl Line {
    /// Returns the last value of a key. Slurm ignores the case of keys.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
    }

    /// Whether this is the line's first key, which says what kind of line it is.
    pub fn starts_with(&self, key: &str) -> bool {
        self.settings.first().is_some_and(|(name, _)| name.eq_ignore_ascii_case(key))
    }

    /// Returns the names in a setting such as `File=/dev/nvidia[0-1],/dev/nvidia3`, or `None` if the key is absent.
    pub fn list(&self, key: &str) -> Result<Option<Vec<String>>, String> {
        let Some(list) = self.get(key) else { return Ok(None) };
        expand(list).map(Some).ok_or_else(|| format!("{}: {key}={list} is not a list of names", self.location))
    }
}

/// Expands a list in Slurm's notation, such as `gpu[01-03],login`. Returns `None` if it is malformed or too long.
pub(super) fn expand(list: &str) -> Option<Vec<String>> {
    let mut names = host_list::expand_all(list, MAX_LIST_LENGTH)?;
    names.retain(|name| !name.is_empty());
    Some(names)
}

/// Returns the lines of a file and of those that it includes, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<Vec<Line>>, String> {
    if path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    let mut lines = Vec::new();
    read_into(&mut lines, path, path.parent().unwrap_or(path), 0)?;
    Ok(Some(lines))
}

/// Slurm looks for every included file in the folder of `slurm.conf`, whichever file includes it.
fn read_into(lines: &mut Vec<Line>, path: &Path, folder: &Path, depth: usize) -> Result<(), String> {
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let content = text::decode_lossy(&bytes);
    for (number, line) in logical_lines(&text::normalize_newlines(&content)) {
        let location = format!("{}, line {number}", path.display());
        let mut words = line.split_whitespace();
        if !words.next().is_some_and(|word| word.eq_ignore_ascii_case("include")) {
            lines.push(Line { location, settings: settings(&line) });
            continue;
        }
        let cluster = lines.iter().find_map(|line| line.get("ClusterName")).unwrap_or_default().to_lowercase();
        let included = words.next().unwrap_or_default().replace("%c", &cluster);
        if depth == MAX_INCLUDE_DEPTH {
            return Err(format!("{location}: the files include each other"));
        }
        // Slurm skips an `Include` of a pattern.
        if !included.contains('*') {
            read_into(lines, &folder.join(included), folder, depth + 1)?;
        }
    }
    Ok(())
}

/// Removes the comments, and joins each line that ends in a backslash to the next. Each line comes with its number.
fn logical_lines(content: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (number, line) in (1..).zip(content.lines()) {
        // A backslash escapes `#`.
        let mut hashes = line.match_indices('#').map(|(position, _)| position);
        let comment = hashes.find(|&position| !line[..position].ends_with('\\'));
        let line = line[..comment.unwrap_or(line.len())].trim_end();
        let text = line.strip_suffix('\\').unwrap_or(line);
        match lines.last_mut() {
            Some((_, earlier)) if continues => earlier.push_str(text),
            _ => lines.push((number, text.to_owned())),
        }
        continues = text.len() < line.len();
    }
    lines
}

/// Splits a line into keys and values. There may be spaces around `=`, and a value in quotes may have spaces in it.
fn settings(mut line: &str) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    while let Some((key, rest)) = line.split_once('=') {
        let rest = rest.trim_start();
        let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let (value, rest) = quoted.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        settings.push((key.trim().to_owned(), value.to_owned()));
        line = rest;
    }
    settings
}
