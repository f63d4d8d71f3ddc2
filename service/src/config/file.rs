//! Finds and reads the configuration file, and the roster that it names.

use std::io;
use std::path::{Path, PathBuf};

use gpuledger_model::config::{Config, ConfigError, IneffectiveTerms};
use gpuledger_model::text;

use super::Roster;

/// The file that is read when no `--config` is given, if it exists.
pub const DEFAULT_CONFIG: &str = "/etc/gpuledger/config.toml";

/// Why a configuration file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigFileError {
    #[error("cannot read the configuration {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Text { path: PathBuf, cause: text::DecodeError },
    #[error("{}: {cause}", path.display())]
    Content { path: PathBuf, cause: ConfigError },
    #[error("{}: {cause}", path.display())]
    Roster { path: PathBuf, cause: String },
    #[error("{}: {cause}", path.display())]
    Ineffective { path: PathBuf, cause: IneffectiveTerms },
}

/// A configuration, with the text that it was read from.
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    pub config: Config,
    /// The file's text, followed by the rows of its roster. It can be parsed again without any file.
    pub text: String,
}

impl ConfigFile {
    /// Reads `path`, or else [`DEFAULT_CONFIG`] if that exists, or else takes the defaults.
    pub fn load(path: Option<&Path>) -> Result<ConfigFile, ConfigFileError> {
        let Some(path) = chosen(path) else { return Ok(ConfigFile::default()) };
        ConfigFile::read(path).map(|(file, _)| file)
    }

    /// Like [`ConfigFile::load`], but it refuses terms that can never apply, and also says what the roster had.
    pub fn load_checked(path: Option<&Path>) -> Result<(ConfigFile, Option<Roster>), ConfigFileError> {
        let Some(path) = chosen(path) else { return Ok((ConfigFile::default(), None)) };
        let (file, roster) = ConfigFile::read(path)?;
        file.config.check_effect().map_err(|cause| ConfigFileError::Ineffective { path: path.into(), cause })?;
        Ok((file, roster))
    }

    /// Like [`ConfigFile::load`], but it leaves out the roster, the tenants and all else that decides a bill.
    pub fn load_without_terms(path: Option<&Path>) -> Result<ConfigFile, ConfigFileError> {
        let Some(path) = chosen(path) else { return Ok(ConfigFile::default()) };
        let text = read_text(path)?;
        let config = Config::parse_without_terms(&text)
            .map_err(|cause| ConfigFileError::Content { path: path.into(), cause })?;
        Ok(ConfigFile { config, text })
    }

    fn read(path: &Path) -> Result<(ConfigFile, Option<Roster>), ConfigFileError> {
        let in_content = |cause| ConfigFileError::Content { path: path.into(), cause };
        let mut text = read_text(path)?;
        let mut roster = None;
        if let Some(settings) = Config::roster_settings(&text).map_err(in_content)? {
            let (read, appendix) = Roster::read(path.parent().unwrap_or(path), &settings)
                .map_err(|cause| ConfigFileError::Roster { path: path.into(), cause })?;
            text += appendix.as_str();
            roster = Some(read);
        }
        let config = Config::parse(&text).map_err(in_content)?;
        Ok((ConfigFile { config, text }, roster))
    }
}

fn chosen(path: Option<&Path>) -> Option<&Path> {
    path.or_else(|| Some(Path::new(DEFAULT_CONFIG)).filter(|default| default.exists()))
}

fn read_text(path: &Path) -> Result<String, ConfigFileError> {
    let bytes = std::fs::read(path).map_err(|cause| ConfigFileError::Read { path: path.into(), cause })?;
    let decoded = text::decode(&bytes).map_err(|cause| ConfigFileError::Text { path: path.into(), cause })?;
    Ok(decoded.text.into_owned())
}
