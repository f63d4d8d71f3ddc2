"""Who slows whom, and what the control loop does about it."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, nodes
from panels import SHARE, Column, figure, graph, states, table, word
from promql import NODE, REPORTED, mps_clients, once, rate, series, total

CONTENTION = 'kind="contention"'
PLACE = {"instance": "Node", "gpu_uuid": "GPU"}


def _count(things: str) -> str:
    """Zero only while some exporter is there to say so."""
    return total(f"{things} or 0 * {series('exporter_info', NODE)}")


def build() -> Dashboard:
    measured = series("findings", NODE, CONTENTION, 'severity="high"')
    enforced = series("control_cap_ratio", NODE, 'dry_run="false"')
    lost = total(rate(REPORTED, NODE, 'outcome="contention"'), "tenant")
    figures = [
        figure(
            "Measured harms",
            "Workloads whose own progress shows that neighbours slow them.",
            _count(measured),
            alarm=True,
        ),
        figure("Caps", "Those that are enforced.", _count(f"({enforced} < bool 1)")),
        figure(
            "Limits not restored",
            "MPS settings that should have been put back.",
            total(series("control_unrestored_settings", NODE)),
            alarm=True,
        ),
        word(
            "Fleet's control",
            "`gpuledger control pause` and `resume` set it.",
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
        "The strongest evidence on each GPU. Without reports of progress it is never more than suspected.",
        {"{{tenants}} on {{instance}}, {{gpu_uuid}}": " or ".join(grades)},
        {1: ("pressure", "yellow"), 2: ("suspected", "orange"), 3: ("measured", "red")},
    )
    labels = {"severity": "Severity", "kind": "Kind", "tenants": "Tenants", **PLACE}
    slowed = series("findings", NODE, 'kind=~"contention|starved_input|cooling_fault"')
    standing = table(
        "Slowed workloads",
        "`gpuledger findings` says who is the victim, by how much, and what would help.",
        labels,
        [Column("Findings", total(slowed, ", ".join(labels)))],
    )
    caps = {
        "{{tenant}} on {{instance}}, {{gpu_uuid}} {{slice}} (dry run: {{dry_run}})": once(
            series("control_cap_ratio", NODE), "tenant, instance, gpu_uuid, slice, dry_run"
        )
    }
    client = {"tenant": "Tenant", "workload": "Workload", "pid": "PID", **PLACE, "slice": "Slice"}
    limited = [Column("Threads", f"{mps_clients('mps_client_active_thread_ratio', NODE)} < 1", SHARE)]
    # As they stand, since increase() would miss the first of each, and most have only one.
    actions = [Column("Actions", total(series("control_actions_total", NODE), "tenant, step, outcome"))]
    restarts = [Column("Restarts", total(series("control_restarts_total", NODE), "tenant"))]
    since = "Since each exporter started. `gpuledger control` has them all."
    stances = {"{{state}}": f"{total(series('control_state', NODE), 'state')} > 0"}
    sections = {
        "Contention": [
            [timeline],
            [
                standing,
                graph(
                    "Time lost to neighbours",
                    "In GPUs, of training that reports its progress.",
                    {"{{tenant}}": lost},
                    stacked=True,
                ),
            ],
        ],
        "Control": [
            [
                graph("Caps", "The share of a slice's threads that a tenant may use.", caps, SHARE),
                table("Limited clients", "A cap reaches only clients that start after it.", client, limited),
            ],
            [
                table(
                    "Actions that have ended",
                    since,
                    {"tenant": "Tenant", "step": "Step", "outcome": "Outcome"},
                    actions,
                ),
                table("Workloads restarted", since, {"tenant": "Tenant"}, restarts),
                graph("Nodes by control state", "What each node's loop does.", stances, stacked=True),
            ],
        ],
    }
    about = "Noisy neighbours, and the caps that are set on them."
    return board("contention", "Contention and control", about, [nodes()], figures, sections)
