//! dcgm-exporter's flags and variables that have no effect here. Each is taken, and answered in words.

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    /// To go on would serve something else than was asked for, or to more people.
    Refuse,
    Warn,
    /// What it asks for happens anyway.
    Needless,
}

struct Flag {
    long: &'static str,
    short: Option<char>,
    /// One that begins with `_` has `DCGM_EXPORTER` in front.
    variable: &'static str,
    is_switch: bool,
    answer: Answer,
    why: &'static str,
}

const fn flag(long: &'static str, variable: &'static str, answer: Answer, why: &'static str) -> Flag {
    Flag { long, short: None, variable, is_switch: false, answer, why }
}

const fn switch(long: &'static str, variable: &'static str, answer: Answer, why: &'static str) -> Flag {
    Flag { is_switch: true, ..flag(long, variable, answer, why) }
}

const fn short(short: char, flag: Flag) -> Flag {
    Flag { short: Some(short), ..flag }
}

const NO_DCGM: &str = "DCGM is not used";
const NO_DUMPS: &str = "nothing is dumped; `gpuledger-exporter record` saves the readings";
const FOLLOWED: &str = "GPUs that are bound or unbound are always followed";
const NO_LIMIT: &str = "a scrape only copies the last figures, and its limits are fixed";
const NO_CONTAINERS: &str = "the gpuledger_workload_* series name containers";

use Answer::{Needless, Refuse, Warn};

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
    switch("enable-pprof", "_ENABLE_PPROF", Warn, "pprof is Go's; use perf"),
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
    fn is_idle(&self, value: &str) -> bool {
        let value = value.to_lowercase();
        match self.long {
            _ if self.is_switch => ["", "false", "f", "0", "no", "off"].contains(&value.as_str()),
            "switch-devices" | "cpu-devices" => value.is_empty() || value == "f",
            _ => value.is_empty() || value == "none",
        }
    }
}

/// Those that were given, each as its user wrote it.
pub struct Unhonoured(Vec<(String, &'static Flag)>);

impl Unhonoured {
    pub fn is_any_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// Logs what is passed over, and returns what cannot be.
    pub fn answer(&self) -> Result<(), String> {
        for (name, flag) in &self.0 {
            match flag.answer {
                Refuse => {}
                Warn => tracing::warn!("{name} has no effect: {}", flag.why),
                Needless => tracing::info!("{name} is not needed: {}", flag.why),
            }
        }
        let refused = self.0.iter().filter(|(_, flag)| flag.answer == Refuse);
        let refusals: Vec<String> =
            refused.map(|(name, flag)| format!("{name} is not supported: {}", flag.why)).collect();
        if refusals.is_empty() { Ok(()) } else { Err(refusals.join("\n")) }
    }
}

impl FromArgMatches for Unhonoured {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: &'static Flag| {
            matches.get_many::<String>(flag.long)?.next_back().filter(|value| !flag.is_idle(value))?;
            let from_variable = matches.value_source(flag.long) == Some(ValueSource::EnvVariable);
            Some((if from_variable { flag.variable() } else { format!("--{}", flag.long) }, flag))
        };
        Ok(Self(FLAGS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|own| *self = own)
    }
}

impl Args for Unhonoured {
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
