-- Do the books balance? One row for each fault, so none is the good answer.
--
-- Parameters: none.

WITH
span AS (
    SELECT gpu_uuid, start_ms, end_ms, sum(held_part_ms) AS held_part_ms, sum(energy_mj) AS energy_mj
    FROM usage JOIN series USING (series_id)
    GROUP BY ALL
),
-- The shares of a device add up to one device, in every interval.
unbalanced AS (
    SELECT gpu_uuid, start_ms,
           'its records hold ' || held_part_ms || ' part-ms, where one device has '
               || 5040000::HUGEINT * (end_ms - start_ms) AS fault
    FROM span
    WHERE held_part_ms <> 5040000::HUGEINT * (end_ms - start_ms)
),
-- No moment of a device is in two intervals.
overlapping AS (
    SELECT gpu_uuid, start_ms, 'its time is booked twice' AS fault
    FROM span
    QUALIFY start_ms < max(end_ms) OVER (PARTITION BY gpu_uuid ORDER BY start_ms, end_ms
                                         ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
-- Ingest notes each device's booked time and board energy apart from the records. The two must agree.
placed AS (
    SELECT span.*, booked.start_ms AS booked_start_ms, booked.end_ms AS booked_end_ms
    FROM span ASOF LEFT JOIN booked ON span.gpu_uuid = booked.gpu_uuid AND span.start_ms >= booked.start_ms
),
unbooked AS (
    SELECT gpu_uuid, start_ms, 'it has records for time that was never booked' AS fault
    FROM placed
    WHERE booked_end_ms IS NULL OR end_ms > booked_end_ms
),
covered AS (
    SELECT gpu_uuid, booked_start_ms AS start_ms, sum(end_ms - start_ms) AS ms, sum(energy_mj) AS energy_mj
    FROM placed
    GROUP BY gpu_uuid, booked_start_ms
),
incomplete AS (
    SELECT gpu_uuid, start_ms,
           'its records cover ' || coalesce(covered.ms, 0) || ' of ' || (end_ms - start_ms) || ' ms, and '
               || coalesce(covered.energy_mj, 0) || ' of the board''s ' || board_energy_mj || ' mJ' AS fault
    FROM booked LEFT JOIN covered USING (gpu_uuid, start_ms)
    WHERE coalesce(covered.ms, 0) <> end_ms - start_ms OR coalesce(covered.energy_mj, 0) <> board_energy_mj
),
-- Statements read the rollups, so those must be exactly the sums of the records.
rollup_differences AS (
    (FROM summed('usage', 900000) EXCEPT ALL FROM usage_quarter)
    UNION ALL (FROM usage_quarter EXCEPT ALL FROM summed('usage', 900000))
    UNION ALL (FROM summed('usage', 86400000) EXCEPT ALL FROM usage_day)
    UNION ALL (FROM usage_day EXCEPT ALL FROM summed('usage', 86400000))
),
wrong_rollups AS (
    SELECT DISTINCT gpu_uuid, start_ms, 'a rollup differs from its records' AS fault
    FROM rollup_differences LEFT JOIN series USING (series_id)
),
-- A workload that is missing would drop out of every statement.
ownerless AS (
    SELECT gpu_uuid, NULL::BIGINT AS start_ms, 'its records name a workload that the ledger lacks' AS fault
    FROM series ANTI JOIN workload USING (workload_id)
    WHERE workload_id IS NOT NULL
),
repeated_imports AS (
    SELECT NULL::VARCHAR AS gpu_uuid, min(start_ms) AS start_ms, 'the imported id ' || id || ' is stored twice' AS fault
    FROM imported_usage
    WHERE id IS NOT NULL
    GROUP BY cluster, id
    HAVING count(*) > 1
)

FROM unbalanced
UNION ALL FROM overlapping
UNION ALL FROM unbooked
UNION ALL FROM incomplete
UNION ALL FROM wrong_rollups
UNION ALL FROM ownerless
UNION ALL FROM repeated_imports
ORDER BY ALL
