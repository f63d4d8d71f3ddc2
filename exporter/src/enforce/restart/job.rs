//! Requeues a Slurm job.

use std::process::Command;

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};
use serde::{Deserialize, Serialize};

use crate::system::child;

/// A job that is to be requeued.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requeue {
    /// The name for `scontrol requeue`. A task of an array is `ARRAY_TASK`, since one task's id also means the whole array.
    name: String,
    id: String,
    /// The job's count of restarts, which tells this run from the next.
    restarts: String,
}

fn scontrol(arguments: &[&str], config: &Config) -> Result<String, String> {
    let program = &config.control.scontrol;
    match child::output(Command::new(program).args(arguments), "", config.mps.restart_timeout) {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(format!("{}: {}", program.display(), output.last_line())),
        Err(cause) => Err(format!("{}: {cause}", program.display())),
    }
}

/// Returns a field of `scontrol`'s line. A job's name and comment are its user's text and can imitate a field, so a
/// field that appears twice is an error.
fn field<'a>(line: &'a str, name: &str) -> Result<Option<&'a str>, String> {
    let mut values = line.split(' ').filter_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let first = values.next();
    match values.next() {
        None => Ok(first),
        Some(_) => Err(format!("scontrol shows its {name} twice")),
    }
}

/// Returns the one line that `scontrol` shows for the job.
fn show(id: &str, config: &Config) -> Result<String, String> {
    let output = scontrol(&["--oneliner", "show", "job", id], config)?;
    let prefix = format!("JobId={id} ");
    let is_opaque_id = id.parse::<u32>().is_err();
    let lines: Vec<&str> = output.lines().filter(|line| is_opaque_id || line.starts_with(&prefix)).collect();
    match lines[..] {
        [line] => Ok(line.to_owned()),
        _ => Err("scontrol does not show it".to_owned()),
    }
}

impl Requeue {
    fn from_line(line: &str, across_nodes: bool) -> Result<Requeue, String> {
        let is = |name, value| field(line, name).map(|found| found == Some(value));
        if !is("JobState", "RUNNING")? {
            return Err("it is not running".to_owned());
        } else if !is("BatchFlag", "1")? || !is("Requeue", "1")? {
            return Err("Slurm would not requeue it: that needs a batch job without --no-requeue".to_owned());
        } else if !across_nodes && (!is("NumNodes", "1")? || field(line, "HetJobId")?.is_some()) {
            return Err("it spans nodes".to_owned());
        }
        let id = field(line, "JobId")?.unwrap_or_default().to_owned();
        let task = field(line, "ArrayJobId")?.zip(field(line, "ArrayTaskId")?);
        // Real array fields come before the job's name, so a job cannot pose as a task through its name.
        let is_task = line.split(' ').nth(1).is_some_and(|word| word.starts_with("ArrayJobId="));
        let name = match task {
            Some((array, task)) if is_task => format!("{array}_{task}"),
            _ => id.clone(),
        };
        Ok(Requeue { name, id, restarts: field(line, "Restarts")?.unwrap_or_default().to_owned() })
    }

    /// Checks that Slurm would requeue the job.
    pub fn prepare(workload: &Workload, across_nodes: bool, config: &Config) -> Result<Requeue, String> {
        let id = workload.get(Attribute::SlurmJob).filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let line = show(id.ok_or("its number is not known")?, config)?;
        // Slurm has no dry run. It lets root, its own user and the job's owner requeue.
        let uid = nix::unistd::geteuid();
        let is_owner = field(&line, "UserId")?.is_some_and(|user| user.ends_with(&format!("({uid})")));
        if !uid.is_root() && !is_owner {
            return Err("only root can requeue another user's job".to_owned());
        }
        Requeue::from_line(&line, across_nodes)
    }

    /// Requeues the job. It may have failed on its dead CUDA context by now, and Slurm requeues it all the same.
    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        scontrol(&["requeue", &self.name], config).map(drop)
    }

    /// Whether the job is still in the run that was to be requeued.
    pub fn is_outstanding(&self, config: &Config) -> bool {
        show(&self.id, config).is_ok_and(|line| field(&line, "Restarts") == Ok(Some(&self.restarts)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: &str = "JobId=7 JobName=train UserId=a(1) JobState=RUNNING Requeue=1 Restarts=2 BatchFlag=1 NumNodes=1";

    #[test]
    fn only_a_running_batch_job_on_one_node_is_requeued_and_only_that_task_of_an_array() {
        let name = |old, new, across| Requeue::from_line(&JOB.replace(old, new), across).map(|requeue| requeue.name);
        assert_eq!(name("JobName", "ArrayJobId=7 ArrayTaskId=3 JobName", false).as_deref(), Ok("7_3"));
        assert_eq!(name("train", "x ArrayJobId=9 ArrayTaskId=1", false).as_deref(), Ok("7"));
        assert_eq!(name("NumNodes=1", "NumNodes=4", true).as_deref(), Ok("7"));
        for (old, new, cause) in [
            ("NumNodes=1", "NumNodes=4", "spans nodes"),
            ("JobName", "HetJobId=7 JobName", "spans nodes"),
            ("Requeue=1", "Requeue=0", "--no-requeue"),
            ("BatchFlag=1", "BatchFlag=0", "batch job"),
            ("RUNNING", "COMPLETING", "not running"),
            ("train", "x NumNodes=1", "twice"),
        ] {
            assert!(name(old, new, false).unwrap_err().contains(cause), "{new}");
        }
    }
}
