//! The one TOML file that serves both programs.

mod archive;
mod billing;
mod control;
mod cut_short;
mod findings;
mod gres;
pub(crate) mod hiding;
pub mod host_list;
mod ineffective;
#[cfg(test)]
mod ineffective_tests;
mod moment;
mod progress;
mod rate;
mod receiver;
mod reservation;
mod schedulers;
mod sections;
pub mod tags;
#[cfg(test)]
mod tests;
mod text_search;
mod values;

use serde::Deserialize;
use toml::Spanned;

pub use self::archive::{AggregatorName, Archive, Endpoint, Location};
pub use self::billing::{BillBy, Billing, BillingVersion, IdleCost};
pub use self::control::{Control, ControlMode, Mps, Waits};
pub use self::findings::{Acceptance, Findings, Fleet};
pub use self::gres::{GresType, GresTypes};
pub use self::moment::Moment;
pub(crate) use self::moment::in_force;
pub use self::progress::{Address, LatencyOf, Progress, Scrape, Targets, Wanted, check_word};
pub use self::rate::{Rate, RatePrice, RateUnit};
pub use self::receiver::{Alerts, Protocol, Receiver, Secret};
pub use self::reservation::Reservation;
pub use self::schedulers::{Containers, GpuNumbering, Kubernetes, Metadata, Passthrough, Slurm, Switch};
pub use self::sections::{Detect, Ledger, Meter, MigWeight, SharedWeight, Spool};
pub(crate) use self::values::some_duration;
pub use self::values::{Expression, Glob, is_url};
use crate::money::Currency;
use crate::tenant::{self, TenantRules};
use crate::text::{MAX_TEXT_BYTES, with_lf};
use crate::time::zone::Zone;

#[derive(Clone, Debug)]
pub struct Config {
    pub currency: Currency,
    /// The zone that months and rates follow.
    pub timezone: Zone,
    /// The cluster that this node belongs to.
    pub cluster: String,
    /// Nodes of one kind should be alike. Without it, a node's kind is its GPU models.
    pub node_kind: Option<String>,
    pub tenants: TenantRules,
    pub accepted: Vec<Acceptance>,
    pub rates: Vec<Rate>,
    pub reservations: Vec<Reservation>,
    pub billing: Billing,
    pub meter: Meter,
    pub spool: Spool,
    pub ledger: Ledger,
    pub progress: Progress,
    pub scrapes: Vec<Scrape>,
    pub detect: Detect,
    pub control: Control,
    pub mps: Mps,
    pub kubernetes: Kubernetes,
    pub slurm: Slurm,
    pub containers: Containers,
    pub passthrough: Passthrough,
    pub metadata: Metadata,
    pub findings: Findings,
    pub fleet: Fleet,
    pub alerts: Alerts,
    pub receivers: Vec<Receiver>,
    pub archive: Archive,
    /// The latest, but for a month that was closed under an earlier one.
    pub billing_version: BillingVersion,
    /// The terms that can never apply. See [`Config::check_effect`].
    pub ineffective: Vec<ConfigError>,
}

/// The file as written, before the checks that need more than one key.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    currency: Currency,
    timezone: Zone,
    cluster: Option<Spanned<String>>,
    node_kind: Option<Spanned<String>>,
    tenant: Vec<tenant::Entry>,
    accept: Vec<Spanned<Acceptance<Moment>>>,
    rate: Vec<Spanned<rate::Entry>>,
    reservation: Vec<Spanned<reservation::Entry>>,
    billing: Option<Spanned<Billing>>,
    meter: Meter,
    spool: Spool,
    ledger: Ledger,
    progress: Progress,
    scrape: Vec<Spanned<progress::Entry>>,
    detect: Detect,
    control: Control,
    mps: Mps,
    kubernetes: Kubernetes,
    slurm: Slurm,
    containers: Containers,
    passthrough: Passthrough,
    metadata: Metadata,
    findings: Findings,
    fleet: Fleet,
    alerts: Alerts,
    receiver: Vec<Spanned<receiver::Entry>>,
    archive: Archive,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}: {message}\n  {line} | {source_line}")]
pub struct ConfigError {
    pub line: usize,
    message: String,
    source_line: String,
}

impl ConfigError {
    fn new(text: &str, line: usize, message: &str) -> ConfigError {
        let source_line = without_secret(text.lines().nth(line - 1).unwrap_or_default().trim());
        ConfigError { line, message: message.to_owned(), source_line }
    }
}

/// Each term that can never apply, with its line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IneffectiveTerms(String);

/// An error goes to the log, and a URL can be a secret.
fn without_secret(line: &str) -> String {
    let after_key = || line.find('=').filter(|&at| line[..at].contains("secret")).map(|at| at + 1);
    let shown = after_key().or_else(|| line.find("://").map(|at| at + 3));
    crate::text::printable(&shown.map_or_else(|| line.to_owned(), |end| format!("{}…", &line[..end])))
}

/// Resolves a list's entries. `at` places a fault by its offset in the text.
fn each<Entry, T>(
    entries: &[Spanned<Entry>],
    at: impl Fn(usize, &str) -> ConfigError,
    mut resolve: impl FnMut(&Entry) -> Result<T, String>,
) -> Result<Vec<T>, ConfigError> {
    entries.iter().map(|own| resolve(own.get_ref()).map_err(|why| at(own.span().start, &why))).collect()
}

