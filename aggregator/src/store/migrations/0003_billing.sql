-- Closed months, operators' amendments, and imports that can be clipped and undone.

-- The intervals of a table (place, start_ms, end_ms), with those that overlap or touch in one place joined.
CREATE MACRO joined(intervals) AS TABLE
    SELECT place, min(start_ms) AS start_ms, max(end_ms) AS end_ms
    FROM (SELECT *, count(*) FILTER (reached_ms IS NULL OR start_ms > reached_ms)
                        OVER (PARTITION BY place ORDER BY start_ms, end_ms) AS run
          FROM (SELECT place, start_ms, end_ms,
                       max(end_ms) OVER (PARTITION BY place ORDER BY start_ms, end_ms
                                         ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached_ms
                FROM query_table(intervals)))
    GROUP BY place, run;

-- All the time that such a table leaves free, in each place that it has.
CREATE MACRO gaps(intervals) AS TABLE
    FROM (SELECT place,
                 coalesce(max(end_ms) OVER (PARTITION BY place ORDER BY start_ms, end_ms
                                            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS from_ms,
                 start_ms AS until_ms
          FROM (SELECT place, start_ms, end_ms FROM query_table(intervals)
                UNION ALL SELECT DISTINCT place, 1::BIGINT << 60, 1::BIGINT << 60 FROM query_table(intervals)))
    WHERE from_ms < until_ms;

-- Booked time, less that in which a device was wholly unobserved. Imports count only outside it.
CREATE TABLE watched AS
    WITH seen AS (
        SELECT [cluster, node, gpu_uuid] AS place, start_ms, end_ms
        FROM usage JOIN series USING (series_id)
        WHERE state <> 'unobserved'
    )
    SELECT place[1] AS cluster, place[2] AS node, place[3] AS gpu_uuid, start_ms, end_ms FROM joined('seen');

-- A row from a scheduler's history has a workload's kind and attributes, which tenant rules match as if it were metered.
ALTER TABLE imported_usage ADD COLUMN kind VARCHAR DEFAULT 'imported';
ALTER TABLE imported_usage ADD COLUMN attributes VARCHAR DEFAULT '';
ALTER TABLE imported_usage ADD COLUMN gpu_uuid VARCHAR DEFAULT '';
ALTER TABLE imported_usage ADD COLUMN profile VARCHAR DEFAULT '';
ALTER TABLE imported_usage ADD COLUMN sharing VARCHAR DEFAULT '';
-- What the row is a history of: a Slurm job of its cluster, or a slice of a GPU. No two imports count for one track at one time.
ALTER TABLE imported_usage ADD COLUMN track VARCHAR DEFAULT '';
ALTER TABLE imported_usage ADD COLUMN slice_parts BIGINT DEFAULT 5040000;
-- The start of a job that was still running. Its rows give way to those of its finished record.
ALTER TABLE imported_usage ADD COLUMN running_since_ms BIGINT;

-- Every import's rows as it gave them. imported_usage is what comes of them, in order.
CREATE TABLE import_row AS FROM imported_usage;
-- The first closed month that billed any of them.
ALTER TABLE import_run ADD COLUMN billed_in VARCHAR;

-- In the order of closing. A row is never changed.
CREATE TABLE closed_month (
    link BIGINT NOT NULL,
    month VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    config VARCHAR NOT NULL,            -- the keys that decide a bill, as TOML
    statement VARCHAR NOT NULL,         -- as JSON, with the hash of the link before
    detail_sha256 VARCHAR NOT NULL,     -- of its rows in closed_detail and closed_node
    hash VARCHAR NOT NULL
);

-- What each line of a closed statement was made of.
CREATE TABLE closed_detail (
    month VARCHAR,                      -- the statement's
    line VARCHAR,
    usage_month VARCHAR,                -- for a correction, the month and line that it corrects
    usage_line VARCHAR,
    tenant VARCHAR,
    kind VARCHAR,
    day DATE,
    from_ms BIGINT,                     -- the day, or the part of it in which no rate or rule changes
    until_ms BIGINT,
    cluster VARCHAR,
    node VARCHAR,
    gpu_uuid VARCHAR,
    workload_kind VARCHAR,
    workload_id VARCHAR,
    workload VARCHAR,
    model VARCHAR,
    profile VARCHAR,
    sharing VARCHAR,
    basis VARCHAR,
    active_basis VARCHAR,
    energy_basis VARCHAR,
    held_part_ms HUGEINT,
    active_part_ms HUGEINT,
    sm_active_part_ms HUGEINT,
    tensor_active_part_ms HUGEINT,
    energy_mj HUGEINT,
    memory_kib_ms HUGEINT,
    memory_peak_bytes BIGINT,
    cost_minor_units HUGEINT
);

-- Each node's balance when its month closed.
CREATE TABLE closed_node (
    month VARCHAR,
    cluster VARCHAR,
    node VARCHAR,
    capacity_part_ms HUGEINT,
    held_part_ms HUGEINT,
    unattributed_part_ms HUGEINT,
    idle_part_ms HUGEINT,
    stranded_part_ms HUGEINT,
    down_part_ms HUGEINT,
    unobserved_part_ms HUGEINT,
    energy_mj HUGEINT
);

-- A digest of each closed month's usage when it was last billed. While that holds, there is nothing to correct.
CREATE TABLE settled (
    month VARCHAR NOT NULL,
    fingerprint VARCHAR NOT NULL
);

CREATE TABLE credit (
    id VARCHAR NOT NULL,
    made_ms BIGINT NOT NULL,
    month VARCHAR NOT NULL,
    tenant VARCHAR NOT NULL,
    line VARCHAR,
    amount VARCHAR NOT NULL,            -- a decimal; a negative one is a charge
    currency VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    billed_in VARCHAR
);

-- For one workload and month the latest stands, whatever the rules say.
CREATE TABLE reassignment (
    id VARCHAR NOT NULL,
    position BIGINT NOT NULL,
    made_ms BIGINT NOT NULL,
    month VARCHAR NOT NULL,
    cluster VARCHAR NOT NULL,
    workload_kind VARCHAR NOT NULL,
    workload_id VARCHAR NOT NULL,
    workload VARCHAR NOT NULL,
    from_tenant VARCHAR,
    only_of VARCHAR,                    -- where the rules divide the workload, the tenant by them whose part moves
    tenant VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    billed_in VARCHAR
);
