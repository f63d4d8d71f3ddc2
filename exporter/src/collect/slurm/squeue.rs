//! Asks slurmctld about one job, through `squeue`. The exporter asks once about a job that has no record, and now and
//! then about one that has no cgroup.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::job::{Job, parse_optional};
use crate::system::child;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The states in which a job keeps its allocation.
const HOLDING_STATES: [&str; 7] =
    ["RUNNING", "CONFIGURING", "COMPLETING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"];

/// What slurmctld says about a job.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Answer {
    /// The job has its allocation.
    Holding(Job),
    /// The job has ended, waits in the queue again, or is not known on this node.
    Over,
}

/// The reasons why `squeue` or `scontrol` gives no answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    #[error("there is no such program")]
    NotInstalled,
    #[error("{0}")]
    Failed(String),
}

/// Runs `squeue`. Its output has one line for each task of an array, and none for a job that slurmctld has forgotten.
fn run(program: &Path, job: &str, options: &[&str]) -> Result<String, CommandError> {
    let mut command = Command::new(program);
    command.args(["--noheader", "--states=all", "--array", "--jobs", job]).args(options);
    // These variables would filter the answer.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_")) {
        command.env_remove(name);
    }
    let failed = |cause: &dyn std::fmt::Display| CommandError::Failed(format!("{}: {cause}", program.display()));
    match child::output(&mut command, "", TIMEOUT) {
        Ok(output) if output.status.success() || output.stderr.contains("Invalid job id") => Ok(output.stdout),
        Ok(output) => Err(failed(&output.last_line())),
        Err(error) if error.is_not_installed() => Err(CommandError::NotInstalled),
        Err(error) => Err(failed(&error)),
    }
}

/// A job to ask about.
pub(super) struct Query {
    /// The job's number or its opaque id.
    pub name: String,
    /// The answer is limited to this node, since a job that was requeued runs elsewhere under the same number.
    pub node: Option<String>,
}

/// Runs `program`, which is `squeue`, and waits for its answer.
pub(super) fn ask(program: &Path, Query { name, node }: &Query) -> Result<Answer, CommandError> {
    let mut options = Vec::new();
    if let Some(node) = node {
        options.extend(["--nodelist", node.as_str()]);
    }
    options.extend(["--format", "%A|%T|%S|%U|%u|%P|%q|%a"]);
    parse(name, &run(program, name, &options)?)
}

fn parse(name: &str, output: &str) -> Result<Answer, CommandError> {
    let is_opaque = name.parse::<u32>().is_err();
    for line in output.lines().filter(|line| !line.trim().is_empty()) {
        let [id, state, started, uid, user, partition, qos, account] =
            line.trim().splitn(8, '|').collect::<Vec<_>>()[..]
        else {
            return Err(CommandError::Failed(format!("cannot read squeue's answer {line:?}")));
        };
        if !is_opaque && id != name {
            continue;
        }
        if !HOLDING_STATES.contains(&state) {
            return Ok(Answer::Over);
        }
        let job = Job {
            id: id.to_owned(),
            sluid: is_opaque.then(|| name.to_owned()),
            restarts: 0,
            started: parse_optional(started),
            uid: uid.parse().ok(),
            user: parse_optional(user),
            account: parse_optional(account),
            partition: parse_optional(partition),
            qos: parse_optional(qos),
        };
        return Ok(Answer::Holding(job));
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
