//! The Kubernetes service account that the exporters run as.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

/// The audience that a token must be for. A token for any other, such as the API server itself, is refused.
pub(super) const AUDIENCE: &str = "gpuledger";

/// A service account, written `NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub struct ServiceAccount {
    namespace: String,
    name: String,
}

impl ServiceAccount {
    /// Returns the name under which the API server knows the account.
    pub(super) fn user_name(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// Refuses a token whose claims show that it cannot be this account's.
    ///
    /// Anyone can write claims, so passing proves nothing. The check keeps other secrets from being sent to the
    /// API server.
    pub(super) fn check_claims(&self, token: &str) -> Result<(), String> {
        let claims =
            unverified_claims(token).ok_or("this ledger has no such token, and it is not a service account's")?;
        if claims["sub"] != self.user_name() {
            return Err("this token is not of the service account that --node-service-account names".to_owned());
        }

        // The claim is either one audience or a list of them.
        let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        if !audiences.iter().any(|audience| audience == AUDIENCE) {
            return Err(format!("this token is for another audience; project one with `audience: {AUDIENCE}`"));
        }
        Ok(())
    }
}

/// Decodes the payload of a JSON Web Token, without checking its signature.
fn unverified_claims(token: &str) -> Option<Value> {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice(&payload).ok()
}

impl FromStr for ServiceAccount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        let is_name = |name: &str| !name.is_empty() && name.bytes().all(is_allowed);
        match text.split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => {
                Ok(ServiceAccount { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("expected NAMESPACE/NAME, such as gpuledger/gpuledger-exporter"),
        }
    }
}

impl fmt::Display for ServiceAccount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}
