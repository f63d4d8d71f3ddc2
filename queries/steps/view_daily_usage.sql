-- Gives one month's rows of the view `daily_usage`.
-- A GPU-hour is 18144e9 part-milliseconds: 5,040,000 parts of a device for 3,600,000 ms.
--
-- Parameters
--   detail            what the month's lines and corrections are made of
--   statement_month   one row: its currency and that currency's minor unit

SELECT detail.month, usage_month, day, line, tenant, nullif(cluster, '') AS cluster, nullif(node, '') AS node,
       nullif(gpu_uuid, '') AS gpu_uuid, workload_kind, workload_id, workload, model, profile, sharing,
       held_part_ms / 18144e9 AS gpu_hours, basis,
       active_part_ms / 18144e9 AS active_gpu_hours, active_basis,
       sm_active_part_ms / 18144e9 AS sm_active_gpu_hours,
       tensor_active_part_ms / 18144e9 AS tensor_active_gpu_hours,
       energy_mj / 36e8 AS energy_kwh, energy_basis,
       memory_kib_ms / (1048576 * 36e5) AS memory_gib_hours,
       memory_peak_bytes,
       cost_minor_units::DECIMAL(28, 0) * minor_unit AS cost, currency, simulated
FROM detail, statement_month
WHERE kind = 'usage' AND workload IS NOT NULL
