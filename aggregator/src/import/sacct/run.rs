//! Reads the rows of `sacct` as runs of jobs, and counts each row that is not such a run.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gpuledger_model::config::host_list;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_service::tabular::cell::{normalise, shorten};

use super::columns::{Row, USED_COLUMNS, fault, is_job_id};
use super::gres::{Grant, GrantReader, GresOptions};
use super::times::{self, TimesReader};
use super::tres::{self, Allocation};
use crate::import::time::Times;
use crate::import::{ImportError, MAX_FAULTS, MAX_JOB_NODES, Options};

// The summary counts the skipped rows under these three headings.
const STEPS: &str = "Job steps, which are counted in their jobs";
const NOT_STARTED: &str = "Jobs that have not started";
const NO_GPU: &str = "Jobs without a GPU";

const TRES_HINT: &str = "Slurm records GPUs only if AccountingStorageTRES names gres/gpu";

/// One run of a job that had GPUs. A requeued job has several.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Run {
    /// The job's `JobIDRaw`, or its `JobID` if the output has none.
    pub id: String,
    pub track: String,
    pub cluster: String,
    pub tenant: String,
    /// The workload's attributes, as JSON.
    pub attributes: String,
    pub nodes: Vec<String>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub running: bool,
    pub grants: Vec<Grant>,
}

/// What a valid row turns out to be.
enum RowOutcome {
    Run(Run),
    /// The row is not billed. The text is its heading in the summary.
    Skipped(&'static str),
}

/// The result of reading all the rows of a file.
pub(super) struct Runs {
    /// The runs, each with its line.
    pub runs: Vec<(usize, Run)>,
    pub notes: BTreeSet<String>,
    pub used_zone: bool,
}

/// Collects the runs and the faults of one file, row by row.
pub(super) struct RunReader<'a> {
    times: TimesReader<'a>,
    grants: GrantReader<'a>,
    /// The value of `--set cluster`.
    cluster: Option<&'a str>,
    runs: Vec<(usize, Run)>,
    faults: Vec<String>,
    skipped: BTreeMap<&'static str, usize>,
    job_ids: HashSet<String>,
    /// The id of the last job, if its row had values that no step has.
    last_job: Option<String>,
    /// For each job that has a step with GPUs, the line of the first such step.
    step_lines: BTreeMap<String, usize>,
}

/// Returns whether the row has a value that `sacct` leaves out for a step.
fn has_values_of_a_job(row: &Row) -> bool {
    ["User", "UID", "Partition", "QOS"].iter().any(|column| row.get(column).is_some())
        || row.get("AllocTRES").is_some_and(|tres| tres.contains("billing="))
}

/// A job's GPUs.
struct Allocated<'r> {
    /// The column that lists the GPUs. Its value is `list`.
    column: &'static str,
    list: &'r str,
    allocations: Vec<Allocation<'r>>,
}

/// Returns the GPUs that a row's job was allocated, or `None` if it had none.
fn allocated<'r>(row: &'r Row) -> Result<Option<Allocated<'r>>, String> {
    row.check_not_truncated(&["AllocTRES", "AllocGRES"])?;
    if let Some(list) = row.get("AllocTRES").filter(|list| !list.split(',').all(|resource| resource.contains('='))) {
        return Err(fault("AllocTRES", list, "is not a list such as cpu=8,gres/gpu=2"));
    }
    // Before Slurm 20.11, AllocGRES has the GPUs even where AllocTRES does not.
    for column in ["AllocTRES", "AllocGRES"] {
        let list = row.get(column).unwrap_or_default();
        let allocations = tres::allocations(list).map_err(|problem| fault(column, list, &problem))?;
        if !allocations.is_empty() {
            return Ok(Some(Allocated { column, list, allocations }));
        }
    }
    Ok(None)
}

