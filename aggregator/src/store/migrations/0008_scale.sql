-- Rollups whose size does not grow with the number of jobs, and the ageing of records.

-- A cohort is all the usage that differs only in its node, its device, and what names one job apart from the next.
-- These tables have the shapes of those whose names follow `cohort_`, with such columns empty.
CREATE TABLE cohort_workload AS SELECT * EXCLUDE (workload_key) FROM workload LIMIT 0;
CREATE TABLE cohort_series AS SELECT * EXCLUDE (series_key) FROM series LIMIT 0;
CREATE TABLE cohort_quarter AS FROM usage_quarter LIMIT 0;
CREATE TABLE cohort_day AS FROM usage_day LIMIT 0;
-- Its series_id in cohort_series. The program fills it in when it opens the ledger.
ALTER TABLE series ADD COLUMN cohort_id BIGINT;

ALTER TABLE device ADD COLUMN model VARCHAR;
ALTER TABLE device ADD COLUMN simulated BOOLEAN;
UPDATE device SET model = own.model, simulated = own.simulated
FROM (SELECT gpu_uuid, arg_max(model, series_id) AS model, bool_or(simulated) AS simulated FROM series GROUP BY ALL) AS own
WHERE own.gpu_uuid = device.gpu_uuid;

-- One row. Before this UTC midnight, only the rollups are complete.
CREATE TABLE aged AS SELECT 0::BIGINT AS until_ms;

-- A hash of the report, which is written again only when that changes. So its time is report_ms, and not in its text.
ALTER TABLE node ADD COLUMN report_key HUGEINT;
