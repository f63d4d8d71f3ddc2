-- Gives one month's rows of the view `node_months`.
-- A GPU-hour is 18144e9 part-milliseconds: 5,040,000 parts of a device for 3,600,000 ms.
--
-- Parameters
--   node_month        the answer of node_coverage.sql
--   statement_month   one row: the month

SELECT month, cluster, node, COLUMNS('(.*)_part_ms') / 18144e9 AS "\1_gpu_hours", energy_mj / 36e8 AS energy_kwh, simulated
FROM node_month, statement_month
