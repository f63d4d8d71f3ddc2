//! `gpuledger check-config` checks a configuration with its roster, a web config, or both.

use std::path::Path;

use anyhow::bail;
use gpuledger_model::text::{join_with_and, printable};
use gpuledger_service::config::{ConfigFile, DEFAULT_CONFIG, Roster};
use gpuledger_service::http::web_config::{LiveWebConfig, WebConfigArg};

use super::{CommonArgs, print_line};

pub fn run(common: &CommonArgs, web: WebConfigArg) -> anyhow::Result<()> {
    let path = common.config.as_deref().or(Some(Path::new(DEFAULT_CONFIG)).filter(|default| default.exists()));
    if path.is_none() && web.web_config_file.is_none() {
        bail!("there is no {DEFAULT_CONFIG}; name a file with --config or --web-config-file");
    }
    if let Some(path) = path {
        let (ConfigFile { config, .. }, roster) = ConfigFile::load_checked(Some(path))?;
        let tenants = config.tenants.names().count();
        let rates = config.rates.len();
        print_line(&format!("{} is valid (tenants: {tenants}, rates: {rates})", path.display()))?;
        if let Some(roster) = roster {
            print_roster(&roster)?;
        }
    }
    if let Some(path) = web.web_config_file {
        let config = LiveWebConfig::load(Some(path.clone()))?.get();
        let tls = if config.has_tls() { "on" } else { "off" };
        let users = if config.users.is_empty() { "off" } else { "on" };
        print_line(&format!("{} is valid (TLS: {tls}, basic authentication: {users})", path.display()))?;
    }
    Ok(())
}

fn print_roster(roster: &Roster) -> anyhow::Result<()> {
    print_line(&format!("Tenants from the roster {}: {}", printable(&roster.file), roster.tenants.len()))?;
    let used: Vec<String> = roster.columns.iter().map(|(field, header)| format!("{field} from {header:?}")).collect();
    print_line(&format!("Columns used: {}", used.join(", ")))?;
    if !roster.ignored_columns.is_empty() {
        let ignored: Vec<String> = roster.ignored_columns.iter().map(|header| format!("{header:?}")).collect();
        print_line(&format!("Columns ignored: {}", ignored.join(", ")))?;
    }
    if !roster.skipped_rows.is_empty() {
        print_line(&format!(
            "Skipped as a note, a total or the header again: {}",
            join_with_and(&roster.skipped_rows)
        ))?;
    }
    Ok(())
}
