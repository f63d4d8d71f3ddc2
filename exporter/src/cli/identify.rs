//! `gpuledger-exporter identify` explains which workload and tenant a process belongs to.

use std::path::PathBuf;

use anyhow::Context;
use clap::ArgGroup;
use gpuledger_model::text;
use gpuledger_service::config::LiveConfig;

use super::ConfigArg;
use crate::collect::host::Roots;
use crate::collect::identify::{self, CgroupIds};

/// The arguments of `identify`.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["process", "pid", "cgroup_file"]))]
pub struct IdentifyArgs {
    /// Identify the process that has this id on the host
    #[arg(value_name = "PID")]
    process: Option<u32>,
    /// Identify this process; it is the same as giving PID as an argument
    #[arg(long)]
    pid: Option<u32>,
    /// Show the ids in this file, which has the form of /proc/PID/cgroup, instead of identifying a process
    #[arg(long, value_name = "FILE")]
    cgroup_file: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    roots: Roots,
}

pub fn run(args: IdentifyArgs) -> anyhow::Result<()> {
    let json = match (args.process.or(args.pid), args.cgroup_file) {
        (Some(pid), _) => {
            let context = args.roots.context(LiveConfig::load(args.config.config.as_deref())?, None)?;
            serde_json::to_string_pretty(&identify::explain_process(pid, &context)?)?
        }
        (None, file) => {
            let file = file.unwrap_or_default();
            let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let text = text::decode(&bytes).with_context(|| file.display().to_string())?.text;
            serde_json::to_string(&CgroupIds::from_cgroup_file(&text::normalize_newlines(&text)))?
        }
    };
    super::print(&(json + "\n"))
}
