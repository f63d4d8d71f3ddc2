"""Builds the dashboard of what tenants owe, and of their budgets, grants, quotas and fair shares.

All its metrics come from the aggregator.
"""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, choices
from panels import SHARE, Column, bars, figure, graph, table
from promql import once, ratio, series, total

CHOSEN = 'tenant=~"$tenant"'


def _money(name: str) -> str:
    return once(series(name, CHOSEN), "tenant, currency")


def _amount(name: str) -> str:
    return once(series(name, CHOSEN), "tenant")


def _grant(name: str) -> str:
    return once(series(f"grant_{name}", CHOSEN), "grant, tenant, unit")


def build() -> Dashboard:
    owed = _money("tenant_month_spend")
    budget = _money("budget_limit")
    spend = _money("budget_spend")
    forecast = _money("budget_forecast")
    held = _amount("quota_held_gpus")
    quota = _amount("quota_limit_gpus")
    # A budget also covers a tenant's descendants, so only what each tenant owes itself may be added up.
    figures = [
        figure(
            "Owed this month",
            "This includes corrections and leaves out unpriced usage. Only the statement is the bill.",
            total(owed, "currency"),
            legend="{{currency}}",
        ),
        figure(
            "Over budget",
            "This counts the tenants that have spent more than their budget.",
            total(f"{spend} > bool {budget}"),
            alarm=True,
        ),
        figure(
            "Forecast over budget",
            "This counts the tenants that will exceed their budget if they keep spending at this month's rate. "
            "There is no forecast on a month's first day.",
            total(f"{forecast} > bool {budget}"),
        ),
        figure(
            "Over quota",
            "This counts the tenants that hold more GPUs than their quota.",
            total(f"{held} > bool {quota}"),
            alarm=True,
        ),
    ]
    with_descendants = "Each figure covers the tenant and its descendants together."
    budgets = [
        Column("Budget", budget),
        Column("Spent", spend),
        Column("Forecast", forecast),
        Column("Share of budget forecast", ratio(forecast, budget), SHARE),
    ]
    shares = [
        Column("Target", _amount("fair_share_target_ratio"), SHARE),
        Column("Held", _amount("fair_share_held_ratio"), SHARE),
        Column("GPU-hours borrowed", f"{_amount('fair_share_borrowed_gpu_seconds')} / 3600"),
        Column("GPU-hours lent", f"{_amount('fair_share_lent_gpu_seconds')} / 3600"),
    ]
    about_grants = "These are the grants in force. Each covers its tenant and that tenant's descendants."
    grants = [
        Column("Amount", _grant("limit")),
        Column("Used", _grant("used")),
        Column("Remaining", _grant("remaining")),
        Column("Overdrawn", _grant("overdrawn")),
    ]
    grant_used = ratio(_grant("used"), _grant("limit"))
    in_currency = "{{tenant}} ({{currency}})"
    sections = {
        "Spend": [
            [
                graph(
                    "Owed so far", "The amount starts again from zero each month.", {in_currency: owed}, stacked=True
                ),
                bars("Who owes most", "These tenants owe the most so far this month.", in_currency, owed),
            ]
        ],
        "Budgets": [
            [
                bars("Budget spent", with_descendants, "{{tenant}}", ratio(spend, budget), SHARE, of_limit=True),
                table("Budgets", with_descendants, {"tenant": "Tenant", "currency": "Currency"}, budgets),
            ]
        ],
        "Grants": [
            [
                bars("Grant used", about_grants, "{{grant}}", grant_used, SHARE, of_limit=True),
                table("Grants", about_grants, {"grant": "Grant", "tenant": "Tenant", "unit": "Unit"}, grants),
            ]
        ],
        "Quotas and fair shares": [
            [
                graph(
                    "GPUs held",
                    "Workloads are assigned to tenants by the aggregator's tenant rules.",
                    {"{{tenant}}": _amount("tenant_holding_gpus")},
                    stacked=True,
                ),
                bars("Quota held", with_descendants, "{{tenant}}", ratio(held, quota), SHARE, of_limit=True),
            ],
            [
                table(
                    "Fair shares",
                    "The shares are of this month's GPU time among the tenants that have a fair share.",
                    {"tenant": "Tenant"},
                    shares,
                )
            ],
        ],
    }
    tenants = choices("tenant", "Tenant", '{__name__=~"gpuledger_tenant_month_spend|gpuledger_(budget|grant)_limit"}')
    about = "This dashboard shows what tenants owe this month. Only the ledger's statement is the bill."
    return board("chargeback", "Chargeback and budgets", about, [tenants], figures, sections, since="now/M")
