//! A `[[receiver]]` entry: where alerts go, and which.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::finding::contention::Evidence;
use crate::finding::{Finding, Kind, Severity};
use crate::tenant::TenantRules;
use crate::time::DAY_MS;
use crate::values::{Glob, duration, is_url};

const DAY: u64 = DAY_MS as u64;

/// The settings of the `[alerts]` table, which apply to every receiver.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// The wait after a first failure, which then doubles: 10 ms to a day.
    #[serde(deserialize_with = "duration::<10, DAY, _>")]
    pub retry: Duration,
    /// How long a message is retried for: up to 30 days.
    #[serde(deserialize_with = "duration::<10, { 30 * DAY }, _>")]
    pub give_up_after: Duration,
    /// The time between repeats of an alert to an Alertmanager: 100 ms to an hour.
    #[serde(deserialize_with = "duration::<100, 3_600_000, _>")]
    pub repeat: Duration,
}

impl Default for Alerts {
    fn default() -> Self {
        Self {
            retry: Duration::from_secs(2),
            give_up_after: Duration::from_millis(3 * DAY),
            repeat: Duration::from_secs(60),
        }
    }
}

/// The format in which a receiver takes alerts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Alertmanager,
    Webhook,
    Slack,
}

/// A value that is read when it is needed, so that the configuration holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Secret {
    /// The value is written in the configuration itself.
    Inline(String),
    File(PathBuf),
    /// The value is in the environment variable of this name.
    Variable(String),
}

/// A destination for alerts, and the filter that says which findings it gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Receiver {
    pub name: String,
    pub protocol: Protocol,
    pub url: Secret,
    /// A webhook's signing secrets, or an Alertmanager's bearer token.
    pub secret: Option<Secret>,
    /// The tenant that the receiver belongs to, if it is not the operator's.
    pub owner: Option<String>,
    tenants: Option<Vec<Glob>>,
    kinds: Option<Vec<Kind>>,
    severity: Severity,
    /// The weakest evidence on which a finding about a slowed workload is sent.
    evidence: Evidence,
}

impl Receiver {
    /// Whether the finding passes the receiver's filters. A tenant's receiver gets only findings about that tenant.
    pub fn wants(&self, finding: &Finding, rules: &TenantRules) -> bool {
        let is_visible =
            |name: &&String| self.owner.as_ref().is_none_or(|owner| rules.is_under(name, owner, finding.start));
        let visible_tenants = || finding.tenants.iter().filter(is_visible);
        let any_tenant_matches = |globs: &[Glob]| {
            let mut names = visible_tenants().flat_map(|name| rules.lineage(name, finding.start));
            names.any(|name| globs.iter().any(|glob| glob.matches(name)))
        };
        finding.severity >= self.severity
            && finding.has_evidence(self.evidence)
            // The change of the cap is the news, and would be sent again for each workload that it reaches.
            && !finding.is_limited_job()
            && self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| kind.name() == finding.kind))
            && self.tenants.as_deref().is_none_or(any_tenant_matches)
            && (self.owner.is_none() || visible_tenants().next().is_some())
    }
}

/// A `[[receiver]]` entry as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub name: String,
    #[serde(rename = "type")]
    protocol: Protocol,
    url: Option<String>,
    url_file: Option<PathBuf>,
    url_env: Option<String>,
    secret_file: Option<PathBuf>,
    secret_env: Option<String>,
    owner: Option<String>,
    tenants: Option<Vec<Glob>>,
    kinds: Option<Vec<Kind>>,
    severity: Option<Severity>,
    evidence: Option<Evidence>,
}

impl Entry {
    pub(super) fn resolve(&self) -> Result<Receiver, String> {
        let url = self.url()?;
        if !(1..=128).contains(&self.name.trim().len()) {
            return Err("a receiver's name must have 1 to 128 bytes".into());
        }
        if self.url.as_ref().is_some_and(|url| !is_url(url, &["http", "https"])) {
            return Err("this url is not an HTTP or HTTPS URL such as https://example.com/hook".into());
        }
        if self.kinds.as_ref().is_some_and(Vec::is_empty) || self.tenants.as_ref().is_some_and(Vec::is_empty) {
            return Err("an empty list matches nothing; leave the key out to match everything".into());
        }
        let severity = self.severity.unwrap_or(Severity::Low);
        let evidence = self.evidence.unwrap_or(Evidence::Measured);
        if evidence < Evidence::Measured && evidence.severity() < severity {
            let needed = evidence.severity();
            return Err(format!(
                "{evidence} findings have the severity {needed}, so this receiver would get none; \
                 lower its severity, or raise its evidence"
            ));
        }
        Ok(Receiver {
            name: self.name.clone(),
            protocol: self.protocol,
            url,
            secret: self.secret()?,
            owner: self.owner.clone(),
            tenants: self.tenants.clone(),
            kinds: self.kinds.clone(),
            severity,
            evidence,
        })
    }

    fn url(&self) -> Result<Secret, &'static str> {
        match (&self.url, &self.url_file, &self.url_env) {
            (Some(url), None, None) => Ok(Secret::Inline(url.clone())),
            (None, Some(path), None) => Ok(Secret::File(path.clone())),
            (None, None, Some(variable)) => Ok(Secret::Variable(variable.clone())),
            _ => Err("this receiver needs exactly one of url, url_file and url_env"),
        }
    }

    fn secret(&self) -> Result<Option<Secret>, &'static str> {
        let secret = match (&self.secret_file, &self.secret_env) {
            (Some(_), Some(_)) => return Err("give secret_file or secret_env, and not both"),
            (Some(path), None) => Some(Secret::File(path.clone())),
            (None, Some(variable)) => Some(Secret::Variable(variable.clone())),
            (None, None) => None,
        };
        match (self.protocol, &secret) {
            (Protocol::Webhook, None) => Err("a webhook is signed, so it needs secret_file or secret_env"),
            (Protocol::Slack, Some(_)) => Err("a Slack hook's secret is its URL; keep that in url_file or url_env"),
            _ => Ok(secret),
        }
    }
}
