//! Finds and reads the configuration file.

use std::io;
use std::path::{Path, PathBuf};

use gpuledger_model::config::{Config, ConfigError, IneffectiveTerms};
use gpuledger_model::text;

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
    Ineffective { path: PathBuf, cause: IneffectiveTerms },
}

/// A configuration, with the text that it was read from.
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    pub config: Config,
    pub text: String,
}

impl ConfigFile {
    /// Reads `path`, or else [`DEFAULT_CONFIG`] if that exists, or else takes the defaults.
    pub fn load(path: Option<&Path>) -> Result<ConfigFile, ConfigFileError> {
        let default_path = Path::new(DEFAULT_CONFIG);
        let path = match path {
            Some(path) => path,
            None if default_path.exists() => default_path,
            None => return Ok(ConfigFile::default()),
        };
        let bytes = std::fs::read(path).map_err(|cause| ConfigFileError::Read { path: path.into(), cause })?;
        let text = text::decode(&bytes).map_err(|cause| ConfigFileError::Text { path: path.into(), cause })?.text;
        let config = Config::parse(&text).map_err(|cause| ConfigFileError::Content { path: path.into(), cause })?;
        Ok(ConfigFile { config, text: text.into_owned() })
    }

    /// Like [`ConfigFile::load`], but it also refuses terms that can never apply.
    pub fn load_checked(path: Option<&Path>) -> Result<ConfigFile, ConfigFileError> {
        let file = ConfigFile::load(path)?;
        let path = path.unwrap_or(Path::new(DEFAULT_CONFIG));
        file.config.check_effect().map_err(|cause| ConfigFileError::Ineffective { path: path.into(), cause })?;
        Ok(file)
    }
}
