//! Reads the configuration file, and reloads it at SIGHUP.

mod file;
mod reload;

pub use self::file::{ConfigFile, ConfigFileError, DEFAULT_CONFIG};
pub use self::reload::{CONFIG_RELOAD, LiveConfig, Overrides};
