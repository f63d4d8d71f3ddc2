//! Reads the configuration file and its roster, and reloads them at SIGHUP.

mod file;
mod reload;
mod roster;

pub use self::file::{ConfigFile, ConfigFileError, DEFAULT_CONFIG};
pub use self::reload::{CONFIG_RELOAD, LiveConfig, Overrides};
pub use self::roster::Roster;