impl<'a> RunReader<'a> {
    pub fn new(options: &'a Options, gres: &'a GresOptions, model: Option<&'a str>, cluster: Option<&'a str>) -> Self {
        Self {
            times: TimesReader::new(options),
            grants: GrantReader::new(gres, model),
            cluster,
            runs: Vec::new(),
            faults: Vec::new(),
            skipped: BTreeMap::new(),
            job_ids: HashSet::new(),
            last_job: None,
            step_lines: BTreeMap::new(),
        }
    }

    /// Adds a line's row, or the reason why it has none. It fails once there are more faults than one error lists.
    pub fn add(&mut self, line: usize, row: Result<Row, String>) -> Result<(), ImportError> {
        self.add_as(line, || format!("line {line}"), row)
    }

    /// Works like [`Self::add`], but an error names the row by what `location` returns.
    pub fn add_as(
        &mut self,
        line: usize,
        location: impl Fn() -> String,
        row: Result<Row, String>,
    ) -> Result<(), ImportError> {
        match row.and_then(|row| self.read(line, &row)) {
            Ok(RowOutcome::Run(run)) => self.runs.push((line, run)),
            Ok(RowOutcome::Skipped(reason)) => *self.skipped.entry(reason).or_default() += 1,
            Err(_) if self.faults.len() == MAX_FAULTS => {
                return Err(ImportError::Rows { faults: std::mem::take(&mut self.faults), more: true });
            }
            Err(fault) => self.faults.push(format!("{}{fault}", location())),
        }
        Ok(())
    }

    /// Returns the runs, or an error if any row was bad or the file cannot be complete.
    pub fn finish(self) -> Result<Runs, ImportError> {
        if !self.faults.is_empty() {
            return Err(ImportError::Rows { faults: self.faults, more: false });
        }
        if let Some((id, line)) = self.step_lines.iter().find(|(id, _)| !self.job_ids.contains(*id)) {
            return Err(ImportError::Mapping(format!(
                "line {line}: this step has GPUs, but the row of its job {:?} is missing, and only that says how long \
                 they were held; import sacct's whole output",
                shorten(id)
            )));
        }
        if self.runs.is_empty()
            && let Some(count) = self.skipped.get(NO_GPU)
        {
            return Err(ImportError::Mapping(format!(
                "none of the {count} jobs that ran has a GPU, so there is nothing to bill. {TRES_HINT}"
            )));
        }

        let mut notes: BTreeSet<String> =
            self.skipped.iter().map(|(reason, count)| format!("{reason}: {count}.")).collect();
        notes.extend(self.grants.notes());
        let running = self.runs.iter().filter(|(_, run)| run.running).count();
        if running > 0 {
            notes.insert(format!(
                "Jobs still running, counted for as long as they had run: {running}. A later import adds the rest."
            ));
        }
        Ok(Runs { runs: self.runs, notes, used_zone: self.times.used_zone() })
    }

