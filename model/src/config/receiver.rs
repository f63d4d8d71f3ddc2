//! A `[[receiver]]` entry: where alerts go, and which.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::values::duration;
use super::{Glob, is_url};
use crate::finding::{Finding, Kind, Severity};
use crate::tenant::TenantRules;
use crate::time::DAY_MS;

const DAY: u64 = DAY_MS as u64;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Alerts {
    /// The wait after a first failure, which then doubles: 10 ms to a day.
    #[serde(deserialize_with = "duration::<10, DAY, _>")]
    pub retry: Duration,
    /// How long a message is tried for: up to 30 days.
    #[serde(deserialize_with = "duration::<10, { 30 * DAY }, _>")]
    pub give_up_after: Duration,
    /// Between repeats to an Alertmanager: 100 ms to an hour.
    #[serde(deserialize_with = "duration::<100, 3_600_000, _>")]
    pub repeat: Duration,
}

impl Default for Alerts {
    fn default() -> Self {
        let [retry, give_up_after, repeat] = [2, 3 * 86_400, 60].map(Duration::from_secs);
        Self { retry, give_up_after, repeat }
    }
}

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
    Written(String),
    File(PathBuf),
    Variable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Receiver {
    pub name: String,
    pub protocol: Protocol,
    pub url: Secret,
    /// A webhook's signing secrets, or an Alertmanager's bearer token.
    pub secret: Option<Secret>,
    /// The tenant whose own receiver it is.
    pub owner: Option<String>,
    tenants: Option<Vec<Glob>>,
    kinds: Option<Vec<Kind>>,
    severity: Severity,
}

impl Receiver {
    /// Whether the tenant is its owner, or one of the owner's descendants.
    pub fn is_owned_by(&self, tenant: &str, rules: &TenantRules) -> bool {
        self.owner.as_ref().is_some_and(|owner| rules.is_under(tenant, owner))
    }

    pub fn wants(&self, finding: &Finding, rules: &TenantRules) -> bool {
        let tenants = || finding.tenants.iter().filter(|name| self.owner.is_none() || self.is_owned_by(name, rules));
        let listed = |globs: &[Glob]| {
            tenants().flat_map(|name| rules.lineage(name)).any(|name| globs.iter().any(|glob| glob.matches(name)))
        };
        finding.severity >= self.severity
            && self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| kind.name() == finding.kind))
            && self.tenants.as_deref().is_none_or(listed)
            && (self.owner.is_none() || tenants().next().is_some())
    }
}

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
}

impl Entry {
    pub(super) fn resolve(&self) -> Result<Receiver, String> {
        let kept = |file: &Option<PathBuf>, variable: &Option<String>| {
            Vec::from_iter(file.clone().map(Secret::File).into_iter().chain(variable.clone().map(Secret::Variable)))
        };
        let mut urls = kept(&self.url_file, &self.url_env);
        urls.extend(self.url.clone().map(Secret::Written));
        let mut secrets = kept(&self.secret_file, &self.secret_env);
        let (Some(url), true) = (urls.pop(), urls.is_empty()) else {
            return Err("this receiver needs one of url, url_file and url_env".into());
        };
        let fault = match (self.protocol, secrets.len()) {
            _ if !(1..=128).contains(&self.name.trim().len()) => "a receiver's name has 1 to 128 bytes",
            _ if self.url.as_ref().is_some_and(|url| !is_url(url, &["http", "https"])) => {
                "this url is not one such as https://example.com/hook"
            }
            _ if self.kinds.as_ref().is_some_and(Vec::is_empty) || self.tenants.as_ref().is_some_and(Vec::is_empty) => {
                "an empty list matches nothing; leave the key out to match everything"
            }
            (_, 2) => "give secret_file or secret_env, and not both",
            (Protocol::Webhook, 0) => "a webhook is signed, so it needs secret_file or secret_env",
            (Protocol::Slack, 1) => "a Slack hook's secret is its URL; keep that in url_file or url_env",
            _ => {
                return Ok(Receiver {
                    name: self.name.clone(),
                    protocol: self.protocol,
                    url,
                    secret: secrets.pop(),
                    owner: self.owner.clone(),
                    tenants: self.tenants.clone(),
                    kinds: self.kinds.clone(),
                    severity: self.severity.unwrap_or(Severity::Low),
                });
            }
        };
        Err(fault.into())
    }
}
