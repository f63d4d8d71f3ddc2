"""One GPU, with its MIG instances and its MPS clients."""

from grafana_foundation_sdk.models.common import BigValueTextMode
from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, choice, nodes
from panels import SHARE, Column, Panel, figure, graph, table, word
from promql import ACTIVE, HELD, NODE, UNHELD, mps_clients, once, rate, series, total

OWN = 'gpu_uuid="$gpu_uuid"'


def _gauge(name: str, by: str = "gpu_uuid", *where: str) -> str:
    return once(series(f"device_{name}", OWN, *where), by)


def _mig() -> list[Panel]:
    instances = once(series("mig_instance_info", OWN), "gpu_instance, profile")

    def of_instances(name: str, *where: str) -> str:
        return f"{_gauge(name, 'gpu_instance', *where)} * on (gpu_instance) group_right () {instances}"

    activity = of_instances("activity_ratio", 'unit="sm"')
    columns = [
        Column("Memory used", of_instances("memory_used_bytes"), "bytes"),
        Column("Memory", of_instances("memory_capacity_bytes"), "bytes"),
        Column("SM activity", activity, SHARE),
    ]
    known = "Of the instance's own capacity. A100 and A30 have it only from a dcgm-exporter."
    return [
        table("MIG instances", "Empty with MIG off.", {"gpu_instance": "GPU instance", "profile": "Profile"}, columns),
        graph("SM activity by instance", known, {"{{gpu_instance}}: {{profile}}": activity}, SHARE),
    ]


def _mps() -> list[Panel]:
    labels = {"tenant": "Tenant", "workload": "Workload", "pid": "PID", "slice": "Slice"}
    by = ", ".join(labels)
    columns = [
        Column("", once(series("mps_client_info", OWN), by)),
        Column("Threads", once(mps_clients("mps_client_active_thread_ratio", OWN), by), SHARE),
        Column("Low priority", once(mps_clients("mps_client_low_priority", OWN), by), "bool_yes_no"),
        Column("Memory limit", once(mps_clients("mps_client_memory_limit_bytes", OWN), by), "bytes"),
    ]
    active = {"{{tenant}}": total(rate(ACTIVE, OWN, 'sharing="mps"'), "tenant")}
    estimated = "Of the whole GPU. The driver cannot tell clients apart, so it is divided as the held time is."
    return [
        table("MPS clients", "With the limits that each started under.", labels, columns),
        graph("Estimated activity under MPS", estimated, active, SHARE, stacked=True),
    ]


def _sensors() -> list[list[Panel]]:
    power = {"drawn": _gauge("power_watts"), "limit": _gauge("power_limit_watts")}
    pcie = {"sent": _gauge("pcie_transmit_bytes_per_second"), "received": _gauge("pcie_receive_bytes_per_second")}
    held_down = {"{{reason}}": _gauge("clock_event_active", "reason", 'reason=~"power_cap|.*thermal|hw_.*"')}
    xids = [
        Column("Count", _gauge("xid_errors_total", "xid")),
        Column("Last", f"1000 * {_gauge('last_xid_timestamp_seconds', 'xid')}", "dateTimeAsIso"),
    ]
    return [
        [
            graph("Power", "Of the whole board.", power, "watt"),
            graph("Temperature", "By sensor.", {"{{sensor}}": _gauge("temperature_celsius", "sensor")}, "celsius"),
            graph("Clocks", "By clock.", {"{{clock}}": _gauge("clock_hertz", "clock")}, "hertz"),
            graph("Clocks held down", "1 while power or heat does that.", held_down),
        ],
        [
            graph("PCIe", "Traffic of the whole board.", pcie, "Bps"),
            graph("ECC errors", "Since the driver was loaded.", {"{{kind}}": _gauge("ecc_errors_total", "kind")}),
            table("XIDs", "Since the exporter started.", {"xid": "XID"}, xids),
        ],
    ]


def build() -> Dashboard:
    held = rate(HELD, OWN)
    figures = [
        figure(
            "Model", "And the node that it is in.", _gauge("info", "model, instance"), legend="{{model}}, {{instance}}"
        ).text_mode(BigValueTextMode.NAME),
        word(
            "State",
            "Whether the exporter can read it.",
            _gauge("up"),
            {0: ("Lost or silent", "red"), 1: ("Read", "green")},
        ),
        figure("Held", "The share of it that tenants hold.", total(f"{held} or 0 * {rate(UNHELD, OWN)}"), SHARE),
        figure("Power", "What the board draws.", _gauge("power_watts"), "watt"),
    ]
    shares = {
        "{{tenant}}, {{sharing}}": total(held, "tenant, sharing"),
        "({{state}})": total(rate(UNHELD, OWN), "state"),
    }
    memory = {"{{tenant}}": total(series("tenant_memory_bytes", OWN), "tenant")}
    activity = {
        "busy": _gauge("utilization_ratio", "gpu_uuid", 'engine="gpu"'),
        "{{unit}}": _gauge("activity_ratio", "unit", 'gpu_instance=""', 'unit=~"sm|occupancy|tensor|dram"'),
    }
    sections = {
        "Who holds it": [
            [
                graph(
                    "Shares",
                    "They add up to the device. In brackets, what no tenant holds.",
                    shares,
                    SHARE,
                    stacked=True,
                ),
                graph("Memory by tenant", "What its processes hold.", memory, "bytes", stacked=True),
                graph(
                    "Activity", "With MIG off. All but busy take Hopper or later, or a dcgm-exporter.", activity, SHARE
                ),
            ]
        ],
        "MIG": [_mig()],
        "MPS": [_mps()],
        "Sensors and errors": _sensors(),
    }
    variables = [nodes(), choice("gpu_uuid", "GPU", series("device_info", NODE))]
    return board("device", "Device", "One GPU, with its MIG instances and MPS clients.", variables, figures, sections)
