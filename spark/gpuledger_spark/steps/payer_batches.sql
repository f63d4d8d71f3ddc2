-- Which workloads go into each request for payers? This gives one row for each request, with the workloads as a JSON
-- array and their numbers in the same order. The driver reads a few large rows much faster than many small ones.
--
-- Parameters
--   numbered_facts   each distinct payer_facts of month_usage.sql, with a number of its own
--   batch_size       one row: the largest number of workloads in a request

SELECT batch.facts_id AS facts_ids, '[' || array_join(batch.payer_facts, ',') || ']' AS workloads
FROM (SELECT /*+ BROADCAST(batch_size) */ collect_list(struct(facts_id, payer_facts)) AS batch
      FROM numbered_facts CROSS JOIN batch_size
      GROUP BY facts_id DIV size)
