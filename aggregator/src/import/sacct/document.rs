//! Reads the output of `sacct --json` and `sacct --yaml`, which Slurm has had since 21.08.
//!
//! The keys that a bill needs are the same in every version of the format. Their values are not: a number may be plain,
//! null, or `{"set": true, "number": 7}`, and a state may be a word or a list of them.

use serde::Deserialize;
use serde_json::Value;

use super::columns::{COMMAND_HINT, Columns, Row};
use super::run::RunReader;
use super::table::{check_message, is_message};
use crate::import::ImportError;

/// The columns of the row that each job is turned into.
const FORMAT: &str =
    "JobID,JobIDRaw,Cluster,Account,User,Partition,QOS,State,Start,End,ElapsedRaw,Suspended,NodeList,AllocTRES,ReqTRES";
/// Slurm's `NO_VAL`. Both it and `INFINITE`, which is one more, mean that there is no number.
const NO_VALUE: u64 = 0xffff_fffe;

/// The output of one run of `sacct`.
#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    meta: Value,
    #[serde(default)]
    errors: Option<Vec<Value>>,
    jobs: Vec<Job>,
}

/// The keys of a job that a bill needs. Its steps and its other keys are skipped during parsing.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    job_id: Value,
    array: Value,
    het: Value,
    cluster: Value,
    account: Value,
    user: Value,
    partition: Value,
    qos: Value,
    state: Value,
    nodes: Value,
    time: Value,
    tres: Value,
}

/// The language of a structured output.
#[derive(Clone, Copy)]
pub(super) enum Syntax {
    Json,
    Yaml,
}

/// Returns the text from the first line that is not one of `sacct`'s messages.
fn body(text: &str) -> &str {
    let messages = text.split_inclusive('\n').take_while(|line| is_message(line) || line.trim().is_empty());
    &text[messages.map(str::len).sum()..]
}

/// Returns the syntax of the text, or `None` if it is neither JSON nor YAML.
pub(super) fn syntax(text: &str) -> Option<Syntax> {
    let body = body(text).trim_start();
    let may_be_yaml = ["---", "jobs:", "meta:"].iter().any(|start| body.starts_with(start));
    if body.starts_with('{') {
        Some(Syntax::Json)
    } else if body.starts_with("%YAML") || (may_be_yaml && body.contains("job_id:")) {
        Some(Syntax::Yaml)
    } else {
        None
    }
}

fn describe_json_error(error: serde_json::Error) -> String {
    if error.is_eof() {
        format!("the JSON is cut off ({error}); run sacct again")
    } else {
        format!("it is JSON, but not as `sacct --json` writes it ({error})")
    }
}

/// Parses every document, since several outputs may have been joined into one file.
fn documents(body: &str, syntax: Syntax) -> Result<Vec<Document>, String> {
    match syntax {
        Syntax::Json => {
            serde_json::Deserializer::from_str(body).into_iter().collect::<Result<_, _>>().map_err(describe_json_error)
        }
        // The parser's default budget suits a configuration, and would stop after some hundreds of jobs.
        Syntax::Yaml => {
            serde_saphyr::from_multiple_with_options(body, serde_saphyr::options! { budget: None, with_snippet: false })
                .map_err(|error| format!("it is YAML, but not as `sacct --yaml` writes it ({error})"))
        }
    }
}

/// Passes each job to `reader`, with its position in the file in place of a line number.
pub(super) fn read(text: &str, syntax: Syntax, reader: &mut RunReader) -> Result<(), ImportError> {
    let body = body(text);
    for (number, line) in (1..).zip(text[..text.len() - body.len()].lines()) {
        check_message(number, line)?;
    }
    let columns = Columns::from_format(FORMAT);
    let mut position = 0;
    for document in documents(body, syntax).map_err(ImportError::Unreadable)? {
        if let Some(error) = document.errors.as_ref().and_then(|errors| errors.first()) {
            return Err(ImportError::Unreadable(format!("sacct reports an error, so jobs may be missing: {error}")));
        }
        let plugin = text_of(&document.meta["plugin"]["type"]);
        let may_confuse_start = plugin.ends_with("dbv0.0.37") || plugin.ends_with("dbv0.0.38");
        for job in &document.jobs {
            position += 1;
            let row = job.cells(may_confuse_start).map(|cells| Row { columns: &columns, cells, truncated: Vec::new() });
            reader.add_as(position, || format!("job {}", job.id()), row)?;
        }
    }
    Ok(())
}

