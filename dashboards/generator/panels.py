"""Builds the kinds of panel that the dashboards are made of. None of them shows a missing figure as zero."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as look
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = Builder[model.Panel]
# This maps each series' legend to its query.
Queries = Mapping[str, str]

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
NO_DATA = "no data"
SHARE = "percentunit"
# Grafana would shorten 1,234 to 1.23 K.
PLAIN = "locale"


class Column(NamedTuple):
    """One column of a table, with the query that fills it."""

    title: str
    query: str
    unit: str = PLAIN


def _targets(queries: Queries, *, instant: bool) -> list[Builder[Dataquery]]:
    targets: list[Builder[Dataquery]] = []
    for ref, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        target = prometheus.Dataquery().datasource(SOURCE).ref_id(ref).expr(query).legend_format(legend)
        targets.append(target.instant() if instant else target.range())
    return targets


def _colours(base: str, steps: Mapping[float, str]) -> dashboard.ThresholdsConfig:
    thresholds = [model.Threshold(None, base), *(model.Threshold(*step) for step in steps.items())]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def _words(words: Mapping[int, tuple[str, str]]) -> list[model.ValueMapping]:
    return [model.ValueMap({str(value): model.ValueMappingResult(*word) for value, word in words.items()})]


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["last"]).values(False)


def figure(
    title: str, about: str, query: str, unit: str = PLAIN, *, legend: str = "", alarm: bool = False
) -> stat.Panel:
    """Shows the latest value of one number. With `alarm`, any value above zero is red."""
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .targets(_targets({legend or title: query}, instant=True))
        .unit(unit)
        .no_value(NO_DATA)
        .reduce_options(_latest())
        .graph_mode(look.BigValueGraphMode.NONE)
        .text_mode(look.BigValueTextMode.VALUE_AND_NAME if legend else look.BigValueTextMode.VALUE)
        .thresholds(_colours("text", {1e-9: "red"} if alarm else {}))
    )


def word(title: str, about: str, query: str, words: Mapping[int, tuple[str, str]]) -> Panel:
    """Shows the latest state as a word. `words` has the text and the colour of each value."""
    return figure(title, about, query).mappings(_words(words))


def graph(title: str, about: str, queries: Queries, unit: str = PLAIN, *, stacked: bool = False) -> Panel:
    """Shows series over time. Use `stacked` only for the parts of one whole."""
    stacking = look.StackingMode.NORMAL if stacked else look.StackingMode.NONE
    legend = common.VizLegendOptions().show_legend(True).display_mode(look.LegendDisplayMode.LIST)
    return (
        timeseries.Panel()
        .title(title)
        .description(about)
        .targets(_targets(queries, instant=False))
        .unit(unit)
        .no_value(NO_DATA)
        .axis_soft_min(0)
        .span_nulls(False)
        .show_points(look.VisibilityMode.NEVER)
        .fill_opacity(50 if stacked else 0)
        .stacking(common.StackingConfig().mode(stacking).group("A"))
        .legend(legend.placement(look.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(look.TooltipDisplayMode.MULTI).sort(look.SortOrder.DESCENDING))
    )


def bars(title: str, about: str, legend: str, query: str, unit: str = PLAIN, *, of_limit: bool = False) -> Panel:
    """Shows the twenty largest current values. With `of_limit`, they are shares of a limit, and turn red at 1."""
    panel = (
        bargauge.Panel()
        .title(title)
        .description(about)
        .targets(_targets({legend: f"sort_desc(topk(20, {query}))"}, instant=True))
        # A lone bar would otherwise have no name.
        .display_name(legend.replace("{{", "${__field.labels.").replace("}}", "}"))
        .unit(unit)
        .min(0)
        .no_value(NO_DATA)
        .reduce_options(_latest())
        .orientation(look.VizOrientation.HORIZONTAL)
        .display_mode(look.BarGaugeDisplayMode.BASIC)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .thresholds(_colours("blue", {0.9: "orange", 1: "red"} if of_limit else {}))
    )
    return panel.max(1) if of_limit else panel


def states(title: str, about: str, queries: Queries, words: Mapping[int, tuple[str, str]]) -> Panel:
    """Shows a band of states for each series, with a gap wherever the series is absent."""
    return (
        statetimeline.Panel()
        .title(title)
        .description(about)
        .targets(_targets(queries, instant=False))
        .no_value(NO_DATA)
        .mappings(_words(words))
        .merge_values(True)
        .show_value(look.VisibilityMode.NEVER)
        .legend(common.VizLegendOptions().show_legend(False))
    )


def table(title: str, about: str, labels: Mapping[str, str], columns: Sequence[Column]) -> Panel:
    """Shows a row for each combination of `labels`, which maps each label to its heading.

    A column with no title is hidden, and only adds rows.
    """
    panel = tables.Panel().title(title).description(about).no_value(NO_DATA).filterable(True)
    names = dict(labels)
    hidden = {"Time": True}
    for ref, column in zip(ascii_uppercase, columns, strict=False):
        target = prometheus.Dataquery().datasource(SOURCE).ref_id(ref).expr(column.query)
        panel.with_target(target.instant().format(PromQueryFormat.TABLE))
        field = f"Value #{ref}" if len(columns) > 1 else "Value"
        if column.title:
            names[field] = column.title
            panel.override_by_name(column.title, [model.DynamicConfigValue("unit", column.unit)])
        else:
            hidden[field] = True
    order = {name: index for index, name in enumerate(names)}
    organize = {"renameByName": names, "indexByName": order, "excludeByName": hidden}
    steps = [("merge", {}), ("organize", organize)]
    return panel.transformations([model.DataTransformerConfig(id_val=name, options=options) for name, options in steps])