impl Config {
    pub fn parse(text: &str) -> Result<Config, ConfigError> {
        // TOML knows no lone CR, which some editors end lines with.
        let text = &*with_lf(text);
        let mut config = Config::parse_frozen(text, BillingVersion::LATEST)?;
        let mut faults = [ineffective::prices(&config), config.tenants.ineffective_matches()].concat();
        faults.sort();
        config.ineffective = faults.iter().map(|(line, message)| ConfigError::new(text, *line, message)).collect();
        Ok(config)
    }

    /// Fails if a rate, a reservation's price or a match can never apply. No server runs with such terms, and no open
    /// month is billed under them. They are no error of [`Config::parse`], so that closed months can still be read.
    pub fn check_effect(&self) -> Result<(), IneffectiveTerms> {
        let faults: Vec<String> = self.ineffective.iter().map(ConfigError::to_string).collect();
        if faults.is_empty() { Ok(()) } else { Err(IneffectiveTerms(faults.join("\n"))) }
    }

    /// Reads the terms of a closed month, which stand whether or not each of them can apply.
    pub fn parse_frozen(text: &str, billing_version: BillingVersion) -> Result<Config, ConfigError> {
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line_of = |offset: usize| 1 + line_ends.partition_point(|&end| end < offset);
        let at = |offset, message: &str| {
            // Serde calls the keys of a match "variants".
            let message = message.replace("unknown field", "unknown key").replace("unknown variant", "unknown name");
            ConfigError::new(text, line_of(offset), &message)
        };
        let file: File =
            toml::from_str(text).map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        let zone = &file.timezone;
        let tenants = TenantRules::resolve(&file.tenant, file.currency, zone, &line_of)
            .map_err(|(offset, message)| at(offset, &message))?;
        let mut names = file.cluster.iter().chain(&file.node_kind);
        if let Some(name) = names.find(|name| !(1..=MAX_TEXT_BYTES).contains(&name.get_ref().len())) {
            return Err(at(name.span().start, &format!("this name must have 1 to {MAX_TEXT_BYTES} bytes")));
        }
        if let Some(billing) = &file.billing {
            let checked = billing.get_ref().check(file.currency, |name| tenants.policy(name).is_some());
            checked.map_err(|why| at(billing.span().start, &why))?;
        }
        let billing = file.billing.clone().map(Spanned::into_inner).unwrap_or_default();
        let mut named = std::collections::HashSet::new();
        let mut receiver = |own: &receiver::Entry| match named.insert(own.name.clone()) {
            true => own.resolve(),
            false => Err(format!("the receiver {:?} is defined twice", own.name)),
        };
        let rate = |entry: &Spanned<rate::Entry>| {
            let offset = entry.span().start;
            entry
                .get_ref()
                .resolve(line_of(offset), billing.bill_by, file.currency, zone)
                .map_err(|why| at(offset, &why))
        };
        let reservation = |entry: &Spanned<reservation::Entry>| {
            let offset = entry.span().start;
            entry.get_ref().resolve(line_of(offset), &tenants, zone).map_err(|why| at(offset, &why))
        };
        Ok(Config {
            rates: file.rate.iter().map(rate).collect::<Result<_, _>>()?,
            reservations: file.reservation.iter().map(reservation).collect::<Result<_, _>>()?,
            accepted: each(&file.accept, at, |own| own.resolve(zone))?,
            scrapes: each(&file.scrape, at, |own| own.resolve(zone))?,
            receivers: each(&file.receiver, at, &mut receiver)?,
            tenants,
            billing,
            billing_version,
            ..Config::without_lists(file)
        })
    }

    /// The part of a configuration that decides a bill, as a configuration of its own.
    pub fn billing_keys(text: &str) -> Result<String, toml::de::Error> {
        let mut table: toml::Table = with_lf(text).parse()?;
        table.retain(|key, _| ["currency", "timezone", "tenant", "rate", "reservation", "billing"].contains(&key));
        Ok(table.to_string())
    }

    fn without_lists(file: File) -> Config {
        Config {
            currency: file.currency,
            timezone: file.timezone,
            cluster: file.cluster.map_or_else(|| "default".to_owned(), Spanned::into_inner),
            node_kind: file.node_kind.map(Spanned::into_inner),
            tenants: TenantRules::default(),
            accepted: Vec::new(),
            rates: Vec::new(),
            reservations: Vec::new(),
            billing: Billing::default(),
            meter: file.meter,
            spool: file.spool,
            ledger: file.ledger,
            progress: file.progress,
            scrapes: Vec::new(),
            detect: file.detect,
            control: file.control,
            mps: file.mps,
            kubernetes: file.kubernetes,
            slurm: file.slurm,
            containers: file.containers,
            passthrough: file.passthrough,
            metadata: file.metadata,
            findings: file.findings,
            fleet: file.fleet,
            alerts: file.alerts,
            receivers: Vec::new(),
            archive: file.archive,
            billing_version: BillingVersion::LATEST,
            ineffective: Vec::new(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Config::without_lists(File::default())
    }
}
