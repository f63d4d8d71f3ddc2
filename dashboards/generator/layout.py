"""Lays panels out as a dashboard, with the variables and the links that all of them have."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model
from panels import SOURCE, Panel, word

TAG = "gpuledger"
GRID_WIDTH = 24
FIGURE_HEIGHT = 4
PANEL_HEIGHT = 9


def choice(name: str, label: str, series: str) -> dashboard.QueryVariable:
    """Builds a variable that selects one value of the label `name` among `series`."""
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def choices(name: str, label: str, series: str) -> dashboard.QueryVariable:
    """Builds a variable that selects any number of the label's values, and all of them at first."""
    everything = model.VariableOption(selected=True, text=["All"], value=["$__all"])
    return choice(name, label, series).multi(True).include_all(True).all_value(".*").current(everything)


def nodes() -> dashboard.QueryVariable:
    return choices("instance", "Node", "gpuledger_exporter_info")


def _simulation_notice() -> Panel:
    query = 'max(gpuledger_exporter_info{simulated="true"} or 0 * gpuledger_exporter_info)'
    about = "This shows whether any exporter in this data source runs on the simulator."
    return word("Data", about, query, {0: ("Real GPUs", "text"), 1: ("SIMULATED", "orange")})


def board(
    name: str,
    title: str,
    about: str,
    variables: Sequence[dashboard.QueryVariable],
    figures: Sequence[Panel],
    sections: Mapping[str, Sequence[Sequence[Panel]]],
    since: str = "now-1h",
) -> model.Dashboard:
    """Builds a dashboard, with `figures` in its first line.

    `sections` has the lines of panels under each heading. The panels of a line share its width equally.
    """
    others = dashboard.DashboardLink("gpuledger").type(model.DashboardLinkType.DASHBOARDS).tags([TAG]).keep_time(True)
    builder = (
        dashboard.Dashboard(f"gpuledger / {title}")
        .uid(f"gpuledger-{name}")
        .description(about)
        .tags([TAG])
        .time(since, "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .variables([dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"), *variables])
    )
    placed: list[model.Panel | model.RowPanel] = []
    top = 0

    def add_line(line: Sequence[Panel], height: int) -> None:
        nonlocal top
        edges = [GRID_WIDTH * index // len(line) for index in range(len(line) + 1)]
        for panel_builder, left, right in zip(line, edges, edges[1:], strict=False):
            panel = panel_builder.build()
            panel.id_val = len(placed) + 1
            panel.datasource = SOURCE
            panel.grid_pos = model.GridPos(h=height, w=right - left, x=left, y=top)
            placed.append(panel)
        top += height

    add_line([_simulation_notice(), *figures], FIGURE_HEIGHT)
    for heading, lines in sections.items():
        position = model.GridPos(h=1, w=GRID_WIDTH, x=0, y=top)
        placed.append(dashboard.Row(heading).id(len(placed) + 1).grid_pos(position).build())
        top += 1
        for line in lines:
            add_line(line, PANEL_HEIGHT)
    built = builder.build()
    built.panels = placed
    return built
