-- Puts series that have no cohort into one, as many as fit in little memory, and makes the cohorts that are lacking.
--
-- Parameters
--   particular   one row: a JSON object with a null for each attribute that a cohort's workloads need not share

CREATE OR REPLACE TEMP TABLE newcomer AS
    SELECT series.* EXCLUDE (workload_id), kind, node_tenant, node_tenant_source,
           json_merge_patch(attributes, (FROM particular))::VARCHAR AS attributes
    FROM (FROM series WHERE cohort_id IS NULL LIMIT 200000) AS series LEFT JOIN workload USING (workload_id);

INSERT INTO cohort_workload BY NAME
    SELECT *, '' AS id, (SELECT count(*) FROM cohort_workload) + row_number() OVER (ORDER BY cluster, attributes) AS workload_id
    FROM (SELECT cluster, kind, attributes, node_tenant, node_tenant_source FROM newcomer WHERE kind IS NOT NULL
          EXCEPT SELECT cluster, kind, attributes, node_tenant, node_tenant_source FROM cohort_workload);

CREATE OR REPLACE TEMP TABLE alike AS
    SELECT series_id, workload_id, newcomer.cluster, '' AS node, simulated, '' AS gpu_uuid, model, '' AS slice, profile,
           slice_parts, state, sharing, held_basis, active_basis, sm_active_basis, tensor_active_basis, dram_active_basis,
           energy_basis, memory_basis
    FROM newcomer LEFT JOIN cohort_workload AS own
      ON own.cluster = newcomer.cluster AND own.kind = newcomer.kind AND own.attributes = newcomer.attributes
     AND own.node_tenant IS NOT DISTINCT FROM newcomer.node_tenant
     AND own.node_tenant_source IS NOT DISTINCT FROM newcomer.node_tenant_source;

INSERT INTO cohort_series BY NAME
    SELECT *, (SELECT count(*) FROM cohort_series) + row_number() OVER (ORDER BY workload_id) AS series_id
    FROM (SELECT * EXCLUDE (series_id) FROM alike EXCEPT SELECT * EXCLUDE (series_id) FROM cohort_series);

-- Rows that are compared whole take two nulls as equal.
UPDATE series SET cohort_id = found.cohort_id
FROM (SELECT member.series_id, cohort.series_id AS cohort_id
      FROM (SELECT series_id, row(*COLUMNS(* EXCLUDE (series_id))) AS sort FROM alike) AS member
      JOIN (SELECT series_id, row(*COLUMNS(* EXCLUDE (series_id))) AS sort FROM cohort_series) AS cohort
        ON member.sort IS NOT DISTINCT FROM cohort.sort) AS found
WHERE series.cohort_id IS NULL AND series.series_id = found.series_id;
