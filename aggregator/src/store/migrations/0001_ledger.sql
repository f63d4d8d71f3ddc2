-- The ledger. Times are milliseconds since 1970 in UTC, and intervals are half-open. GPU time is in
-- part-milliseconds: a device has 5,040,000 parts. An unknown figure is null. No table holds a price.
--
-- There are no indexes, which DuckDB keeps in memory. One writer at a time keeps the keys unique.

CREATE SEQUENCE next_workload_id;
CREATE TABLE workload (
    workload_id BIGINT NOT NULL DEFAULT nextval('next_workload_id'),
    workload_key HUGEINT NOT NULL,      -- a hash of the columns below
    cluster VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    id VARCHAR NOT NULL,
    attributes VARCHAR NOT NULL,        -- a JSON object of strings, which tenant rules match
    node_tenant VARCHAR,                -- the node's name for the tenant, which stands if no rule matches
    node_tenant_source VARCHAR
);

-- All that a run of records has in common, so that the records themselves are narrow.
CREATE SEQUENCE next_series_id;
CREATE TABLE series (
    series_id BIGINT NOT NULL DEFAULT nextval('next_series_id'),
    workload_id BIGINT,                 -- null for idle, stranded, down and unobserved time
    series_key HUGEINT NOT NULL,        -- a hash of the workload's key and the columns below
    cluster VARCHAR NOT NULL,
    node VARCHAR NOT NULL,
    simulated BOOLEAN NOT NULL,
    gpu_uuid VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    slice VARCHAR NOT NULL,             -- empty for a whole device, like the profile
    profile VARCHAR NOT NULL,
    slice_parts BIGINT NOT NULL,
    state VARCHAR NOT NULL,             -- as the node saw it
    sharing VARCHAR,
    held_basis VARCHAR NOT NULL,
    active_basis VARCHAR,
    sm_active_basis VARCHAR,
    tensor_active_basis VARCHAR,
    dram_active_basis VARCHAR,
    energy_basis VARCHAR,
    memory_basis VARCHAR
);

-- The records. None crosses a quarter of a UTC hour.
CREATE TABLE usage (
    series_id BIGINT NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    held_part_ms BIGINT NOT NULL,
    active_part_ms BIGINT,
    sm_active_part_ms BIGINT,
    tensor_active_part_ms BIGINT,
    dram_active_part_ms BIGINT,
    energy_mj BIGINT,
    memory_kib_ms BIGINT,
    memory_peak_bytes BIGINT
);

-- The records of a table, summed by series over steps of UTC time.
CREATE MACRO summed(records, step_ms) AS TABLE
    SELECT series_id,
           start_ms - start_ms % step_ms AS start_ms,
           sum(held_part_ms)::BIGINT AS held_part_ms,
           sum(active_part_ms)::BIGINT AS active_part_ms,
           sum(sm_active_part_ms)::BIGINT AS sm_active_part_ms,
           sum(tensor_active_part_ms)::BIGINT AS tensor_active_part_ms,
           sum(dram_active_part_ms)::BIGINT AS dram_active_part_ms,
           sum(energy_mj)::BIGINT AS energy_mj,
           sum(memory_kib_ms)::BIGINT AS memory_kib_ms,
           max(memory_peak_bytes) AS memory_peak_bytes
    FROM query_table(records)
    GROUP BY ALL;

-- The rollups, which change in the same transaction as the records.
CREATE TABLE usage_quarter AS FROM summed('usage', 900000);
CREATE TABLE usage_day AS FROM summed('usage', 86400000);

-- Each device's unbroken stretches of booked time.
CREATE TABLE booked (
    gpu_uuid VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    board_energy_mj BIGINT NOT NULL     -- over as much of the stretch as that is known
);

CREATE TABLE spool (
    spool_id UUID NOT NULL,
    high_water BIGINT NOT NULL,         -- no batch up to here is missing that the node could still send
    newest BIGINT NOT NULL
);

-- Every batch name that was ever taken.
CREATE TABLE batch (
    spool_id UUID NOT NULL,
    sequence BIGINT NOT NULL,
    content_key HUGEINT NOT NULL,       -- the first half of the content's SHA-256
    received_ms BIGINT NOT NULL
);

-- Batches that were not booked, or not in full, kept whole.
CREATE TABLE set_aside (
    spool_id UUID NOT NULL,
    sequence BIGINT NOT NULL,
    content_key HUGEINT NOT NULL,
    received_ms BIGINT NOT NULL,
    node VARCHAR,
    reason VARCHAR NOT NULL,            -- overlap, conflict or invalid
    detail VARCHAR NOT NULL,
    body BLOB NOT NULL
);

CREATE SEQUENCE next_import_id;
CREATE TABLE import_run (
    import_id BIGINT NOT NULL DEFAULT nextval('next_import_id'),
    imported_ms BIGINT NOT NULL,
    file VARCHAR NOT NULL,
    sha256 VARCHAR NOT NULL,            -- of its text, whatever the encoding and the line ends
    mapping VARCHAR NOT NULL,           -- which column or value gave each field
    reading VARCHAR NOT NULL,           -- the zone and the other choices that its values needed
    shared_rows BIGINT NOT NULL         -- its rows without an id that another file had brought already
);

CREATE TABLE imported_usage (
    import_id BIGINT NOT NULL,
    id VARCHAR,                         -- unique within a cluster
    cluster VARCHAR NOT NULL,           -- empty where the file names none, like the workload and the node
    tenant VARCHAR NOT NULL,
    workload VARCHAR NOT NULL,
    node VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    parts BIGINT NOT NULL
);
