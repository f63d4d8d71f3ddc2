//! Decides which jobs hold what. An epilog can be missed, so a record alone does not stand for ever.
//! It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_node::input::view::{Alias, Amount, Grant, NEVER_MS, View};

use super::holdings::{Holding, Holdings};
use super::job::Job;
use super::mapping::Mapping;
use super::record::Record;
use super::squeue::{Answer, Question};

/// Between questions about one job. A sign of life counts as present for three times as long.
pub(super) const ASK_EVERY_MS: i64 = 30_000;

/// What the node's files showed at the last look.
#[derive(Default)]
pub(super) struct Evidence {
    pub records: Vec<Record>,
    pub mappings: Vec<Mapping>,
    /// The jobs that have a cgroup, by its name for them.
    pub cgroups: BTreeSet<String>,
}

#[derive(Default)]
struct Tracked {
    /// Of its record. A requeued job comes back under its number, and starts afresh.
    written_at_ms: Option<i64>,
    last_sign_ms: Option<i64>,
    asked_at_ms: Option<i64>,
    described: Option<Job>,
    answered: bool,
    has_cgroup: bool,
    over: bool,
}

/// By the name that the evidence has for each job.
#[derive(Default)]
pub(super) struct State(BTreeMap<String, Tracked>);

impl State {
    /// With the jobs that `squeue` described before a restart.
    pub fn new(described: BTreeMap<String, Job>) -> State {
        State(
            described
                .into_iter()
                .map(|(name, job)| (name, Tracked { described: Some(job), ..Tracked::default() }))
                .collect(),
        )
    }

    pub fn described(&self) -> BTreeMap<String, Job> {
        self.0.iter().filter_map(|(name, tracked)| Some((name.clone(), tracked.described.clone()?))).collect()
    }

    /// Whether any job is waiting for an answer from `squeue`.
    pub fn awaits_answer(&self) -> bool {
        let awaits = |own: &Tracked| !own.over && own.asked_at_ms.is_some() && !own.answered;
        self.0.values().any(|own| awaits(own) && !(own.has_cgroup && own.described.is_some()))
    }

    pub fn answered(&mut self, name: &str, answer: Answer, now_ms: i64) {
        let Some(tracked) = self.0.get_mut(name).filter(|tracked| tracked.asked_at_ms.is_some()) else { return };
        let same_run =
            |job: &Job| tracked.has_cgroup || tracked.described.as_ref().is_none_or(|own| own.started == job.started);
        tracked.answered = true;
        match answer {
            Answer::Holding(job) if same_run(&job) => {
                (tracked.described, tracked.last_sign_ms, tracked.over) = (Some(job), Some(now_ms), false);
            }
            _ => tracked.over = true,
        }
    }

    /// Returns the jobs that `squeue` should be asked about.
    pub fn update(&mut self, evidence: &Evidence, now_ms: i64) -> Vec<Question> {
        let mut jobs: BTreeMap<&String, Option<&Record>> = BTreeMap::new();
        let recorded = |name: &&String| evidence.records.iter().any(|own| own.job.names().any(|own| own == *name));
        let others = evidence.cgroups.iter().chain(evidence.mappings.iter().flat_map(|(_, ids)| ids));
        jobs.extend(others.filter(|name| !recorded(name)).map(|name| (name, None)));
        jobs.extend(evidence.records.iter().map(|record| (&record.job.id, Some(record))));
        self.0.retain(|name, _| jobs.contains_key(name));

        let mut questions = Vec::new();
        for (name, record) in jobs {
            let tracked = self.0.entry(name.clone()).or_default();
            let written_at_ms = record.map(|record| record.written_at_ms);
            if written_at_ms.is_some() && tracked.written_at_ms != written_at_ms {
                let described = tracked.described.take().filter(|_| tracked.written_at_ms.is_none());
                *tracked = Tracked { written_at_ms, last_sign_ms: written_at_ms, described, ..Tracked::default() };
            }
            let mut names = record.into_iter().flat_map(|record| record.job.names()).chain([name]);
            tracked.has_cgroup = names.any(|name| evidence.cgroups.contains(name));
            if tracked.has_cgroup {
                (tracked.last_sign_ms, tracked.over) = (Some(now_ms), false);
            } else if record.is_some_and(|record| evidence.records.iter().any(|later| replaces(later, record))) {
                tracked.over = true;
            }
            let undescribed = tracked.described.is_none()
                && !tracked.answered
                && record.is_none_or(|record| record.job.account.is_none());
            let due = |at_ms: Option<i64>| now_ms - at_ms.unwrap_or(NEVER_MS) >= ASK_EVERY_MS;
            let slurms = name.parse::<u32>().is_ok() || super::cgroup::is_opaque_id(name);
            if slurms && !tracked.over && (undescribed || due(tracked.last_sign_ms)) && due(tracked.asked_at_ms) {
                (tracked.asked_at_ms, tracked.answered) = (Some(now_ms), false);
                questions.push(Question { name: name.clone(), node: record.and_then(|record| record.node.clone()) });
            }
        }
        questions
    }

