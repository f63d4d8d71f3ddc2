-- Schema 9 numbers the jobs of imports, so that one job can replace another. imported_usage stays as it is.

ALTER TABLE import_run DROP COLUMN shared_rows;
ALTER TABLE import_run DROP COLUMN billed_in;
-- The hash of the file's bytes. It identifies a file that is read again in another encoding, which sha256 does not.
ALTER TABLE import_run ADD COLUMN bytes_sha256 VARCHAR;
-- What the operator said of its jobs that were in doubt: replace, keep or add.
ALTER TABLE import_run ADD COLUMN resolution VARCHAR;
-- The operator has said that no exporter meters the GPUs of rows that cannot be clipped.
ALTER TABLE import_run ADD COLUMN unmetered BOOLEAN DEFAULT false;

-- Rows get the number of their job. Imports that give a job with equal values share its number.
CREATE TABLE numbered_row AS
    WITH
    hashed AS (
        SELECT *, hash(hash(id, cluster, tenant, workload, node, model, start_ms, end_ms, parts, kind, attributes,
                            gpu_uuid, profile, sharing, track, slice_parts, running_since_ms)) AS row_hash
        FROM import_row
    ),
    compared AS (
        SELECT *,
               CASE kind WHEN 'slurm_job' THEN sum(row_hash) OVER (PARTITION BY import_id, cluster, track, start_ms)
                         ELSE row_hash END AS content,
               row_number() OVER (PARTITION BY import_id, row_hash, start_ms) AS copy,
               row_hash IS DISTINCT FROM lag(row_hash) OVER (PARTITION BY cluster, id ORDER BY import_id) AS changed
        FROM hashed
    ),
    -- Under one id, each change of the values begins another job.
    versioned AS (
        SELECT *, CASE WHEN id IS NOT NULL THEN count(*) FILTER (changed) OVER (PARTITION BY cluster, id ORDER BY import_id)
                       WHEN kind = 'slurm_job' THEN 0
                       ELSE copy END AS version
        FROM compared
    )
    SELECT * EXCLUDE (row_hash, content, copy, changed, version),
           dense_rank() OVER (ORDER BY cluster, id, track, version, start_ms, content) AS job
    FROM versioned;
DROP TABLE import_row;
ALTER TABLE numbered_row RENAME TO import_row;

-- A job counts while some import gives it and it has no row here. Both jobs of a row are in import_row.
CREATE TABLE job_replacement AS
    WITH
    with_id AS (SELECT DISTINCT cluster, id, job FROM import_row WHERE id IS NOT NULL),
    run AS (
        SELECT cluster, track, start_ms, end_ms, job, running_since_ms IS NULL AS ended, min(import_id) AS import_id,
               list_sort(list(DISTINCT [cluster, node, tenant])) AS sites
        FROM import_row WHERE kind = 'slurm_job' GROUP BY ALL
    )
    SELECT job, lead(job) OVER (PARTITION BY cluster, id ORDER BY job) AS by_job FROM with_id QUALIFY by_job IS NOT NULL
    UNION ALL
    -- Of the records of one Slurm run, the first finished one stands, or else the longest.
    SELECT old.job, new.job
    FROM run AS old JOIN run AS new ON old.track = new.track
    WHERE (old.cluster = new.cluster OR '' IN (old.cluster, new.cluster))
      AND (old.start_ms = new.start_ms
           OR (new.ended AND NOT old.ended AND new.start_ms - old.start_ms = 3600000 AND old.end_ms > new.start_ms))
      AND CASE WHEN old.ended AND new.ended
               -- One that came later and ends later has added its further time, and goes on doing so.
               THEN old.import_id > new.import_id AND NOT (old.end_ms > new.end_ms AND old.sites = new.sites)
               ELSE (old.ended, old.end_ms, -old.import_id) < (new.ended, new.end_ms, -new.import_id) END;

CREATE VIEW replaced_job AS SELECT DISTINCT job FROM job_replacement;

-- Cost of a closed month that an operator has moved to another cost centre. A null cost centre is none.
CREATE TABLE cost_move (
    id VARCHAR NOT NULL,
    position BIGINT NOT NULL,
    made_ms BIGINT NOT NULL,
    month VARCHAR NOT NULL,
    tenant VARCHAR NOT NULL,
    from_cost_centre VARCHAR,
    to_cost_centre VARCHAR,
    amount VARCHAR NOT NULL,            -- a decimal
    currency VARCHAR NOT NULL,
    parts VARCHAR NOT NULL,             -- JSON: the amount by the payers that the tenant had in the month
    reason VARCHAR NOT NULL,
    billed_in VARCHAR
);

-- The outbox of statements. A row outlives its delivery, so that nothing is sent twice.
CREATE TABLE statement_message (
    position BIGINT NOT NULL,
    message_id VARCHAR NOT NULL,
    month VARCHAR NOT NULL,
    is_final BOOLEAN NOT NULL,          -- whether the month was closed
    tenant VARCHAR NOT NULL,
    channel VARCHAR NOT NULL,           -- mail, slack or webhook
    recipient VARCHAR NOT NULL,         -- an address, or a receiver's name
    queued_ms BIGINT NOT NULL,
    body VARCHAR,                       -- JSON, which is kept only while the message waits
    state VARCHAR NOT NULL DEFAULT 'waiting',   -- or delivered, or given_up
    attempts BIGINT NOT NULL DEFAULT 0,
    not_before_ms BIGINT NOT NULL DEFAULT 0,
    settled_ms BIGINT,
    failure VARCHAR                     -- of the last attempt
);

-- The rest of each long body in set_aside, whose own row has the first piece.
CREATE TABLE set_aside_piece (
    spool_id UUID NOT NULL,
    sequence BIGINT NOT NULL,
    content_key HUGEINT NOT NULL,
    received_ms BIGINT NOT NULL,
    position BIGINT NOT NULL,
    bytes BLOB NOT NULL
);
