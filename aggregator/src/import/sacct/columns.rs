//! The header of `sacct`'s output, and its rows' cells by name.

use crate::import::header::clean;
use crate::import::name::fold;
use crate::import::row::shorten;

pub(super) const COMMAND: &str = "write it with `sacct --allusers --duplicates --parsable2 \
    --format JobID,JobIDRaw,Cluster,Account,User,UID,Partition,QOS,Start,End,Elapsed,NodeList,AllocTRES`";

/// Users write these, and `sacct` does not escape a `|` in them.
const FREE_TEXT: [&str; 7] = ["jobname", "comment", "constraints", "submitline", "workdir", "admincomment", "extra"];

/// As without `--parsable2`, or after a spreadsheet.
pub(super) fn is_unparsable_header(line: &str) -> bool {
    let has = |name: &str| line.split(|c: char| !c.is_ascii_alphabetic()).any(|word| word == name);
    has("JobID") && (has("AllocTRES") || has("AllocCPUS")) && !fold(line).contains("gpus")
}

pub(super) struct Columns(Vec<String>);

pub(super) struct Row<'a> {
    columns: &'a Columns,
    cells: Vec<&'a str>,
}

impl Columns {
    fn of(line: &str) -> Columns {
        Columns(line.split('|').map(fold).collect())
    }

    fn has_any(&self, names: &[&str]) -> bool {
        self.0.iter().any(|own| names.contains(&own.as_str()))
    }

    pub fn is_header(line: &str) -> bool {
        let named = |cell: &str| cell.len() < 24 && ["jobid", "jobidraw"].contains(&fold(cell).as_str());
        let own = || Columns::of(line);
        // A row has an id or a time, whatever its job is named.
        line.split('|').any(named) && !line.split('|').any(|cell| cell.trim_start().starts_with(|c: char| c.is_ascii_digit())) && own().has_any(&["alloctres", "allocgres", "elapsed", "exitcode", "nodelist"])
            // A plain file may have a job id too.
            && (own().has_any(&["alloctres", "allocgres"]) || !own().has_any(&["gpus"]))
    }

    pub fn new(line: &str) -> Result<Columns, String> {
        let columns = Columns::of(line);
        let needed: [(&str, &[&str]); 4] = [
            ("Account", &["account", "user"]),
            ("Start", &["start"]),
            ("End", &["end", "elapsed", "elapsedraw"]),
            ("AllocTRES", &["alloctres", "allocgres"]),
        ];
        let missing: Vec<&str> =
            needed.into_iter().filter(|(_, names)| !columns.has_any(names)).map(|own| own.0).collect();
        if missing.is_empty() {
            Ok(columns)
        } else {
            Err(format!("sacct's output lacks {}; {COMMAND}", missing.join(", ")))
        }
    }

    /// An error's text goes on from "line N".
    pub fn row<'a>(&'a self, line: &'a str) -> Result<Row<'a>, String> {
        let mut cells: Vec<&str> = line.split('|').map(clean).collect();
        let free: Vec<usize> = (0..self.0.len()).filter(|&at| FREE_TEXT.contains(&self.0[at].as_str())).collect();
        // Which of several such columns has the bars cannot be told, unless nothing lies between them.
        let together = free.first().zip(free.last()).filter(|(first, last)| *last - *first + 1 == free.len());
        match (cells.len().checked_sub(self.0.len()), together) {
            (Some(0), _) => {}
            (Some(extra), _) if cells[self.0.len()..].iter().all(|cell| cell.is_empty()) && free.is_empty() => {
                cells.truncate(cells.len() - extra);
            }
            (Some(extra), Some((&first, _))) => drop(cells.drain(first..first + extra)),
            _ => {
                let names: Vec<&str> = free.iter().map(|&at| self.0[at].as_str()).collect();
                let advice = if names.is_empty() {
                    String::new()
                } else {
                    format!("; leave {} out of --format", names.join(" and "))
                };
                return Err(format!(
                    ": it has {} cells, and the header has {}: {:?}{advice}",
                    cells.len(),
                    self.0.len(),
                    shorten(line)
                ));
            }
        }
        Ok(Row { columns: self, cells })
    }
}

impl<'a> Row<'a> {
    pub fn has(&self, name: &str) -> bool {
        self.columns.0.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// `name` is as `sacct` spells it. Its words for nothing are `None`.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let cell = self.cells[self.columns.0.iter().position(|own| own.eq_ignore_ascii_case(name))?];
        Some(cell).filter(|cell| !["", "Unknown", "None", "None assigned", "(null)", "N/A", "INVALID"].contains(cell))
    }
}
