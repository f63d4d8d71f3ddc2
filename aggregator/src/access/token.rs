//! Bearer tokens and their roles. The ledger stores only a hash of each token's secret.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use gpuledger_model::ids::Digest;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::{Timestamp, rfc3339};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a token may do.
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
    /// The token may deliver usage, and may read nothing
    Node,
    /// The token may ask what is left of a tenant's grants, and nothing else. Give this role to a scheduler
    Balance,
    /// The token may read the data of one tenant and its descendants
    Tenant,
    /// The token may read everything and change nothing. Give this role to Prometheus
    Viewer,
    /// The token may do everything
    Admin,
}

/// The access that a token grants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct Grant {
    /// What the token may do
    #[arg(long, value_enum, help = "Give the token this role")]
    pub role: Role,
    /// The tenant whose figures a tenant token may see
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<String>,
    /// The only node that a node token may deliver usage for
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// The only cluster that a node token may deliver usage for
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// A name that says what the token is for. The audit log and the metrics show it
    #[arg(long)]
    pub name: Option<String>,
}

impl Grant {
    pub fn new(role: Role) -> Grant {
        Grant { role, tenant: None, node: None, cluster: None, name: None }
    }

    /// Checks that each name has a sensible length and suits the role.
    pub fn check(&self) -> Result<(), String> {
        let Grant { role, tenant, node, cluster, name } = self;
        for (key, text) in [("tenant", tenant), ("node", node), ("cluster", cluster), ("name", name)] {
            if text.as_ref().is_some_and(|text| text.trim().is_empty() || text.len() > MAX_TEXT_BYTES) {
                return Err(format!("a token's {key} has 1 to {MAX_TEXT_BYTES} bytes"));
            }
        }

        match (role, tenant, node.as_ref().or(cluster.as_ref())) {
            (Role::Tenant, None, _) => Err("a tenant token needs its tenant: give --tenant NAME".to_owned()),
            (Role::Node | Role::Balance | Role::Viewer | Role::Admin, Some(_), _) => {
                Err("only a tenant token has a tenant".to_owned())
            }
            (Role::Balance | Role::Tenant | Role::Viewer | Role::Admin, _, Some(_)) => {
                Err("only a node token is bound to a node or a cluster".to_owned())
            }
            _ => Ok(()),
        }
    }
}

/// A token's secret. It implements neither `Debug` nor `Display`, so that it cannot slip into a log.
pub struct Secret(String);

impl Secret {
    pub fn random() -> Result<Secret, &'static str> {
        let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let bytes = bytes.map_err(|_| "the system gives no random numbers")?.expose();
        Ok(Secret(format!("gpl_{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))))
    }

    /// Takes a secret that was made elsewhere. It must be long, because a fast hash protects only what cannot be guessed.
    pub fn from_text(text: String) -> Result<Secret, &'static str> {
        if !(32..=256).contains(&text.len()) {
            return Err("a token has 32 to 256 characters");
        }
        Ok(Secret(text))
    }

    pub fn sha256(&self) -> String {
        Digest::sha256(self.0.as_bytes()).to_string()
    }

    pub fn reveal(self) -> String {
        self.0
    }
}

/// A command to store a new token.
#[derive(Serialize, Deserialize)]
pub struct IssueTokenCommand {
    pub grant: Grant,
    /// The hash of the secret, which itself never reaches the ledger.
    pub sha256: String,
    pub expires: Option<Timestamp>,
    /// Whether to revoke the other tokens that have the same name.
    pub replace: bool,
}

/// The outcome of a command to store a token.
#[derive(Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: Token,
    /// Whether the ledger already had this token.
    pub repeat: bool,
    /// The ids of the tokens that were revoked in its favour.
    pub replaced: Vec<String>,
    /// Whether this is the ledger's first token, from which on every request needs one.
    pub first: bool,
}

/// The ledger's record of a token, without its secret.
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
    /// The salt for the ids of the findings that this token's tenant sees.
    #[serde(skip)]
    pub salt: String,
}

/// Whether a token can be used at a given time.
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

    /// Returns the token's id, followed by its name if it has one.
    pub fn label(&self) -> String {
        match &self.grant.name {
            Some(name) => format!("{} ({name})", self.id),
            None => self.id.clone(),
        }
    }
}

/// Every token that was ever issued, under the hash of its secret.
///
/// Revoked tokens are kept, because revoking the last one must not open the ledger to everyone.
#[derive(Default)]
pub struct Tokens(pub HashMap<String, Token>);

impl Tokens {
    /// Finds a token by its secret. The time that this takes depends only on the hash, so it reveals nothing of a secret.
    pub fn find_by_secret(&self, secret: &str) -> Option<&Token> {
        self.0.get(&Digest::sha256(secret.as_bytes()).to_string())
    }

    pub fn find_by_id(&self, id: &str) -> Option<&Token> {
        self.0.values().find(|token| token.id == id)
    }

    /// Lists the tokens, the oldest first.
    pub fn list(&self) -> Vec<Token> {
        let mut tokens: Vec<Token> = self.0.values().cloned().collect();
        tokens.sort_by(|left, right| (left.created, &left.id).cmp(&(right.created, &right.id)));
        tokens
    }
}
