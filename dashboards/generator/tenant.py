"""One tenant: what it holds, and what it gets done."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, choice
from panels import SHARE, Column, figure, graph, table
from promql import ACTIVE, HELD, REPORTED, once, productive_share, rate, series, share_of_held, total

OWN = 'tenant="$tenant"'
# A raw string, since Grafana escapes the name with single backslashes.
AMONG_TENANTS = "tenants=~`(.*,)?${tenant:regex}(,.*)?`"
WORKLOAD = {"workload_kind": "Kind", "workload_namespace": "Namespace", "workload_name": "Name"}


def build() -> Dashboard:
    held, memory = rate(HELD, OWN), series("tenant_memory_bytes", OWN)
    reported = "Only a workload that reports its progress has this."
    figures = [
        figure("GPUs held", "A part of a GPU counts as that part.", total(held)),
        figure("Active, of held", "Time that cannot be measured is left out.", share_of_held(ACTIVE, OWN), SHARE),
        figure("Productive, of reported", reported, productive_share(OWN), SHARE),
        figure("Power", "Its part of the boards' power.", total(rate("tenant_energy_joules", OWN)), "watt"),
        figure(
            "Spend this month",
            "From the ledger, by the aggregator's rules.",
            once(series("tenant_month_spend", OWN), "currency"),
            legend="{{currency}}",
        ),
    ]
    holdings = [
        graph("Held", "In GPUs.", {"{{sharing}} {{profile}}": total(held, "sharing, profile")}, stacked=True),
        graph("How that is known", "In GPUs, by basis.", {"{{basis}}": total(held, "basis")}, stacked=True),
        graph("Memory", "What its processes hold.", {"{{sharing}}": total(memory, "sharing")}, "bytes", stacked=True),
    ]
    ladder = {
        "held": total(held),
        "resident": total(rate("tenant_resident_gpu_seconds", OWN)),
        "active": total(rate(ACTIVE, OWN)),
        "SM-active": total(rate("tenant_sm_active_gpu_seconds", OWN)),
        "tensor-active": total(rate("tenant_tensor_active_gpu_seconds", OWN)),
        "productive": total(rate(REPORTED, OWN, 'outcome="productive"')),
    }
    outcomes = {"{{outcome}}": total(rate(REPORTED, OWN), "outcome")}
    work = {"{{counted}}": total(rate("tenant_reported_work", OWN), "counted")}
    # Both are by workload, so that the cost of the tenant's training is not laid on its tokens.
    tokens = rate("workload_reported_work", OWN, 'counted="tokens"')
    cost = total(f"{rate('workload_reported_cost', OWN)} and ignoring (currency, counted) {tokens}", "currency")
    token_cost = {"{{currency}}": f"1e6 * {cost} / on () group_left () ({total(tokens)} > 0)"}
    by = ", ".join(WORKLOAD)
    workload_held = "workload_held_gpu_seconds"
    workloads = [
        Column("GPUs held", f"{total(rate(workload_held, OWN), by)} > 0"),
        Column("Active, of held", share_of_held("workload_active_gpu_seconds", OWN, by=by, held=workload_held), SHARE),
        Column("Memory", total(series("workload_memory_bytes", OWN), by), "bytes"),
    ]
    places = {"severity": "Severity", "kind": "Kind", "tenants": "Tenants", "instance": "Node", "gpu_uuid": "GPU"}
    findings = [Column("Findings", total(series("findings", AMONG_TENANTS), ", ".join(places)))]
    sections = {
        "What it holds": [holdings],
        "Goodput": [
            [
                graph("From held to productive", "In GPUs. Each rung has only the time for which it is known.", ladder),
                graph("What came of reported time", f"In GPUs. {reported}", outcomes, stacked=True),
            ],
            [
                graph("Work a second", reported, work),
                graph("Cost of a million tokens", "Estimated by the nodes' own rates. It is no bill.", token_cost),
            ],
        ],
        "Workloads and findings": [
            [table("Workloads", "Empty with `meter.workload_series = false`.", WORKLOAD, workloads)],
            [table("Findings", "Those that stand on the nodes, and name this tenant.", places, findings)],
        ],
    }
    tenant = choice("tenant", "Tenant", series(f"{HELD}_total"))
    return board("tenant", "Tenant", "One tenant's holdings, goodput and workloads.", [tenant], figures, sections)
