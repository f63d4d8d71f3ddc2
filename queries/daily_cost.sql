-- What did each tenant's days cost? The days of a month add up to its statement, to the minor unit.
--
-- Parameters: none.
--
-- Days follow the billing time zone. Corrections belong to no day, so they are in a row whose day is empty.

WITH
costs AS (
    SELECT month, day, tenant, currency, simulated, sum(cost) AS cost FROM daily_cost GROUP BY ALL
),
hours AS (
    SELECT month, day, tenant, currency, simulated, sum(gpu_hours)::DECIMAL(24, 6) AS gpu_hours
    FROM daily_usage
    WHERE usage_month = month
    GROUP BY ALL
)

SELECT month, day, tenant, gpu_hours, cost, currency, simulated
FROM costs FULL JOIN hours USING (month, day, tenant, currency, simulated)
ORDER BY month, day NULLS LAST, tenant
