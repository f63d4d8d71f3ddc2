//! The flags and variables of dcgm-exporter that have no effect here.
//!
//! They are all accepted by the parser, so that an existing deployment gets an explanation instead of a usage error.

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// What happens when such a flag is given.
#[derive(Clone, Copy, PartialEq)]
enum Response {
    /// The exporter does not start, because it would serve something other than was asked for, or to more people.
    Refuse,
    Warn,
    /// What the flag asks for happens anyway.
    Needless,
}

struct Flag {
    long: &'static str,
    short: Option<char>,
    /// A name that begins with `_` has the prefix `DCGM_EXPORTER`.
    variable: &'static str,
    is_switch: bool,
    response: Response,
    reason: &'static str,
}

const fn flag(long: &'static str, variable: &'static str, response: Response, reason: &'static str) -> Flag {
    Flag { long, short: None, variable, is_switch: false, response, reason }
}

const fn switch(long: &'static str, variable: &'static str, response: Response, reason: &'static str) -> Flag {
    Flag { is_switch: true, ..flag(long, variable, response, reason) }
}

const fn short(short: char, flag: Flag) -> Flag {
    Flag { short: Some(short), ..flag }
}

const NO_DCGM: &str = "DCGM is not used";
const NO_DUMPS: &str = "nothing is dumped; `gpuledger-exporter record` saves the readings";
const FOLLOWED: &str = "GPUs that are bound or unbound are always followed";
const NO_LIMIT: &str = "a scrape only copies the last figures, and its limits are fixed";
const NO_CONTAINERS: &str = "the gpuledger_workload_* series name containers";

use Response::{Needless, Refuse, Warn};

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    switch("web-systemd-socket", "_SYSTEMD_SOCKET", Refuse, "there is no socket activation; use --address"),
    short('r', flag("remote-hostengine-info", "DCGM_REMOTE_HOSTENGINE_INFO", Refuse, "the GPUs are read through this node's NVML and not from a host engine; run on their node, and leave this out")),
    short('m', flag("configmap-data", "_CONFIGMAP_DATA", Refuse, "no ConfigMap is read; mount it, and name its file with -f")),
    flag("config-file", "_CONFIG_FILE", Refuse, "dcgm-exporter's YAML is not read; name a counters CSV with -f, or use --dcgm=4.9"),
    switch("fake-gpus", "_USE_FAKE_GPUS", Refuse, "figures that can be billed are never made up; see `gpuledger demo`"),
    short('s', flag("switch-devices", "_OTHER_DEVICES_STR", Warn, "NVSwitches are not read")),
    short('p', flag("cpu-devices", "_CPU_DEVICES_STR", Warn, "CPUs are not read")),
    switch("kubernetes-enable-dra", "KUBERNETES_ENABLE_DRA", Warn, "pods with DRA claims are always named, but there are no dra_* labels"),
    switch("container-labels", "_CONTAINER_LABELS", Warn, NO_CONTAINERS),
    flag("container-runtime-socket", "DCGM_CONTAINER_RUNTIME_SOCKET", Warn, NO_CONTAINERS),
    switch("enable-pprof", "_ENABLE_PPROF", Warn, "pprof only works for Go programs; use perf"),
    switch("enable-exporter-metrics", "_ENABLE_EXPORTER_METRICS", Warn, "the exporter's own series are always served, as gpuledger_*"),
    switch("enable-dcgm-log", "_ENABLE_DCGM_LOG", Warn, NO_DCGM),
    flag("dcgm-log-level", "_DCGM_LOG_LEVEL", Warn, NO_DCGM),
    flag("watch-max-keep-age", "_WATCH_MAX_KEEP_AGE", Warn, NO_DCGM),
    switch("dump-enabled", "_DUMP_ENABLED", Warn, NO_DUMPS),
    flag("dump-directory", "_DUMP_DIRECTORY", Warn, NO_DUMPS),
    flag("dump-retention", "_DUMP_RETENTION", Warn, NO_DUMPS),
    switch("dump-compression", "_DUMP_COMPRESSION", Warn, NO_DUMPS),
    flag("max-concurrent-scrapes", "_MAX_CONCURRENT_SCRAPES", Warn, NO_LIMIT),
    flag("web-read-timeout", "_WEB_READ_TIMEOUT", Warn, NO_LIMIT),
    flag("web-write-timeout", "_WEB_WRITE_TIMEOUT", Warn, NO_LIMIT),
    flag("kubernetes-gpu-id-type", "_KUBERNETES_GPU_ID_TYPE", Needless, "device ids of every kind are recognised"),
    flag("nvidia-resource-names", "NVIDIA_RESOURCE_NAMES", Needless, "a GPU is recognised by its id, under any resource name"),
    switch("disable-startup-validate", "DISABLE_STARTUP_VALIDATE", Needless, NO_DCGM),
    switch("enable-gpu-bind-unbind-watch", "_ENABLE_GPU_BIND_UNBIND_WATCH", Needless, FOLLOWED),
    flag("gpu-bind-unbind-poll-interval", "_GPU_BIND_UNBIND_POLL_INTERVAL", Needless, FOLLOWED),
];

impl Flag {
    fn variable(&self) -> String {
        format!("{}{}", if self.variable.starts_with('_') { "DCGM_EXPORTER" } else { "" }, self.variable)
    }

    /// Whether the value asks for nothing: off, or dcgm-exporter's default.
    fn is_default(&self, value: &str) -> bool {
        let value = value.to_lowercase();
        match self.long {
            _ if self.is_switch => ["", "false", "f", "0", "no", "off"].contains(&value.as_str()),
            "switch-devices" | "cpu-devices" => value.is_empty() || value == "f",
            _ => value.is_empty() || value == "none",
        }
    }
}

/// The unsupported flags and variables that were given, each under the name that the user wrote.
pub struct UnsupportedFlags(Vec<(String, &'static Flag)>);

impl UnsupportedFlags {
    pub fn is_any_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// Logs the flags that are ignored, and returns an error for those that must stop the start.
    pub fn check(&self) -> Result<(), String> {
        for (name, flag) in &self.0 {
            match flag.response {
                Refuse => {}
                Warn => tracing::warn!("{name} has no effect: {}", flag.reason),
                Needless => tracing::info!("{name} is not needed: {}", flag.reason),
            }
        }
        let refused = self.0.iter().filter(|(_, flag)| flag.response == Refuse);
        let errors: Vec<String> =
            refused.map(|(name, flag)| format!("{name} is not supported: {}", flag.reason)).collect();
        if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
    }
}

impl FromArgMatches for UnsupportedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: &'static Flag| {
            matches.get_many::<String>(flag.long)?.next_back().filter(|value| !flag.is_default(value))?;
            let from_variable = matches.value_source(flag.long) == Some(ValueSource::EnvVariable);
            Some((if from_variable { flag.variable() } else { format!("--{}", flag.long) }, flag))
        };
        Ok(Self(FLAGS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for UnsupportedFlags {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|flag| {
            let arg = Arg::new(flag.long)
                .long(flag.long)
                .short(flag.short)
                .env(flag.variable())
                .hide(true)
                .action(ArgAction::Append);
            if flag.is_switch { arg.num_args(0..=1).require_equals(true).default_missing_value("true") } else { arg }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
