-- Where the attributes of a row of detail are. An id can be used again, by another tenant too, so it does not say.
ALTER TABLE closed_detail ADD COLUMN workload_row BIGINT;       -- the workload_id of a row in `workload`
ALTER TABLE closed_detail ADD COLUMN job_attributes VARCHAR;    -- of imported usage
