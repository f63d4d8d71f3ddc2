//! Finds the rows in `sacct`'s tabular output. A line is skipped only if it cannot be a job.

use std::borrow::Cow;

use gpuledger_service::tabular::cell::{clean, shorten};

use super::columns::{COMMAND_HINT, Columns, Row, USED_COLUMNS};
use super::layout::{Division, Layout, is_rule};
use super::run::RunReader;
use super::tres;
use crate::import::ImportError;

/// How far down the header may be, below a login's messages or those of `--verbose`.
const MAX_TITLE_LINES: usize = 1_000;
/// How many line breaks the free text of one row may have before its last column.
const MAX_LINE_BREAKS: usize = 1_000;

const NO_HEADER_HINT: &str = "if sacct wrote it with --noheader, give gpuledger the same --format list that sacct had, \
    such as --format JobID,Account,Start,End,NodeList,AllocTRES";

/// Returns whether the text has `sacct`'s header, or begins with one of its rows.
pub(super) fn recognise(text: &str) -> bool {
    let lines: Vec<&str> = text.split(['\n', '\r']).filter(|line| !is_blank(line)).take(MAX_TITLE_LINES).collect();
    let first = lines.iter().find(|line| !is_message(line));
    first.is_some_and(|line| tres::is_listed_in(line))
        || (0..lines.len()).any(|index| header_at(&lines, index).is_some())
}

fn header_at(lines: &[&str], index: usize) -> Option<Layout> {
    Layout::from_header(lines[index], lines.get(index + 1).unwrap_or(&""))
}

fn is_blank(line: &str) -> bool {
    clean(line).trim_matches(['|', ',', ';', '\t', ' ', '"']).is_empty()
}

/// Returns whether the line is from `sacct`'s standard error.
pub(super) fn is_message(line: &str) -> bool {
    line.starts_with("sacct: ")
}

/// Refuses an output whose command has failed, since jobs may be missing from it.
pub(super) fn check_message(number: usize, line: &str) -> Result<(), ImportError> {
    if line.starts_with("sacct: error") || line.starts_with("sacct: fatal") {
        let problem = format!(
            "{:?} says that sacct failed; run it again, or remove the line if no job is missing",
            shorten(line)
        );
        return Err(line_error(number, &problem));
    }
    Ok(())
}

fn line_error(number: usize, problem: &str) -> ImportError {
    ImportError::Mapping(format!("line {number}: {problem}"))
}

/// Passes each row of `text` to `reader`. The lines must end in LF. `format` names the columns until a header does.
pub(super) fn read(text: &str, format: Option<&str>, reader: &mut RunReader) -> Result<(), ImportError> {
    if let Some(format) = format {
        Columns::from_format(format).check().map_err(ImportError::Mapping)?;
    }
    let (numbers, lines): (Vec<usize>, Vec<&str>) = (1..).zip(text.lines()).filter(|(_, line)| !is_blank(line)).unzip();
    let lacks_final_line_break = text.rsplit('\n').next().is_some_and(|last| !is_blank(last));
    let mut current: Option<Layout> = None;
    // This becomes true once a row shows that this output's lists of TRES can continue after their node count.
    let mut has_tres_after_node = false;
    let mut index = 0;
    while index < lines.len() {
        let number = numbers[index];
        let line = lines[index];
        let header = header_at(&lines, index);
        index += 1;
        // A job's name may begin like a message.
        let is_row = |layout: &Layout| layout.row(line).is_ok_and(|row| row.is_plausible());
        if is_message(line) && !current.as_ref().is_some_and(is_row) {
            check_message(number, line)?;
            continue;
        }
        // Several outputs may have been joined, each with its header.
        if let Some(header) = header {
            header.check().map_err(|problem| line_error(number, &problem))?;
            current = Some(header);
            continue;
        }
        if is_rule(line) {
            continue;
        }
        if current.is_none() {
            current = layout_without_header(format, line).map_err(|problem| line_error(number, &problem))?;
        }
        let Some(layout) = &current else { continue };
        // A job's name may begin like a comment.
        if line.trim_start().starts_with('#') && !layout.begins_row(line) {
            continue;
        }

        let (record, continued) = join_continuation_lines(layout, line, &lines[index..]);
        index += continued;
        let row = layout.row(&record);
        if index == lines.len()
            && lacks_final_line_break
            && !is_complete(layout, &record, row.as_ref().ok(), has_tres_after_node)
        {
            let problem = "the file ends in this row without a line break, so it may have been cut off; run sacct \
                           again, or add the line break if the row is whole";
            reader.add(number, Err(format!(": {problem}")))?;
            continue;
        }
        let allocated = row.as_ref().ok().and_then(|row| row.get("AllocTRES"));
        has_tres_after_node |= allocated.is_some_and(|tres| tres.contains("node=") && !ends_with_node(tres));
        reader.add(number, row)?;
    }
    match (current, format) {
        (Some(_), _) => Ok(()),
        (None, Some(_)) if lines.is_empty() => Ok(()),
        (None, Some(_)) => Err(ImportError::Mapping(format!("no line has the fields of --format; {COMMAND_HINT}"))),
        (None, None) => Err(ImportError::Mapping(format!("it has no header of sacct's; {NO_HEADER_HINT}"))),
    }
}

