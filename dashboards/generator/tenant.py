"""Builds the dashboard of what one tenant holds, and how much work it gets done."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, choice
from panels import SHARE, Column, figure, graph, table
from promql import ACTIVE, HELD, REPORTED, once, productive_share, rate, series, share_of_held, total

THIS_TENANT = 'tenant="$tenant"'
# This is a raw PromQL string, since Grafana escapes the name with single backslashes.
AMONG_TENANTS = "tenants=~`(.*,)?${tenant:regex}(,.*)?`"
WORKLOAD = {"workload_kind": "Kind", "workload_namespace": "Namespace", "workload_name": "Name"}


def build() -> Dashboard:
    held = rate(HELD, THIS_TENANT)
    memory = series("tenant_memory_bytes", THIS_TENANT)
    reported = "Only workloads that report their progress are counted."
    figures = [
        figure("GPUs held", "A shared GPU counts by the share that is held.", total(held)),
        figure(
            "Active share",
            "This is the share of the held time in which kernels ran. Time that cannot be measured is left out.",
            share_of_held(ACTIVE, THIS_TENANT),
            SHARE,
        ),
        figure(
            "Productive share",
            f"This is the share of the reported time that was productive. {reported}",
            productive_share(THIS_TENANT),
            SHARE,
        ),
        figure(
            "Power",
            "This is the tenant's part of the boards' power.",
            total(rate("tenant_energy_joules", THIS_TENANT)),
            "watt",
        ),
        figure(
            "Spend this month",
            "The amount comes from the ledger, under the aggregator's tenant rules and prices.",
            once(series("tenant_month_spend", THIS_TENANT), "currency"),
            legend="{{currency}}",
        ),
    ]
    holdings = [
        graph("Held", "The unit is GPUs.", {"{{sharing}} {{profile}}": total(held, "sharing, profile")}, stacked=True),
        graph(
            "Held by basis",
            "The unit is GPUs. The basis says how the held time is known.",
            {"{{basis}}": total(held, "basis")},
            stacked=True,
        ),
        graph(
            "Memory",
            "This is the GPU memory that the tenant's processes use.",
            {"{{sharing}}": total(memory, "sharing")},
            "bytes",
            stacked=True,
        ),
    ]
    levels = {
        "held": total(held),
        "resident": total(rate("tenant_resident_gpu_seconds", THIS_TENANT)),
        "active": total(rate(ACTIVE, THIS_TENANT)),
        "SM-active": total(rate("tenant_sm_active_gpu_seconds", THIS_TENANT)),
        "tensor-active": total(rate("tenant_tensor_active_gpu_seconds", THIS_TENANT)),
        "productive": total(rate(REPORTED, THIS_TENANT, 'outcome="productive"')),
    }
    outcomes = {"{{outcome}}": total(rate(REPORTED, THIS_TENANT), "outcome")}
    work = {"{{counted}}": total(rate("tenant_reported_work", THIS_TENANT), "counted")}
    shimmed = "Only workloads that have the shim are counted, as it reports them."
    launches = {"launches": total(rate("tenant_kernel_launches", THIS_TENANT))}
    launch_states = {"{{state}}": total(rate("tenant_reported_launch_state_gpu_seconds", THIS_TENANT), "state")}
    # Both series are by workload, so that the cost of the tenant's training is not charged to its tokens.
    tokens = rate("workload_reported_work", THIS_TENANT, 'counted="tokens"')
    cost = total(f"{rate('workload_reported_cost', THIS_TENANT)} and ignoring (currency, counted) {tokens}", "currency")
    token_cost = {"{{currency}}": f"1e6 * {cost} / on () group_left () ({total(tokens)} > 0)"}
    by = ", ".join(WORKLOAD)
    workload_held = "workload_held_gpu_seconds"
    workloads = [
        Column("GPUs held", f"{total(rate(workload_held, THIS_TENANT), by)} > 0"),
        Column(
            "Active share", share_of_held("workload_active_gpu_seconds", THIS_TENANT, by=by, held=workload_held), SHARE
        ),
        Column("Memory", total(series("workload_memory_bytes", THIS_TENANT), by), "bytes"),
    ]
    finding_labels = {
        "severity": "Severity",
        "kind": "Kind",
        "tenants": "Tenants",
        "instance": "Node",
        "gpu_uuid": "GPU",
    }
    findings = [Column("Findings", total(series("findings", AMONG_TENANTS), ", ".join(finding_labels)))]
    sections = {
        "What it holds": [holdings],
        "Goodput": [
            [
                graph(
                    "From held to productive",
                    "The unit is GPUs. Each level has only the time for which it is known.",
                    levels,
                ),
                graph("Reported time by outcome", f"The unit is GPUs. {reported}", outcomes, stacked=True),
            ],
            [
                graph("Work per second", reported, work),
                graph(
                    "Cost of a million tokens",
                    "This is an estimate from the nodes' own rates, and not a bill.",
                    token_cost,
                ),
            ],
            [
                graph("Launches per second", f"The unit is kernels and graphs. {shimmed}", launches),
                graph(
                    "Time by launch state",
                    f"The unit is GPUs. {shimmed} Those that report their progress are left out.",
                    launch_states,
                    stacked=True,
                ),
            ],
        ],
        "Workloads and findings": [
            [table("Workloads", "The table is empty if `meter.workload_series` is false.", WORKLOAD, workloads)],
            [
                table(
                    "Findings",
                    "These are the open findings on the nodes that name this tenant.",
                    finding_labels,
                    findings,
                )
            ],
        ],
    }
    tenant = choice("tenant", "Tenant", series(f"{HELD}_total"))
    about = "This dashboard shows what one tenant holds, with its goodput and its workloads."
    return board("tenant", "Tenant", about, [tenant], figures, sections)
