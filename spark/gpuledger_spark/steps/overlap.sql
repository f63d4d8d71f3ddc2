-- Do two aggregators have the same GPU at the same time, or the same imported job? If so, this gives one example.
--
-- Parameters
--   booked, imported_usage   the tables of all the ledgers, in the months that are billed, with the aggregator's name

SELECT one.aggregator, other.aggregator, 'the GPU ' || one.gpu_uuid AS what, greatest(one.start_ms, other.start_ms) AS at_ms
FROM booked AS one JOIN booked AS other
  ON one.gpu_uuid = other.gpu_uuid AND one.aggregator < other.aggregator
 AND one.start_ms < other.end_ms AND other.start_ms < one.end_ms
UNION ALL
SELECT min(aggregator), max(aggregator), 'an imported job of ' || tenant, start_ms
FROM imported_usage
GROUP BY cluster, id, tenant, workload, node, gpu_uuid, model, start_ms, end_ms, parts
HAVING min(aggregator) < max(aggregator)
ORDER BY what DESC
LIMIT 1
