-- What is there to price? There is one row for each cell, in the order of their numbers. A cell is all the usage of one
-- period that no price can tell apart.
--
-- Parameters
--   owned_usage   the answer of owned_usage.sql

SELECT cell, period_start_ms, state, tenant, cluster, model, profile, slice_parts, sharing, slurm_type,
       held_basis, active_basis, energy_basis,
       sum(held_part_ms) AS held_part_ms,
       sum(active_part_ms) AS active_part_ms,
       sum(larger_part_ms) AS larger_part_ms,
       sum(energy_mj) AS energy_mj,
       sum(memory_kib_ms) AS memory_kib_ms
FROM owned_usage
GROUP BY ALL
ORDER BY cell
