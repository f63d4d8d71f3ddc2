-- What is there to price? One row for each cell, which is all the usage that no price can tell apart.
--
-- Parameters
--   owned_usage   the answer of owned_usage.sql

SELECT cell.*, to_json(cell) AS cell_key, held, active, larger, energy_mj, memory_kib_ms
FROM (SELECT cell, sum(held) AS held, sum(active) AS active, sum(larger) AS larger,
             sum(energy_mj) AS energy_mj, sum(memory_kib_ms) AS memory_kib_ms
      FROM owned_usage
      GROUP BY cell)
