//! `gpuledger-exporter` with no command runs the service.

use std::path::PathBuf;

use anyhow::anyhow;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::http::web_config::WebConfigArg;
use gpuledger_service::program::folders;

use super::ConfigArg;
use crate::collect::host::Host;
use crate::daemon::{self, ServerOptions};
use crate::delivery::upstream::UpstreamArgs;
use crate::formats::dcgm::flags::{DcgmFlags, UnsupportedFlags};

/// The flags of the service.
#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    config: ConfigArg,
    /// Serve /metrics, /findings and /health at this address [default: 127.0.0.1:9400, or :9400 with a web config or dcgm-exporter's flags]
    #[arg(short, long, value_name = "HOST:PORT", env = "DCGM_EXPORTER_LISTEN")]
    address: Option<String>,
    /// Keep the spool and the rest of the state in this folder [default: /var/lib/gpuledger-exporter for root, else ~/.local/state/gpuledger-exporter]
    #[arg(long, value_name = "DIR", env = "GPULEDGER_STATE_DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    upstream: UpstreamArgs,
    #[command(flatten)]
    web: WebConfigArg,
    #[command(flatten)]
    host: Host,
    #[command(flatten)]
    pub(super) dcgm: DcgmFlags,
    #[command(flatten)]
    unsupported: UnsupportedFlags,
}

impl ServeArgs {
    fn web_config_file(&self) -> Option<PathBuf> {
        let from_dcgm_variable = || std::env::var_os("DCGM_EXPORTER_WEB_CONFIG_FILE").map(PathBuf::from);
        self.web.web_config_file.clone().or_else(from_dcgm_variable).filter(|path| !path.as_os_str().is_empty())
    }

    /// The pages name every tenant, so other machines get them only where that was asked for. Whoever runs this in
    /// place of dcgm-exporter expects that program's default.
    fn address(&self) -> &str {
        let is_drop_in = self.dcgm.is_drop_in() || self.unsupported.is_any_given();
        let default = if is_drop_in || self.web_config_file().is_some() { ":9400" } else { "127.0.0.1:9400" };
        self.address.as_deref().unwrap_or(default)
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    args.unsupported.check().map_err(|errors| anyhow!(errors))?;
    let config = LiveConfig::load_with(args.config.config.as_deref(), Some(Box::new(args.dcgm.clone())))?;
    config.reload_on_sighup()?;
    let options = ServerOptions {
        address: args.address().to_owned(),
        web_config_file: args.web_config_file(),
        config,
        host: args.host,
        state_dir: args.state_dir.unwrap_or_else(|| folders::default_folder("gpuledger-exporter")),
        upstream: args.upstream,
        dcgm: args.dcgm,
    };
    daemon::serve(options).await
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use crate::cli::Cli;

    fn address(flags: &str) -> String {
        let command = crate::formats::dcgm::flags::with_dcgm_conventions(Cli::command()).mut_args(|arg| arg.env(None));
        let matches = command.get_matches_from(["gpuledger-exporter"].into_iter().chain(flags.split_whitespace()));
        Cli::from_arg_matches(&matches).unwrap().serve.address().to_owned()
    }

    #[test]
    fn it_listens_on_loopback_unless_a_flag_asks_for_more() {
        for flags in ["", "--aggregator http://127.0.0.1:9410", "--dcgm=off", "--dcgm -a 127.0.0.1:9400"] {
            assert_eq!(address(flags), "127.0.0.1:9400", "{flags}");
        }
        let as_dcgm = ["--dcgm", "-f counters.csv", "-k", "-c 1000", "--hpc-job-mapping-dir jobs", "--enable-dcgm-log"];
        for flags in as_dcgm.into_iter().chain(["--address :9400", "--web-config-file web.yaml"]) {
            assert_eq!(address(flags), ":9400", "{flags}");
        }
    }
}
