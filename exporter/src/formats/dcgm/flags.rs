//! The flags and environment variables of dcgm-exporter that are supported.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, Args, Command, ValueEnum, value_parser};
use gpuledger_model::config::{Config, Expression, KubernetesMode};
use gpuledger_service::config::Overrides;
use gpuledger_service::program::logging::{LogFormat, Logging};

use super::selection::Selection;
pub use super::unsupported::UnsupportedFlags;

const HEADING: &str = "In place of dcgm-exporter";
const DAY_MS: i64 = gpuledger_model::time::DAY_MS;

/// The release of dcgm-exporter whose default series are served. Release 4.9 changed their names and units.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Release {
    #[value(name = "4.8", aliases = ["true", "1"])]
    Old,
    #[value(name = "4.9")]
    New,
    #[value(name = "off", aliases = ["false", "0"], hide = true)]
    Off,
}

/// Makes a boolean flag parse as it does in Go: `--flag`, `--flag=false`, or a variable.
fn switch(arg: Arg) -> Arg {
    let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true");
    arg.value_name("BOOL").hide_possible_values(true).value_parser(BoolishValueParser::new())
}

/// Returns whether a boolean flag was given as true.
pub(crate) fn is_on(switch: Option<bool>) -> bool {
    switch == Some(true)
}

/// Makes a command parse like dcgm-exporter: booleans follow Go's rules, and an empty variable counts as unset, since
/// Helm charts leave variables empty. It also keeps the variables' values out of `--help`.
pub fn with_dcgm_conventions(command: Command) -> Command {
    command.mut_subcommands(with_dcgm_conventions).mut_args(|arg| {
        let is_empty = arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
        let arg = if is_empty { arg.env(None) } else { arg };
        let is_switch = arg.get_help_heading() == Some(HEADING)
            && arg.get_value_parser().type_id() == value_parser!(bool).type_id();
        if is_switch { switch(arg) } else { arg }.hide_env_values(true)
    })
}

/// The flags with which the exporter replaces dcgm-exporter.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = HEADING)]
pub struct DcgmFlags {
    /// Also serve dcgm-exporter's default DCGM_* series, under the names that this release of it uses
    #[arg(long, env = "GPULEDGER_DCGM", value_name = "RELEASE", num_args = 0..=1, default_missing_value = "4.8")]
    pub dcgm: Option<Release>,
    /// Also serve the DCGM_* series that this counters file lists
    #[arg(short = 'f', long, env = "DCGM_EXPORTER_COLLECTORS", value_name = "FILE")]
    collectors: Option<PathBuf>,
    /// Read every sensor at least once in this many milliseconds. A longer interval never slows metering down
    #[arg(short = 'c', long, env = "DCGM_EXPORTER_INTERVAL", value_name = "MS", value_parser = value_parser!(u32).range(10..=DAY_MS))]
    collect_interval: Option<u32>,
    /// Choose which devices have DCGM_* series: f for all, g for GPUs, g:0,2-4 for some GPUs, or i for MIG instances
    /// [default: f]
    #[arg(short = 'd', long, env = "DCGM_EXPORTER_DEVICES_STR", value_name = "WHICH")]
    pub devices: Option<Selection>,
    /// Set kubernetes.mode to on. If this is false, the DCGM_* series name no pod
    #[arg(short = 'k', long, env = "DCGM_EXPORTER_KUBERNETES")]
    pub kubernetes: Option<bool>,
    /// Divide a shared slice's memory and activity among its pods
    #[arg(long, env = "KUBERNETES_VIRTUAL_GPUS")]
    pub kubernetes_virtual_gpus: Option<bool>,
    /// Add the label pod_uid to the DCGM_* series
    #[arg(long, env = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID")]
    pub kubernetes_enable_pod_uid: Option<bool>,
    /// Add each pod's Kubernetes labels to its DCGM_* series
    #[arg(long, env = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS")]
    pub kubernetes_enable_pod_labels: Option<bool>,
    /// Add only the pod labels whose names match one of these regular expressions
    #[arg(
        long,
        env = "DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX",
        value_name = "REGEX",
        value_delimiter = ','
    )]
    kubernetes_pod_label_allowlist_regex: Vec<Expression>,
    /// Use this path for the kubelet's pod-resources socket, instead of kubernetes.pod_resources_socket
    #[arg(long, env = "DCGM_POD_RESOURCES_KUBELET_SOCKET", value_name = "PATH")]
    pod_resources_kubelet_socket: Option<PathBuf>,
    /// Use this folder as slurm.job_mapping_dir, which adds the label hpc_job
    #[arg(long, env = "DCGM_HPC_JOB_MAPPING_DIR", value_name = "DIR")]
    hpc_job_mapping_dir: Option<PathBuf>,
    /// Leave out the labels Hostname and hostname
    #[arg(short = 'n', long, env = "DCGM_EXPORTER_NO_HOSTNAME")]
    pub no_hostname: Option<bool>,
    /// Use the label names of dcgm-exporter 1: uuid, pod_name, pod_namespace and container_name
    #[arg(short = 'o', long, env = "DCGM_EXPORTER_USE_OLD_NAMESPACE")]
    pub use_old_namespace: Option<bool>,
    /// Replace the spaces in the label modelName with dashes
    #[arg(long, visible_alias = "rbmn", env = "DCGM_EXPORTER_REPLACE_BLANKS_IN_MODEL_NAME")]
    pub replace_blanks_in_model_name: Option<bool>,
    /// Count the XIDs of the last MS milliseconds in DCGM_EXP_XID_ERRORS_COUNT
    #[arg(short = 'x', long, env = "DCGM_EXPORTER_XID_COUNT_WINDOW_SIZE", value_name = "MS")]
    #[arg(default_value_t = 300_000, value_parser = value_parser!(u32).range(1..=DAY_MS))]
    pub xid_count_window_size: u32,
    /// Count the clock events of the last MS milliseconds in DCGM_EXP_CLOCK_EVENTS_COUNT
    #[arg(long, env = "DCGM_EXPORTER_CLOCK_EVENTS_COUNT_WINDOW_SIZE", value_name = "MS")]
    #[arg(default_value_t = 300_000, value_parser = value_parser!(u32).range(1..=DAY_MS))]
    pub clock_events_count_window_size: u32,
    #[arg(long, hide = true, env = "DCGM_EXPORTER_LOG_FORMAT", ignore_case = true)]
    dcgm_exporter_log_format: Option<LogFormat>,
    #[arg(long, hide = true, env = "DCGM_EXPORTER_DEBUG")]
    dcgm_exporter_debug: Option<bool>,
}

