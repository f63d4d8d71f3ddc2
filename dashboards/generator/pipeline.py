"""Builds the dashboard that shows whether usage is getting from the GPUs into the ledger."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, nodes
from panels import Column, figure, graph, states, table
from promql import NODE, UNHELD, once, rate, series, total

# Each metric is 1 while its check passes. A node has only the metrics of the parts that it uses.
CHECKS = {
    "device_up": "GPUs",
    "source_up": "source",
    "mps_daemon_up": "MPS daemons",
    "progress_socket_up": "progress socket",
    "host_pid_namespace": "host's PID namespace",
}


def _increase(counter: str, *where: str) -> str:
    return f"increase({series(f'{counter}_total', *where)}[$__range])"


def _checks() -> str:
    named = [f'label_replace({series(name, NODE)}, "check", "{words}", "", "")' for name, words in CHECKS.items()]
    named.append(f'label_replace({series("config_last_reload_successful")}, "check", "configuration", "", "")')
    return f"min by (check, source) ({' or '.join(named)})"


def build() -> Dashboard:
    presence = once(series("fleet_nodes"), "state")
    unheard = once(series("fleet_nodes", 'state=~"silent|missing"'), "state")
    pending = series("spool_pending_batches", NODE)
    in_range = "The figure covers the dashboard's time range."
    figures = [
        figure("Nodes silent or missing", "`gpuledger nodes` names them.", total(unheard), alarm=True),
        figure("Batches waiting", "This counts the batches that wait in the nodes' spools.", total(pending)),
        figure(
            "GPU time lost",
            f"Full spools dropped this time, so it is never billed. {in_range}",
            total(_increase("spool_lost_gpu_seconds", NODE)),
            "s",
            alarm=True,
        ),
        figure(
            "Batches set aside",
            f"These batches were invalid, or their time was already booked. {in_range}",
            total(_increase("ingest_set_aside_batches")),
            alarm=True,
        ),
        figure(
            "Failed commits",
            f"The nodes send the batches of a failed commit again. {in_range}",
            total(_increase("ingest_failed_commits")),
            alarm=True,
        ),
    ]
    unbilled = rate(UNHELD, NODE, 'state=~"unattributed|unobserved"')
    without_tenant = {"unattributed or unobserved": total(f"{unbilled} or 0 * {series('exporter_info', NODE)}")}
    age = {"oldest": f"max({series('device_sample_age_seconds', NODE)})"}
    words = {0: ("failing", "red"), 1: ("passing", "green")}
    versions = {"instance": "Node", "version": "Version", "driver_version": "Driver"}
    exporters = once(series("exporter_info", NODE), ", ".join(versions))

    def of_exporters(expression: str) -> str:
        return f"{once(expression, 'instance')} * on (instance) group_right () {exporters}"

    columns = [
        Column("Batches waiting", of_exporters(pending)),
        Column("Spool", of_exporters(series("spool_bytes", NODE)), "bytes"),
        Column("Write errors", of_exporters(_increase("spool_write_errors", NODE))),
        Column("Series dropped", of_exporters(_increase("series_dropped", NODE))),
        Column("Unplaced claims", of_exporters(series("unplaced_claims", NODE))),
        Column("Clock skew", of_exporters(series("clock_skew_seconds", NODE)), "s"),
    ]
    deliveries = {"{{outcome}}": total(rate("push_attempts", NODE), "outcome")}
    batches = {"{{outcome}}": total(rate("ingest_batches"), "outcome"), "commits": total(rate("ingest_commits"))}
    sections = {
        "Nodes": [
            [
                states(
                    "Checks",
                    "A check is failing if it fails on any node. That node's /health says why.",
                    {"{{check}} {{source}}": _checks()},
                    words,
                ),
                graph("Time with no known tenant", "The unit is GPUs. Nobody is billed for this time.", without_tenant),
                graph("Age of readings", "This is the longest time since any GPU was last read completely.", age, "s"),
            ],
            [table("Exporters", "The counts cover the dashboard's time range.", versions, columns)],
        ],
        "Delivery": [
            [
                graph(
                    "Attempts to deliver",
                    "These are the nodes' attempts to deliver batches, by outcome.",
                    deliveries,
                    "ops",
                    stacked=True,
                ),
                graph(
                    "Longest queue",
                    "This is the largest number of batches that wait in one spool.",
                    {"batches": f"max({pending})"},
                ),
            ]
        ],
        "Aggregator": [
            [
                graph(
                    "Nodes",
                    "This counts the nodes by whether they report to the aggregator.",
                    {"{{state}}": presence},
                    stacked=True,
                ),
                graph("Batches and commits", "One commit stores a group of batches.", batches, "ops"),
            ]
        ],
    }
    about = "This dashboard shows whether usage is getting from the GPUs into the ledger."
    return board("pipeline", "Pipeline health", about, [nodes()], figures, sections)