    /// Returns the id of the row's job, if the row is a step. A spreadsheet saves the step `7.0` as `7`, and may save
    /// `7.1` as `7,1`.
    fn job_of_step<'r>(&self, id: &'r str, row: &Row) -> Option<&'r str> {
        let job = id.split_once(['.', ',']).map(|(job, _)| job).filter(|job| !job.contains('['));
        job.or_else(|| (self.last_job.as_deref() == Some(id) && !has_values_of_a_job(row)).then_some(id))
    }

    /// Reads one row. An error continues a text that begins with "line N".
    fn read(&mut self, line: usize, row: &Row) -> Result<RowOutcome, String> {
        let id = row.id().ok_or(": it has no job id")?;
        if !is_job_id(id) || id.contains("E+") {
            return Err(fault("JobID", id, "is not a job's id"));
        }
        if let Some(job) = self.job_of_step(id, row) {
            if ["AllocTRES", "AllocGRES"].iter().filter_map(|column| row.get(column)).any(tres::names_gpus) {
                self.step_lines.entry(job.to_owned()).or_insert(line);
            }
            return Ok(RowOutcome::Skipped(STEPS));
        }
        self.job_ids.insert(id.to_owned());
        self.last_job = has_values_of_a_job(row).then(|| id.to_owned());

        let allocated = allocated(row)?;
        let Some(started) = times::time_in(row, "Start") else {
            // Without an elapsed time, only a word such as "Unknown" shows that the job has not started.
            let has_word = row.columns.index("Start").is_some_and(|index| !row.cells[index].is_empty());
            if allocated.is_some() && times::held_ms(row)?.map_or(!has_word, |held_ms| held_ms > 0) {
                return Err(": the job has GPUs and may have run, but it has no Start".to_owned());
            }
            return Ok(RowOutcome::Skipped(NOT_STARTED));
        };
        let Some(Allocated { column, list, allocations }) = allocated else { return without_gpus(row, started) };

        row.check_not_truncated(&USED_COLUMNS.into_iter().filter(|name| *name != "State").collect::<Vec<_>>())?;
        let times = self.times.read(row, started)?;
        let node_list = row.get("NodeList").unwrap_or_default();
        let nodes = host_list::expand_all(node_list, MAX_JOB_NODES)
            .ok_or_else(|| fault("NodeList", node_list, "is not a list of nodes"))?;
        let grants = allocations.iter().map(|allocation| self.grants.grant(allocation, node_list, &nodes));
        let grants = grants.collect::<Result<_, _>>().map_err(|problem| fault(column, list, &problem))?;
        self.run(id, row, times, nodes, grants).map(RowOutcome::Run)
    }

    fn run(&self, id: &str, row: &Row, times: Times, nodes: Vec<String>, grants: Vec<Grant>) -> Result<Run, String> {
        let named = |column| row.get(column).map(|value| normalise(value).into_owned());
        let tenant = named("Account").or(named("User")).ok_or(": it has neither an Account nor a User")?;
        let raw_id = row.get("JobIDRaw").unwrap_or(id);
        let cluster = self.cluster.or(row.get("Cluster")).unwrap_or_default();
        if let Some(long) = [&tenant, raw_id, cluster].into_iter().find(|value| value.len() > MAX_TEXT_BYTES / 2) {
            return Err(format!(": {:?} is longer than {} bytes", shorten(long), MAX_TEXT_BYTES / 2));
        }
        let workload = Workload::new(WorkloadKind::SlurmJob, raw_id)
            .with(Attribute::SlurmJob, raw_id)
            .with(Attribute::ImportedTenant, &tenant)
            .with_known(Attribute::SlurmAccount, named("Account"))
            .with_known(Attribute::User, named("User"))
            .with_known(Attribute::Uid, named("UID"))
            .with_known(Attribute::SlurmPartition, named("Partition"))
            .with_known(Attribute::SlurmQos, named("QOS"));
        let Times { start, end, running } = times;
        Ok(Run {
            track: format!("job {id}"),
            cluster: cluster.to_owned(),
            attributes: serde_json::json!(workload.attributes).to_string(),
            id: workload.id,
            tenant,
            nodes,
            start,
            end,
            running,
            grants,
        })
    }
}

/// Skips a job whose allocation has no GPU, unless it ran with GPUs that Slurm did not record.
fn without_gpus(row: &Row, started: &str) -> Result<RowOutcome, String> {
    // A job that is cancelled while it waits, or is pending under --truncate, has its end as its start.
    if row.get("End") == Some(started) || matches!(times::held_ms(row), Ok(Some(0))) {
        return Ok(RowOutcome::Skipped(NOT_STARTED));
    }
    for column in ["ReqTRES", "ReqGRES"] {
        if let Some(request) = row.get(column).filter(|request| tres::names_gpus(request)) {
            let problem = format!("asks for GPUs, but the job's allocation has none. {TRES_HINT}");
            return Err(fault(column, request, &problem));
        }
    }
    Ok(RowOutcome::Skipped(NO_GPU))
}
