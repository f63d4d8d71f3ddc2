-- Nodes, their findings, and what operators have decided about both.

-- Where each device was last metered.
CREATE TABLE device AS
    SELECT gpu_uuid, arg_max(cluster, end_ms) AS cluster, arg_max(node, end_ms) AS node, max(end_ms) AS last_record_ms,
           NULL::VARCHAR AS pci_address
    FROM usage JOIN series USING (series_id)
    GROUP BY gpu_uuid;

CREATE TABLE node (
    cluster VARCHAR NOT NULL,
    node VARCHAR NOT NULL,
    simulated BOOLEAN NOT NULL,
    heard_ms BIGINT NOT NULL,           -- when its last batch arrived, by the aggregator's clock
    last_record_ms BIGINT NOT NULL,
    report_ms BIGINT,                   -- null, like the report, for an exporter that sends none
    report VARCHAR                      -- its latest, as JSON, without the findings
);
INSERT INTO node BY NAME
    SELECT cluster, node, bool_or(simulated) AS simulated, max(end_ms) AS heard_ms, max(end_ms) AS last_record_ms
    FROM usage JOIN series USING (series_id)
    GROUP BY ALL;

-- One row for each episode.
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

-- An episode has the latest that was made before it ended. One that is withdrawn expires at that moment.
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
