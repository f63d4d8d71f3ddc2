-- Schema 8, the first that was released. Times are milliseconds since 1970 in UTC, and intervals are
-- half-open. GPU time is in part-milliseconds: a device has 5,040,000 parts. An unknown figure is null. Usage is stored
-- without a price.
--
-- There are no indexes, since DuckDB would keep them in memory. Keys stay unique because there is one writer at a time.

-- ---- Metered usage

-- Each workload that a node has reported.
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

-- A series is all that a run of records has in common, which keeps the records themselves narrow.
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
    memory_basis VARCHAR,
    cohort_id BIGINT                    -- the series_id of its row in cohort_series
);

-- The records. No record crosses a quarter of a UTC hour.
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

-- Sums the records of a table by series over steps of UTC time.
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

-- How far each node's spool has been received.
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

-- The whole body of each batch that was not booked, or not in full.
CREATE TABLE set_aside (
    spool_id UUID NOT NULL,
    sequence BIGINT NOT NULL,
    content_key HUGEINT NOT NULL,
    received_ms BIGINT NOT NULL,
    node VARCHAR,
    reason VARCHAR NOT NULL,            -- overlap, conflict or invalid, perhaps after "dismissed ", or booked
    detail VARCHAR NOT NULL,
    body BLOB NOT NULL
);

-- ---- Imported usage

-- Each import.
CREATE SEQUENCE next_import_id;
CREATE TABLE import_run (
    import_id BIGINT NOT NULL DEFAULT nextval('next_import_id'),
    imported_ms BIGINT NOT NULL,
    file VARCHAR NOT NULL,
    sha256 VARCHAR NOT NULL,            -- of its text, whatever the encoding and the line ends
    mapping VARCHAR NOT NULL,           -- which column or value gave each field
    reading VARCHAR NOT NULL,           -- the zone and the other choices that its values needed
    shared_rows BIGINT NOT NULL,        -- its rows without an id that another file had brought already
    billed_in VARCHAR                   -- the first closed month that billed any of its rows
);

-- The imported rows that count. Statements read these.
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
    parts BIGINT NOT NULL,
    -- A row from a scheduler's history has a workload's kind and attributes, which tenant rules match as if it were metered.
    kind VARCHAR DEFAULT 'imported',
    attributes VARCHAR DEFAULT '',
    gpu_uuid VARCHAR DEFAULT '',
    profile VARCHAR DEFAULT '',
    sharing VARCHAR DEFAULT '',
    -- What the row is a history of: a Slurm job of its cluster, or a slice of a GPU. No two imports count for one track
    -- at one time.
    track VARCHAR DEFAULT '',
    slice_parts BIGINT DEFAULT 5040000,
    -- The start of a job that was still running. Its rows give way to those of its finished record.
    running_since_ms BIGINT
);

-- Every import's rows as it gave them. imported_usage follows from these.
CREATE TABLE import_row AS FROM imported_usage;

-- ---- Nodes and their findings

-- Where each device was last metered.
CREATE TABLE device (
    gpu_uuid VARCHAR,
    cluster VARCHAR,
    node VARCHAR,
    last_record_ms BIGINT,
    pci_address VARCHAR,
    model VARCHAR,
    simulated BOOLEAN
);

-- Each node that has delivered a batch.
CREATE TABLE node (
    cluster VARCHAR NOT NULL,
    node VARCHAR NOT NULL,
    simulated BOOLEAN NOT NULL,
    heard_ms BIGINT NOT NULL,           -- when its last batch arrived, by the aggregator's clock
    last_record_ms BIGINT NOT NULL,
    report_ms BIGINT,                   -- null, like the report, for an exporter that sends none
    report VARCHAR,                     -- its latest report as JSON, without its time and its findings
    report_key HUGEINT                  -- a hash of the report, which is written again only when this changes
);

