//! The table `booked`, which has each device's unbroken stretches of booked time.

use std::collections::{BTreeMap, HashMap};

use gpuledger_model::ids::GpuUuid;
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::span::Span;

use crate::store::sql::visit_rows;
use crate::store::staging::stage;
use crate::store::{StoreError, Transaction};

/// One device's stretches, by their starts. They neither overlap nor touch.
pub(crate) type Stretches = BTreeMap<Timestamp, Stretch>;

/// An unbroken stretch of a device's booked time.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub end: Timestamp,
    pub board_energy_mj: u64,
}

impl Transaction<'_> {
    /// Returns the stretches that `spans` could overlap or extend.
    pub fn stretches_near<'a>(
        self,
        spans: impl Iterator<Item = &'a Span>,
    ) -> Result<HashMap<GpuUuid, Stretches>, StoreError> {
        let mut earliest: HashMap<&str, i64> = HashMap::new();
        for span in spans {
            let from_ms = earliest.entry(span.device.uuid.as_str()).or_insert(span.start.0);
            *from_ms = span.start.0.min(*from_ms);
        }
        stage(self.connection, "arrived_device (gpu_uuid VARCHAR, from_ms BIGINT)", earliest)?;

        let mut devices: HashMap<GpuUuid, Stretches> = HashMap::new();
        let sql = "SELECT gpu_uuid, start_ms, end_ms, board_energy_mj FROM booked JOIN arrived_device USING (gpu_uuid)
                   WHERE end_ms >= from_ms";
        visit_rows(self.connection, sql, |row| {
            let stretch = Stretch { end: Timestamp(row.get(2)?), board_energy_mj: row.get(3)? };
            devices.entry(GpuUuid::new(&row.get::<_, String>(0)?)).or_default().insert(Timestamp(row.get(1)?), stretch);
            Ok(())
        })?;
        Ok(devices)
    }

    /// Adds or updates the stretches of `devices`, and deletes those that began at the times in `removed`.
    pub fn save_stretches<'a>(
        self,
        devices: &'a HashMap<GpuUuid, Stretches>,
        removed: impl Iterator<Item = &'a (GpuUuid, Timestamp)>,
    ) -> Result<(), StoreError> {
        let kept = devices.iter().flat_map(|(uuid, stretches)| {
            stretches
                .iter()
                .map(move |(start, stretch)| (uuid.as_str(), start.0, Some(stretch.end.0), stretch.board_energy_mj))
        });
        let removed = removed.map(|(uuid, start)| (uuid.as_str(), start.0, None, 0));
        stage(self.connection, "stretch AS FROM booked LIMIT 0", kept.chain(removed))?;
        Ok(self.connection.execute_batch(
            "MERGE INTO booked USING stretch USING (gpu_uuid, start_ms)
             WHEN MATCHED AND stretch.end_ms IS NULL THEN DELETE
             WHEN MATCHED THEN UPDATE SET end_ms = stretch.end_ms, board_energy_mj = stretch.board_energy_mj
             WHEN NOT MATCHED THEN INSERT",
        )?)
    }
}
