//! A `[[receiver]]` entry: where alerts and statements go, and which.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::finding::contention::Evidence;
use crate::finding::{Finding, Kind, Severity};
use crate::tenant::{TenantRules, is_mail_address};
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
    Mail,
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
    /// This is `None` for mail.
    pub url: Option<Secret>,
    /// The addresses that mail goes to.
    pub to: Vec<String>,
    /// A webhook's signing secrets, or an Alertmanager's bearer token.
    pub secret: Option<Secret>,
    /// The tenant that the receiver belongs to, if it is not the operator's.
    pub owner: Option<String>,
    /// Whether `gpuledger send` sends it its owner's statement.
    pub takes_statements: bool,
    takes_findings: bool,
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
        self.takes_findings
            && finding.severity >= self.severity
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
    to: Option<Vec<String>>,
    owner: Option<String>,
    statements: Option<bool>,
    findings: Option<bool>,
    tenants: Option<Vec<Glob>>,
    kinds: Option<Vec<Kind>>,
    severity: Option<Severity>,
    evidence: Option<Evidence>,
}

impl Entry {
    pub(super) fn resolve(&self, rules: &TenantRules, has_mail_server: bool) -> Result<Receiver, String> {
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
        let takes_statements = self.statements.unwrap_or(false);
        let takes_findings = self.findings.unwrap_or(true);
        if takes_statements && (self.owner.is_none() || self.protocol == Protocol::Alertmanager) {
            return Err("a receiver of statements needs an owner, and the type mail, slack or webhook".into());
        }
        if !takes_statements && !takes_findings {
            return Err("this receiver would get nothing; give it statements = true, or remove findings = false".into());
        }
        if self.protocol == Protocol::Mail && !has_mail_server {
            return Err("a receiver of the type mail needs a [mail] table, which names the server".into());
        }
        Ok(Receiver {
            name: self.name.clone(),
            protocol: self.protocol,
            url,
            to: self.addresses(rules)?,
            secret: self.secret()?,
            owner: self.owner.clone(),
            takes_statements,
            takes_findings,
            tenants: self.tenants.clone(),
            kinds: self.kinds.clone(),
            severity,
            evidence,
        })
    }

    fn addresses(&self, rules: &TenantRules) -> Result<Vec<String>, String> {
        match (self.protocol, &self.to, &self.owner) {
            (Protocol::Mail, Some(to), _) if !to.is_empty() => match to.iter().find(|text| !is_mail_address(text)) {
                Some(text) => Err(format!("{text:?} is not a mail address such as gpu-team@example.org")),
                None => Ok(to.clone()),
            },
            (Protocol::Mail, None, Some(owner)) if rules.owners(owner).is_empty() => {
                Err(format!("the tenant {owner:?} has no owners, so this receiver needs `to`"))
            }
            (Protocol::Mail, None, Some(owner)) => Ok(rules.owners(owner).to_vec()),
            (Protocol::Mail, ..) => Err("this receiver needs `to`, which is a list of mail addresses".into()),
            (_, Some(_), _) => Err("`to` is for a receiver of the type mail".into()),
            (_, None, _) => Ok(Vec::new()),
        }
    }

    fn url(&self) -> Result<Option<Secret>, &'static str> {
        match (&self.url, &self.url_file, &self.url_env) {
            (None, None, None) if self.protocol == Protocol::Mail => Ok(None),
            _ if self.protocol == Protocol::Mail => {
                Err("a receiver of the type mail has no URL; [mail] names its server")
            }
            (Some(url), None, None) => Ok(Some(Secret::Inline(url.clone()))),
            (None, Some(path), None) => Ok(Some(Secret::File(path.clone()))),
            (None, None, Some(variable)) => Ok(Some(Secret::Variable(variable.clone()))),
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
            (Protocol::Mail, Some(_)) => Err("a receiver of the type mail has no secret; [mail] has the password"),
            _ => Ok(secret),
        }
    }
}
