//! The tables of the alert outbox: the receivers, and the messages that each has been or will be sent.

use duckdb::{Connection, params};
use gpuledger_model::config::Receiver;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::sql::{exists, json_column, rows};
use super::staging::stage;
use super::{Store, StoreError, Transaction};

/// What came of an attempt to send messages.
#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Attempt {
    Delivered,
    /// The attempt failed for this reason, and the next one may be made at this time.
    Failed(String, Timestamp),
    /// The attempt failed for this reason, and no other will be made.
    GivenUp(String),
}

impl Attempt {
    /// Returns the message's state after the attempt, the failure, and the time of the next attempt.
    pub(super) fn columns(&self) -> (&'static str, Option<&String>, Option<i64>) {
        match self {
            Attempt::Delivered => ("delivered", None, None),
            Attempt::Failed(cause, not_before) => ("waiting", Some(cause), Some(not_before.0)),
            Attempt::GivenUp(cause) => ("given_up", Some(cause), None),
        }
    }
}

/// A message in the outbox, as an operator is shown it.
#[derive(Debug, Serialize, Deserialize)]
pub struct OutboxEntry {
    pub receiver: String,
    #[serde(with = "gpuledger_model::time::rfc3339")]
    pub created: Timestamp,
    pub state: String,
    pub attempts: u32,
    pub failure: Option<String>,
    pub finding: Finding,
}

/// A message that is about to be queued.
pub(crate) struct NewMessage<'a> {
    pub id: &'a str,
    pub receiver: &'a str,
    pub finding: &'a Finding,
}

/// A message that waits to be sent.
pub(crate) struct WaitingMessage {
    pub id: String,
    pub created: Timestamp,
    pub finding: Finding,
    pub attempts: u32,
    pub not_before: Timestamp,
    /// How many messages wait for the same receiver.
    pub queue_length: usize,
}

/// A row of `alert_receiver`.
pub(crate) struct ReceiverRow {
    /// When the receiver was first configured.
    pub since: Timestamp,
    pub salt: String,
}

/// The temporary table `configured`: the receivers, each with its position in the configuration.
pub(crate) struct ConfiguredReceivers<'t> {
    connection: &'t Connection,
}

impl<'t> Transaction<'t> {
    pub fn has_receivers(self) -> Result<bool, StoreError> {
        exists(self.connection, "alert_receiver", [])
    }

    /// Makes the stored receivers match the configured ones.
    pub fn sync_receivers(self, receivers: &[Receiver], now: Timestamp) -> Result<ConfiguredReceivers<'t>, StoreError> {
        let configured = receivers.iter().enumerate().map(|(place, receiver)| (place, &receiver.name, &receiver.owner));
        stage(self.connection, "configured (place BIGINT, name VARCHAR, owner VARCHAR)", configured)?;
        // A receiver that has left the configuration is deleted with its messages. So is one whose owner has changed,
        // since its messages show what the previous owner was allowed to see.
        self.connection.execute_batch(
            "DELETE FROM alert_receiver AS old
         WHERE NOT EXISTS (FROM configured WHERE name = old.name AND owner IS NOT DISTINCT FROM old.owner);
         DELETE FROM alert WHERE receiver NOT IN (SELECT name FROM alert_receiver)",
        )?;
        let sql = "INSERT INTO alert_receiver SELECT name, owner, ?, uuid()::VARCHAR FROM configured ANTI JOIN alert_receiver USING (name)";
        self.connection.execute(sql, [now.0])?;
        Ok(ConfiguredReceivers { connection: self.connection })
    }

    /// Deletes the messages of each resolved episode whose last message was settled before `limit`.
    pub fn delete_settled_messages(self, limit: Timestamp) -> Result<(), StoreError> {
        self.connection.execute(
            "DELETE FROM alert WHERE (receiver, finding_id, start_ms) IN (
                         SELECT (receiver, finding_id, start_ms) FROM alert GROUP BY receiver, finding_id, start_ms
                         HAVING arg_max(resolved, position) AND bool_and(state <> 'waiting') AND max(settled_ms) < ?)",
            [limit.0],
        )?;
        Ok(())
    }

    /// Adds messages to the end of the outbox, in order.
    pub fn queue_messages<'a>(
        self,
        messages: impl Iterator<Item = NewMessage<'a>>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let rows = messages.enumerate().map(|(place, NewMessage { id, receiver, finding })| {
            let body = serde_json::json!(finding).to_string();
            (place, id, receiver, &finding.id, finding.start.0, finding.end.is_some(), now.0, body)
        });
        let definition = "new_alert AS SELECT position AS place, message_id, receiver, finding_id, start_ms, resolved, created_ms, body
                          FROM alert LIMIT 0";
        stage(self.connection, definition, rows)?;
        self.connection.execute_batch(
                    "INSERT INTO alert BY NAME
                     SELECT * EXCLUDE (place), place + 1 + (SELECT coalesce(max(position), 0) FROM alert) AS position FROM new_alert",
                )?;
        Ok(())
    }

    /// Records an attempt to send the messages that have these ids.
    pub fn record_attempt<'a>(
        self,
        ids: impl Iterator<Item = &'a str>,
        attempt: &Attempt,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let (state, failure, not_before) = attempt.columns();
        stage(self.connection, "attempted (message_id VARCHAR)", ids.map(|id| [id]))?;
        self.connection.execute(
            "UPDATE alert SET state = ?, failure = ?, attempts = attempts + 1, not_before_ms = ?, settled_ms = ?
                 WHERE message_id IN (FROM attempted)",
            params![state, failure, not_before.unwrap_or(0), not_before.is_none().then_some(now.0)],
        )?;
        Ok(())
    }
}

