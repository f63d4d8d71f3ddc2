//! The kinds of caller, and the permissions that each of them has.

use gpuledger_model::finding::Finding;
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::time::Timestamp;

use super::{NodeBinding, Person};
use crate::access::{Role, Token, as_seen_by};

/// What a route requires of its caller.
#[derive(Clone, Copy, PartialEq)]
pub enum Permission {
    /// Anyone may call the route, and no credential is checked.
    Public,
    /// The caller may deliver batches of usage.
    Deliver,
    /// The caller may ask for any tenant's balance.
    AskBalance,
    /// The caller may read. A tenant's answer is narrowed to that tenant and its descendants.
    ReadOwn,
    /// The caller may read about the whole fleet.
    ReadFleet,
    /// The caller may change the ledger.
    Administer,
}

impl Permission {
    /// Returns the roles whose tokens have this permission.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Permission::Public => &[Role::Node, Role::Balance, Role::Tenant, Role::Viewer, Role::Admin],
            Permission::Deliver => &[Role::Node, Role::Admin],
            Permission::AskBalance => &[Role::Balance, Role::Viewer, Role::Admin],
            Permission::ReadOwn => &[Role::Tenant, Role::Viewer, Role::Admin],
            Permission::ReadFleet => &[Role::Viewer, Role::Admin],
            Permission::Administer => &[Role::Admin],
        }
    }

    pub fn is_granted_to(self, role: Role) -> bool {
        self.roles().contains(&role)
    }

    pub fn role_names(self) -> Vec<&'static str> {
        self.roles().iter().map(<&str>::from).collect()
    }
}

/// Who sent a request.
#[derive(Clone)]
pub(crate) enum Caller {
    /// A client that has shown no valid credential.
    Anonymous,
    /// The server's Unix user, root, or a user of the web config, while the ledger has no token. The exporter inside
    /// `serve --local` also counts as one.
    TrustedUser,
    /// A user of the web config once the ledger has a token, or any Unix user of a demo.
    ReadOnlyUser,
    /// A client that has sent one of the ledger's tokens.
    Bearer(Token),
    /// An exporter's pod, whose service-account token the Kubernetes API server has confirmed.
    Pod(NodeBinding),
    /// A browser that has signed in. Other sites can make a browser send requests, so it may only read.
    Browser(Token),
    /// A browser that has signed in through the OpenID provider. It too may only read.
    Person(Person),
}

impl Caller {
    pub fn may(&self, permission: Permission) -> bool {
        if permission == Permission::Public {
            return true;
        }

        let is_read = matches!(permission, Permission::AskBalance | Permission::ReadOwn | Permission::ReadFleet);
        match self {
            Caller::Anonymous => false,
            Caller::TrustedUser => permission != Permission::Administer,
            Caller::ReadOnlyUser => is_read,
            Caller::Pod(_) => permission == Permission::Deliver,
            Caller::Bearer(token) => permission.is_granted_to(token.grant.role),
            Caller::Browser(token) | Caller::Person(Person { token, .. }) => {
                is_read && permission.is_granted_to(token.grant.role)
            }
        }
    }

    pub fn token(&self) -> Option<&Token> {
        match self {
            Caller::Bearer(token) | Caller::Browser(token) | Caller::Person(Person { token, .. }) => Some(token),
            _ => None,
        }
    }

    /// Returns the tenant that the caller is confined to, if it has a tenant's token.
    pub fn tenant(&self) -> Option<&str> {
        self.token()?.grant.tenant.as_deref()
    }

    /// Whether the caller may name this tenant in a request. The answer still has only what is the caller's own.
    pub fn may_ask_for(&self, tenant: &str, rules: &TenantRules, now: Timestamp) -> bool {
        self.tenant().is_none_or(|caller_tenant| rules.has_been_under(tenant, caller_tenant, now))
    }

    /// Returns the names under which the caller may deliver usage.
    pub fn binding(&self) -> NodeBinding {
        match self {
            Caller::Pod(binding) => binding.clone(),
            Caller::Bearer(Token { grant, .. }) => {
                NodeBinding { cluster: grant.cluster.clone(), node: grant.node.clone() }
            }
            _ => NodeBinding::default(),
        }
    }

    /// Keeps the findings that concern the caller, and removes from them what it may not know of other tenants.
    pub fn redact_findings(&self, findings: Vec<Finding>, rules: &TenantRules) -> Vec<Finding> {
        let (Some(caller_tenant), Some(token)) = (self.tenant(), self.token()) else {
            return findings;
        };
        findings
            .iter()
            .filter(|finding| finding.tenants.iter().any(|tenant| rules.is_under(tenant, caller_tenant, finding.start)))
            .map(|finding| as_seen_by(Some(caller_tenant), &token.salt, finding, rules))
            .collect()
    }
}
