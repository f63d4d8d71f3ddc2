//! People who have signed in with OpenID Connect, and what their groups let them see.
//!
//! A session remembers groups and no rights. Each request maps them again by the configuration in force, so a reload
//! that takes a right away takes it from those who are signed in too.

use std::collections::BTreeSet;

use gpuledger_model::config::{Config, GroupAccess, Oidc};
use gpuledger_model::ids::Digest;
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::time::{Month, Timestamp};

use super::oidc::Identity;
use crate::access::{Grant, Role, Token};

/// The query parameter with which a person in several teams chooses one of them.
pub(crate) const CHOICE_PARAMETER: &str = "as";

/// A person, for the length of one request.
#[derive(Clone)]
pub(crate) struct Person {
    /// The token that would give the same view. It is in no ledger, and has no secret.
    pub token: Token,
    /// The tenants that the person may switch between. A viewer has none.
    pub tenants: Vec<String>,
}

/// What a session remembers of a person.
pub(crate) struct PersonSession {
    /// This is the same in all of a person's sessions, and is never a token's id.
    pub id: String,
    name: String,
    /// Only the groups that gave access are kept, so the configuration bounds a session's size.
    groups: BTreeSet<String>,
    /// The settings that give `groups` their meaning.
    origin: [String; 3],
    started: Timestamp,
    /// The tenant that the person last chose.
    tenant: Option<String>,
}

fn origin(settings: &Oidc) -> [String; 3] {
    [&settings.issuer, &settings.client_id, &settings.groups_claim].map(String::clone)
}

fn access_of(group: &str, settings: &Oidc, rules: &TenantRules) -> Vec<GroupAccess> {
    settings.access_of(group, |name| rules.is_known(name))
}

impl PersonSession {
    /// Returns `None` if none of the person's groups gives access.
    pub fn new(identity: &Identity, settings: &Oidc, rules: &TenantRules, now: Timestamp) -> Option<PersonSession> {
        let all_groups = identity.groups.iter().flatten();
        let groups: BTreeSet<String> =
            all_groups.filter(|group| !access_of(group, settings, rules).is_empty()).cloned().collect();
        if groups.is_empty() {
            return None;
        }
        Some(PersonSession {
            id: format!("person {}", Digest::sha256(identity.subject.as_bytes())),
            name: identity.name.clone(),
            groups,
            origin: origin(settings),
            started: now,
            tenant: None,
        })
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().map(String::as_str)
    }

    /// Returns the person as the caller of a request with this `query`, or why the session is over.
    ///
    /// `salt` is a secret of the server, from which the ids of the findings that a tenant sees are made.
    pub fn caller(&mut self, config: &Config, query: &str, salt: &str, now: Timestamp) -> Result<Person, &'static str> {
        let Some(settings) = config.oidc.as_ref().filter(|settings| origin(settings) == self.origin) else {
            return Err("the way to sign in has changed; sign in again");
        };
        if now >= self.started + settings.session.as_millis() as i64 {
            return Err("your session has expired; sign in again");
        }

        let mut tenants = BTreeSet::new();
        for access in self.groups.iter().flat_map(|group| access_of(group, settings, &config.tenants)) {
            match access {
                GroupAccess::Fleet => return Ok(self.person(Grant::new(Role::Viewer), Vec::new(), salt)),
                GroupAccess::Tenant(name) => tenants.insert(name),
            };
        }
        let tenants = Vec::from_iter(tenants);
        let tenant = self.choose(&tenants, config, query, now).ok_or("your groups no longer give you access")?;
        self.tenant = Some(tenant.clone());

        let salt = format!("{salt} {tenant}");
        Ok(self.person(Grant { tenant: Some(tenant), ..Grant::new(Role::Tenant) }, tenants, &salt))
    }

    /// Picks the one of `tenants` that a request is answered for. A link to another of the person's teams switches to it.
    fn choose(&self, tenants: &[String], config: &Config, query: &str, now: Timestamp) -> Option<String> {
        let rules = &config.tenants;
        let parameter = |wanted: &str| {
            form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted).map(|(_, value)| value)
        };
        let membership = |name: &str| tenants.iter().find(|tenant| *tenant == name);

        let chosen = parameter(CHOICE_PARAMETER).and_then(|name| membership(&name));
        let last = self.tenant.as_deref().and_then(membership);
        let month = parameter("month").and_then(|text| text.parse::<Month>().ok());
        let linked = parameter("tenant").and_then(|name| {
            let candidates = || last.into_iter().chain(membership(&name)).chain(tenants);
            // A department sees nothing of a team in the months before it joined or after it left.
            let in_month = month.and_then(|month| {
                let range = month.range(&config.timezone);
                let first_and_last = [range.start, Timestamp(range.end.0 - 1)];
                candidates().find(|tenant| first_and_last.iter().any(|&time| rules.is_under(&name, tenant, time)))
            });
            in_month.or_else(|| candidates().find(|tenant| rules.has_been_under(&name, tenant, now)))
        });
        // A department's head starts with the department, and not with one of its teams.
        let highest = || tenants.iter().min_by_key(|tenant| rules.lineage(tenant, now).count());
        chosen.or(linked).or(last).or_else(highest).cloned()
    }

    fn person(&self, grant: Grant, tenants: Vec<String>, salt: &str) -> Person {
        let token = Token {
            id: self.id.clone(),
            grant: Grant { name: Some(self.name.clone()), ..grant },
            created: self.started,
            expires: None,
            revoked: None,
            salt: salt.to_owned(),
        };
        Person { token, tenants }
    }
}