-- One row for each episode of a finding.
CREATE TABLE finding (
    id VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT,                      -- null while it stands
    seen_ms BIGINT NOT NULL,            -- when it was last reported
    by_node BOOLEAN NOT NULL,           -- its node raised it, and not the aggregator
    cluster VARCHAR,
    node VARCHAR,
    kind VARCHAR NOT NULL,
    severity VARCHAR NOT NULL,
    body VARCHAR NOT NULL               -- all of it as JSON, but for the end
);

-- Operators' acceptances of findings. An episode has the latest acceptance that was made before it ended. One that is
-- withdrawn expires at that moment.
CREATE TABLE acceptance (
    id VARCHAR NOT NULL,
    accepted_ms BIGINT NOT NULL,
    until_ms BIGINT NOT NULL,
    reason VARCHAR NOT NULL
);

-- A device or a node is out of service from from_ms, until it has a record later than decided_ms.
CREATE TABLE retirement (
    cluster VARCHAR NOT NULL,
    node VARCHAR NOT NULL,
    gpu_uuid VARCHAR,                   -- null for the node itself
    from_ms BIGINT NOT NULL,
    decided_ms BIGINT NOT NULL,
    reason VARCHAR
);

CREATE VIEW device_in_service AS
    FROM device WHERE NOT EXISTS (FROM retirement WHERE gpu_uuid = device.gpu_uuid AND decided_ms >= last_record_ms);

-- ---- Intervals

