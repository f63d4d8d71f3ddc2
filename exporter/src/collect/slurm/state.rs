//! Decides which jobs hold which GPUs. It does no I/O.
//!
//! An epilog can be missed, so a record alone does not stay valid for ever. A job must show signs of life: a cgroup
//! with processes, or an answer from `squeue`. Without them its grants are doubted, and the node lets them expire. A
//! job is over at once when `squeue` says so, or when a later job is given its GPU.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_model::workload::Workload;
use gpuledger_node::input::view::{Alias, Amount, Grant, NEVER_MS, SchedulerView};

use super::holdings::{Holding, Holdings};
use super::job::Job;
use super::mapping::Mapping;
use super::record::Record;
use super::squeue::{Answer, Query};

/// The time between two queries about one job.
pub(super) const QUERY_INTERVAL_MS: i64 = 30_000;
/// A job's grants are doubted once its last sign of life is older than this.
const MAX_SILENCE_MS: i64 = 3 * QUERY_INTERVAL_MS;

/// What the node's files showed when they were last read.
#[derive(Default)]
pub(super) struct Evidence {
    pub records: Vec<Record>,
    pub mappings: Vec<Mapping>,
    /// The jobs that have a cgroup, by the number or opaque id in the cgroup's name.
    pub cgroups: BTreeSet<String>,
}

impl Evidence {
    /// Returns every job that a file shows, with its record if it has one. A job with a record goes by its number.
    fn jobs(&self) -> BTreeMap<&String, Option<&Record>> {
        let has_record =
            |name: &String| self.records.iter().any(|record| record.job.names().any(|other| other == name));
        let mapped = self.mappings.iter().flat_map(|mapping| &mapping.job_ids);
        let unrecorded = self.cgroups.iter().chain(mapped).filter(|name| !has_record(name));
        let recorded = self.records.iter().map(|record| (&record.job.id, Some(record)));
        unrecorded.map(|name| (name, None)).chain(recorded).collect()
    }
}

/// What is remembered about one job. All times are uptimes.
#[derive(Default)]
struct TrackedJob {
    /// When the job's record was written. A requeued job comes back under its number with a new one, and starts afresh.
    written_at_ms: Option<i64>,
    /// When the job last showed a sign of life.
    last_sign_ms: Option<i64>,
    asked_at_ms: Option<i64>,
    /// The job as `squeue` described it.
    described: Option<Job>,
    /// `squeue` has answered the last query.
    answered: bool,
    has_cgroup: bool,
    /// The job holds nothing any more, whatever its files say.
    over: bool,
}

impl TrackedJob {
    /// Takes in what the node's files show of the job.
    fn observe(&mut self, name: &str, record: Option<&Record>, evidence: &Evidence, now_ms: i64) {
        let written_at_ms = record.map(|record| record.written_at_ms);
        if written_at_ms.is_some() && self.written_at_ms != written_at_ms {
            // A first record is for the run that `squeue` described. A second record is for a new run.
            let described = if self.written_at_ms.is_none() { self.described.take() } else { None };
            *self = TrackedJob { written_at_ms, last_sign_ms: written_at_ms, described, ..TrackedJob::default() };
        }

        self.has_cgroup = evidence.cgroups.contains(name)
            || record.is_some_and(|record| record.job.names().any(|name| evidence.cgroups.contains(name)));
        if self.has_cgroup {
            self.last_sign_ms = Some(now_ms);
            self.over = false;
        } else if record.is_some_and(|record| evidence.records.iter().any(|later| replaces(later, record))) {
            self.over = true;
        }
    }

    /// Whether to ask `squeue` now, either for the job's account or because the job has shown no sign of life lately.
    fn is_query_due(&self, name: &str, record: Option<&Record>, now_ms: i64) -> bool {
        // The job mapping can hold the ids of other schedulers.
        let is_slurm_id = name.parse::<u32>().is_ok() || super::cgroup::is_opaque_id(name);
        let lacks_account =
            self.described.is_none() && !self.answered && record.is_none_or(|record| record.job.account.is_none());
        let is_long_ago = |at_ms: Option<i64>| now_ms - at_ms.unwrap_or(NEVER_MS) >= QUERY_INTERVAL_MS;
        is_slurm_id && !self.over && (lacks_account || is_long_ago(self.last_sign_ms)) && is_long_ago(self.asked_at_ms)
    }

    fn awaits_answer(&self) -> bool {
        let is_known_to_run = self.has_cgroup && self.described.is_some();
        !self.over && self.asked_at_ms.is_some() && !self.answered && !is_known_to_run
    }

    /// Describes the job from its record, and from `squeue` where the record lacks something.
    fn job(&self, name: &str, record: Option<&Record>) -> Job {
        match (record, &self.described) {
            (Some(record), Some(described)) => record.job.clone().filled_from(described),
            (Some(record), None) => record.job.clone(),
            (None, Some(described)) => described.clone(),
            (None, None) => Job { id: name.to_owned(), ..Job::default() },
        }
    }
}

/// A job that is not over, while a view is being built.
struct LiveJob {
    workload: Workload,
    doubted_since_ms: Option<i64>,
    has_record: bool,
}

/// The jobs that the node's files show.
#[derive(Default)]
pub(super) struct State {
    /// The key is the name that the [`Evidence`] has for the job.
    jobs: BTreeMap<String, TrackedJob>,
}

