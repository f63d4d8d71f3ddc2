-- What workloads report came of their time, and the alerts that receivers are sent.

-- One row for each workload, node and quarter of an hour. Nothing here is billed.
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
