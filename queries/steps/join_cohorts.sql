-- Gives a cohort to series that have none, and makes the cohorts that do not exist yet. It takes a bounded number of
-- series, so that it needs little memory, and is run until none is left.
--
-- Parameters
--   per_job_attributes   one row: a JSON object with a null for each attribute that a cohort's workloads need not share

CREATE OR REPLACE TEMP TABLE unassigned AS
    SELECT series.* EXCLUDE (workload_id), kind, node_tenant, node_tenant_source,
           json_merge_patch(attributes, (FROM per_job_attributes))::VARCHAR AS attributes
    FROM (FROM series WHERE cohort_id IS NULL LIMIT 200000) AS series LEFT JOIN workload USING (workload_id);

INSERT INTO cohort_workload BY NAME
    SELECT *, '' AS id, (SELECT count(*) FROM cohort_workload) + row_number() OVER (ORDER BY cluster, attributes) AS workload_id
    FROM (SELECT cluster, kind, attributes, node_tenant, node_tenant_source FROM unassigned WHERE kind IS NOT NULL
          EXCEPT SELECT cluster, kind, attributes, node_tenant, node_tenant_source FROM cohort_workload);

CREATE OR REPLACE TEMP TABLE generalised AS
    SELECT series_id, workload_id, unassigned.cluster, '' AS node, simulated, '' AS gpu_uuid, model, '' AS slice, profile,
           slice_parts, state, sharing, held_basis, active_basis, sm_active_basis, tensor_active_basis, dram_active_basis,
           energy_basis, memory_basis
    FROM unassigned LEFT JOIN cohort_workload AS cohort
      ON cohort.cluster = unassigned.cluster AND cohort.kind = unassigned.kind AND cohort.attributes = unassigned.attributes
     AND cohort.node_tenant IS NOT DISTINCT FROM unassigned.node_tenant
     AND cohort.node_tenant_source IS NOT DISTINCT FROM unassigned.node_tenant_source;

INSERT INTO cohort_series BY NAME
    SELECT *, (SELECT count(*) FROM cohort_series) + row_number() OVER (ORDER BY workload_id) AS series_id
    FROM (SELECT * EXCLUDE (series_id) FROM generalised EXCEPT SELECT * EXCLUDE (series_id) FROM cohort_series);

-- The columns are compared as one row value, because that treats two nulls as equal.
UPDATE series SET cohort_id = found.cohort_id
FROM (SELECT member.series_id, cohort.series_id AS cohort_id
      FROM (SELECT series_id, row(*COLUMNS(* EXCLUDE (series_id))) AS sort FROM generalised) AS member
      JOIN (SELECT series_id, row(*COLUMNS(* EXCLUDE (series_id))) AS sort FROM cohort_series) AS cohort
        ON member.sort IS NOT DISTINCT FROM cohort.sort) AS found
WHERE series.cohort_id IS NULL AND series.series_id = found.series_id;
