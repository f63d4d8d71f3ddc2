//! The one TOML file that serves both programs.

mod rate;
mod sections;
#[cfg(test)]
mod tests;
mod values;

use chrono_tz::Tz;
use serde::Deserialize;
use toml::Spanned;

pub use self::rate::{Rate, RateUnit};
pub use self::sections::{Control, ControlMode, Detect, Meter, MigWeight, Mps, Progress, SharedWeight, Spool};
pub use self::values::Glob;
use crate::money::Currency;
use crate::span::MAX_TEXT_BYTES;
use crate::tenant::TenantRules;
use crate::text::{line_at, with_lf};

#[derive(Clone, Debug)]
pub struct Config {
    pub currency: Currency,
    /// The zone that months and rates follow.
    pub timezone: Tz,
    /// The cluster that this node belongs to.
    pub cluster: String,
    pub tenants: TenantRules,
    pub rates: Vec<Rate>,
    pub meter: Meter,
    pub spool: Spool,
    pub progress: Progress,
    pub detect: Detect,
    pub control: Control,
    pub mps: Mps,
}

/// The file as written, before the checks that need more than one key.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    currency: Currency,
    timezone: values::Zone,
    cluster: Option<Spanned<String>>,
    tenant: TenantRules,
    rate: Vec<Spanned<rate::Entry>>,
    meter: Meter,
    spool: Spool,
    progress: Progress,
    detect: Detect,
    control: Control,
    mps: Mps,
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}\n  {line} | {source_line}")]
pub struct ConfigError {
    pub line: usize,
    message: String,
    source_line: String,
}

impl Config {
    pub fn parse(text: &str) -> Result<Config, ConfigError> {
        // TOML knows no lone CR, which some editors end lines with.
        let text = &*with_lf(text);
        let at = |offset, message: &str| {
            let line = line_at(text, offset);
            let source_line = crate::text::printable(text.lines().nth(line - 1).unwrap_or_default().trim());
            // Serde calls the keys of a match "variants".
            let message = message.replace("unknown field", "unknown key").replace("unknown variant", "unknown name");
            ConfigError { line, message, source_line }
        };
        let file: File =
            toml::from_str(text).map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        if let Some((offset, message)) = file.tenant.fault() {
            return Err(at(offset, &message));
        }
        if let Some(name) = file.cluster.as_ref().filter(|name| !(1..=MAX_TEXT_BYTES).contains(&name.get_ref().len())) {
            return Err(at(name.span().start, &format!("a cluster's name has 1 to {MAX_TEXT_BYTES} bytes")));
        }
        let rates = file
            .rate
            .iter()
            .map(|entry| entry.get_ref().resolve(file.timezone.0).map_err(|message| at(entry.span().start, &message)));
        Ok(Config { rates: rates.collect::<Result<_, _>>()?, ..Config::without_rates(file) })
    }

    fn without_rates(file: File) -> Config {
        Config {
            currency: file.currency,
            timezone: file.timezone.0,
            cluster: file.cluster.map_or_else(|| "default".to_owned(), Spanned::into_inner),
            tenants: file.tenant,
            rates: Vec::new(),
            meter: file.meter,
            spool: file.spool,
            progress: file.progress,
            detect: file.detect,
            control: file.control,
            mps: file.mps,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Config::without_rates(File::default())
    }
}