impl State {
    /// Starts with the jobs that `squeue` described before a restart.
    pub fn new(described: BTreeMap<String, Job>) -> State {
        let track = |job| TrackedJob { described: Some(job), ..TrackedJob::default() };
        State { jobs: described.into_iter().map(|(name, job)| (name, track(job))).collect() }
    }

    /// Returns the jobs that `squeue` has described, to be saved for [`State::new`].
    pub fn described(&self) -> BTreeMap<String, Job> {
        self.jobs.iter().filter_map(|(name, tracked)| Some((name.clone(), tracked.described.clone()?))).collect()
    }

    /// Whether any job is waiting for an answer from `squeue`.
    pub fn awaits_answer(&self) -> bool {
        self.jobs.values().any(TrackedJob::awaits_answer)
    }

    /// Takes in the answer of `squeue` about a job. An answer that was not asked for in this run of the job is ignored.
    pub fn answered(&mut self, name: &str, answer: Answer, now_ms: i64) {
        let Some(tracked) = self.jobs.get_mut(name).filter(|tracked| tracked.asked_at_ms.is_some()) else { return };
        let is_same_run = |job: &Job| {
            tracked.has_cgroup || tracked.described.as_ref().is_none_or(|described| described.started == job.started)
        };
        tracked.answered = true;
        match answer {
            Answer::Holding(job) if is_same_run(&job) => {
                tracked.described = Some(job);
                tracked.last_sign_ms = Some(now_ms);
                tracked.over = false;
            }
            _ => tracked.over = true,
        }
    }

    /// Takes in what the files show, and returns the jobs that `squeue` should be asked about.
    pub fn update(&mut self, evidence: &Evidence, now_ms: i64) -> Vec<Query> {
        let jobs = evidence.jobs();
        self.jobs.retain(|name, _| jobs.contains_key(name));

        let mut queries = Vec::new();
        for (name, record) in jobs {
            let tracked = self.jobs.entry(name.clone()).or_default();
            tracked.observe(name, record, evidence, now_ms);
            if tracked.is_query_due(name, record, now_ms) {
                tracked.asked_at_ms = Some(now_ms);
                tracked.answered = false;
                queries.push(Query { name: name.clone(), node: record.and_then(|record| record.node.clone()) });
            }
        }
        queries
    }

    /// Builds the view of the node's jobs and their grants.
    pub fn view(&self, evidence: &Evidence, now_ms: i64) -> SchedulerView {
        let mut view = SchedulerView::default();
        let mut live_jobs = BTreeMap::new();
        for (name, tracked) in &self.jobs {
            let record = evidence.records.iter().find(|record| record.job.id == *name);
            let job = tracked.job(name, record);
            // A description without a user would say less than the job's processes do.
            if job.uid.is_some() {
                view.workloads.extend(job.names().map(|name| (Alias::Job(name.clone()), job.workload())));
            }
            // Such a job began before the prolog was installed, so its GPUs are not known.
            if record.is_none() && evidence.mappings.is_empty() {
                view.excused.insert(job.workload().id);
            }
            if tracked.over {
                continue;
            }

            // A mapped job that has never shown a sign of life may be another scheduler's, so it is never doubted.
            let doubted_since_ms = tracked.last_sign_ms.filter(|at_ms| now_ms - at_ms > MAX_SILENCE_MS);
            let live_job = LiveJob { workload: job.workload(), doubted_since_ms, has_record: record.is_some() };
            if let Some(record) = record {
                add_record_grants(&mut view, record, &live_job);
            }
            live_jobs.insert(name, live_job);
        }

        for mapping in &evidence.mappings {
            add_mapping_grants(&mut view, mapping, &live_jobs);
        }
        view
    }
}

fn add_record_grants(view: &mut SchedulerView, record: &Record, job: &LiveJob) {
    let Holdings { held, unseen } = Holdings::from_record(record);
    for Holding { target, share, .. } in held {
        let workload = job.workload.clone();
        view.grants.push(Grant {
            workload,
            target,
            amount: compute_share(share),
            unconfirmed_since_ms: job.doubted_since_ms,
        });
    }
    for target in unseen {
        if !view.withheld.contains(&target) {
            view.withheld.push(target);
        }
    }
}

/// Divides a mapped GPU equally among its jobs. A job that has a record already has its grants from that.
fn add_mapping_grants(view: &mut SchedulerView, mapping: &Mapping, live_jobs: &BTreeMap<&String, LiveJob>) {
    let holders = || mapping.job_ids.iter().filter_map(|id| live_jobs.get(id));
    let amount = compute_share(1.0 / holders().count() as f64);
    for job in holders().filter(|job| !job.has_record) {
        let workload = job.workload.clone();
        let target = mapping.target.clone();
        view.grants.push(Grant { workload, target, amount, unconfirmed_since_ms: job.doubted_since_ms });
    }
}

/// Turns a share of a GPU into an amount. Slurm's shares say nothing about memory.
fn compute_share(share: f64) -> Amount {
    if share >= 1.0 { Amount::WHOLE } else { Amount { compute: share, ..Amount::ratio(0.0) } }
}

/// Whether the later job was given a GPU of the earlier one. Slurm gives a whole GPU to one job at a time, so an
/// earlier job of which nothing runs any more has then lost it.
fn replaces(later: &Record, earlier: &Record) -> bool {
    if later.written_at_ms - earlier.written_at_ms <= QUERY_INTERVAL_MS {
        return false;
    }
    let earlier = Holdings::from_record(earlier).held;
    Holdings::from_record(later).held.iter().any(|holding| earlier.iter().any(|other| holding.excludes(other)))
}
