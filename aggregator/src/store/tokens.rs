//! The table of access tokens.

use duckdb::params;
use gpuledger_model::time::Timestamp;

use super::sql::{parse_stored, rows};
use super::{StoreError, Transaction};
use crate::access::{Grant, Token, Tokens};

impl Transaction<'_> {
    /// Returns every token that was ever issued.
    pub fn tokens(self) -> Result<Tokens, StoreError> {
        let by_hash = rows(self.connection, "FROM token", |row| {
            let time = |column: &str| row.get::<_, Option<i64>>(column).map(|ms| ms.map(Timestamp));
            let grant = Grant {
                role: parse_stored(&row.get::<_, String>("role")?)?,
                tenant: row.get("tenant")?,
                node: row.get("node")?,
                cluster: row.get("cluster")?,
                name: row.get("name")?,
            };
            let token = Token {
                id: row.get("id")?,
                grant,
                created: Timestamp(row.get("created_ms")?),
                expires: time("expires_ms")?,
                revoked: time("revoked_ms")?,
                salt: row.get("salt")?,
            };
            Ok((row.get("sha256")?, token))
        })?;
        Ok(Tokens(by_hash.into_iter().collect()))
    }

    /// Stores a new token. `sha256` is the hash of its secret.
    pub fn add_token(self, token: &Token, sha256: &str) -> Result<(), StoreError> {
        let Grant { role, tenant, node, cluster, name } = &token.grant;
        let expires_ms = token.expires.map(|time| time.0);
        self.connection.execute(
            "INSERT INTO token VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            params![
                token.id,
                sha256,
                token.salt,
                <&str>::from(role),
                tenant,
                node,
                cluster,
                name,
                token.created.0,
                expires_ms
            ],
        )?;
        Ok(())
    }

    /// Marks a token as revoked at `time`, unless it is revoked already.
    pub fn revoke_token(self, id: &str, time: Timestamp) -> Result<(), StoreError> {
        self.connection
            .execute("UPDATE token SET revoked_ms = ? WHERE id = ? AND revoked_ms IS NULL", params![time.0, id])?;
        Ok(())
    }
}
