//! The `[oidc]` table: the OpenID provider that people sign in with, and what each of their groups may see.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::error::Source;
use super::{ConfigError, Secret};
use crate::text::MAX_TEXT_BYTES;
use crate::time::DAY_MS;
use crate::values::{duration, is_url};

/// What stands for a tenant's name in a group's pattern.
const PLACEHOLDER: &str = "{tenant}";
const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";

/// The settings of the `[oidc]` table.
#[derive(Clone, Debug)]
pub struct Oidc {
    /// The provider's identifier, exactly as its tokens spell it.
    pub issuer: String,
    pub client_id: String,
    /// A public client has no secret.
    pub client_secret: Option<Secret>,
    /// The address at which browsers reach the web page. It ends with a slash.
    pub public_url: String,
    /// The scopes to ask for besides `openid`.
    pub scopes: Vec<String>,
    /// The name of the claim that lists a person's groups, or a path of names with dots between them.
    pub groups_claim: String,
    /// Certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long a sign-in lasts: 1 s to 30 days.
    pub session: Duration,
    rules: Vec<AccessRule>,
}

/// What a group lets its members read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupAccess {
    Fleet,
    /// This tenant and its descendants.
    Tenant(String),
}

/// One resolved `[[oidc.access]]` entry.
#[derive(Clone, Debug)]
enum AccessRule {
    Exact {
        group: String,
        access: GroupAccess,
    },
    /// The group's name is a tenant's name between these two texts.
    Pattern {
        prefix: String,
        suffix: String,
    },
}

impl Oidc {
    /// Returns all that `group` gives access to. A pattern holds only for a name that `is_known_tenant` accepts.
    pub fn access_of(&self, group: &str, is_known_tenant: impl Fn(&str) -> bool) -> Vec<GroupAccess> {
        let access_by = |rule: &AccessRule| match rule {
            AccessRule::Exact { group: name, access } => (name == group).then(|| access.clone()),
            AccessRule::Pattern { prefix, suffix } => {
                let tenant = group.strip_prefix(prefix.as_str())?.strip_suffix(suffix.as_str())?;
                is_known_tenant(tenant).then(|| GroupAccess::Tenant(tenant.to_owned()))
            }
        };
        self.rules.iter().filter_map(access_by).collect()
    }

    /// Whether `url` is one of the provider's that may be used. Only a provider on loopback may do without TLS.
    pub fn allows_endpoint(&self, url: &str) -> bool {
        url.starts_with("https://") || (is_plain_loopback(&self.issuer) && is_plain_loopback(url))
    }
}

/// Whether `url` is an `http://` URL whose host is `localhost` or a loopback address.
fn is_plain_loopback(url: &str) -> bool {
    let Some(rest) = url.strip_prefix("http://") else { return false };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The `[oidc]` table as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    issuer: Spanned<String>,
    client_id: Spanned<String>,
    client_secret_file: Option<PathBuf>,
    client_secret_env: Option<Spanned<String>>,
    public_url: Spanned<String>,
    scopes: Option<Vec<Spanned<String>>>,
    groups_claim: Option<Spanned<String>>,
    ca_file: Option<PathBuf>,
    #[serde(default = "default_session", deserialize_with = "duration::<1_000, { 30 * DAY_MS as u64 }, _>")]
    session: Duration,
    #[serde(default)]
    access: Vec<Spanned<AccessEntry>>,
}

fn default_session() -> Duration {
    Duration::from_secs(12 * 3_600)
}

impl Table {
    pub(super) fn resolve(&self, source: &Source) -> Result<Oidc, ConfigError> {
        let checked = |value: &Spanned<String>, check: fn(&str) -> Result<(), &'static str>| {
            check(value.get_ref()).map_err(|message| source.error_at(value.span().start, message))?;
            Ok::<String, ConfigError>(value.get_ref().clone())
        };