/// Finds the layout from a line that has no header above it. Returns `None` if the line cannot be a job.
fn layout_without_header(format: Option<&str>, line: &str) -> Result<Option<Layout>, String> {
    let layout = format.and_then(|format| Layout::from_row(format, line));
    let may_be_job = tres::is_listed_in(line)
        || (line.matches('|').count() >= 4 && line.contains(|character: char| character.is_ascii_digit()));
    match format {
        _ if layout.is_some() || !may_be_job => Ok(layout),
        None => Err(format!("this is a row of sacct's with no header above it; {NO_HEADER_HINT}")),
        Some(format) => Err(format!(
            "{:?} does not have the {} fields of --format, in their order and with a delimiter between them; check the \
             list, or {COMMAND_HINT}",
            shorten(line),
            Columns::from_format(format).count()
        )),
    }
}

/// Returns the row that begins with `first`, and how many of the lines `below` continue its free text.
fn join_continuation_lines<'a>(layout: &Layout, first: &'a str, below: &[&str]) -> (Cow<'a, str>, usize) {
    let mut record = Cow::Borrowed(first);
    let mut used = 0;
    while used < below.len().min(MAX_LINE_BREAKS) && layout.is_unfinished(&record) {
        // A complete row below a short one is another job. Only a line break in the first column can also look so.
        let is_whole_row = layout.row(below[used]).is_ok_and(|row| row.is_plausible());
        if is_whole_row && (!layout.columns.is_free_text(0) || layout.begins_row(&record)) {
            break;
        }
        record = format!("{record} {}", below[used]).into();
        used += 1;
    }
    if layout.columns.is_free_text(layout.columns.count() - 1) {
        let continues = |index: &usize| {
            !layout.begins_row(below[*index]) && !is_message(below[*index]) && header_at(below, *index).is_none()
        };
        used += (used..below.len()).take_while(continues).count();
    }
    (record, used)
}

fn ends_with_node(tres: &str) -> bool {
    tres.rsplit(',').next().and_then(|resource| resource.strip_prefix("node=")).is_some_and(|count| !count.is_empty())
}

/// Returns whether a last row that lacks its line break is complete all the same. `sacct` always writes the line break,
/// but some editors drop it.
fn is_complete(layout: &Layout, line: &str, row: Option<&Row>, has_tres_after_node: bool) -> bool {
    let Some(row) = row else { return false };
    let last = layout.columns.count() - 1;
    match &layout.division {
        Division::Widths(widths) => return widths.last().is_some_and(|width| line.len() >= width.end),
        Division::Delimiter(delimiter) if layout.has_final_delimiter => return line.ends_with(delimiter),
        Division::Delimiter(_) => {}
    }
    let value = row.cells[last].as_str();
    match layout.columns.name_among(last, &USED_COLUMNS) {
        None | Some("State") => true,
        // A list begins with billing or cpu, unless a person has shortened it. A list that Slurm has sorted ends with
        // node.
        Some("AllocTRES") if value.starts_with("gres/") => value.contains('='),
        Some("AllocTRES") => (ends_with_node(value) && !has_tres_after_node) || row.get("Start").is_none(),
        Some("Start" | "End") => value == "Unknown" || value.len() >= "2026-01-31T14:00:00".len(),
        Some("Elapsed" | "Suspended") => value.split(':').nth(2).is_some_and(|seconds| seconds.len() == 2),
        Some(_) => false,
    }
}
