//! The table `set_aside`, which keeps the whole body of each batch that was not booked, or not in full.

use std::collections::HashMap;

use duckdb::{Row, params};
use gpuledger_model::ids::{BatchName, Digest};
use gpuledger_model::time::Timestamp;
use gpuledger_model::wire::{self, Batch};

use super::batches::digest_key;
use super::sql::{count, exists, parse_stored, rows, visit_rows};
use super::staging::{append, stage};
use super::{StoreError, Transaction};

/// The date that a batch was set aside for, in milliseconds, or null if it had another fault. Ledgers keep that date
/// only in the words of the detail.
const REFUSED_DATE_MS: &str =
    r"epoch_ms(try_cast(regexp_extract(detail, '^it is dated (\S+)Z, over a year ahead', 1) AS TIMESTAMP))";
/// Bodies are read at most this many bytes at a time.
const MAX_CHUNK_BYTES: u64 = 8 << 20;
/// A longer body is stored in pieces, because DuckDB reads the values of 2,048 rows at once, even to return one.
const MAX_PIECE_BYTES: usize = 16 << 10;

/// The state of a batch that was set aside, as the column `reason` has it.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Reason {
    Invalid,
    Overlap,
    Conflict,
    #[strum(serialize = "dismissed invalid")]
    DismissedInvalid,
    #[strum(serialize = "dismissed overlap")]
    DismissedOverlap,
    #[strum(serialize = "dismissed conflict")]
    DismissedConflict,
    /// Its usage was booked after all. The row stays, so that a repeat of the batch is not set aside again.
    Booked,
}

/// Which rows to read.
#[derive(Clone, Copy)]
pub(crate) enum Selection {
    Invalid,
    InvalidOrConflict,
    /// The invalid batches that were set aside for a date that is no later than this.
    DatedUpTo(Timestamp),
    /// The batches that are neither dismissed nor booked.
    Pending,
    Dismissed,
}

impl Selection {
    fn condition(self) -> String {
        match self {
            Selection::Invalid => "reason = 'invalid'".to_owned(),
            Selection::InvalidOrConflict => "reason IN ('invalid', 'conflict')".to_owned(),
            Selection::DatedUpTo(time) => format!("reason = 'invalid' AND {REFUSED_DATE_MS} <= {}", time.0),
            Selection::Pending => "reason IN ('invalid', 'overlap', 'conflict')".to_owned(),
            Selection::Dismissed => "starts_with(reason, 'dismissed ')".to_owned(),
        }
    }
}

/// The columns that identify a row.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RowKey {
    spool: String,
    sequence: u64,
    content_key: i128,
}

/// A batch that is about to be set aside.
pub(crate) struct NewSetAside<'a> {
    pub name: BatchName,
    pub digest: Digest,
    pub node: Option<&'a str>,
    pub reason: Reason,
    pub detail: &'a str,
    pub body: &'a [u8],
}

/// A batch that was set aside.
pub(crate) struct SetAsideBatch {
    key: RowKey,
    pub received: Timestamp,
    pub node: Option<String>,
    pub reason: Reason,
    pub detail: String,
    /// It was set aside because it was dated too far ahead.
    pub is_misdated: bool,
    /// This is `None` if the body is malformed.
    pub batch: Option<Batch>,
}

/// How many batches of one node were set aside for one reason.
pub(crate) struct SetAsideCount {
    pub node: Option<String>,
    pub reason: String,
    pub batches: u64,
    pub latest_detail: String,
}

/// Some rows of a selection whose bodies fit in memory together.
pub(crate) struct Chunk {
    selection: Selection,
    keys: Vec<RowKey>,
    first_received_ms: i64,
    last_received_ms: i64,
    bytes: u64,
}

impl Chunk {
    /// Splits the chunk in two. Returns `None` if it has only one row.
    pub fn halves(&self) -> Option<[Chunk; 2]> {
        let (front, back) = self.keys.split_at(self.keys.len() / 2);
        let half = |keys: &[RowKey]| Chunk { keys: keys.to_vec(), ..*self };
        (!front.is_empty()).then(|| [front, back].map(half))
    }
}

