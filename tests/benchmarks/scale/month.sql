-- Fills an empty ledger with a simulated September 2025 whose detailed records have been dropped.
--
-- Parameters
--   gpus       how many, in nodes of 8. Every second one is time-sliced between two jobs
--   quarters   whether to write the rollup by quarter-hour, which a month in UTC does not read

-- A slot has one job after another. Of the GPU time, 3% is in jobs of an hour, 12% of 4 hours, 25% of 12 hours,
-- 35% of two days and 25% of a week.
CREATE TEMP TABLE slot AS
    SELECT gpu * 2 + half AS slot, gpu, gpu % 2 + 1 AS sharers, (hash(slot) % 100)::BIGINT AS draw,
           CASE WHEN draw < 3 THEN 4 WHEN draw < 15 THEN 16 WHEN draw < 40 THEN 48 WHEN draw < 75 THEN 192 ELSE 672 END AS quarters,
           (hash(slot, 1) % quarters)::BIGINT AS phase
    FROM range(getvariable('gpus')) AS gpus(gpu), range(2) AS halves(half)
    WHERE half <= gpu % 2;

CREATE TEMP MACRO uuid_of(gpu) AS printf('GPU-%036d', gpu);
CREATE TEMP MACRO node_of(gpu) AS printf('node-%05d', gpu // 8);
CREATE TEMP MACRO model_of(gpu) AS ['NVIDIA H100 80GB HBM3', 'NVIDIA H200', 'NVIDIA A100-SXM4-80GB', 'NVIDIA L40S'][gpu // 8 % 4 + 1];

-- Ids rise with time, as a real ledger's do, and are below those that the program gives.
CREATE TEMP TABLE job AS
    SELECT first * 1000000 + slot - 10000000000 AS id, gpu, sharers, first, least(2880, begun + quarters) AS until,
           4536000000000 // sharers AS held
    FROM (SELECT *, greatest(0, begun) AS first FROM (SELECT *, unnest(range(-phase, 2880, quarters)) AS begun FROM slot))
    ORDER BY id;

INSERT INTO workload
    SELECT id, id, 'default', 'pod', md5(id::VARCHAR) || '/main',
           json_object('container', 'main', 'namespace', printf('team-%03d-%d', hash(id) % 500, hash(id) // 500 % 2),
                       'pod', 'train' || id, 'pod_uid', md5(id::VARCHAR)), NULL, NULL
    FROM job;

INSERT INTO series BY NAME
    SELECT id AS series_id, id AS workload_id, id AS series_key, 'default' AS cluster, node_of(gpu) AS node,
           true AS simulated, uuid_of(gpu) AS gpu_uuid, model_of(gpu) AS model, '' AS slice, '' AS profile,
           5040000 AS slice_parts, 'held' AS state, ['exclusive', 'time_slice'][sharers] AS sharing,
           ['measured', 'sampled'][sharers] AS held_basis, held_basis AS active_basis, held_basis AS energy_basis
    FROM job;

-- EACH DAY
CREATE OR REPLACE TEMP TABLE today AS
    SELECT id, held, sharers, (hash(id, getvariable('day')) % held)::BIGINT AS active,
           greatest(first, getvariable('day') * 96) AS first, least(until, getvariable('day') * 96 + 96) AS until
    FROM job WHERE job.first < getvariable('day') * 96 + 96 AND job.until > getvariable('day') * 96;
INSERT INTO usage_day (series_id, start_ms, held_part_ms, active_part_ms, energy_mj)
    SELECT id, 1756684800000 + first // 96 * 86400000::BIGINT,
           held * (until - first), active * (until - first), 360000000 // sharers * (until - first)
    FROM today;
INSERT INTO usage_quarter (series_id, start_ms, held_part_ms, active_part_ms, energy_mj)
    SELECT id, 1756684800000 + unnest(range(first, until)) * 900000 AS start_ms, held, active, 360000000 // sharers
    FROM today WHERE getvariable('quarters')
    ORDER BY start_ms;
-- AT THE END

INSERT INTO booked
    SELECT uuid_of(range), 1756684800000, 1759276800000, 360000000::BIGINT * 2880 FROM range(getvariable('gpus'));
INSERT INTO device
    SELECT uuid_of(range), 'default', node_of(range), 1759276800000, NULL, model_of(range), true FROM range(getvariable('gpus'));
INSERT INTO node SELECT DISTINCT cluster, node, true, last_record_ms, last_record_ms, NULL, NULL, NULL FROM device;
UPDATE aged SET until_ms = 1759276800000;
