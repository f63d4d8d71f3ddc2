//! The one TOML file that configures both programs.
//!
//! The file is read in two stages. Serde first turns it into a `File`, checking each value by itself. The entries are
//! then resolved against one another, for example dates against the time zone and reservations against the tenants.
//! Every error names its line.
//!
//! A closed month stores the billing keys of its configuration and parses them again whenever it is recomputed, so
//! those keys can never be removed.

mod archive;
mod assess;
mod billing;
mod control;
#[cfg(test)]
mod dated_tests;
mod error;
mod findings;
mod grant;
mod gres;
pub mod host_list;
mod ineffective;
#[cfg(test)]
mod ineffective_tests;
mod journal;
mod mail;
mod oidc;
mod progress;
mod rate;
mod receiver;
mod reservation;
mod roster;
mod schedulers;
mod sections;
pub mod tags;
#[cfg(test)]
mod tests;
mod truncation;

use std::collections::HashSet;

use serde::Deserialize;
use toml::Spanned;

pub use self::archive::{AggregatorName, Archive, Endpoint, Location};
pub use self::billing::{BillBy, Billing, IdleCost};
pub use self::control::{Control, ControlMode, ControlTimings, Mps};
use self::error::Source;
pub use self::error::{ConfigError, IneffectiveTerms};
pub use self::findings::{Acceptance, Findings, Fleet};
pub use self::grant::{Grant, GrantMeasure};
pub use self::gres::{GresType, GresTypes};
pub use self::journal::{Code, Journal};
pub use self::mail::{Mail, MailTls, Mailbox};
pub use self::oidc::{GroupAccess, Oidc};
pub use self::progress::{LatencyKind, MetricSelection, Progress, Scrape, ScrapeAddress, check_unit_or_phase};
pub use self::rate::{Rate, RatePrice, RateUnit};
pub use self::receiver::{Alerts, Protocol, Receiver, Secret};
pub use self::reservation::Reservation;
pub use self::roster::{Appendix, RosterFile, RosterSettings};
pub use self::schedulers::{Containers, GpuNumbering, Kubernetes, KubernetesMode, Metadata, Passthrough, Slurm};
pub use self::sections::{Detect, Ledger, Meter, MigWeight, MpsWeight, SharedWeight, Spool};
use crate::ids::Digest;
use crate::money::{BillingVersion, Currency};
use crate::tenant::{self, DatedEntries, TenantRules};
use crate::text::{MAX_TEXT_BYTES, normalize_newlines};
use crate::time::zone::Zone;
pub use crate::values::{Expression, Glob, Moment, is_url};

/// The keys and tables that decide a bill or who pays it. A close freezes them.
const BILLING_KEYS: &[&str] = &[
    // The prices.
    "currency",
    "timezone",
    "billing",
    "rate",
    "reservation",
    "discount",
    // Who pays.
    "tenant",
    "parent",
    "funding",
    "journal",
    // What may be spent.
    "budget",
    "grant",
];

/// A checked configuration, with its defaults filled in.
#[derive(Clone, Debug)]
pub struct Config {
    pub currency: Currency,
    /// The zone that months and rates follow.
    pub timezone: Zone,
    /// The cluster that this node belongs to.
    pub cluster: String,
    /// A name shared by nodes that should be alike. Without it, a node's kind is its GPU models.
    pub node_kind: Option<String>,
    pub tenants: TenantRules,
    pub accepted: Vec<Acceptance>,
    pub rates: Vec<Rate>,
    pub reservations: Vec<Reservation>,
    pub grants: Vec<Grant>,
    pub billing: Billing,
    pub journal: Journal,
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
    pub mail: Option<Mail>,
    pub archive: Archive,
    /// This is set if people sign in to the web page with OpenID Connect.
    pub oidc: Option<Oidc>,
    /// The version of the billing arithmetic. It is the latest, except for a month that was closed under an earlier
    /// one.
    pub billing_version: BillingVersion,
    /// The terms that can never apply. See [`Config::check_effect`].
    pub ineffective: Vec<ConfigError>,
    /// The hash of the text that this was parsed from, by which a cache knows it again.
    pub text_digest: Digest,
}

/// The file as written, before the checks that need more than one key.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    currency: Currency,
    timezone: Zone,
    cluster: Option<Spanned<String>>,
    node_kind: Option<Spanned<String>>,
    /// Whoever reads the file acts on this key. See [`Config::roster_settings`].
    #[serde(rename = "roster")]
    _roster: Option<roster::Key>,
    tenant: Vec<tenant::Entry>,
    parent: Vec<Spanned<tenant::ParentEntry>>,
    discount: Vec<Spanned<tenant::DiscountEntry>>,
    funding: Vec<Spanned<tenant::FundingEntry>>,
    budget: Vec<Spanned<tenant::BudgetEntry>>,
    accept: Vec<Spanned<Acceptance<Moment>>>,
    rate: Vec<Spanned<rate::Entry>>,
    reservation: Vec<Spanned<reservation::Entry>>,
    grant: Vec<Spanned<grant::Entry>>,
    billing: Option<Spanned<Billing>>,
    journal: Journal,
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
    mail: Option<Mail>,
    archive: Archive,
    oidc: Option<oidc::Table>,
}

