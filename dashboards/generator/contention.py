"""Builds the dashboard that shows which workloads are slowed by neighbours, and what the control loop does about it."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, nodes
from panels import SHARE, Column, figure, graph, states, table, word
from promql import NODE, REPORTED, mps_clients, once, rate, series, total

CONTENTION = 'kind="contention"'
LOCATION_LABELS = {"instance": "Node", "gpu_uuid": "GPU"}


def _count(things: str) -> str:
    """Counts the series of `things`. The count is zero only while an exporter reports, and is absent otherwise."""
    return total(f"{things} or 0 * {series('exporter_info', NODE)}")


def build() -> Dashboard:
    measured = series("findings", NODE, CONTENTION, 'severity="high"')
    enforced = series("control_cap_ratio", NODE, 'dry_run="false"')
    lost = total(rate(REPORTED, NODE, 'outcome="contention"'), "tenant")
    figures = [
        figure(
            "Measured slowdowns",
            "This counts the workloads whose progress reports show that neighbours slow them.",
            _count(measured),
            alarm=True,
        ),
        figure("Caps", "This counts the caps that are enforced.", _count(f"({enforced} < bool 1)")),
        figure(
            "Limits not restored",
            "This counts the MPS settings that should have been restored and have not been.",
            total(series("control_unrestored_settings", NODE)),
            alarm=True,
        ),
        word(
            "Fleet-wide control",
            "`gpuledger control pause` pauses control on all nodes, and `gpuledger control resume` resumes it.",
            f"max({series('fleet_control_paused')})",
            {0: ("Not paused", "text"), 1: ("Paused", "orange")},
        ),
    ]
    by = "instance, gpu_uuid, tenants"
    grades = [
        f"{grade} * {once(series('findings', NODE, CONTENTION, f'severity={severity!r}') + ' > bool 0', by)}"
        for grade, severity in [(3, "high"), (2, "medium"), (1, "low")]
    ]
    timeline = states(
        "Contention",
        "Each band shows the strongest evidence of contention on a GPU. "
        "Without progress reports, contention can be suspected but not measured.",
        {"{{tenants}} on {{instance}}, {{gpu_uuid}}": " or ".join(grades)},
        {1: ("pressure", "yellow"), 2: ("suspected", "orange"), 3: ("measured", "red")},
    )
    labels = {"severity": "Severity", "kind": "Kind", "tenants": "Tenants", **LOCATION_LABELS}
    slowed = series("findings", NODE, 'kind=~"contention|starved_input|cooling_fault"')
    open_findings = table(
        "Slowed workloads",
        "`gpuledger findings` says which workload is slowed, by how much, and what would help.",
        labels,
        [Column("Findings", total(slowed, ", ".join(labels)))],
    )
    caps = {
        "{{tenant}} on {{instance}}, {{gpu_uuid}} {{slice}} (dry run: {{dry_run}})": once(
            series("control_cap_ratio", NODE), "tenant, instance, gpu_uuid, slice, dry_run"
        )
    }
    client = {"tenant": "Tenant", "workload": "Workload", "pid": "PID", **LOCATION_LABELS, "slice": "Slice"}
    limited = [Column("Threads", f"{mps_clients('mps_client_active_thread_ratio', NODE)} < 1", SHARE)]
    # The counters are shown as they are, since increase() would miss the first action of a series, and most
    # series have only one.
    actions = [Column("Actions", total(series("control_actions_total", NODE), "tenant, step, outcome"))]
    restarts = [Column("Restarts", total(series("control_restarts_total", NODE), "tenant"))]
    since = "The counts begin when each exporter started. `gpuledger control` lists all actions."
    control_states = {"{{state}}": f"{total(series('control_state', NODE), 'state')} > 0"}
    sections = {
        "Contention": [
            [timeline],
            [
                open_findings,
                graph(
                    "Time lost to neighbours",
                    "This is the GPU time that neighbours cost, in GPUs. It covers training that reports its progress.",
                    {"{{tenant}}": lost},
                    stacked=True,
                ),
            ],
        ],
        "Control": [
            [
                graph("Caps", "A cap is the share of a slice's threads that a tenant may use.", caps, SHARE),
                table(
                    "Limited clients",
                    "A cap applies only to the MPS clients that start after it is set.",
                    client,
                    limited,
                ),
            ],
            [
                table(
                    "Actions that have ended",
                    since,
                    {"tenant": "Tenant", "step": "Step", "outcome": "Outcome"},
                    actions,
                ),
                table("Workloads restarted", since, {"tenant": "Tenant"}, restarts),
                graph(
                    "Nodes by control state",
                    "This counts the nodes by the state of their control loop.",
                    control_states,
                    stacked=True,
                ),
            ],
        ],
    }
    about = "This dashboard shows noisy neighbours, and the caps that are set on them."
    return board("contention", "Contention and control", about, [nodes()], figures, sections)
