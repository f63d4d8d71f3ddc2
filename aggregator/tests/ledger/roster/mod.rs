//! The roster. Each is compared with the TOML that says the same. `teams.xlsx` was written with XlsxWriter.

mod billing;
mod dates;
mod errors;
mod forms;

use gpuledger_model::config::Config;
use gpuledger_service::config::ConfigFile;
use tempfile::TempDir;

const KEY: &str = "roster = 'teams.csv'\n";
const WORKBOOK: &[u8] = include_bytes!("teams.xlsx");

/// Loads a configuration that has `teams.csv` beside it, and returns the terms that a close would freeze.
fn load(config: &str, roster: impl AsRef<[u8]>) -> Result<String, String> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("c.toml");
    std::fs::write(&path, config).unwrap();
    std::fs::write(folder.path().join("teams.csv"), roster).unwrap();
    let (file, _) = ConfigFile::load_checked(Some(&path)).map_err(|error| error.to_string())?;
    Ok(Config::billing_keys(&file.text).unwrap())
}

#[track_caller]
fn assert_means(config: &str, roster: impl AsRef<[u8]>, expected: &str) {
    let shown = roster.as_ref().escape_ascii();
    assert_eq!(load(config, &roster), Ok(Config::billing_keys(expected).unwrap()), "{shown}");
}

#[track_caller]
fn assert_refused(config: &str, roster: impl AsRef<[u8]>, expected: &str) {
    let outcome = load(config, roster);
    assert!(outcome.as_ref().is_err_and(|error| error.contains(expected)), "expected {expected:?} in {outcome:?}");
}
