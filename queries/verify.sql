-- Does the ledger balance? There is one row for each fault, so a sound ledger gives no rows.
--
-- Parameters: none.

WITH
-- Older records have been dropped, and for their time only the rollups are complete.
kept AS (
    FROM usage WHERE start_ms >= (FROM aged)
),
span AS (
    SELECT gpu_uuid, start_ms, end_ms, sum(held_part_ms) AS held_part_ms, sum(energy_mj) AS energy_mj
    FROM kept JOIN series USING (series_id)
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
-- Each device's booked time and board energy are stored apart from its records. The two must agree.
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
           'its records cover ' || coalesce(covered.ms, 0) || ' of ' || due_ms || ' ms, and '
               || coalesce(covered.energy_mj, 0) || ' of the board''s ' || board_energy_mj || ' mJ' AS fault
    FROM (SELECT booked.*, end_ms - greatest(start_ms, until_ms) AS due_ms, start_ms >= until_ms AS is_whole
          FROM booked, aged WHERE end_ms > until_ms)
    LEFT JOIN covered USING (gpu_uuid, start_ms)
    WHERE coalesce(covered.ms, 0) <> due_ms OR (is_whole AND coalesce(covered.energy_mj, 0) <> board_energy_mj)
),
-- With or without records, a device's shares of each day add up to its booked time, and all its days to its energy.
day_share AS (
    SELECT gpu_uuid, start_ms, held_part_ms::HUGEINT AS part_ms, coalesce(energy_mj, 0) AS energy_mj
    FROM usage_day JOIN series USING (series_id)
    UNION ALL
    SELECT gpu_uuid, day_ms, -5040000::HUGEINT * (least(end_ms, day_ms + 86400000) - greatest(start_ms, day_ms)),
           CASE WHEN day_ms <= start_ms THEN -board_energy_mj ELSE 0 END
    FROM (SELECT *, unnest(range(start_ms - start_ms % 86400000, end_ms, 86400000)) AS day_ms FROM booked)
),
unbalanced_days AS (
    SELECT gpu_uuid, start_ms, 'its day differs from its booked time by ' || sum(part_ms) || ' part-ms' AS fault
    FROM day_share GROUP BY gpu_uuid, start_ms HAVING sum(part_ms) <> 0
    UNION ALL
    SELECT gpu_uuid, NULL, 'its days differ from its board by ' || sum(energy_mj) || ' mJ'
    FROM day_share GROUP BY gpu_uuid HAVING sum(energy_mj) <> 0
),
-- Statements read the rollups, so those must be exactly the sums of the records. Each pair must cancel out.
by_cohort AS (
    SELECT usage_quarter.* REPLACE (cohort_id AS series_id) FROM usage_quarter JOIN series USING (series_id)
),
rollup_differences AS (
    SELECT * EXCLUDE (side) FROM (
        SELECT 'quarter' AS pair, 1 AS side, * FROM summed('kept', 900000)
        UNION ALL SELECT 'quarter', -1, * FROM usage_quarter WHERE start_ms >= (FROM aged)
        UNION ALL SELECT 'day', 1, * FROM summed('usage_quarter', 86400000)
        UNION ALL SELECT 'day', -1, * FROM usage_day
        UNION ALL SELECT 'cohort quarter', 1, * FROM summed('by_cohort', 900000)
        UNION ALL SELECT 'cohort quarter', -1, * FROM cohort_quarter
        UNION ALL SELECT 'cohort day', 1, * FROM summed('cohort_quarter', 86400000)
        UNION ALL SELECT 'cohort day', -1, * FROM cohort_day
    )
    GROUP BY ALL
    HAVING sum(side) <> 0
),
wrong_rollups AS (
    SELECT DISTINCT gpu_uuid, start_ms, 'a rollup differs from its records' AS fault
    FROM rollup_differences AS difference
    LEFT JOIN series ON series.series_id = difference.series_id AND pair IN ('quarter', 'day')
),
-- A workload that is missing would drop out of every statement.
ownerless AS (
    SELECT gpu_uuid, NULL::BIGINT AS start_ms, 'its records name a workload that the ledger lacks' AS fault
    FROM series ANTI JOIN workload USING (workload_id)
    WHERE workload_id IS NOT NULL
    UNION ALL
    SELECT gpu_uuid, NULL, 'its records name a cohort that the ledger lacks'
    FROM series
    ANTI JOIN (FROM cohort_series WHERE workload_id IS NULL OR workload_id IN (SELECT workload_id FROM cohort_workload)) AS cohort
      ON cohort.series_id = cohort_id
),
-- A job from a plain file counts in full. One from a scheduler's history or a backfill may overlap another import, and
-- so counts for no more than it was given.
wrong_imports AS (
    SELECT NULL::VARCHAR AS gpu_uuid, NULL::BIGINT AS start_ms, 'the imported usage differs from the jobs that count' AS fault
    FROM (
        SELECT track, parts::HUGEINT * (end_ms - start_ms) AS part_ms FROM imported_usage
        UNION ALL
        SELECT track, parts::HUGEINT * (start_ms - end_ms)
        FROM import_row
        SEMI JOIN (SELECT job, min(import_id) AS import_id FROM import_row GROUP BY job) USING (job, import_id)
        WHERE track <> '' OR job NOT IN (FROM replaced_job)
    )
    GROUP BY track = ''
    HAVING sum(part_ms) > 0 OR (sum(part_ms) < 0 AND bool_and(track = ''))
)

FROM unbalanced
UNION ALL FROM overlapping
UNION ALL FROM unbooked
UNION ALL FROM incomplete
UNION ALL FROM unbalanced_days
UNION ALL FROM wrong_rollups
UNION ALL FROM ownerless
UNION ALL FROM wrong_imports
ORDER BY ALL
