//! Requeues a Slurm job.

use std::process::Command;

use gpuledger_model::config::Config;
use gpuledger_model::workload::{Attribute, Workload};
use serde::{Deserialize, Serialize};

use crate::system::child;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requeue {
    /// `ARRAY_TASK` for a task of an array, since the number of one of them also means them all.
    name: String,
    id: String,
    /// Tells this run from the next.
    restarts: String,
}

fn scontrol(words: &[&str], config: &Config) -> Result<String, String> {
    let program = &config.control.scontrol;
    match child::output(Command::new(program).args(words), "", config.mps.restart_timeout) {
        Ok(said) if said.status.success() => Ok(said.stdout),
        Ok(said) => Err(format!("{}: {}", program.display(), said.last_words())),
        Err(cause) => Err(format!("{}: {cause}", program.display())),
    }
}

/// A job's name and comment are its user's text, and can hold anything. So a field counts only if it is there once.
fn field<'a>(line: &'a str, name: &str) -> Result<Option<&'a str>, String> {
    let mut values = line.split(' ').filter_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let first = values.next();
    values.next().map_or(Ok(first), |_| Err(format!("scontrol shows its {name} twice")))
}

fn show(id: &str, config: &Config) -> Result<String, String> {
    let (all, start) = (scontrol(&["--oneliner", "show", "job", id], config)?, format!("JobId={id} "));
    let mut lines = all.lines().filter(|line| line.starts_with(&start) || id.parse::<u32>().is_err());
    lines.next().filter(|_| lines.next().is_none()).map(str::to_owned).ok_or_else(|| "scontrol does not show it".into())
}

impl Requeue {
    fn of(line: &str, across_nodes: bool) -> Result<Requeue, String> {
        let is = |name, value| field(line, name).map(|own| own == Some(value));
        if !is("JobState", "RUNNING")? {
            return Err("it is not running".to_owned());
        } else if !is("BatchFlag", "1")? || !is("Requeue", "1")? {
            return Err("Slurm would not requeue it: that takes a batch job without --no-requeue".to_owned());
        } else if !across_nodes && (!is("NumNodes", "1")? || field(line, "HetJobId")?.is_some()) {
            return Err("it spans nodes".to_owned());
        }
        let id = field(line, "JobId")?.unwrap_or_default().to_owned();
        let task = field(line, "ArrayJobId")?.zip(field(line, "ArrayTaskId")?);
        // A job's name comes after these, so one that is no task cannot pose as one.
        let task = task.filter(|_| line.split(' ').nth(1).is_some_and(|own| own.starts_with("ArrayJobId=")));
        let name = task.map_or_else(|| id.clone(), |(array, task)| format!("{array}_{task}"));
        Ok(Requeue { name, id, restarts: field(line, "Restarts")?.unwrap_or_default().to_owned() })
    }

    pub fn check(workload: &Workload, across_nodes: bool, config: &Config) -> Result<Requeue, String> {
        let id = workload.get(Attribute::SlurmJob).filter(|id| id.bytes().all(|own| own.is_ascii_alphanumeric()));
        let line = show(id.ok_or("its number is not known")?, config)?;
        // Slurm has no dry run. It lets root, its own user and the job's owner requeue.
        let uid = nix::unistd::geteuid();
        let is_owner = field(&line, "UserId")?.is_some_and(|own| own.ends_with(&format!("({uid})")));
        if !uid.is_root() && !is_owner {
            return Err("to requeue another user's job takes root".to_owned());
        }
        Requeue::of(&line, across_nodes)
    }

    /// The job may have failed on its dead context by now, and Slurm requeues that as well.
    pub fn carry_out(&self, config: &Config) -> Result<(), String> {
        scontrol(&["requeue", &self.name], config).map(drop)
    }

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
        let name = |old, new, across| Requeue::of(&JOB.replace(old, new), across).map(|own| own.name);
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
