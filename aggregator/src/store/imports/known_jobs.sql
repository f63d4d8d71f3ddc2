-- Which jobs of a file does the ledger have already? The answer is `file_job`.
--
-- Parameters
--   file_row          the file's rows; those of one line are one job
--   earlier_reading   a variable: the last import of this very file, or -1
--   must_replace      a variable: whether the operator has said that the file is right

-- Gives the rows of a table, each with a hash of its values. A job's content is the sum of its rows' hashes.
CREATE OR REPLACE TEMP MACRO hashed(job_rows) AS TABLE
    SELECT *, hash(hash(id, cluster, tenant, workload, node, model, start_ms, end_ms, parts, kind, attributes,
                         gpu_uuid, profile, sharing, track, slice_parts, running_since_ms)) AS row_hash
    FROM query_table(job_rows);

CREATE OR REPLACE TEMP TABLE earlier_job AS
    SELECT DISTINCT job FROM import_row WHERE import_id = getvariable('earlier_reading');

-- The stored jobs that the file's jobs could be repeats of: those within a day of it, and those with one of its ids.
CREATE OR REPLACE TEMP TABLE stored_job AS
    WITH RECURSIVE
    near AS (
        SELECT job FROM import_row
        WHERE (start_ms < (SELECT max(end_ms) + 86400000 FROM file_row) AND end_ms > (SELECT min(start_ms) - 86400000 FROM file_row))
           OR id IN (SELECT id FROM file_row) OR job IN (FROM earlier_job)
        UNION SELECT by_job FROM job_replacement JOIN near USING (job)
    ),
    first_given AS (SELECT job, min(import_id) AS import_id FROM import_row SEMI JOIN near USING (job) GROUP BY job)
    SELECT job, import_id, min(start_ms) AS start_ms, sum(row_hash) AS content, bool_or(running_since_ms IS NOT NULL) AS running,
           job NOT IN (FROM replaced_job) AS counts, job IN (FROM earlier_job) AS earlier
    FROM hashed('import_row') SEMI JOIN first_given USING (job, import_id)
    GROUP BY job, import_id;

-- Equal lines of one file are separate jobs, so each takes another of the equal stored ones.
CREATE OR REPLACE TEMP TABLE equal_job AS
    WITH in_file AS (
        SELECT line, min(start_ms) AS start_ms, sum(row_hash) AS content
        FROM hashed('file_row') WHERE start_ms IN (SELECT start_ms FROM stored_job) GROUP BY line
    )
    SELECT line, job, counts, running, earlier
    FROM (SELECT *, row_number() OVER (PARTITION BY start_ms, content ORDER BY line) AS copy FROM in_file)
    JOIN (SELECT *, row_number() OVER (PARTITION BY start_ms, content ORDER BY NOT earlier, NOT counts, job) AS copy FROM stored_job)
    USING (start_ms, content, copy);

-- The jobs that have replaced a job of this reading or of the earlier one, except those that the file has too.
CREATE OR REPLACE TEMP TABLE successor AS
    WITH RECURSIVE chain AS (
        FROM job_replacement WHERE job IN (SELECT job FROM equal_job UNION FROM earlier_job)
        UNION SELECT chain.job, next.by_job FROM chain JOIN job_replacement AS next ON next.job = chain.by_job
    )
    SELECT chain.job, by_job, later.earlier AS is_earlier_reading
    FROM chain JOIN stored_job AS later ON later.job = by_job
    WHERE (later.counts OR later.earlier) AND by_job NOT IN (SELECT job FROM equal_job);

-- A new job's number is above all stored ones, so numbers grow with time.
CREATE OR REPLACE TEMP TABLE file_job AS
    WITH classified AS (
        SELECT line, job,
               CASE WHEN counts THEN true
                    -- The operator has gone back to the options of a reading before the last.
                    WHEN job IN (SELECT job FROM successor WHERE is_earlier_reading) THEN false
                    -- An old export comes again.
                    WHEN running OR (earlier AND NOT getvariable('must_replace')) THEN true
                    -- The line would bring back values that a later import has replaced.
                    ELSE job NOT IN (SELECT job FROM successor WHERE by_job > job) END AS known
        FROM equal_job
    )
    SELECT line, coalesce(known, false) AS known, job AS equal_job,
           CASE WHEN known THEN job ELSE (SELECT coalesce(max(job), 0) FROM import_row) + line END AS job
    FROM (SELECT DISTINCT line FROM file_row) LEFT JOIN classified USING (line);
