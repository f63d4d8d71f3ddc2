"""The fleet: where its GPUs' time goes."""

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
    held, unheld = rate(HELD, NODE), rate(UNHELD, NODE)
    return ratio(total(f"{held} or 0 * {unheld}", by), total(f"{held} or {unheld}", by))


def build() -> Dashboard:
    held, unheld, devices = rate(HELD, NODE), rate(UNHELD, NODE), series("devices", NODE)
    unread = series("devices", NODE, 'state!="read"')
    watts = once(series("device_power_watts", NODE), "instance, gpu_uuid")
    models = once(series("device_info", NODE), "gpu_uuid, model")
    known = "Time whose activity cannot be measured is left out."
    figures = [
        figure("GPUs", "Physical devices, however they are shared.", total(devices)),
        figure("Lost or silent", "GPUs that the driver has lost, or that hang.", total(unread), alarm=True),
        figure("Held", "The share of the GPUs' time that tenants hold.", _held_share(), SHARE),
        figure("Active, of held", f"In which kernels ran. {known}", share_of_held(ACTIVE, NODE), SHARE),
        figure("Power", "Of the boards that report it.", total(once(watts, "gpu_uuid")), "watt"),
    ]
    balance = graph(
        "Where the GPUs' time goes",
        "In GPUs. The parts add up to the fleet, less any GPU that hangs: its time comes when the hang ends.",
        {"held": total(held), "{{state}}": total(unheld, "state")},
        stacked=True,
    )
    by_tenant = {"{{tenant}}": total(held, "tenant")}
    by_sharing = {"{{sharing}}": total(held, "sharing")}
    by_model = {"{{model}}": total(f"{total(held, 'gpu_uuid')} * on (gpu_uuid) group_left (model) {models}", "model")}
    ladder = {
        "active": share_of_held(ACTIVE, NODE),
        "SM-active": share_of_held("tenant_sm_active_gpu_seconds", NODE),
        "tensor-active": share_of_held("tenant_tensor_active_gpu_seconds", NODE),
    }
    active = rate(ACTIVE, NODE)
    unused = f"{total(held_where_known(ACTIVE, NODE), 'tenant')} - {total(active, 'tenant')}"
    energy = {
        "{{tenant}}": total(rate("tenant_energy_joules", NODE), "tenant"),
        "({{state}})": total(rate("unheld_energy_joules", NODE), "state"),
    }
    node_columns = [
        Column("GPUs", total(devices, "instance")),
        Column("Lost or silent", total(unread, "instance")),
        Column("Held", _held_share("instance"), SHARE),
        Column("Active, of held", share_of_held(ACTIVE, NODE, by="instance"), SHARE),
        Column("Power", total(watts, "instance"), "watt"),
    ]
    findings = table(
        "Findings",
        "Those that stand and are not accepted, on all nodes. `gpuledger findings` has the evidence and the advice.",
        {"severity": "Severity", "kind": "Kind"},
        [Column("Findings", fleet_findings("severity, kind"))],
    )
    sections = {
        "Who holds the fleet": [
            [
                balance,
                graph("Held by tenant", "In GPUs. A part of a GPU counts as that part.", by_tenant, stacked=True),
            ],
            [
                graph("Held by sharing mode", "In GPUs.", by_sharing, stacked=True),
                graph("Held by model", "In GPUs.", by_model, stacked=True),
            ],
        ],
        "What comes of it": [
            [
                graph("Activity, of held", "Each over the held time for which it is known.", ladder, SHARE),
                bars("Held and not active", f"In GPUs. {known}", "{{tenant}}", unused),
                graph("Power by tenant", "In brackets, what is no tenant's.", energy, "watt", stacked=True),
            ]
        ],
        "Nodes and findings": [[table("Nodes", "As of now.", {"instance": "Node"}, node_columns), findings]],
    }
    return board("fleet", "Fleet", "Who holds the GPUs, and what comes of it.", [nodes()], figures, sections)
