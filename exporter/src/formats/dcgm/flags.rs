//! dcgm-exporter's flags and environment variables, as far as they are honoured.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, Args, Command, ValueEnum, value_parser};
use gpuledger_model::config::{Config, Expression, Switch};
use gpuledger_service::config::Overrides;
use gpuledger_service::program::logging::{LogFormat, Logging};

use super::selection::Selection;
pub use super::unhonoured::Unhonoured;

const HEADING: &str = "In place of dcgm-exporter";
const DAY_MS: i64 = gpuledger_model::time::DAY_MS;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Release {
    #[value(name = "4.8", aliases = ["true", "1"])]
    Old,
    #[value(name = "4.9")]
    New,
    #[value(name = "off", aliases = ["false", "0"], hide = true)]
    Off,
}

/// As Go reads one: `--flag`, `--flag=false`, or a variable.
fn switch(arg: Arg) -> Arg {
    let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true");
    arg.value_name("BOOL").hide_possible_values(true).value_parser(BoolishValueParser::new())
}

pub(crate) fn is_on(switch: Option<bool>) -> bool {
    switch == Some(true)
}

/// Charts set a variable that they have no value for to nothing, and dcgm-exporter takes that for unset.
pub fn tidy(command: Command) -> Command {
    command.mut_subcommands(tidy).mut_args(|arg| {
        let is_empty = arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
        let arg = if is_empty { arg.env(None) } else { arg };
        let is_switch = arg.get_help_heading() == Some(HEADING)
            && arg.get_value_parser().type_id() == value_parser!(bool).type_id();
        if is_switch { switch(arg) } else { arg }.hide_env_values(true)
    })
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = HEADING)]
pub struct DcgmFlags {
    /// Also serve dcgm-exporter's default DCGM_* series, in the names of this release
    #[arg(long, env = "GPULEDGER_DCGM", value_name = "RELEASE", num_args = 0..=1, default_missing_value = "4.8")]
    pub dcgm: Option<Release>,
    /// Also serve the DCGM_* series of this counters file
    #[arg(short = 'f', long, env = "DCGM_EXPORTER_COLLECTORS", value_name = "FILE")]
    collectors: Option<PathBuf>,
    /// Read every sensor at least this often. It never slows metering down
    #[arg(short = 'c', long, env = "DCGM_EXPORTER_INTERVAL", value_name = "MS", value_parser = value_parser!(u32).range(10..=DAY_MS))]
    collect_interval: Option<u32>,
    /// Which GPUs and instances have DCGM_* series: f, g, g:0,2-4 or i [default: f]
    #[arg(short = 'd', long, env = "DCGM_EXPORTER_DEVICES_STR", value_name = "WHICH")]
    pub devices: Option<Selection>,
    /// Sets kubernetes.mode to on. With false, DCGM_* series name no pod
    #[arg(short = 'k', long, env = "DCGM_EXPORTER_KUBERNETES")]
    pub kubernetes: Option<bool>,
    /// Divide a shared slice's memory and activity among its pods
    #[arg(long, env = "KUBERNETES_VIRTUAL_GPUS")]
    pub kubernetes_virtual_gpus: Option<bool>,
    /// Add the label pod_uid
    #[arg(long, env = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_UID")]
    pub kubernetes_enable_pod_uid: Option<bool>,
    /// Add the pods' own labels
    #[arg(long, env = "DCGM_EXPORTER_KUBERNETES_ENABLE_POD_LABELS")]
    pub kubernetes_enable_pod_labels: Option<bool>,
    /// Only those whose names match one of these
    #[arg(
        long,
        env = "DCGM_EXPORTER_KUBERNETES_POD_LABEL_ALLOWLIST_REGEX",
        value_name = "REGEX",
        value_delimiter = ','
    )]
    kubernetes_pod_label_allowlist_regex: Vec<Expression>,
    /// Sets kubernetes.pod_resources_socket
    #[arg(long, env = "DCGM_POD_RESOURCES_KUBELET_SOCKET", value_name = "PATH")]
    pod_resources_kubelet_socket: Option<PathBuf>,
    /// Sets slurm.job_mapping_dir, which adds the label hpc_job
    #[arg(long, env = "DCGM_HPC_JOB_MAPPING_DIR", value_name = "DIR")]
    hpc_job_mapping_dir: Option<PathBuf>,
    /// Leave out the labels Hostname and hostname
    #[arg(short = 'n', long, env = "DCGM_EXPORTER_NO_HOSTNAME")]
    pub no_hostname: Option<bool>,
    /// Use the labels of release 1: uuid, pod_name, pod_namespace and container_name
    #[arg(short = 'o', long, env = "DCGM_EXPORTER_USE_OLD_NAMESPACE")]
    pub use_old_namespace: Option<bool>,
    /// Write modelName with dashes
    #[arg(long, visible_alias = "rbmn", env = "DCGM_EXPORTER_REPLACE_BLANKS_IN_MODEL_NAME")]
    pub replace_blanks_in_model_name: Option<bool>,
    /// The window of DCGM_EXP_XID_ERRORS_COUNT
    #[arg(short = 'x', long, env = "DCGM_EXPORTER_XID_COUNT_WINDOW_SIZE", value_name = "MS")]
    #[arg(default_value_t = 300_000, value_parser = value_parser!(u32).range(1..=DAY_MS))]
    pub xid_count_window_size: u32,
    /// The window of DCGM_EXP_CLOCK_EVENTS_COUNT
    #[arg(long, env = "DCGM_EXPORTER_CLOCK_EVENTS_COUNT_WINDOW_SIZE", value_name = "MS")]
    #[arg(default_value_t = 300_000, value_parser = value_parser!(u32).range(1..=DAY_MS))]
    pub clock_events_count_window_size: u32,
    #[arg(long, hide = true, env = "DCGM_EXPORTER_LOG_FORMAT", ignore_case = true)]
    dcgm_exporter_log_format: Option<LogFormat>,
    #[arg(long, hide = true, env = "DCGM_EXPORTER_DEBUG")]
    dcgm_exporter_debug: Option<bool>,
}

