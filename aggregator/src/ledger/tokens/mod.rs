//! Issues and revokes access tokens.

mod revocations;

use std::sync::{Arc, PoisonError};

use gpuledger_model::time::Timestamp;
use uuid::Uuid;

pub use self::revocations::REVOCATIONS_FILE;
pub(super) use self::revocations::Revocations;
use super::{Ledger, refuse};
use crate::access::{Grant, IssueTokenCommand, IssuedToken, Token, TokenState, Tokens};
use crate::store::{Store, StoreError, Transaction};

/// Loads the tokens, after bringing the database and the file of revocations into agreement.
pub(super) fn load_at_start(store: &Store, revocations: Option<&Revocations>) -> Result<Tokens, StoreError> {
    let Some(revocations) = revocations else { return store.transaction(|transaction| transaction.tokens()) };
    let recorded = revocations.read().map_err(|cause| {
        let path = revocations.path();
        StoreError::Refused(format!(
            "cannot read {}: {cause}; fix it, or remove it to use only the ledger's tokens",
            path.display()
        ))
    })?;

    let tokens = store.transaction(|transaction| {
        for token in transaction.tokens()?.list().iter().filter(|token| token.revoked.is_none()) {
            if let Some(&time) = recorded.get(&token.id) {
                transaction.revoke_token(&token.id, time)?;
            }
        }
        transaction.tokens()
    })?;
    revocations.record(&tokens);
    Ok(tokens)
}

impl Ledger {
    /// Returns every token that was ever issued.
    pub fn tokens(&self) -> Arc<Tokens> {
        self.tokens.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Stores a token, unless the ledger has the same one already.
    pub fn issue_token(&self, command: &IssueTokenCommand, now: Timestamp) -> Result<IssuedToken, StoreError> {
        let IssueTokenCommand { grant, sha256, expires, replace } = command;
        grant.check().map_err(StoreError::Refused)?;
        if expires.is_some_and(|end| end <= now || !Timestamp::PLAUSIBLE.contains(&end)) {
            return refuse("a token's expiry lies in the future, and before the year 2100");
        }

        self.change_tokens(|transaction| {
            let existing = self.tokens();
            if let Some(token) = existing.0.get(sha256) {
                return issue_again(token, grant, now);
            }

            let mut replaced = Vec::new();
            if *replace && grant.name.is_some() {
                for token in existing.list() {
                    if token.revoked.is_none() && token.grant.name == grant.name {
                        transaction.revoke_token(&token.id, now)?;
                        replaced.push(token.id);
                    }
                }
            }

            let random = || Uuid::new_v4().simple().to_string();
            let id = random()[..12].to_owned();
            let token =
                Token { id, grant: grant.clone(), created: now, expires: *expires, revoked: None, salt: random() };
            transaction.add_token(&token, sha256)?;
            Ok(IssuedToken { token, repeat: false, replaced, first: existing.0.is_empty() })
        })
    }

    pub fn revoke_token(&self, id: &str, now: Timestamp) -> Result<Token, StoreError> {
        self.change_tokens(|transaction| transaction.revoke_token(id, now))?;
        // The message does not quote the argument, which may be the secret in place of the id.
        let unknown = || StoreError::Refused("no token has that id; see `gpuledger token list`".to_owned());
        self.tokens().find_by_id(id).cloned().ok_or_else(unknown)
    }

    /// Runs `work`, and puts its change in force before returning.
    fn change_tokens<T>(&self, work: impl FnOnce(Transaction) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let _one_writer = self.writers.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        let (result, tokens) = self.store.transaction(|transaction| Ok((work(transaction)?, transaction.tokens()?)))?;
        *self.tokens.write().unwrap_or_else(PoisonError::into_inner) = tokens.into();
        if let Some(revocations) = &self.revocations {
            revocations.record(&self.tokens());
        }
        Ok(result)
    }
}

/// Answers a command whose secret is that of the existing `token`.
fn issue_again(token: &Token, grant: &Grant, now: Timestamp) -> Result<IssuedToken, StoreError> {
    let cause = match token.state(now) {
        TokenState::Revoked => "which is revoked; make a new one",
        TokenState::Expired => "which has expired; make a new one",
        TokenState::Valid if token.grant != *grant => "which has another role, name or binding",
        TokenState::Valid => {
            return Ok(IssuedToken { token: token.clone(), repeat: true, replaced: Vec::new(), first: false });
        }
    };
    refuse(format!("this secret is token {}, {cause}", token.id))
}