impl Config {
    /// Parses a live configuration, and notes which of its terms can never apply.
    pub fn parse(text: &str) -> Result<Config, ConfigError> {
        // Some editors end lines with a lone CR, which TOML does not accept.
        let text = &*normalize_newlines(text);
        let mut config = Config::parse_frozen(text, BillingVersion::LATEST)?;
        let mut problems = [ineffective::prices(&config), config.tenants.ineffective_matches()].concat();
        problems.sort();
        let source = Source::new(text);
        config.ineffective = problems.iter().map(|(line, message)| source.error_on(*line, message)).collect();
        Ok(config)
    }

    /// Parses a configuration as if it had none of the keys that decide a bill, and so needed no roster.
    pub fn parse_without_terms(text: &str) -> Result<Config, ConfigError> {
        let text = &*normalize_newlines(text);
        let source = Source::new(text);
        let mut root = roster::parse_merged(&source)?;
        for &key in BILLING_KEYS {
            root.get_mut().remove(key);
        }
        Ok(Config::without_lists(source.deserialize(root)?))
    }

    /// Fails if a rate, a reservation's price or a match can never apply. No server runs with such terms, and no open
    /// month is billed under them. [`Config::parse`] accepts them, so that closed months can still be read.
    pub fn check_effect(&self) -> Result<(), IneffectiveTerms> {
        if self.ineffective.is_empty() { Ok(()) } else { Err(IneffectiveTerms::new(&self.ineffective)) }
    }

    /// Parses the terms of a closed month, which are valid whether or not each of them can apply.
    pub fn parse_frozen(text: &str, billing_version: BillingVersion) -> Result<Config, ConfigError> {
        let source = Source::new(text);
        let file: File = source.deserialize(roster::parse_merged(&source)?)?;
        let zone = &file.timezone;

        let line_of = |offset| source.line_of(offset);
        let mut tenants = TenantRules::resolve(&file.tenant, file.currency, zone, &line_of)
            .map_err(|error| source.error_at(error.offset, &error.message))?;
        let dated = DatedEntries {
            parents: &file.parent,
            discounts: &file.discount,
            funding: &file.funding,
            budgets: &file.budget,
        };
        tenants
            .add_dated(dated, file.currency, zone, &line_of)
            .map_err(|error| source.error_at(error.offset, &error.message))?;
        for name in file.cluster.iter().chain(&file.node_kind) {
            if !(1..=MAX_TEXT_BYTES).contains(&name.get_ref().len()) {
                let message = format!("this name must have 1 to {MAX_TEXT_BYTES} bytes");
                return Err(source.error_at(name.span().start, &message));
            }
        }
        if let Some(billing) = &file.billing {
            let checked = billing.get_ref().check(file.currency, |name| tenants.policy(name).is_some());
            checked.map_err(|message| source.error_at(billing.span().start, &message))?;
        }
        let billing = file.billing.clone().map(Spanned::into_inner).unwrap_or_default();

        let mut receiver_names = HashSet::new();
        let resolve_receiver = |receiver: &receiver::Entry, _line| {
            if !receiver_names.insert(receiver.name.clone()) {
                return Err(format!("the receiver {:?} is defined twice", receiver.name));
            }
            receiver.resolve(&tenants, file.mail.is_some())
        };
        let mut grants = grant::Resolver::new(&tenants, file.currency, zone);
        Ok(Config {
            rates: source.resolve_each(&file.rate, |rate, line| {
                rate.resolve(line, billing.bill_by, file.currency, &tenants, zone)
            })?,
            reservations: source
                .resolve_each(&file.reservation, |reservation, line| reservation.resolve(line, &tenants, zone))?,
            grants: source.resolve_each(&file.grant, |grant, line| grants.resolve(grant, line))?,
            accepted: source.resolve_each(&file.accept, |acceptance, _| acceptance.resolve(zone))?,
            oidc: file.oidc.as_ref().map(|table| table.resolve(&source)).transpose()?,
            scrapes: source.resolve_each(&file.scrape, |scrape, _| scrape.resolve(zone))?,
            receivers: source.resolve_each(&file.receiver, resolve_receiver)?,
            tenants,
            billing,
            billing_version,
            text_digest: Digest::sha256(text.as_bytes()),
            ..Config::without_lists(file)
        })
    }

    /// Returns the part of a configuration that decides a bill, as the text of a configuration of its own.
    pub fn billing_keys(text: &str) -> Result<String, ConfigError> {
        let text = &*normalize_newlines(text);
        let source = Source::new(text);
        let mut table: toml::Table = source.deserialize(roster::parse_merged(&source)?)?;
        table.retain(|key, _| BILLING_KEYS.contains(&key));
        Ok(table.to_string())
    }

    /// Takes the settings that need no resolving from `file`, and leaves the others at their defaults.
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
            grants: Vec::new(),
            billing: Billing::default(),
            journal: file.journal,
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
            mail: file.mail,
            archive: file.archive,
            oidc: None,
            billing_version: BillingVersion::LATEST,
            ineffective: Vec::new(),
            text_digest: Digest::sha256(&[]),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Config::without_lists(File::default())
    }
}
