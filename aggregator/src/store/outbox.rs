//! The alert outbox: what each receiver has been told, and what waits to be sent to it.

use std::sync::PoisonError;

use duckdb::{Connection, params};
use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::{DAY_MS, Timestamp};
use serde::{Deserialize, Serialize};

use super::staging::stage;
use super::{Store, StoreError, findings, rows, unreadable};
use crate::alert::Message;
use crate::alert::plan::{Told, plan};

/// An episode that ended longer ago than this before it was heard of is no news.
const NEWS_FOR_MS: i64 = DAY_MS;
/// After an episode's last message has been settled. It is longer than the episode is news, so none is told twice.
const KEPT_MS: i64 = 7 * DAY_MS;

#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Attempt {
    Delivered,
    /// With when the next may be made.
    Failed(String, Timestamp),
    GivenUp(String),
}

/// The head of a receiver's queue.
#[derive(Default)]
pub struct Due {
    pub messages: Vec<Message>,
    /// Of the first.
    pub attempts: u32,
    pub not_before: Timestamp,
    pub waiting: usize,
}

/// A message for an operator's eyes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sent {
    pub receiver: String,
    #[serde(with = "gpuledger_model::time::rfc3339")]
    pub created: Timestamp,
    pub state: String,
    pub attempts: u32,
    pub failure: Option<String>,
    pub finding: Finding,
}

fn finding(row: &duckdb::Row, column: usize) -> Result<Finding, StoreError> {
    serde_json::from_str(&row.get::<_, String>(column)?).map_err(unreadable)
}

fn load_told(connection: &Connection, config: &Config, now: Timestamp) -> Result<Vec<Told>, StoreError> {
    let configured = config.receivers.iter().enumerate().map(|(place, own)| (place, &own.name, &own.owner));
    stage(connection, "configured (place BIGINT, name VARCHAR, owner VARCHAR)", configured)?;
    // One that is taken out of the configuration is forgotten, with what waited for it. So is one that has changed
    // hands, since its messages were written for other eyes.
    connection.execute_batch(
        "DELETE FROM alert_receiver AS old
         WHERE NOT EXISTS (FROM configured WHERE name = old.name AND owner IS NOT DISTINCT FROM old.owner);
         DELETE FROM alert WHERE receiver NOT IN (SELECT name FROM alert_receiver)",
    )?;
    let sql = "INSERT INTO alert_receiver SELECT name, owner, ?, uuid()::VARCHAR FROM configured ANTI JOIN alert_receiver USING (name)";
    connection.execute(sql, [now.0])?;
    let sql = "SELECT since_ms, salt FROM configured JOIN alert_receiver USING (name) ORDER BY place";
    let mut told =
        rows(connection, sql, |row| Ok(Told { since: Timestamp(row.get(0)?), salt: row.get(1)?, ..Told::default() }))?;
    let sql = format!(
        "SELECT place, arg_max(body, position) FROM alert JOIN configured ON name = receiver GROUP BY place, finding_id, start_ms
         HAVING NOT arg_max(resolved, position) OR max(created_ms) > {}",
        now.0 - 2 * NEWS_FOR_MS
    );
    for (place, last) in rows(connection, &sql, |row| Ok((row.get::<_, usize>(0)?, finding(row, 1)?)))? {
        told[place].episodes.insert((last.id.clone(), last.start), last);
    }
    Ok(told)
}

impl Store {
    fn with_outbox<T>(&self, work: impl FnOnce(&Connection) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let _one_writer = self.alerting.lock().unwrap_or_else(PoisonError::into_inner);
        self.transaction(work)
    }

