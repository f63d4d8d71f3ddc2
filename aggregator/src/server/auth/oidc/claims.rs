//! Reads a person's name and groups from the claims of an ID token or of the userinfo endpoint.

use openidconnect::AdditionalClaims;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The claims that may name a person, the most telling first.
const NAME_CLAIMS: [&str; 3] = ["email", "preferred_username", "name"];

/// The claims that OpenID Connect does not define, among which the groups usually are.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OtherClaims {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

/// A person as the provider describes them.
pub(crate) struct Identity {
    /// The provider's lasting id for the person.
    pub subject: String,
    /// This is only shown and logged, because people can often choose it themselves.
    pub name: String,
    pub groups: Result<Vec<String>, MissingGroups>,
}

/// Why a person's claims have no list of groups.
pub(crate) enum MissingGroups {
    NotSent,
    /// The provider only says where to ask for them, as Entra ID does for a person who is in over 200 groups.
    TooMany,
    /// Addresses serve as groups, and the provider does not vouch for this one.
    UnverifiedAddress,
}

impl MissingGroups {
    fn diagnose(sources: &[Value], groups_claim: &str) -> MissingGroups {
        if sources.iter().any(|claims| claims["_claim_names"].get(groups_claim).is_some()) {
            MissingGroups::TooMany
        } else if groups_claim == "email" && sources.iter().any(|claims| claims["email"].is_string()) {
            MissingGroups::UnverifiedAddress
        } else {
            MissingGroups::NotSent
        }
    }
}

impl Identity {
    /// Takes each claim from the first of `sources` that has it.
    pub(super) fn new(subject: &str, sources: &[Value], groups_claim: &str) -> Result<Identity, String> {
        let name = NAME_CLAIMS.iter().find_map(|claim| sources.iter().find_map(|claims| claims[claim].as_str()));
        let groups = match sources.iter().find_map(|claims| find_groups(claims, groups_claim)) {
            None => Err(MissingGroups::diagnose(sources, groups_claim)),
            // Names of groups may have spaces and commas, so one string is one group.
            Some(Value::String(group)) => Ok(vec![group.clone()]),
            Some(list) => Ok(Vec::<String>::deserialize(list)
                .map_err(|_| format!("the claim `{groups_claim}` is neither a string nor a list of strings"))?),
        };
        Ok(Identity { subject: subject.to_owned(), name: name.unwrap_or(subject).to_owned(), groups })
    }
}

/// Returns the value of the groups claim. An address counts as a group only if the provider has verified it.
pub(super) fn find_groups<'a>(claims: &'a Value, groups_claim: &str) -> Option<&'a Value> {
    if groups_claim == "email" && claims["email_verified"] != true {
        return None;
    }
    find_claim(claims, groups_claim)
}

/// Follows a path such as `realm_access.roles`. A name may itself have dots, as a URL or a client's id does.
fn find_claim<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    let nested = || {
        let mut members = claims.as_object()?.iter();
        members.find_map(|(name, value)| find_claim(value, path.strip_prefix(name.as_str())?.strip_prefix('.')?))
    };
    claims.get(path).filter(|value| !value.is_null()).or_else(nested)
}