impl DcgmFlags {
    /// Returns the counters file, or else as the `Err` the release whose built-in list to use, if any. Helm charts name
    /// files that only NVIDIA's image has. Those hold the default list, so the built-in one replaces them.
    pub fn counters(&self) -> Result<&Path, Option<Release>> {
        let in_image = ["/etc/dcgm-exporter/default-counters.csv", "/etc/dcgm-exporter/dcp-metrics-included.csv"];
        match self.collectors.as_deref() {
            Some(path) if in_image.map(Path::new).contains(&path) && !path.exists() => {
                Err(self.dcgm.or(Some(Release::Old)))
            }
            path => path.ok_or(self.dcgm),
        }
    }

    /// Returns `--collect-interval`, or else dcgm-exporter's default for it.
    pub fn collect_interval_ms(&self) -> i64 {
        self.collect_interval.map_or(30_000, i64::from)
    }

    pub fn allows_pod_label(&self, name: &str) -> bool {
        let allowed = &self.kubernetes_pod_label_allowlist_regex;
        allowed.is_empty() || allowed.iter().any(|Expression(regex)| regex.is_match(name))
    }

    /// Fills in the logging settings that the exporter's own flags leave unset from dcgm-exporter's variables.
    pub fn logging(&self, flags: Logging) -> Logging {
        Logging {
            log_format: flags.log_format.or(self.dcgm_exporter_log_format),
            debug: flags.debug.or(self.dcgm_exporter_debug),
        }
    }

    /// Whether anything is given that only dcgm-exporter's users would give.
    pub fn is_any_given(&self) -> bool {
        let labels = [self.kubernetes, self.no_hostname, self.use_old_namespace, self.replace_blanks_in_model_name];
        labels.iter().any(Option::is_some) || self.collect_interval.is_some() || self.devices.is_some()
    }

    /// Returns whether the exporter is replacing dcgm-exporter, as shown by that program's flags or by `--dcgm`.
    pub fn is_drop_in(&self) -> bool {
        let switches =
            [self.kubernetes_virtual_gpus, self.kubernetes_enable_pod_uid, self.kubernetes_enable_pod_labels];
        let paths = [&self.collectors, &self.pod_resources_kubelet_socket, &self.hpc_job_mapping_dir];
        self.is_any_given()
            || self.dcgm.is_some_and(|release| release != Release::Off)
            || switches.iter().any(Option::is_some)
            || paths.iter().any(|path| path.is_some())
    }
}

impl Overrides for DcgmFlags {
    fn apply(&self, config: &mut Config) {
        if let Some(max_interval) = self.collect_interval.map(|ms| Duration::from_millis(ms.into())) {
            config.meter.health_interval = Some(config.meter.health_interval().min(max_interval));
            config.meter.interval = config.meter.interval.min(max_interval);
        }
        if is_on(self.kubernetes) {
            config.kubernetes.mode = KubernetesMode::On;
        }
        if is_on(self.kubernetes_enable_pod_labels) {
            let allowed = &self.kubernetes_pod_label_allowlist_regex;
            config.metadata.label_expressions = allowed.clone();
            if allowed.is_empty() {
                config.metadata.labels.extend("*".parse().ok());
            }
        }
        if let Some(socket) = &self.pod_resources_kubelet_socket {
            config.kubernetes.pod_resources_socket = socket.clone();
        }
        if let Some(folder) = &self.hpc_job_mapping_dir {
            config.slurm.job_mapping_dir = Some(folder.clone());
        }
    }
}
