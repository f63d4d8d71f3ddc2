-- Gives one month's rows of the view `daily_cost`.
--
-- Parameters
--   detail            what the month's lines and corrections are made of
--   statement_month   one row: its currency and that currency's minor unit

SELECT detail.month, usage_month, day, line, tenant, kind, model, profile, sharing,
       nullif(cluster, '') AS cluster, workload_kind, workload_id, workload,
       sum(cost_minor_units)::DECIMAL(28, 0) * any_value(minor_unit) AS cost, currency, simulated
FROM detail, statement_month
WHERE cost_minor_units IS NOT NULL
GROUP BY ALL