    /// Queues what each receiver has yet to be told. Returns what stands for each, in the configuration's order.
    pub fn queue_alerts(&self, config: &Config, now: Timestamp) -> Result<Vec<Vec<Finding>>, StoreError> {
        self.with_outbox(|connection| {
            let any = connection.query_row("SELECT count(*) > 0 FROM alert_receiver", [], |row| row.get::<_, bool>(0))?;
            if !any && config.receivers.is_empty() {
                return Ok(Vec::new());
            }
            let told = load_told(connection, config, now)?;
            let findings = findings::as_stored(connection, now + -NEWS_FOR_MS, config, now)?;
            let (mut messages, mut firing) = (Vec::new(), Vec::new());
            for (receiver, told) in config.receivers.iter().zip(&told) {
                let plan = plan(receiver, told, &findings, &config.tenants, now);
                messages.extend(plan.messages.into_iter().map(|own| (&receiver.name, Message::new(own, now))));
                firing.push(plan.firing);
            }
            if !messages.is_empty() {
                let new = messages.iter().enumerate().map(|(place, (receiver, Message { id, finding, .. }))| {
                    (place, id, receiver, &finding.id, finding.start.0, finding.end.is_some(), now.0, serde_json::json!(finding).to_string())
                });
                stage(connection, "new_alert AS SELECT position AS place, message_id, receiver, finding_id, start_ms, resolved, created_ms, body FROM alert LIMIT 0", new)?;
                connection.execute(
                    "DELETE FROM alert WHERE (receiver, finding_id, start_ms) IN (
                         SELECT (receiver, finding_id, start_ms) FROM alert GROUP BY receiver, finding_id, start_ms
                         HAVING arg_max(resolved, position) AND bool_and(state <> 'waiting') AND max(settled_ms) < ?)",
                    [now.0 - KEPT_MS],
                )?;
                connection.execute_batch(
                    "INSERT INTO alert BY NAME
                     SELECT * EXCLUDE (place), place + 1 + (SELECT coalesce(max(position), 0) FROM alert) AS position FROM new_alert",
                )?;
            }
            Ok(firing)
        })
    }

    pub fn due_alerts(&self, receiver: &str, most: usize) -> Result<Due, StoreError> {
        let sql = "SELECT message_id, created_ms, body, attempts, not_before_ms, count(*) OVER () FROM alert
                   WHERE receiver = ? AND state = 'waiting' ORDER BY position LIMIT ?";
        let (connection, mut due) = (self.connection()?, Due::default());
        let mut statement = connection.prepare(sql)?;
        let mut found = statement.query(params![receiver, most])?;
        while let Some(row) = found.next()? {
            if due.messages.is_empty() {
                (due.attempts, due.not_before, due.waiting) = (row.get(3)?, Timestamp(row.get(4)?), row.get(5)?);
            }
            due.messages.push(Message { id: row.get(0)?, created: Timestamp(row.get(1)?), finding: finding(row, 2)? });
        }
        Ok(due)
    }

    pub fn note_attempt(&self, messages: &[Message], attempt: &Attempt, now: Timestamp) -> Result<(), StoreError> {
        let (state, failure, not_before) = match attempt {
            Attempt::Delivered => ("delivered", None, None),
            Attempt::Failed(cause, not_before) => ("waiting", Some(cause), Some(not_before.0)),
            Attempt::GivenUp(cause) => ("given_up", Some(cause), None),
        };
        self.with_outbox(|connection| {
            stage(connection, "attempted (message_id VARCHAR)", messages.iter().map(|own| [&own.id]))?;
            connection.execute(
                "UPDATE alert SET state = ?, failure = ?, attempts = attempts + 1, not_before_ms = ?, settled_ms = ?
                 WHERE message_id IN (FROM attempted)",
                params![state, failure, not_before.unwrap_or(0), not_before.is_none().then_some(now.0)],
            )?;
            Ok(())
        })
    }

    /// The newest, oldest first.
    pub fn alerts(&self, most: usize) -> Result<Vec<Sent>, StoreError> {
        let sql = format!(
            "SELECT receiver, created_ms, state, attempts, failure, body FROM (FROM alert ORDER BY position DESC LIMIT {most}) ORDER BY position"
        );
        rows(&*self.connection()?, &sql, |row| {
            let (receiver, created, state) = (row.get(0)?, Timestamp(row.get(1)?), row.get(2)?);
            Ok(Sent {
                receiver,
                created,
                state,
                attempts: row.get(3)?,
                failure: row.get(4)?,
                finding: finding(row, 5)?,
            })
        })
    }
}
