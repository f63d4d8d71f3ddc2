-- Fills an empty ledger with a simulated September 2025 whose records have been aged out.
--
-- Parameters
--   gpus   how many, in nodes of 8. Every second one is time-sliced between two jobs

-- A slot has one job after another. Of the GPU time, 3% is in jobs of an hour, 12% of 4 hours, 25% of 12 hours,
-- 35% of two days and 25% of a week.
CREATE TEMP TABLE slot AS
    SELECT gpu * 2 + half AS slot, gpu, gpu % 2 + 1 AS sharers, (hash(slot) % 100)::BIGINT AS draw,
           CASE WHEN draw < 3 THEN 4 WHEN draw < 15 THEN 16 WHEN draw < 40 THEN 48 WHEN draw < 75 THEN 192 ELSE 672 END AS quarters,
           (hash(slot, 1) % quarters)::BIGINT AS phase
    FROM range(getvariable('gpus')) AS gpus(gpu), range(2) AS halves(half)
    WHERE half <= gpu % 2;

CREATE TEMP MACRO job_of(slot, turn) AS slot * 1000 + turn;
CREATE TEMP MACRO uuid_of(gpu) AS printf('GPU-%036d', gpu);
CREATE TEMP MACRO node_of(gpu) AS printf('node-%05d', gpu // 8);
CREATE TEMP MACRO model_of(gpu) AS ['NVIDIA H100 80GB HBM3', 'NVIDIA H200', 'NVIDIA A100-SXM4-80GB', 'NVIDIA L40S'][gpu // 8 % 4 + 1];

CREATE TEMP VIEW job AS
    SELECT gpu, sharers, job_of(slot, unnest(range((2879 + phase) // quarters + 1))) AS id FROM slot;

INSERT INTO workload
    SELECT -id - 1, id, 'default', 'pod', md5(id::VARCHAR) || '/main',
           json_object('container', 'main', 'namespace', printf('team-%03d-%d', hash(id) % 500, hash(id) // 500 % 2),
                       'pod', 'train-' || id, 'pod_uid', md5(id::VARCHAR)), NULL, NULL
    FROM job;

INSERT INTO series BY NAME
    SELECT -id - 1 AS series_id, -id - 1 AS workload_id, id AS series_key, 'default' AS cluster, node_of(gpu) AS node,
           true AS simulated, uuid_of(gpu) AS gpu_uuid, model_of(gpu) AS model, '' AS slice, '' AS profile,
           5040000 AS slice_parts, 'held' AS state, ['exclusive', 'time_slice'][sharers] AS sharing,
           ['measured', 'sampled'][sharers] AS held_basis, held_basis AS active_basis, held_basis AS energy_basis
    FROM job;

CREATE TEMP MACRO rows_of(first, step) AS TABLE
    SELECT -job_of(slot, (quarter + phase) // quarters) - 1 AS series_id, 1756684800000 + quarter * 900000 AS start_ms,
           4536000000000 // sharers AS held_part_ms, (hash(slot, quarter) % held_part_ms)::BIGINT AS active_part_ms,
           360000000 // sharers AS energy_mj
    FROM range(first, first + step) AS own(quarter), slot;

-- EACH DAY
CREATE OR REPLACE TEMP TABLE today AS FROM usage_quarter LIMIT 0;
INSERT INTO today BY NAME FROM rows_of(getvariable('day') * 96, 96) ORDER BY start_ms;
INSERT INTO usage_quarter FROM today;
INSERT INTO usage_day FROM summed('today', 86400000);
-- AT THE END

INSERT INTO booked
    SELECT uuid_of(range), 1756684800000, 1759276800000, 360000000::BIGINT * 2880 FROM range(getvariable('gpus'));
INSERT INTO device
    SELECT uuid_of(range), 'default', node_of(range), 1759276800000, NULL, model_of(range), true FROM range(getvariable('gpus'));
INSERT INTO node SELECT DISTINCT cluster, node, true, last_record_ms, last_record_ms, NULL, NULL, NULL FROM device;
UPDATE aged SET until_ms = 1759276800000;