    pub fn view(&self, evidence: &Evidence, now_ms: i64) -> View {
        let mut view = View::default();
        let (mut mapped, mut recorded) = (BTreeMap::new(), BTreeSet::new());
        for (name, tracked) in &self.0 {
            let record = evidence.records.iter().find(|record| record.job.id == *name);
            let job = match (record, &tracked.described) {
                (Some(record), described) => record.job.clone().or(described.as_ref().unwrap_or(&record.job)),
                (None, Some(described)) => described.clone(),
                (None, None) => Job { id: name.clone(), ..Job::default() },
            };
            // Without a user it would say less than the job's processes do.
            if job.uid.is_some() {
                view.workloads.extend(job.names().map(|name| (Alias::Job(name.clone()), job.workload())));
            }
            recorded.extend(record.map(|_| name));
            // It began before the prolog was installed, so its GPUs are not known.
            if record.is_none() && evidence.mappings.is_empty() {
                view.excused.insert(job.workload().id);
            }
            if tracked.over {
                continue;
            }
            // A mapped job that has never shown a sign may be another scheduler's, and stands by its file.
            let doubted_since_ms = tracked.last_sign_ms.filter(|at_ms| now_ms - at_ms > 3 * ASK_EVERY_MS);
            let workload = job.workload();
            let Holdings { held, unseen } = record.map(Holdings::of).unwrap_or_default();
            for Holding { target, share, .. } in held {
                let amount = compute_share(share);
                view.grants.push(Grant { workload: workload.clone(), target, amount, doubted_since_ms });
            }
            for target in unseen {
                if !view.withheld.contains(&target) {
                    view.withheld.push(target);
                }
            }
            mapped.insert(name, (workload, doubted_since_ms));
        }
        for (target, ids) in &evidence.mappings {
            let holders = || ids.iter().filter_map(|id| Some((id, mapped.get(id)?)));
            let amount = match holders().count() {
                1 => Amount::WHOLE,
                count => compute_share(1.0 / count as f64),
            };
            for (_, (workload, doubted_since_ms)) in holders().filter(|(id, _)| !recorded.contains(id)) {
                let (workload, doubted_since_ms) = (workload.clone(), *doubted_since_ms);
                view.grants.push(Grant { workload, target: target.clone(), amount, doubted_since_ms });
            }
        }
        view
    }
}

/// Slurm's shares say nothing of memory.
fn compute_share(share: f64) -> Amount {
    if share >= 1.0 { Amount::WHOLE } else { Amount { compute: share, ..Amount::ratio(0.0) } }
}

/// Slurm gives a whole GPU to one job at a time. A job of which nothing runs any more has then lost it.
fn replaces(later: &Record, earlier: &Record) -> bool {
    if later.written_at_ms - earlier.written_at_ms <= ASK_EVERY_MS {
        return false;
    }
    let earlier = Holdings::of(earlier).held;
    Holdings::of(later).held.iter().any(|holding| earlier.iter().any(|other| holding.excludes(other)))
}