        let client_secret = match (&self.client_secret_file, &self.client_secret_env) {
            (Some(_), Some(variable)) => {
                let message = "give client_secret_file or client_secret_env, and not both";
                return Err(source.error_at(variable.span().start, message));
            }
            (Some(path), None) => Some(Secret::File(path.clone())),
            (None, Some(variable)) => Some(Secret::Variable(variable.get_ref().clone())),
            (None, None) => None,
        };
        let mut scopes: Vec<String> = match &self.scopes {
            Some(scopes) => scopes.iter().map(|scope| checked(scope, check_scope)).collect::<Result<_, _>>()?,
            None => vec!["profile".to_owned(), "email".to_owned()],
        };
        scopes.retain(|scope| scope != "openid");
        let groups_claim = self.groups_claim.as_ref().map(|claim| checked(claim, check_name)).transpose()?;

        Ok(Oidc {
            issuer: checked(&self.issuer, check_issuer)?,
            client_id: checked(&self.client_id, check_name)?,
            client_secret,
            public_url: format!("{}/", checked(&self.public_url, check_url)?.trim_end_matches('/')),
            scopes,
            groups_claim: groups_claim.unwrap_or_else(|| "groups".to_owned()),
            ca_file: self.ca_file.clone(),
            session: self.session,
            rules: source.resolve_each(&self.access, |entry, _| entry.resolve().map_err(str::to_owned))?,
        })
    }
}

fn check_url(url: &str) -> Result<(), &'static str> {
    if !is_url(url, &["http", "https"]) || url.contains(['@', '?', '#', '\\']) {
        return Err("expected a URL such as https://example.org/path, with no password, query or fragment");
    }
    if !url.starts_with("https://") && !is_plain_loopback(url) {
        return Err("signing in needs https://, except on localhost or a loopback address");
    }
    Ok(())
}

fn check_issuer(url: &str) -> Result<(), &'static str> {
    if url.ends_with(DISCOVERY_PATH) {
        return Err("give the issuer without /.well-known/openid-configuration, as that document's `issuer` has it");
    }
    check_url(url)
}

fn check_scope(scope: &str) -> Result<(), &'static str> {
    if scope.is_empty() || !scope.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("a scope is one word; list several as [\"profile\", \"groups\"]");
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), &'static str> {
    if name.trim().is_empty() || name.len() > MAX_TEXT_BYTES {
        return Err("this name is empty or too long");
    }
    Ok(())
}

/// An `[[oidc.access]]` entry as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AccessEntry {
    group: String,
    role: Option<String>,
    tenant: Option<String>,
}

impl AccessEntry {
    fn resolve(&self) -> Result<AccessRule, &'static str> {
        for name in std::iter::once(&self.group).chain(&self.tenant) {
            check_name(name)?;
        }
        if self.group.replacen(PLACEHOLDER, "", 1).contains(['{', '}', '*']) {
            return Err("a group is an exact name, or has {tenant} once, as in \"gpu-{tenant}\"");
        }
        let is_viewer = match self.role.as_deref() {
            None | Some("tenant") => false,
            Some("viewer") => true,
            Some("admin") => return Err("the web page only reads, so give \"viewer\"; changes need an admin token"),
            Some(_) => return Err("a group's role is \"tenant\" or \"viewer\""),
        };

        let exact = |access| Ok(AccessRule::Exact { group: self.group.clone(), access });
        match (is_viewer, &self.tenant, self.group.split_once(PLACEHOLDER)) {
            (true, None, None) => exact(GroupAccess::Fleet),
            (true, _, _) => Err("a viewer sees every tenant, so this entry cannot also name one"),
            (false, Some(tenant), None) if !tenant.contains(PLACEHOLDER) => exact(GroupAccess::Tenant(tenant.clone())),
            (false, Some(_), _) => Err("{tenant} belongs in the group, and then takes the place of the key `tenant`"),
            (false, None, Some((prefix, suffix))) => {
                Ok(AccessRule::Pattern { prefix: prefix.to_owned(), suffix: suffix.to_owned() })
            }
            (false, None, None) => Err("this group needs a tenant, {tenant} in its name, or role = \"viewer\""),
        }
    }
}
