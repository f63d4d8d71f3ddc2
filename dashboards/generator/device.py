"""Builds the dashboard of one GPU, with its MIG instances and its MPS clients."""

from grafana_foundation_sdk.models.common import BigValueTextMode
from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, choice, nodes
from panels import SHARE, Column, Panel, figure, graph, table, word
from promql import ACTIVE, HELD, NODE, UNHELD, mps_clients, once, rate, series, total

THIS_GPU = 'gpu_uuid="$gpu_uuid"'


def _gauge(name: str, by: str = "gpu_uuid", *where: str) -> str:
    return once(series(f"device_{name}", THIS_GPU, *where), by)


def _mig() -> list[Panel]:
    instances = once(series("mig_instance_info", THIS_GPU), "gpu_instance, profile")

    def of_instances(name: str, *where: str) -> str:
        return f"{_gauge(name, 'gpu_instance', *where)} * on (gpu_instance) group_right () {instances}"

    activity = of_instances("activity_ratio", 'unit="sm"')
    columns = [
        Column("Memory used", of_instances("memory_used_bytes"), "bytes"),
        Column("Memory", of_instances("memory_capacity_bytes"), "bytes"),
        Column("SM activity", activity, SHARE),
    ]
    about_activity = "Activity is a share of the instance's own capacity. On an A100 or A30 it needs a dcgm-exporter."
    return [
        table(
            "MIG instances",
            "The table is empty while MIG is off.",
            {"gpu_instance": "GPU instance", "profile": "Profile"},
            columns,
        ),
        graph("SM activity by instance", about_activity, {"{{gpu_instance}}: {{profile}}": activity}, SHARE),
    ]


def _mps() -> list[Panel]:
    labels = {"tenant": "Tenant", "workload": "Workload", "pid": "PID", "slice": "Slice"}
    by = ", ".join(labels)
    columns = [
        Column("", once(series("mps_client_info", THIS_GPU), by)),
        Column("Threads", once(mps_clients("mps_client_active_thread_ratio", THIS_GPU), by), SHARE),
        Column("Low priority", once(mps_clients("mps_client_low_priority", THIS_GPU), by), "bool_yes_no"),
        Column("Memory limit", once(mps_clients("mps_client_memory_limit_bytes", THIS_GPU), by), "bytes"),
    ]
    active = {"{{tenant}}": total(rate(ACTIVE, THIS_GPU, 'sharing="mps"'), "tenant")}
    estimated = (
        "Activity is a share of the whole GPU. The driver cannot tell MPS clients apart, "
        "so the activity is divided among them in proportion to their held time."
    )
    return [
        table("MPS clients", "Each client is shown with the limits that it started under.", labels, columns),
        graph("Estimated activity under MPS", estimated, active, SHARE, stacked=True),
    ]


def _sensors() -> list[list[Panel]]:
    power = {"drawn": _gauge("power_watts"), "limit": _gauge("power_limit_watts")}
    pcie = {"sent": _gauge("pcie_transmit_bytes_per_second"), "received": _gauge("pcie_receive_bytes_per_second")}
    throttling = {"{{reason}}": _gauge("clock_event_active", "reason", 'reason=~"power_cap|.*thermal|hw_.*"')}
    xids = [
        Column("Count", _gauge("xid_errors_total", "xid")),
        Column("Last", f"1000 * {_gauge('last_xid_timestamp_seconds', 'xid')}", "dateTimeAsIso"),
    ]
    return [
        [
            graph("Power", "This is the power of the whole board.", power, "watt"),
            graph(
                "Temperature",
                "Each line is one sensor.",
                {"{{sensor}}": _gauge("temperature_celsius", "sensor")},
                "celsius",
            ),
            graph(
                "Clocks",
                "Each line is the frequency of one clock.",
                {"{{clock}}": _gauge("clock_hertz", "clock")},
                "hertz",
            ),
            graph("Clock throttling", "A line is at 1 while power or heat lowers the clocks.", throttling),
        ],
        [
            graph("PCIe", "This is the traffic of the whole board.", pcie, "Bps"),
            graph(
                "ECC errors",
                "The counts begin when the driver was loaded.",
                {"{{kind}}": _gauge("ecc_errors_total", "kind")},
            ),
            table("XIDs", "The counts begin when the exporter started.", {"xid": "XID"}, xids),
        ],
    ]


def build() -> Dashboard:
    held = rate(HELD, THIS_GPU)
    figures = [
        figure(
            "Model",
            "This is the GPU's model, and the node that it is in.",
            _gauge("info", "model, instance"),
            legend="{{model}}, {{instance}}",
        ).text_mode(BigValueTextMode.NAME),
        word(
            "State",
            "This shows whether the exporter can read the GPU.",
            _gauge("up"),
            {0: ("Lost or silent", "red"), 1: ("Read", "green")},
        ),
        figure(
            "Held",
            "This is the share of the GPU that tenants hold.",
            total(f"{held} or 0 * {rate(UNHELD, THIS_GPU)}"),
            SHARE,
        ),
        figure("Power", "This is the power that the board draws.", _gauge("power_watts"), "watt"),
    ]
    shares = {
        "{{tenant}}, {{sharing}}": total(held, "tenant, sharing"),
        "({{state}})": total(rate(UNHELD, THIS_GPU), "state"),
    }
    memory = {"{{tenant}}": total(series("tenant_memory_bytes", THIS_GPU), "tenant")}
    activity = {
        "busy": _gauge("utilization_ratio", "gpu_uuid", 'engine="gpu"'),
        "{{unit}}": _gauge("activity_ratio", "unit", 'gpu_instance=""', 'unit=~"sm|occupancy|tensor|dram"'),
    }
    sections = {
        "Who holds it": [
            [
                graph(
                    "Shares",
                    "The shares add up to the whole GPU. Those in brackets are held by no tenant.",
                    shares,
                    SHARE,
                    stacked=True,
                ),
                graph(
                    "Memory by tenant",
                    "This is the GPU memory that each tenant's processes use.",
                    memory,
                    "bytes",
                    stacked=True,
                ),
                graph(
                    "Activity",
                    "This is shown while MIG is off. All lines but `busy` need Hopper or later, or a dcgm-exporter.",
                    activity,
                    SHARE,
                ),
            ]
        ],
        "MIG": [_mig()],
        "MPS": [_mps()],
        "Sensors and errors": _sensors(),
    }
    variables = [nodes(), choice("gpu_uuid", "GPU", series("device_info", NODE))]
    about = "This dashboard shows one GPU, with its MIG instances and MPS clients."
    return board("device", "Device", about, variables, figures, sections)
