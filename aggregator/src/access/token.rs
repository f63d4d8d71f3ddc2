//! Bearer tokens. The ledger keeps only a hash of each.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use gpuledger_model::ids::Digest;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::{Timestamp, rfc3339};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Delivers usage, and reads nothing
    Node,
    /// Reads one tenant and its descendants
    Tenant,
    /// Reads everything, and changes nothing; the one for Prometheus
    Viewer,
    /// Does everything
    Admin,
}

/// What a token is good for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct Grant {
    #[arg(long, value_enum, help = "Give the token this role")]
    pub role: Role,
    /// For a tenant token: whose figures it sees
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<String>,
    /// For a node token: the only node that it may deliver for
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// For a node token: the only cluster that it may deliver for
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// What it is for; the audit log and metrics show it
    #[arg(long)]
    pub name: Option<String>,
}

impl Grant {
    pub fn of(role: Role) -> Grant {
        Grant { role, tenant: None, node: None, cluster: None, name: None }
    }

    pub fn check(&self) -> Result<(), String> {
        let Grant { role, tenant, node, cluster, name } = self;
        for (key, text) in [("tenant", tenant), ("node", node), ("cluster", cluster), ("name", name)] {
            if text.as_ref().is_some_and(|own| own.trim().is_empty() || own.len() > MAX_TEXT_BYTES) {
                return Err(format!("a token's {key} has 1 to {MAX_TEXT_BYTES} bytes"));
            }
        }
        match (role, tenant, node.as_ref().or(cluster.as_ref())) {
            (Role::Tenant, None, _) => Err("a tenant token needs its tenant: give --tenant NAME".to_owned()),
            (Role::Node | Role::Viewer | Role::Admin, Some(_), _) => Err("only a tenant token has a tenant".to_owned()),
            (Role::Tenant | Role::Viewer | Role::Admin, _, Some(_)) => {
                Err("only a node token is bound to a node or a cluster".to_owned())
            }
            _ => Ok(()),
        }
    }
}

/// It has no `Debug` or `Display`, so that it cannot slip into a log.
pub struct Secret(String);

impl Secret {
    pub fn random() -> Result<Secret, &'static str> {
        let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let bytes = bytes.map_err(|_| "the system gives no random numbers")?.expose();
        Ok(Secret(format!("gpl_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))))
    }

    /// A quick hash protects only a secret that is too long to guess.
    pub fn adopt(text: String) -> Result<Secret, &'static str> {
        (32..=256).contains(&text.len()).then_some(Secret(text)).ok_or("a token has 32 to 256 characters")
    }

    pub fn sha256(&self) -> String {
        Digest::of(self.0.as_bytes()).to_string()
    }

    pub fn reveal(self) -> String {
        self.0
    }
}

#[derive(Serialize, Deserialize)]
pub struct TokenOrder {
    pub grant: Grant,
    pub sha256: String,
    pub expires: Option<Timestamp>,
    /// Revoke the tokens of the same name.
    pub replace: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Issued {
    pub token: Token,
    /// The ledger had it already.
    pub repeat: bool,
    /// The ids of those that it took the place of.
    pub replaced: Vec<String>,
    /// It is the ledger's first.
    pub first: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub id: String,
    #[serde(flatten)]
    pub grant: Grant,
    #[serde(with = "rfc3339")]
    #[schemars(with = "rfc3339::Text")]
    pub created: Timestamp,
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub expires: Option<Timestamp>,
    #[serde(with = "rfc3339::optional")]
    #[schemars(with = "Option<rfc3339::Text>")]
    pub revoked: Option<Timestamp>,
    /// For the ids of the findings that its tenant sees.
    #[serde(skip)]
    pub salt: String,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum TokenState {
    Valid,
    Expired,
    Revoked,
}

impl Token {
    pub fn state(&self, now: Timestamp) -> TokenState {
        match (self.revoked, self.expires) {
            (Some(_), _) => TokenState::Revoked,
            (None, Some(end)) if end <= now => TokenState::Expired,
            _ => TokenState::Valid,
        }
    }

    /// Its id, and its name if it has one.
    pub fn label(&self) -> String {
        self.grant.name.as_ref().map_or(self.id.clone(), |name| format!("{} ({name})", self.id))
    }
}

/// All that were ever made, by their hashes. Revoking the last one must not open the ledger to everyone.
#[derive(Default)]
pub struct Tokens(pub HashMap<String, Token>);

impl Tokens {
    /// A lookup's time depends only on the hash, which tells nothing of a secret.
    pub fn find(&self, secret: &str) -> Option<&Token> {
        self.0.get(&Digest::of(secret.as_bytes()).to_string())
    }

    pub fn with_id(&self, id: &str) -> Option<&Token> {
        self.0.values().find(|own| own.id == id)
    }

    /// The oldest first.
    pub fn list(&self) -> Vec<Token> {
        let mut all: Vec<Token> = self.0.values().cloned().collect();
        all.sort_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        all
    }
}
