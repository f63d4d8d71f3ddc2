//! Names the columns of `sacct`'s output, and looks up a row's cells by those names.

use gpuledger_service::tabular::cell::{fold, shorten};

/// The advice that ends an error about an output's form.
pub(super) const COMMAND_HINT: &str = "write it with `sacct --allusers --duplicates --parsable2 \
    --format JobID,JobIDRaw,Cluster,Account,User,UID,Partition,QOS,Start,End,Elapsed,NodeList,AllocTRES`";

/// The columns whose values are used.
pub(super) const USED_COLUMNS: [&str; 17] = [
    "JobID",
    "JobIDRaw",
    "Cluster",
    "Account",
    "User",
    "UID",
    "Partition",
    "QOS",
    "Start",
    "End",
    "Elapsed",
    "ElapsedRaw",
    "Suspended",
    "State",
    "NodeList",
    "AllocTRES",
    "AllocGRES",
];

/// Users write the values of these columns, and `sacct` escapes neither a delimiter nor a line break in them.
const FREE_TEXT: [&str; 14] = [
    "AdminComment",
    "Comment",
    "Constraints",
    "Container",
    "Extra",
    "JobName",
    "Licenses",
    "StdErr",
    "StdIn",
    "StdOut",
    "SubmitLine",
    "SystemComment",
    "WCKey",
    "WorkDir",
];

/// The values of these columns may be lists with commas.
const LISTS: [&str; 7] = ["AllocGRES", "Flags", "NodeList", "Partition", "QOSREQ", "ReqGRES", "ReqReservation"];

/// Other fields that an abbreviation may mean.
const OTHERS: [&str; 7] = ["AllocCPUS", "Eligible", "NNodes", "Priority", "ReqCPUS", "ReqTRES", "Submit"];

/// The columns of an output.
pub(super) struct Columns {
    /// The names, in lower case and without punctuation.
    names: Vec<String>,
}

/// Returns the field that `sacct` means by an abbreviation, which is the first in the alphabet that begins with it.
pub(super) fn full_name(abbreviation: &str) -> String {
    let abbreviation = fold(abbreviation);
    let known =
        USED_COLUMNS.iter().chain(&FREE_TEXT).chain(&LISTS).chain(&OTHERS).map(|name| name.to_ascii_lowercase());
    known.filter(|name| !abbreviation.is_empty() && name.starts_with(&abbreviation)).min().unwrap_or(abbreviation)
}

impl Columns {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Columns {
        Columns { names: names.into_iter().map(fold).collect() }
    }

    /// Reads the value of `sacct --format`, such as `jobid,account%30,start`.
    pub fn from_format(list: &str) -> Columns {
        let names = list.split(',').filter_map(|field| field.split('%').next()).filter(|name| !name.trim().is_empty());
        Columns { names: names.map(full_name).collect() }
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|column| column.eq_ignore_ascii_case(name))
    }

    pub fn id_index(&self) -> Option<usize> {
        self.index("JobID").or(self.index("JobIDRaw"))
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.index(name).is_some())
    }

    /// Returns the name of the column at `index`, if it is one of `names`.
    pub fn name_among(&self, index: usize, names: &[&'static str]) -> Option<&'static str> {
        let column = self.names.get(index)?;
        names.iter().copied().find(|name| name.eq_ignore_ascii_case(column))
    }

    pub fn is_free_text(&self, index: usize) -> bool {
        self.name_among(index, &FREE_TEXT).is_some()
    }

    /// Returns the index and the name of each column whose values may contain `delimiter`.
    pub fn that_may_contain(&self, delimiter: &str) -> Vec<(usize, &'static str)> {
        let lists: &[&'static str] = if delimiter == "," { &LISTS } else { &[] };
        let name = |index| self.name_among(index, &FREE_TEXT).or(self.name_among(index, lists));
        (0..self.count()).filter_map(|index| Some((index, name(index)?))).collect()
    }

    /// Refuses an output that lacks what a bill needs.
    pub fn check(&self) -> Result<(), String> {
        let needed: [&[&str]; 5] = [
            &["JobID", "JobIDRaw"],
            &["Account", "User"],
            &["Start"],
            &["End", "Elapsed", "ElapsedRaw"],
            &["AllocTRES", "AllocGRES"],
        ];
        let missing: Vec<&str> =
            needed.into_iter().filter(|names| !self.has_any(names)).map(|names| names[0]).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let only_requests = missing.contains(&"AllocTRES") && self.has_any(&["ReqTRES", "ReqGRES"]);
        let reason = if only_requests { " (a job may hold more GPUs than it requested)" } else { "" };
        Err(format!("sacct's output lacks {}{reason}; {COMMAND_HINT}", missing.join(", ")))
    }
}

/// One record, with a cell for each column.
pub(super) struct Row<'a> {
    pub columns: &'a Columns,
    pub cells: Vec<String>,
    /// The columns whose values `sacct` has cut to their width.
    pub truncated: Vec<usize>,
}

/// Writes an error about one cell. It continues a text that begins with "line N".
pub(super) fn fault(column: &str, value: &str, problem: &str) -> String {
    format!(", column {column:?}: {:?} {problem}", shorten(value))
}

/// Returns whether the text is an id such as `7`, `7_2`, `7_[3-9]`, `7+1` or `7.batch`. A spreadsheet may have written
/// the step `7.1` as `7,1`.
pub(super) fn is_job_id(text: &str) -> bool {
    let rest = text.trim_start_matches(|character: char| character.is_ascii_digit());
    rest.len() < text.len() && (rest.is_empty() || rest.starts_with(['_', '+', '.', ','])) && !rest.contains(' ')
}

impl Row<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.columns.index(name).is_some()
    }

    /// Returns the cell of the column that `sacct` calls `name`, or `None` if it has one of `sacct`'s words for no
    /// value.
    pub fn get(&self, name: &str) -> Option<&str> {
        let cell = self.cells.get(self.columns.index(name)?)?.as_str();
        Some(cell).filter(|cell| !["", "Unknown", "None", "None assigned", "(null)", "N/A", "INVALID"].contains(cell))
    }

    pub fn id(&self) -> Option<&str> {
        self.get("JobID").or(self.get("JobIDRaw"))
    }

    /// Refuses the row if `sacct` has cut off the value of one of these columns.
    pub fn check_not_truncated(&self, names: &[&'static str]) -> Result<(), String> {
        for &index in &self.truncated {
            if let Some(name) = self.columns.name_among(index, names) {
                let problem =
                    format!("is cut off at the column's width; add --parsable2, or write {name}%200 in --format");
                return Err(fault(name, &self.cells[index], &problem));
            }
        }
        Ok(())
    }

    /// Returns whether the cells that have a fixed form are in that form. They would not be if they had slipped into
    /// the wrong columns.
    pub fn is_plausible(&self) -> bool {
        let fits = |name, form: fn(&str) -> bool| self.get(name).is_none_or(form);
        let is_time = |text: &str| text.starts_with(|character: char| character.is_ascii_digit()) && text.len() >= 8;
        self.id().is_some_and(is_job_id)
            && fits("Start", is_time)
            && fits("End", is_time)
            && fits("Elapsed", |text| text.contains(':') && !text.contains('T'))
            && fits("AllocTRES", |text| text.contains('='))
            && fits("NodeList", |text| !text.contains(['=', ':']))
    }
}
