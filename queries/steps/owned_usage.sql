-- Who pays for each row of the month's usage? The other steps read the answer as `owned_usage`.
--
-- Parameters
--   month_usage      the answer of month_usage.sql
--   named_workload   each metered workload with the name that people know it by
--   payer            the tenant of each metered workload, by the month's rules
--   job_payer        the tenant of each imported job
--   reassigned       the workloads that an operator has given to another tenant
--   first_cell       a variable: how many cells the month's earlier days have

WITH
by_rule AS (
    SELECT usage.* EXCLUDE (workload_id, job_kind, job_id, job_name), usage.workload_id AS workload_row,
           coalesce(named.kind, job_kind) AS workload_kind,
           coalesce(named.id, job_id) AS workload_id,
           coalesce(named.name, job_name) AS workload,
           coalesce(payer.tenant, job_payer.tenant) AS tenant
    FROM month_usage AS usage
    LEFT JOIN named_workload AS named ON named.workload_id = usage.workload_id
    LEFT JOIN payer ON payer.rules_from_ms = usage.rules_from_ms AND payer.workload_id = usage.workload_id
    LEFT JOIN job_payer
      ON job_payer.rules_from_ms = usage.rules_from_ms AND job_payer.cluster = usage.cluster
     AND job_payer.imported_tenant = usage.imported_tenant AND job_payer.attributes = usage.job_attributes
),
-- A reassignment is for all of a workload, or for the part that the rules give one tenant. The later one stands.
by_reassignment AS (
    SELECT by_rule.* EXCLUDE (imported_tenant, tenant), coalesce(by_rule.tenant, '') AS rule_tenant,
           CASE WHEN part.position > coalesce(whole.position, 0) THEN part.tenant
                ELSE coalesce(whole.tenant, by_rule.tenant) END AS tenant
    FROM by_rule
    LEFT JOIN (FROM reassigned WHERE only_of IS NULL) AS whole USING (cluster, workload_kind, workload_id)
    LEFT JOIN reassigned AS part
      ON part.cluster = by_rule.cluster AND part.workload_kind = by_rule.workload_kind
     AND part.workload_id = by_rule.workload_id AND part.only_of = coalesce(by_rule.tenant, '')
)

SELECT * REPLACE (CASE WHEN workload_kind IS NULL THEN state WHEN tenant IS NULL THEN 'unattributed' ELSE 'held' END AS state),
       held_basis = 'imported' AND workload_kind IS NOT DISTINCT FROM 'slurm_job' AS slurm_type,
       -- A cell is all the usage that no price can tell apart.
       dense_rank() OVER (ORDER BY period_start_ms, tenant, workload_kind IS NULL,
                                   CASE WHEN workload_kind IS NULL THEN by_reassignment.state END,
                                   cluster, model, profile, slice_parts, sharing, slurm_type,
                                   held_basis, active_basis, energy_basis, memory_basis)
           - 1 + getvariable('first_cell') AS cell
FROM by_reassignment
