//! Books a group of batches in one transaction, each exactly once.

mod apart;
mod booked;
mod goodput;
mod group;
mod keys;
mod names;
mod rebook;
mod records;
mod reports;
mod series;
mod watched;

use std::borrow::Cow;
use std::slice;
use std::sync::PoisonError;

use duckdb::{Connection, params};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::Origin;
use gpuledger_model::wire::delivery::{Outcome, Receipt};

use self::group::Group;
pub use self::keys::Keys;
use self::names::Names;
pub use self::rebook::{RebookOrder, Rebooked};
use super::{Store, StoreError, control};
use crate::ingest::Arrival;

/// A span, or the piece of one that was free.
struct Booked<'a> {
    origin: &'a Origin,
    span: Cow<'a, Span>,
    /// Of its records.
    series_keys: Cow<'a, [i128]>,
}

impl<'a> Booked<'a> {
    fn new(origin: &'a Origin, keys: &'a Keys, (position, span): (usize, Cow<'a, Span>)) -> Self {
        let series_keys = match &span {
            Cow::Borrowed(_) => Cow::from(&keys.series[position]),
            // A piece's figures have other bases, and so it has other series.
            Cow::Owned(piece) => keys::of_series(origin, slice::from_ref(piece)).concat().into(),
        };
        Booked { origin, span, series_keys }
    }
}

impl Store {
    /// One receipt for each arrival. When this returns, all of them survive a power cut; when it
    /// fails, none has changed anything.
    pub fn ingest(&self, arrivals: &[Arrival], now: Timestamp) -> Result<Vec<Receipt>, StoreError> {
        let _one_writer = self.ingesting.lock().unwrap_or_else(PoisonError::into_inner);
        self.transaction(|connection| {
            let mut names = Names::load(connection, arrivals, now)?;
            let mut group = Group::load(connection, arrivals.iter().flat_map(|arrival| &arrival.content))?;
            let pause = control::pause(connection)?;
            let mut receipts = Vec::with_capacity(arrivals.len());

            for arrival in arrivals {
                let (outcome, problem) = match (names.take(arrival), &arrival.content) {
                    (Outcome::Conflict, _) => {
                        let detail = "the ledger already has a batch of this name with other content".to_owned();
                        (Outcome::Conflict, Some(("conflict", detail)))
                    }
                    (Outcome::Duplicate, Ok(_)) => (Outcome::Duplicate, None),
                    // It was booked, and only a clock that has gone back since makes it look wrong.
                    (Outcome::Duplicate, Err(_)) if !is_set_aside(connection, arrival)? => (Outcome::Duplicate, None),
                    (_, Err(cause)) => (Outcome::Invalid, Some(("invalid", cause.clone()))),
                    (_, Ok(batch)) => {
                        (Outcome::Stored, group.book(batch, &arrival.keys).map(|detail| ("overlap", detail)))
                    }
                };
                if let Some((reason, detail)) = &problem {
                    set_aside(connection, arrival, reason, detail, now)?;
                }
                let (name, detail) = (arrival.parcel.name, problem.map(|(_, detail)| detail));
                receipts.push(Receipt {
                    name,
                    outcome,
                    high_water: names.high_water(name.spool),
                    detail,
                    pause: pause.clone(),
                });
            }

            names.save(connection, now)?;
            group.save(connection, now)?;
            Ok(receipts)
        })
    }
}

/// Half of a SHA-256, which is as much as one of DuckDB's integers holds.
fn key(digest: Digest) -> i128 {
    i128::from_be_bytes(std::array::from_fn(|index| digest.0[index]))
}

fn is_set_aside(connection: &Connection, arrival: &Arrival) -> duckdb::Result<bool> {
    let name = arrival.parcel.name;
    connection.query_row(
        "SELECT EXISTS (FROM set_aside WHERE spool_id = $1::UUID AND sequence = $2 AND content_key = $3)",
        params![name.spool.to_string(), name.sequence, key(arrival.digest)],
        |row| row.get(0),
    )
}

fn set_aside(
    connection: &Connection,
    arrival: &Arrival,
    reason: &str,
    detail: &str,
    now: Timestamp,
) -> duckdb::Result<()> {
    let name = arrival.parcel.name;
    connection.execute(
        "INSERT INTO set_aside SELECT $1::UUID, $2, $3, $4, $5, $6, $7, $8
         WHERE NOT EXISTS (FROM set_aside WHERE spool_id = $1::UUID AND sequence = $2 AND content_key = $3)",
        params![
            name.spool.to_string(),
            name.sequence,
            key(arrival.digest),
            now.0,
            arrival.node,
            reason,
            detail,
            arrival.parcel.body
        ],
    )?;
    Ok(())
}
