//! `gpuledger-exporter identify`

use std::path::PathBuf;

use anyhow::Context;
use clap::ArgGroup;
use gpuledger_model::text;
use gpuledger_service::config::LiveConfig;

use super::ConfigArg;
use crate::collect::host::Roots;
use crate::collect::identify::{self, Ids};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["process", "pid", "cgroup_file"]))]
pub struct IdentifyArgs {
    /// A process id, as the host has it
    #[arg(value_name = "PID")]
    process: Option<u32>,
    /// The same
    #[arg(long)]
    pid: Option<u32>,
    /// Instead: a file in the form of /proc/PID/cgroup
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
            serde_json::to_string_pretty(&identify::process(pid, &context)?)?
        }
        (None, file) => {
            let file = file.unwrap_or_default();
            let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let text = text::decode(&bytes).with_context(|| file.display().to_string())?.text;
            serde_json::to_string(&Ids::in_cgroup_file(&text::with_lf(&text)))?
        }
    };
    super::print(&(json + "\n"))
}
