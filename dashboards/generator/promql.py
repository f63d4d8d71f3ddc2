"""Builds the PromQL expressions that several dashboards share. `where` is always a list of label matchers."""

NODE = 'instance=~"$instance"'
HELD = "tenant_held_gpu_seconds"
ACTIVE = "tenant_active_gpu_seconds"
UNHELD = "unheld_gpu_seconds"
REPORTED = "tenant_reported_gpu_seconds"


def series(name: str, *where: str) -> str:
    return f"gpuledger_{name}{{{', '.join(where)}}}" if where else f"gpuledger_{name}"


def rate(counter: str, *where: str) -> str:
    return f"rate({series(f'{counter}_total', *where)}[$__rate_interval])"


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def once(expression: str, by: str) -> str:
    """Counts a gauge once per `by`, even if two targets show it, as they do just after a pod has moved."""
    return f"max by ({by}) ({expression})"


def ratio(part: str, whole: str) -> str:
    """Divides, so that the result is absent and not NaN where the whole is zero."""
    return f"{part} / ({whole} > 0)"


def held_where_known(counter: str, *where: str, held: str = HELD) -> str:
    """Selects the held time for which `counter` is known, so that unmeasured time does not count as inactive."""
    watched = rate(held, *where, 'basis!="bridged"')
    return f"{watched} and ignoring (basis) {rate(counter, *where)}"


def share_of_held(counter: str, *where: str, by: str = "", held: str = HELD) -> str:
    return ratio(total(rate(counter, *where), by), total(held_where_known(counter, *where, held=held), by))


def productive_share(*where: str, by: str = "") -> str:
    """Gives the productive share of the time that workloads report on. It is absent where they do not report."""
    reported = rate(REPORTED, *where)
    productive = rate(REPORTED, *where, 'outcome="productive"')
    return ratio(total(f"{productive} or 0 * {reported}", by), total(reported, by))


def fleet_findings(by: str) -> str:
    return once(total(series("fleet_findings", 'accepted="false"'), f"job, instance, {by}"), by)


def mps_clients(metric: str, *where: str) -> str:
    """Adds each MPS client's workload to the metric, so that all of a table's columns have the same labels."""
    client = "instance, gpu_uuid, slice, tenant, pid"
    workloads = once(series("mps_client_info", *where), f"{client}, workload")
    return f"{once(series(metric, *where), client)} * on ({client}) group_right () {workloads}"
