"""Builds the dashboard that shows where the fleet's GPU time goes."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, nodes
from panels import SHARE, Column, bars, figure, graph, table
from promql import (
    ACTIVE,
    HELD,
    NODE,
    UNHELD,
    fleet_findings,
    held_where_known,
    once,
    rate,
    ratio,
    series,
    share_of_held,
    total,
)


def _held_share(by: str = "") -> str:
    held = rate(HELD, NODE)
    unheld = rate(UNHELD, NODE)
    return ratio(total(f"{held} or 0 * {unheld}", by), total(f"{held} or {unheld}", by))


def build() -> Dashboard:
    held = rate(HELD, NODE)
    unheld = rate(UNHELD, NODE)
    devices = series("devices", NODE)
    unread = series("devices", NODE, 'state!="read"')
    watts = once(series("device_power_watts", NODE), "instance, gpu_uuid")
    models = once(series("device_info", NODE), "gpu_uuid, model")
    known = "Time whose activity cannot be measured is left out."
    figures = [
        figure("GPUs", "This counts physical devices, however they are shared.", total(devices)),
        figure(
            "Lost or silent", "This counts the GPUs that the driver has lost, or that hang.", total(unread), alarm=True
        ),
        figure("Held", "This is the share of the GPUs' time that tenants hold.", _held_share(), SHARE),
        figure(
            "Active share",
            f"This is the share of the held time in which kernels ran. {known}",
            share_of_held(ACTIVE, NODE),
            SHARE,
        ),
        figure(
            "Power", "This is the total of the boards that report their power.", total(once(watts, "gpu_uuid")), "watt"
        ),
    ]
    balance = graph(
        "Where the GPUs' time goes",
        "The unit is GPUs, and the parts add up to the fleet. The time of a GPU that hangs is added when the hang ends.",
        {"held": total(held), "{{state}}": total(unheld, "state")},
        stacked=True,
    )
    by_tenant = {"{{tenant}}": total(held, "tenant")}
    by_sharing = {"{{sharing}}": total(held, "sharing")}
    by_model = {"{{model}}": total(f"{total(held, 'gpu_uuid')} * on (gpu_uuid) group_left (model) {models}", "model")}
    levels = {
        "active": share_of_held(ACTIVE, NODE),
        "SM-active": share_of_held("tenant_sm_active_gpu_seconds", NODE),
        "tensor-active": share_of_held("tenant_tensor_active_gpu_seconds", NODE),
    }
    active = rate(ACTIVE, NODE)
    inactive = f"{total(held_where_known(ACTIVE, NODE), 'tenant')} - {total(active, 'tenant')}"
    energy = {
        "{{tenant}}": total(rate("tenant_energy_joules", NODE), "tenant"),
        "({{state}})": total(rate("unheld_energy_joules", NODE), "state"),
    }
    node_columns = [
        Column("GPUs", total(devices, "instance")),
        Column("Lost or silent", total(unread, "instance")),
        Column("Held", _held_share("instance"), SHARE),
        Column("Active share", share_of_held(ACTIVE, NODE, by="instance"), SHARE),
        Column("Power", total(watts, "instance"), "watt"),
    ]
    findings = table(
        "Findings",
        "This counts the open findings on all nodes that have not been accepted. "
        "`gpuledger findings` gives the evidence and the advice.",
        {"severity": "Severity", "kind": "Kind"},
        [Column("Findings", fleet_findings("severity, kind"))],
    )
    sections = {
        "Who holds the fleet": [
            [
                balance,
                graph(
                    "Held by tenant",
                    "The unit is GPUs. A shared GPU counts by the share that is held.",
                    by_tenant,
                    stacked=True,
                ),
            ],
            [
                graph("Held by sharing mode", "The unit is GPUs.", by_sharing, stacked=True),
                graph("Held by model", "The unit is GPUs.", by_model, stacked=True),
            ],
        ],
        "How it is used": [
            [
                graph(
                    "Activity in held time",
                    "Each line is a share of the held time for which it is known.",
                    levels,
                    SHARE,
                ),
                bars("Held but inactive", f"The unit is GPUs. {known}", "{{tenant}}", inactive),
                graph("Power by tenant", "The power in brackets belongs to no tenant.", energy, "watt", stacked=True),
            ]
        ],
        "Nodes and findings": [
            [table("Nodes", "These are the latest figures of each node.", {"instance": "Node"}, node_columns), findings]
        ],
    }
    about = "This dashboard shows who holds the GPUs, and how they are used."
    return board("fleet", "Fleet", about, [nodes()], figures, sections)
