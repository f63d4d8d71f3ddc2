//! `gpuledger check-config` checks a configuration, a web config, or both.

use std::path::Path;

use anyhow::bail;
use gpuledger_service::config::{ConfigFile, DEFAULT_CONFIG};
use gpuledger_service::http::web_config::{LiveWebConfig, WebConfigArg};

use super::{CommonArgs, print_line};

pub fn run(common: &CommonArgs, web: WebConfigArg) -> anyhow::Result<()> {
    let path = common.config.as_deref().or(Some(Path::new(DEFAULT_CONFIG)).filter(|default| default.exists()));
    if path.is_none() && web.web_config_file.is_none() {
        bail!("there is no {DEFAULT_CONFIG}; name a file with --config or --web-config-file");
    }
    if let Some(path) = path {
        let config = ConfigFile::load_checked(Some(path))?.config;
        let tenants = config.tenants.names().count();
        let rates = config.rates.len();
        print_line(&format!("{} is valid (tenants: {tenants}, rates: {rates})", path.display()))?;
    }
    if let Some(path) = web.web_config_file {
        let config = LiveWebConfig::load(Some(path.clone()))?.get();
        let tls = if config.has_tls() { "on" } else { "off" };
        let users = if config.users.is_empty() { "off" } else { "on" };
        print_line(&format!("{} is valid (TLS: {tls}, basic authentication: {users})", path.display()))?;
    }
    Ok(())
}
