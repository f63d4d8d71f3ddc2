//! Asks slurmctld about one job, through `squeue`. It is asked once for a job that has no record, and
//! now and then for one that has no cgroup.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::job::{Job, known};
use crate::system::child;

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
}