/// Reads a number in any of the forms that Slurm's releases write.
fn number_of(value: &Value) -> Option<u64> {
    match value {
        Value::Object(_) if value["set"] == false => None,
        Value::Object(_) => value["number"].as_u64(),
        _ => value.as_u64().filter(|number| ![NO_VALUE, NO_VALUE + 1].contains(number)),
    }
}

/// Reads a text or a number as text. Of a list, it reads the first element.
fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Array(words) => words.first().map(text_of).unwrap_or_default(),
        _ => String::new(),
    }
}

/// Writes a list of TRES as the column `AllocTRES` would show it.
fn tres_of(list: &Value) -> String {
    let Some(resources) = list.as_array() else { return String::new() };
    let assignment = |tres: &Value| {
        let count = number_of(&tres["count"]).map_or_else(|| tres["count"].to_string(), |count| count.to_string());
        let name = format!("{}/{}", text_of(&tres["type"]), text_of(&tres["name"]));
        format!("{}={count}", name.trim_end_matches('/'))
    };
    resources.iter().map(assignment).collect::<Vec<_>>().join(",")
}

impl Job {
    fn raw_id(&self) -> String {
        number_of(&self.job_id).map(|id| id.to_string()).unwrap_or_default()
    }

    /// Returns the id as the column `JobID` shows it, so that the job is recognised in either form of output.
    fn id(&self) -> String {
        let part_of = |group: &Value, key: &str| {
            Some((number_of(&group["job_id"]).filter(|&id| id > 0)?, number_of(&group[key])?))
        };
        match (part_of(&self.array, "task_id"), part_of(&self.het, "job_offset")) {
            (Some((array, task)), _) => format!("{array}_{task}"),
            (_, Some((leader, offset))) => format!("{leader}+{offset}"),
            _ => self.raw_id(),
        }
    }

    /// Returns the start and the end. Slurm 21.08 and the first releases of 22.05 write the time when a job became
    /// eligible as its start, so the start is worked out from the end if it disagrees with the elapsed time.
    fn start_and_end(&self, may_confuse_start: bool) -> Result<(Option<u64>, Option<u64>), String> {
        let time = |key: &str| number_of(&self.time[key]).filter(|&seconds| seconds > 0);
        let start = time("start");
        let end = time("end");
        let eligible = time("eligible");
        if start.is_none() || start != eligible {
            return Ok((start, end));
        }
        let suspended = number_of(&self.time["suspended"]).unwrap_or(0);
        let held = number_of(&self.time["elapsed"]).map(|elapsed| elapsed.saturating_add(suspended));
        match (end, held) {
            (Some(end), Some(held)) => Ok((start.max(Some(end.saturating_sub(held))), Some(end))),
            (None, Some(1..)) if may_confuse_start && super::tres::names_gpus(&tres_of(&self.tres["allocated"])) => {
                Err(format!(
                    ": it is running, and this release's JSON may give the time it became eligible as its start; {COMMAND_HINT}"
                ))
            }
            _ => Ok((start, end)),
        }
    }

    /// Returns a cell for each column of [`FORMAT`]. An error continues a text that begins with "job N".
    fn cells(&self, may_confuse_start: bool) -> Result<Vec<String>, String> {
        let is_time = |value: &Value| value.is_null() || value.is_u64() || value["number"].is_u64();
        let has_times = ["start", "end"].iter().all(|key| self.time.get(key).is_some_and(is_time));
        if !has_times || self.tres.get("allocated").is_none_or(Value::is_string) {
            return Err(": it lacks sacct's time.start, time.end or tres.allocated, so the file is cut off or is \
                        another program's output"
                .to_owned());
        }
        let (start, end) = self.start_and_end(may_confuse_start)?;
        let numbers = [start, end, number_of(&self.time["elapsed"]), number_of(&self.time["suspended"])];
        let mut cells = vec![self.id(), self.raw_id()];
        cells.extend(
            [&self.cluster, &self.account, &self.user, &self.partition, &self.qos, &self.state["current"]].map(text_of),
        );
        // Slurm writes 0 for a time that has not come. A null carries no information, and becomes an empty cell.
        let absent = if self.time["start"].is_null() { "" } else { "Unknown" };
        cells.extend(numbers.map(|number| number.map_or_else(|| absent.to_owned(), |number| number.to_string())));
        cells.extend([text_of(&self.nodes), tres_of(&self.tres["allocated"]), tres_of(&self.tres["requested"])]);
        Ok(cells)
    }
}