-- Joins those intervals of a table (place, start_ms, end_ms) that overlap or touch in one place.
CREATE MACRO joined(intervals) AS TABLE
    SELECT place, min(start_ms) AS start_ms, max(end_ms) AS end_ms
    FROM (SELECT *, count(*) FILTER (reached_ms IS NULL OR start_ms > reached_ms)
                        OVER (PARTITION BY place ORDER BY start_ms, end_ms) AS run
          FROM (SELECT place, start_ms, end_ms,
                       max(end_ms) OVER (PARTITION BY place ORDER BY start_ms, end_ms
                                         ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached_ms
                FROM query_table(intervals)))
    GROUP BY place, run;

-- Returns all the time that such a table leaves free, in each place that it has.
CREATE MACRO gaps(intervals) AS TABLE
    FROM (SELECT place,
                 coalesce(max(end_ms) OVER (PARTITION BY place ORDER BY start_ms, end_ms
                                            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS from_ms,
                 start_ms AS until_ms
          FROM (SELECT place, start_ms, end_ms FROM query_table(intervals)
                UNION ALL SELECT DISTINCT place, 1::BIGINT << 60, 1::BIGINT << 60 FROM query_table(intervals)))
    WHERE from_ms < until_ms;

-- The booked time, less the time in which a device was wholly unobserved. Imports count only outside it.
CREATE TABLE watched (
    cluster VARCHAR,
    node VARCHAR,
    gpu_uuid VARCHAR,
    start_ms BIGINT,
    end_ms BIGINT
);

-- ---- Closed months and amendments

-- The closed months. `link` numbers them in the order of closing. A row is never changed.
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
    cost_minor_units HUGEINT,
    -- These say where the row's attributes are. Its workload_id cannot, since an id may be used again, even by another tenant.
    workload_row BIGINT,                -- the workload_id of a row in `workload`
    job_attributes VARCHAR              -- the attributes of imported usage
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

-- For one workload and month the latest reassignment stands, whatever the rules say.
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
    only_of VARCHAR,                    -- where the rules divide the workload, the tenant whose part moves
    tenant VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    billed_in VARCHAR
);

-- ---- Goodput, alerts and control

-- What workloads report came of their time, for each workload, node and quarter of an hour. Nothing here is billed.
CREATE TABLE goodput_quarter (
    cluster VARCHAR NOT NULL,
    node VARCHAR NOT NULL,
    workload_kind VARCHAR NOT NULL,
    workload_id VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    unit VARCHAR,                       -- of steps
    watched_part_ms BIGINT NOT NULL,    -- held time in which it is known whether the workload had a process
    resident_part_ms BIGINT NOT NULL,
    productive_part_ms BIGINT NOT NULL, -- held time that has none of these nine outcomes is of unknown outcome
    startup_part_ms BIGINT NOT NULL,
    checkpoint_part_ms BIGINT NOT NULL,
    redone_part_ms BIGINT NOT NULL,
    stall_part_ms BIGINT NOT NULL,
    fault_part_ms BIGINT NOT NULL,
    contention_part_ms BIGINT NOT NULL,
    idle_part_ms BIGINT NOT NULL,
    late_part_ms BIGINT NOT NULL,
    steps DOUBLE,
    requests DOUBLE,
    tokens DOUBLE,
    judged_requests DOUBLE,             -- those that could be held against a latency target
    good_requests DOUBLE,
    judged_tokens DOUBLE,
    good_tokens DOUBLE
);

CREATE TABLE alert_receiver (
    name VARCHAR NOT NULL,
    owner VARCHAR,
    since_ms BIGINT NOT NULL,           -- when it was first configured
    salt VARCHAR NOT NULL
);

-- The outbox. A receiver is sent its messages in the order of their positions.
CREATE TABLE alert (
    position BIGINT NOT NULL,
    message_id VARCHAR NOT NULL,
    receiver VARCHAR NOT NULL,
    finding_id VARCHAR NOT NULL,        -- as the receiver knows it
    start_ms BIGINT NOT NULL,
    resolved BOOLEAN NOT NULL,
    created_ms BIGINT NOT NULL,
    body VARCHAR NOT NULL,              -- the finding as JSON, as the receiver may see it
    state VARCHAR NOT NULL DEFAULT 'waiting',   -- or delivered, or given_up
    attempts BIGINT NOT NULL DEFAULT 0,
    not_before_ms BIGINT NOT NULL DEFAULT 0,
    settled_ms BIGINT,
    failure VARCHAR                     -- of the last attempt
);

-- Operators' commands to pause the control loop on the whole fleet. At most one has no end.
CREATE TABLE control_pause (
    since_ms BIGINT NOT NULL,
    until_ms BIGINT,
    reason VARCHAR NOT NULL
);

-- ---- Access

-- The tokens. A row is never deleted.
CREATE TABLE token (
    id VARCHAR NOT NULL,
    sha256 VARCHAR NOT NULL,            -- of the secret
    salt VARCHAR NOT NULL,
    role VARCHAR NOT NULL,
    tenant VARCHAR,
    node VARCHAR,
    cluster VARCHAR,
    name VARCHAR,
    created_ms BIGINT NOT NULL,
    expires_ms BIGINT,
    revoked_ms BIGINT
);

-- What administrators have done.
CREATE SEQUENCE next_audit_position;
CREATE TABLE audit (
    position BIGINT NOT NULL DEFAULT nextval('next_audit_position'),
    at_ms BIGINT NOT NULL,
    actor VARCHAR NOT NULL,
    action VARCHAR NOT NULL,
    detail VARCHAR NOT NULL,            -- the command, as JSON
    outcome VARCHAR                     -- null until the action has ended
);

-- ---- Cohorts and ageing

-- A cohort is all the usage that differs only in its node, its device, and the attributes that tell one job from the next.
-- These tables have the shapes of those whose names follow `cohort_`, with such columns empty.
CREATE TABLE cohort_workload AS SELECT * EXCLUDE (workload_key) FROM workload LIMIT 0;
CREATE TABLE cohort_series AS SELECT * EXCLUDE (series_key, cohort_id) FROM series LIMIT 0;
CREATE TABLE cohort_quarter AS FROM usage_quarter LIMIT 0;
CREATE TABLE cohort_day AS FROM usage_day LIMIT 0;

-- This table has one row. Before its UTC midnight, only the rollups are complete.
CREATE TABLE aged AS SELECT 0::BIGINT AS until_ms;
