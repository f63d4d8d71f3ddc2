//! The outbox of statements, which is also the lasting record of who has been sent which.

use duckdb::{OptionalExt, params};
use gpuledger_model::time::{Month, Timestamp, rfc3339};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::sql::{optional_time, parse_stored, rows};
use super::{Attempt, StoreError, Transaction};

/// The way by which a statement travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Channel {
    Mail,
    Slack,
    Webhook,
}

/// Where a statement goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipient {
    pub channel: Channel,
    /// A mail address, or the name of a receiver.
    pub to: String,
}

impl Recipient {
    /// Whether the two are the same. A roster that spells an address in other capitals has no new owner.
    pub fn is_same(&self, other: &Recipient) -> bool {
        self.channel == other.channel
            && (self.to == other.to || (self.channel == Channel::Mail && self.to.eq_ignore_ascii_case(&other.to)))
    }
}

/// How far a message has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MessageState {
    Waiting,
    Delivered,
    GivenUp,
}

/// One tenant's statement for one recipient, without its contents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatementMessage {
    pub id: String,
    pub month: Month,
    /// Whether the month was closed. Its figures so far, sent earlier, do not count as its statement.
    pub is_final: bool,
    pub tenant: String,
    pub recipient: Recipient,
    pub state: MessageState,
    #[serde(with = "rfc3339")]
    pub queued: Timestamp,
    /// The attempts since it was last queued.
    pub attempts: u32,
    #[serde(with = "rfc3339")]
    pub not_before: Timestamp,
    #[serde(with = "rfc3339::optional")]
    pub settled: Option<Timestamp>,
    pub failure: Option<String>,
}

impl Transaction<'_> {
    /// Returns the messages of `month`, the oldest first.
    pub fn statement_messages(self, month: Month) -> Result<Vec<StatementMessage>, StoreError> {
        self.statement_messages_where(&format!("month = '{month}'"))
    }

    /// Returns the messages of any month that wait, the oldest first.
    pub fn waiting_statements(self) -> Result<Vec<StatementMessage>, StoreError> {
        self.statement_messages_where("state = 'waiting'")
    }

    fn statement_messages_where(self, condition: &str) -> Result<Vec<StatementMessage>, StoreError> {
        let sql = format!(
            "SELECT message_id, month, is_final, tenant, channel, recipient, state, queued_ms, attempts, not_before_ms,
                    settled_ms, failure
             FROM statement_message WHERE {condition} ORDER BY position"
        );
        rows(self.connection, &sql, |row| {
            let text = |column: usize| row.get::<_, String>(column);
            Ok(StatementMessage {
                id: text(0)?,
                month: parse_stored(&text(1)?)?,
                is_final: row.get(2)?,
                tenant: text(3)?,
                recipient: Recipient { channel: parse_stored(&text(4)?)?, to: text(5)? },
                state: parse_stored(&text(6)?)?,
                queued: Timestamp(row.get(7)?),
                attempts: row.get(8)?,
                not_before: Timestamp(row.get(9)?),
                settled: optional_time(row, 10)?,
                failure: row.get(11)?,
            })
        })
    }

    /// Adds a message to the end of the outbox, in place of any that has its id.
    pub fn queue_statement(self, message: &StatementMessage, body: &str) -> Result<(), StoreError> {
        let StatementMessage { id, month, is_final, tenant, recipient, queued, .. } = message;
        self.connection.execute("DELETE FROM statement_message WHERE message_id = ?", [id])?;
        self.connection.execute(
            "INSERT INTO statement_message (position, message_id, month, is_final, tenant, channel, recipient, queued_ms, body)
             SELECT coalesce(max(position), 0) + 1, ?, ?, ?, ?, ?, ?, ?, ? FROM statement_message",
            params![id, month.to_string(), is_final, tenant, recipient.channel.to_string(), recipient.to, queued.0, body],
        )?;
        Ok(())
    }

    /// Returns the contents of a message, unless it no longer waits.
    pub fn waiting_statement_body(self, id: &str) -> Result<Option<String>, StoreError> {
        let sql = "SELECT body FROM statement_message WHERE message_id = ? AND state = 'waiting'";
        Ok(self.connection.query_row(sql, [id], |row| row.get(0)).optional()?)
    }

    /// Records an attempt to send a message. The contents of one that is settled are dropped.
    pub fn record_statement_attempt(self, id: &str, attempt: &Attempt, now: Timestamp) -> Result<(), StoreError> {
        let (state, failure, not_before) = attempt.columns();
        self.connection.execute(
            "UPDATE statement_message
             SET state = $1, failure = $2, attempts = attempts + 1, not_before_ms = $3, settled_ms = $4,
                 body = CASE WHEN $5 THEN body END
             WHERE message_id = $6",
            params![
                state,
                failure,
                not_before.unwrap_or(0),
                not_before.is_none().then_some(now.0),
                not_before.is_some(),
                id
            ],
        )?;
        Ok(())
    }
}