impl Transaction<'_> {
    pub fn is_set_aside(self, name: BatchName, digest: Digest) -> Result<bool, StoreError> {
        exists(
            self.connection,
            "set_aside WHERE spool_id = $1::UUID AND sequence = $2 AND content_key = $3",
            params![name.spool.to_string(), name.sequence, digest_key(digest)],
        )
    }

    /// Sets a batch aside, unless the same one is there already.
    pub fn set_aside(self, batch: NewSetAside, now: Timestamp) -> Result<(), StoreError> {
        let NewSetAside { name, digest, node, reason, detail, body } = batch;
        let mut pieces = body.chunks(MAX_PIECE_BYTES);
        let added = self.connection.execute(
            "INSERT INTO set_aside SELECT $1::UUID, $2, $3, $4, $5, $6, $7, $8
         WHERE NOT EXISTS (FROM set_aside WHERE spool_id = $1::UUID AND sequence = $2 AND content_key = $3)",
            params![
                name.spool.to_string(),
                name.sequence,
                digest_key(digest),
                now.0,
                node,
                <&str>::from(reason),
                detail,
                pieces.next().unwrap_or_default()
            ],
        )?;
        if added == 0 {
            return Ok(());
        }
        let spool = name.spool.to_string();
        let key = digest_key(digest);
        let rest = pieces.enumerate().map(|(position, piece)| (&spool, name.sequence, key, now.0, position, piece));
        append(self.connection, "set_aside_piece", rest)
    }

    /// Divides the selected rows into chunks, in the order of their arrival.
    pub fn set_aside_chunks(self, selection: Selection) -> Result<Vec<Chunk>, StoreError> {
        let condition = selection.condition();
        let sql = format!(
            "SELECT spool_id::VARCHAR, sequence, content_key, received_ms, octet_length(body) + coalesce(more_bytes, 0)
             FROM set_aside
             LEFT JOIN (SELECT spool_id, sequence, content_key, sum(octet_length(bytes))::BIGINT AS more_bytes
                        FROM set_aside_piece GROUP BY ALL) USING (spool_id, sequence, content_key)
             WHERE {condition} ORDER BY received_ms, sequence"
        );
        let mut chunks: Vec<Chunk> = Vec::new();
        visit_rows(self.connection, &sql, |row| {
            let key = row_key(row)?;
            let received_ms = row.get(3)?;
            let bytes: u64 = row.get(4)?;
            match chunks.last_mut() {
                Some(chunk) if chunk.bytes + bytes <= MAX_CHUNK_BYTES => {
                    chunk.keys.push(key);
                    chunk.last_received_ms = received_ms;
                    chunk.bytes += bytes;
                }
                _ => chunks.push(Chunk {
                    selection,
                    keys: vec![key],
                    first_received_ms: received_ms,
                    last_received_ms: received_ms,
                    bytes,
                }),
            }
            Ok(())
        })?;
        Ok(chunks)
    }

    /// Reads those rows of the chunk that its selection still includes.
    pub fn load_chunk(self, chunk: &Chunk) -> Result<Vec<SetAsideBatch>, StoreError> {
        let keys = chunk.keys.iter().map(|key| (&key.spool, key.sequence, key.content_key));
        stage(self.connection, "wanted_batch (spool_id UUID, sequence BIGINT, content_key HUGEINT)", keys)?;
        let Chunk { first_received_ms: first_ms, last_received_ms: last_ms, .. } = chunk;
        let sql = format!(
            "SELECT spool_id::VARCHAR, sequence, content_key, bytes
             FROM set_aside_piece SEMI JOIN wanted_batch USING (spool_id, sequence, content_key)
             WHERE received_ms BETWEEN {first_ms} AND {last_ms} ORDER BY position"
        );
        let mut rests: HashMap<RowKey, Vec<u8>> = HashMap::new();
        visit_rows(self.connection, &sql, |row| {
            rests.entry(row_key(row)?).or_default().append(&mut row.get(3)?);
            Ok(())
        })?;

        let condition = chunk.selection.condition();
        let sql = format!(
            "SELECT spool_id::VARCHAR, sequence, content_key, received_ms, node, reason, detail,
                    {REFUSED_DATE_MS} IS NOT NULL, body
             FROM set_aside SEMI JOIN wanted_batch USING (spool_id, sequence, content_key)
             WHERE ({condition}) AND received_ms BETWEEN {first_ms} AND {last_ms} ORDER BY received_ms, sequence"
        );
        rows(self.connection, &sql, |row| {
            let key = row_key(row)?;
            let mut body: Vec<u8> = row.get(8)?;
            body.append(&mut rests.remove(&key).unwrap_or_default());
            let batch = wire::decode_owned(body).ok();
            // The release with schema 8 stored no node for an invalid batch.
            let node = row.get::<_, Option<String>>(4)?.or_else(|| Some(batch.as_ref()?.origin.node.clone()));
            Ok(SetAsideBatch {
                key,
                received: Timestamp(row.get(3)?),
                node,
                reason: parse_stored(&row.get::<_, String>(5)?)?,
                detail: row.get(6)?,
                is_misdated: row.get(7)?,
                batch,
            })
        })
    }

    /// Writes back the node, the reason and the detail of each batch.
    pub fn update_set_aside(self, changed: &[SetAsideBatch]) -> Result<(), StoreError> {
        let values = changed.iter().map(|SetAsideBatch { key, node, reason, detail, .. }| {
            (&key.spool, key.sequence, key.content_key, node, <&str>::from(reason), detail)
        });
        stage(self.connection, "changed_batch AS SELECT * EXCLUDE (received_ms, body) FROM set_aside LIMIT 0", values)?;
        Ok(self.connection.execute_batch(
            "MERGE INTO set_aside USING changed_batch AS fresh USING (spool_id, sequence, content_key)
         WHEN MATCHED THEN UPDATE SET node = fresh.node, reason = fresh.reason, detail = fresh.detail",
        )?)
    }

    /// Counts the batches that are neither invalid nor booked, by node and reason.
    pub fn count_valid_set_aside(self) -> Result<Vec<SetAsideCount>, StoreError> {
        let sql = "SELECT node, reason, count(*), arg_max(detail, received_ms) FROM set_aside
               WHERE reason NOT IN ('invalid', 'booked') GROUP BY ALL ORDER BY ALL";
        rows(self.connection, sql, |row| {
            Ok(SetAsideCount {
                node: row.get(0)?,
                reason: row.get(1)?,
                batches: row.get(2)?,
                latest_detail: row.get(3)?,
            })
        })
    }

    pub fn count_invalid_batches(self) -> Result<usize, StoreError> {
        count(self.connection, "set_aside WHERE reason = 'invalid'")
    }

    /// Returns each node that has sent time that was booked already since `start`, with the number of such batches.
    pub fn count_overlaps_since(self, start: Timestamp) -> Result<Vec<(String, u64)>, StoreError> {
        let sql = format!(
            "SELECT node, count(*) FROM set_aside WHERE reason = 'overlap' AND received_ms >= {} GROUP BY node ORDER BY node",
            start.0
        );
        rows(self.connection, &sql, |row| Ok(row.try_into()?))
    }
}

fn row_key(row: &Row) -> Result<RowKey, StoreError> {
    Ok(RowKey { spool: row.get(0)?, sequence: row.get(1)?, content_key: row.get(2)? })
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::store::Store;

    #[test]
    fn bodies_that_together_exceed_the_memory_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let mut body = vec![0; 2 << 20];
        rand_chacha::ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut body);
        for sequence in 0..100 {
            body.rotate_left(1);
            let name = BatchName { spool: uuid::Uuid::nil(), sequence };
            let digest = Digest::sha256(&[]);
            let batch = NewSetAside { name, digest, node: None, reason: Reason::Invalid, detail: "", body: &body };
            store.transaction(|transaction| transaction.set_aside(batch, Timestamp(sequence as i64))).unwrap();
        }
        store.connection().unwrap().execute_batch("CHECKPOINT").unwrap();

        store.limit_memory(192 << 20).unwrap();
        let counts = store.transaction(|transaction| {
            let chunks = transaction.set_aside_chunks(Selection::Invalid)?;
            Ok((chunks.len(), transaction.load_chunk(&chunks[3])?.len()))
        });
        assert_eq!(counts.unwrap(), (25, 4));
    }
}
