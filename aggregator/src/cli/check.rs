//! `gpuledger check-config`

use std::path::Path;

use anyhow::bail;
use gpuledger_service::config::{ConfigFile, DEFAULT_CONFIG};
use gpuledger_service::http::web_config::{LiveWebConfig, WebConfigArg};

use super::{Common, say};

pub fn run(common: &Common, web: WebConfigArg) -> anyhow::Result<()> {
    let path = common.config.as_deref().or(Some(Path::new(DEFAULT_CONFIG)).filter(|own| own.exists()));
    if path.is_none() && web.web_config_file.is_none() {
        bail!("there is no {DEFAULT_CONFIG}; name a file with --config or --web-config-file");
    }
    if let Some(path) = path {
        let config = ConfigFile::load_checked(Some(path))?.config;
        let (tenants, rates) = (config.tenants.names().count(), config.rates.len());
        say(&format!("{} is valid (tenants: {tenants}, rates: {rates})", path.display()))?;
    }
    if let Some(path) = web.web_config_file {
        let config = LiveWebConfig::load(Some(path.clone()))?.get();
        let [tls, users] = [config.has_tls(), !config.users.is_empty()].map(|own| if own { "on" } else { "off" });
        say(&format!("{} is valid (TLS: {tls}, basic authentication: {users})", path.display()))?;
    }
    Ok(())
}