impl DcgmFlags {
    /// The counters file, or else the built-in list. Charts name files that only NVIDIA's image has, which hold its default list.
    pub fn counters(&self) -> Result<&Path, Option<Release>> {
        let in_image = ["/etc/dcgm-exporter/default-counters.csv", "/etc/dcgm-exporter/dcp-metrics-included.csv"];
        match self.collectors.as_deref() {
            Some(path) if in_image.map(Path::new).contains(&path) && !path.exists() => {
                Err(self.dcgm.or(Some(Release::Old)))
            }
            path => path.ok_or(self.dcgm),
        }
    }

    /// dcgm-exporter's own default, where none is given.
    pub fn collect_interval_ms(&self) -> i64 {
        self.collect_interval.map_or(30_000, i64::from)
    }

    pub fn allows_pod_label(&self, name: &str) -> bool {
        let allowed = &self.kubernetes_pod_label_allowlist_regex;
        allowed.is_empty() || allowed.iter().any(|own| own.0.is_match(name))
    }

    /// dcgm-exporter's variables count where our own flags say nothing.
    pub fn logging(&self, own: Logging) -> Logging {
        Logging {
            log_format: own.log_format.or(self.dcgm_exporter_log_format),
            debug: own.debug.or(self.dcgm_exporter_debug),
        }
    }

    /// Whether anything is given that only dcgm-exporter's users would give.
    pub fn is_any_given(&self) -> bool {
        let labels = [self.kubernetes, self.no_hostname, self.use_old_namespace, self.replace_blanks_in_model_name];
        labels.iter().any(Option::is_some) || self.collect_interval.is_some() || self.devices.is_some()
    }

    /// Whether it runs in place of dcgm-exporter, going by that program's flags and by `--dcgm`.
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
        if let Some(most) = self.collect_interval.map(|ms| Duration::from_millis(ms.into())) {
            config.meter.health_interval = Some(config.meter.health_interval().min(most));
            config.meter.interval = config.meter.interval.min(most);
        }
        if is_on(self.kubernetes) {
            config.kubernetes.mode = Switch::On;
        }
        if is_on(self.kubernetes_enable_pod_labels) {
            let (metadata, allowed) = (&mut config.metadata, &self.kubernetes_pod_label_allowlist_regex);
            metadata.label_expressions = allowed.clone();
            metadata.labels.extend("*".parse().ok().filter(|_| allowed.is_empty()));
        }
        if let Some(socket) = &self.pod_resources_kubelet_socket {
            config.kubernetes.pod_resources_socket = socket.clone();
        }
        config.slurm.job_mapping_dir = self.hpc_job_mapping_dir.clone().or(config.slurm.job_mapping_dir.take());
    }
}
