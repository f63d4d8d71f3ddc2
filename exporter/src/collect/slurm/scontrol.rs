//! Asks slurmctld for all that a job has on this node, through `scontrol -d show job`.
//!
//! The answer also has the job's name, comment and paths, in which its owner can write lines of any form. So an answer
//! that has two lines for the node is refused.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::conf;
use super::record::Record;
use super::squeue::CommandError;
use crate::system::child;

/// What a job has of one GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Allocation {
    pub index: u32,
    /// The GPU's type, in lower case.
    pub gres_type: Option<String>,
    /// This is `None` if the job has all of the GPU.
    pub part: Option<Part>,
}

/// The shards or the MPS units that a job has of one GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    /// This is `shard` or `mps`.
    pub name: String,
    pub count: u64,
    /// How many of them the GPU has in all. Only newer releases of Slurm say that.
    pub capacity: Option<u64>,
}

/// Returns what the record's job has on this node. `scontrol` is taken from the folder of `squeue`.
pub(super) fn ask(squeue: &Path, record: &Record, timeout: Duration) -> Result<Vec<Allocation>, CommandError> {
    if squeue.as_os_str().is_empty() {
        return Err(CommandError::NotInstalled);
    }
    let program = squeue.with_file_name("scontrol");
    let deadline = Instant::now() + timeout;
    let mut output = show(&program, &record.job.id, timeout)?;
    if let Some(name) = narrower_name(&output, &record.job.id) {
        output = show(&program, &name, deadline.saturating_duration_since(Instant::now()))?;
    }
    parse(&output, record).map_err(|cause| CommandError::Failed(format!("job {}: {cause}", record.job.id)))
}

fn show(program: &Path, job: &str, timeout: Duration) -> Result<String, CommandError> {
    let failed = |cause: &dyn std::fmt::Display| CommandError::Failed(format!("{}: {cause}", program.display()));
    let mut command = Command::new(program);
    // This variable makes it show jobs in hidden partitions too.
    command.args(["-d", "show", "job", job]).env("SCONTROL_ALL", "1");
    match child::output(&mut command, "", timeout) {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(failed(&output.last_line())),
        Err(error) if error.is_not_installed() => Err(CommandError::NotInstalled),
        Err(error) => Err(failed(&error)),
    }
}

/// Returns a name for this job alone, if its number also stands for others. One task of an array, and the first
/// component of a heterogeneous job, have the number of the whole, and for that number `scontrol` shows all the parts.
fn narrower_name(output: &str, id: &str) -> Option<String> {
    if output.starts_with(&format!("JobId={id} HetJobId={id} ")) {
        return Some(format!("{id}+0"));
    }
    let start = format!("JobId={id} ArrayJobId={id} ArrayTaskId=");
    let task = output.lines().find_map(|line| line.strip_prefix(&start)?.split(' ').next()?.parse::<u32>().ok())?;
    Some(format!("{id}_{task}"))
}

/// Finds this node's line in the answer, and parses its `GRES=`.
pub(super) fn parse(output: &str, record: &Record) -> Result<Vec<Allocation>, String> {
    if output.split_whitespace().next() != Some(&format!("JobId={}", record.job.id)) {
        return Err("the answer is not about this job".to_owned());
    }
    let has_node = |nodes: &str| match &record.node {
        Some(node) => conf::expand(nodes).is_some_and(|nodes| nodes.contains(node)),
        None => true,
    };
    let details = output.lines().filter_map(|line| line.trim().strip_prefix("Nodes=")?.split_once(" CPU_IDs="));
    let details: Vec<&str> = details.filter(|(nodes, _)| has_node(nodes)).map(|(_, rest)| rest).collect();
    let [detail] = details[..] else {
        return Err(format!("the answer has {} lines for this node, and should have one", details.len()));
    };

    let gres = detail.split_once(" GRES=").map_or("", |(_, gres)| gres);
    let mut allocation = Vec::new();
    for entry in gres.split_terminator(')').map(|entry| entry.trim_start_matches(',')) {
        allocation.extend(parse_entry(entry).ok_or_else(|| format!("GRES={gres} is not understood"))?);
    }
    let is_allocated = |index: &u32| allocation.iter().any(|gpu| gpu.index == *index);
    if allocation.is_empty() || !record.indexes.iter().all(is_allocated) {
        return Err(format!("GRES={gres} lacks a GPU that the prolog was shown"));
    }
    Ok(allocation)
}

/// Parses `gpu:a100:2(IDX:0,2`, `shard:3(IDX:1` or `shard:3(0/4,3/4`. The last form has an element for each index.
fn parse_entry(entry: &str) -> Option<Vec<Allocation>> {
    let (resource, detail) = entry.split_once('(')?;
    let resource = resource.to_lowercase();
    let mut words: Vec<&str> = resource.split(':').collect();
    let name = words.remove(0);
    let count = words.last().and_then(|word| word.parse::<u64>().ok());
    if !["gpu", "shard", "mps"].contains(&name) || count == Some(0) || detail == "CNT:0" {
        return Some(Vec::new());
    }
    if count.is_some() {
        words.pop();
    }
    let gres_type = Some(words.join(":")).filter(|gres_type| !gres_type.is_empty());
    let allocation = |index, count, capacity| {
        let part = (name != "gpu").then(|| Part { name: name.to_owned(), count, capacity });
        Allocation { index, gres_type: gres_type.clone(), part }
    };

    if let Some(list) = detail.strip_prefix("IDX:") {
        let indexes = gpuledger_model::config::host_list::expand(&format!("[{list}]"), 1_024)?;
        let per_gpu = if name == "gpu" { 1 } else { count? / indexes.len() as u64 };
        return indexes.iter().map(|index| Some(allocation(index.parse().ok()?, per_gpu, None))).collect();
    }
    let mut allocations = Vec::new();
    for (index, usage) in (0..).zip(detail.split(',')) {
        let (count, capacity) = usage.split_once('/')?;
        if count != "0" {
            allocations.push(allocation(index, count.parse().ok()?, Some(capacity.parse().ok()?)));
        }
    }
    Some(allocations)
}