impl ConfiguredReceivers<'_> {
    /// Returns the receivers in the order of the configuration.
    pub fn rows(&self) -> Result<Vec<ReceiverRow>, StoreError> {
        let sql = "SELECT since_ms, salt FROM configured JOIN alert_receiver USING (name) ORDER BY place";
        rows(self.connection, sql, |row| Ok(ReceiverRow { since: Timestamp(row.get(0)?), salt: row.get(1)? }))
    }

    /// Returns the last message about each episode that is unresolved or was written about after `since`. Each comes
    /// with its receiver's position in the configuration.
    pub fn last_messages(&self, since: Timestamp) -> Result<Vec<(usize, Finding)>, StoreError> {
        let sql = format!(
        "SELECT place, arg_max(body, position) FROM alert JOIN configured ON name = receiver GROUP BY place, finding_id, start_ms
         HAVING NOT arg_max(resolved, position) OR max(created_ms) > {}",
            since.0
        );
        rows(self.connection, &sql, |row| Ok((row.get(0)?, json_column(row, 1)?)))
    }
}

impl Store {
    /// Returns the first `limit` messages that wait for `receiver`.
    pub fn waiting_messages(&self, receiver: &str, limit: usize) -> Result<Vec<WaitingMessage>, StoreError> {
        let sql = "SELECT message_id, created_ms, body, attempts, not_before_ms, count(*) OVER () FROM alert
                   WHERE receiver = ? AND state = 'waiting' ORDER BY position LIMIT ?";
        let connection = self.connection()?;
        let mut statement = connection.prepare(sql)?;
        let messages = statement.query_and_then(params![receiver, limit], |row| {
            Ok(WaitingMessage {
                id: row.get(0)?,
                created: Timestamp(row.get(1)?),
                finding: json_column(row, 2)?,
                attempts: row.get(3)?,
                not_before: Timestamp(row.get(4)?),
                queue_length: row.get(5)?,
            })
        })?;
        messages.collect()
    }

    /// Returns the newest `limit` messages, the oldest of them first.
    pub fn newest_messages(&self, limit: usize) -> Result<Vec<OutboxEntry>, StoreError> {
        let sql = format!(
            "SELECT receiver, created_ms, state, attempts, failure, body FROM (FROM alert ORDER BY position DESC LIMIT {limit}) ORDER BY position"
        );
        rows(&*self.connection()?, &sql, |row| {
            Ok(OutboxEntry {
                receiver: row.get(0)?,
                created: Timestamp(row.get(1)?),
                state: row.get(2)?,
                attempts: row.get(3)?,
                failure: row.get(4)?,
                finding: json_column(row, 5)?,
            })
        })
    }
}
