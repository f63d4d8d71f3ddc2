-- What does each tenant owe for the month? One line for each tenant, model, profile, sharing mode and rate.
--
-- Parameters
--   month_usage   the answer of month_usage.sql
--   payer         the tenant of each workload, and of each name in imported files, in each period, by today's rules
--   rate          the [[rate]] entries in order, with the price in billionths of the currency's unit
--   currency      one row: how many billionths make the minor unit
--
-- All arithmetic is on 128-bit integers. A line is rounded once, half away from zero.
-- A line that no rate matches has no cost: it is unpriced, not free.

WITH
tenant_usage AS (
    SELECT payer.tenant, usage.*
    FROM month_usage AS usage
    JOIN payer
      ON payer.period_start_ms = usage.period_start_ms
     AND (payer.workload_id, payer.cluster, payer.imported_tenant)
         IS NOT DISTINCT FROM (usage.workload_id, usage.cluster, usage.imported_tenant)
    WHERE usage.held_part_ms > 0
),
-- The first entry that matches and is in force wins. A rate that names a profile is for MIG slices only.
rate_in_force AS (
    SELECT kind.*, min(rate.position) AS position
    FROM (SELECT DISTINCT period_start_ms, cluster, model, profile, sharing FROM tenant_usage) AS kind
    LEFT JOIN rate
      ON  (rate.model IS NULL OR kind.model GLOB rate.model)
      AND (rate.profile IS NULL OR (kind.profile <> '' AND kind.profile GLOB rate.profile))
      AND (rate.sharing IS NULL OR kind.sharing = rate.sharing)
      AND (rate.cluster IS NULL OR kind.cluster GLOB rate.cluster)
      AND (rate.from_ms IS NULL OR kind.period_start_ms >= rate.from_ms)
      AND (rate.until_ms IS NULL OR kind.period_start_ms < rate.until_ms)
    GROUP BY ALL
),
line AS (
    SELECT usage.tenant, usage.model, usage.profile, usage.sharing, rate.position, rate.price_billionths,
           sum(held_part_ms) AS held_part_ms,
           -- Priced by the instance, a whole MIG slice counts as one, whatever it weighs.
           sum(CASE rate.unit WHEN 'instance_hour' THEN held_part_ms * 5040000 // slice_parts
                              ELSE held_part_ms END) AS quantity_part_ms,
           sum(held_part_ms) FILTER (held_basis = 'measured') AS measured_part_ms,
           sum(held_part_ms) FILTER (held_basis = 'sampled') AS sampled_part_ms,
           sum(held_part_ms) FILTER (held_basis = 'estimated') AS estimated_part_ms,
           sum(held_part_ms) FILTER (held_basis = 'bridged') AS bridged_part_ms,
           sum(held_part_ms) FILTER (held_basis = 'imported') AS imported_part_ms,
           sum(active_part_ms) AS active_part_ms,
           string_agg(DISTINCT active_basis, ' ' ORDER BY active_basis) AS active_bases,
           coalesce(sum(held_part_ms) FILTER (active_part_ms IS NULL), 0) AS activity_unknown_part_ms,
           sum(energy_mj) AS energy_mj,
           string_agg(DISTINCT energy_basis, ' ' ORDER BY energy_basis) AS energy_bases
    FROM tenant_usage AS usage
    JOIN rate_in_force AS found
      ON (found.period_start_ms, found.cluster, found.model, found.profile, found.sharing)
         IS NOT DISTINCT FROM (usage.period_start_ms, usage.cluster, usage.model, usage.profile, usage.sharing)
    LEFT JOIN rate USING (position)
    GROUP BY ALL
),
scale AS (
    SELECT 5040000::HUGEINT * 3600000 * billionths_per_minor_unit AS divisor FROM currency
)

SELECT line.*, (quantity_part_ms * price_billionths + divisor // 2) // divisor AS cost_minor_units
FROM line, scale
ORDER BY tenant, model, profile, sharing, position
