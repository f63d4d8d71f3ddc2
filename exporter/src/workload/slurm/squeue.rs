//! Asks slurmctld about one job, through `squeue`. It is asked once for a job that has no record, and
//! now and then for one that has no cgroup.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::job::{Job, known};
use crate::child;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Answer {
    Holding(Job),
    Over,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("there is no such program")]
    NotInstalled,
    #[error("{0}")]
    Failed(String),
}

/// One line for each task of an array; none for a job that slurmctld has forgotten.
fn run(program: &Path, job: &str, options: &[&str]) -> Result<String, Failure> {
    let mut command = Command::new(program);
    command.args(["--noheader", "--states=all", "--array", "--jobs", job]).args(options);
    // These would filter the answer.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_")) {
        command.env_remove(name);
    }
    let failed = |cause: &dyn std::fmt::Display| Failure::Failed(format!("{}: {cause}", program.display()));
    match child::output(&mut command, "", PATIENCE) {
        Ok(said) if said.status.success() || said.stderr.contains("Invalid job id") => Ok(said.stdout),
        Ok(said) => Err(failed(&said.last_words())),
        Err(error) if error.is_not_installed() => Err(Failure::NotInstalled),
        Err(error) => Err(failed(&error)),
    }
}

pub(super) struct Question {
    /// A job's number or its opaque id.
    pub name: String,
    /// A job that was requeued runs elsewhere under the same number.
    pub node: Option<String>,
}

pub(super) fn ask(program: &Path, Question { name, node }: &Question) -> Result<Answer, Failure> {
    let on_node = node.iter().flat_map(|node| ["--nodelist", node]);
    let options: Vec<&str> = on_node.chain(["--format", "%A|%T|%S|%U|%u|%P|%q|%a"]).collect();
    parse(name, &run(program, name, &options)?)
}

fn parse(name: &str, output: &str) -> Result<Answer, Failure> {
    let opaque = name.parse::<u32>().is_err();
    for line in output.lines().filter(|line| !line.trim().is_empty()) {
        let [id, state, started, uid, user, partition, qos, account] =
            line.trim().splitn(8, '|').collect::<Vec<_>>()[..]
        else {
            return Err(Failure::Failed(format!("cannot read squeue's answer {line:?}")));
        };
        if !opaque && id != name {
            continue;
        }
        let holding = ["RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"];
        let job = Job {
            id: id.to_owned(),
            sluid: opaque.then(|| name.to_owned()),
            restarts: 0,
            started: known(started),
            uid: uid.parse().ok(),
            user: known(user),
            account: known(account),
            partition: known(partition),
            qos: known(qos),
        };
        return Ok(if holding.contains(&state) { Answer::Holding(job) } else { Answer::Over });
    }
    Ok(Answer::Over)
}

/// How many shards the job has on each of its nodes, if it has any.
pub(super) fn shards(program: &Path, id: &str) -> Result<Option<f64>, Failure> {
    let output = run(program, id, &["--Format", "JobID:|,NumNodes:|,tres-per-node:|,tres-alloc:|"])?;
    let line = output.lines().find(|line| line.split('|').next().map(str::trim) == Some(id));
    Ok(shards_in(line.ok_or_else(|| Failure::Failed("squeue does not show the job".to_owned()))?))
}

/// From `gres:shard:2`, `gres/shard:a100:2` or `gres/shard` for a node, or else `gres/shard=4` for the job.
fn shards_in(line: &str) -> Option<f64> {
    let [_, nodes, per_node, allocated, ..] = line.split('|').collect::<Vec<_>>()[..] else { return None };
    let count = |list: &str| {
        let entry =
            list.split(',').find(|entry| entry.trim().split([':', '/', '=']).take(2).any(|word| word == "shard"))?;
        Some(entry.trim().rsplit([':', '=']).next()?.parse::<u32>().map_or(1.0, f64::from))
    };
    count(per_node).or_else(|| Some(count(allocated)? / f64::from(nodes.trim().parse::<u32>().ok()?.max(1))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrays_task_is_picked_by_its_own_number_and_an_opaque_id_gets_its_number() {
        let output =
            "78|COMPLETED|N/A|1500|svc|gpu|(null)|cv\n77|RUNNING|2026-11-01T00:00:00|1500|svc|gpu|(null)|a|b\n";
        let Ok(Answer::Holding(job)) = parse("77", output) else { panic!("job 77 runs") };
        assert_eq!((job.account.as_deref(), job.qos, job.uid), (Some("a|b"), None, Some(1_500)));
        assert_eq!([parse("78", output).ok(), parse("79", "").ok()], [Some(Answer::Over), Some(Answer::Over)]);
        let Ok(Answer::Holding(job)) = parse("s0123456789ABC", "9|RUNNING|2026-11-01T00:00:00|0|root|p|q|a") else {
            panic!("it runs")
        };
        assert_eq!(job.names().collect::<Vec<_>>(), ["9", "s0123456789ABC"]);
        assert!(parse("77", "JOBID PARTITION").is_err());
    }

    #[test]
    fn shards_are_counted_in_each_versions_spelling() {
        for (tres, expected) in [
            ("gres:shard:2|cpu=1", Some(2.0)),
            ("gres/shard:a100:3|cpu=1", Some(3.0)),
            ("gres/nic:1,gres/shard|cpu=1", Some(1.0)),
            ("N/A|cpu=1,gres/shard=4", Some(2.0)),
            ("gres:gpu:2|cpu=1,gres/gpu=4", None),
        ] {
            assert_eq!(shards_in(&format!("7|2|{tres}|")), expected, "{tres}");
        }
    }
}
