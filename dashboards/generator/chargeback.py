"""What tenants owe, against their budgets, quotas and fair shares. All of it is the aggregator's."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from layout import board, choices
from panels import SHARE, Column, bars, figure, graph, table
from promql import once, ratio, series, total

CHOSEN = 'tenant=~"$tenant"'


def _money(name: str) -> str:
    return once(series(name, CHOSEN), "tenant, currency")


def _amount(name: str) -> str:
    return once(series(name, CHOSEN), "tenant")


def build() -> Dashboard:
    owed, budget, spend, forecast = map(
        _money, ["tenant_month_spend", "budget_limit", "budget_spend", "budget_forecast"]
    )
    held, quota = _amount("quota_held_gpus"), _amount("quota_limit_gpus")
    # A budget covers a tenant's descendants too, so only what each owes itself is ever added up.
    figures = [
        figure(
            "Owed this month",
            "With corrections, and without unpriced usage. The statement is the bill.",
            total(owed, "currency"),
            legend="{{currency}}",
        ),
        figure(
            "Over budget",
            "Tenants that have spent more than their budget.",
            total(f"{spend} > bool {budget}"),
            alarm=True,
        ),
        figure(
            "Forecast over budget",
            "At their pace so far. There is none on a month's first day.",
            total(f"{forecast} > bool {budget}"),
        ),
        figure(
            "Over quota", "Tenants that hold more GPUs than their quota.", total(f"{held} > bool {quota}"), alarm=True
        ),
    ]
    family = "Of the tenant and its descendants together."
    budgets = [
        Column("Budget", budget),
        Column("Spent", spend),
        Column("Forecast", forecast),
        Column("Forecast, of budget", ratio(forecast, budget), SHARE),
    ]
    shares = [
        Column("Target", _amount("fair_share_target_ratio"), SHARE),
        Column("Held", _amount("fair_share_held_ratio"), SHARE),
        Column("GPU-hours borrowed", f"{_amount('fair_share_borrowed_gpu_seconds')} / 3600"),
        Column("GPU-hours lent", f"{_amount('fair_share_lent_gpu_seconds')} / 3600"),
    ]
    in_currency = "{{tenant}} ({{currency}})"
    sections = {
        "Spend": [
            [
                graph("Owed so far", "It starts again each month.", {in_currency: owed}, stacked=True),
                bars("Who owes most", "This month so far.", in_currency, owed),
            ]
        ],
        "Budgets": [
            [
                bars("Budget spent", family, "{{tenant}}", ratio(spend, budget), SHARE, of_limit=True),
                table("Budgets", family, {"tenant": "Tenant", "currency": "Currency"}, budgets),
            ]
        ],
        "Quotas and fair shares": [
            [
                graph(
                    "GPUs held",
                    "By the aggregator's rules.",
                    {"{{tenant}}": _amount("tenant_holding_gpus")},
                    stacked=True,
                ),
                bars("Quota held", family, "{{tenant}}", ratio(held, quota), SHARE, of_limit=True),
            ],
            [
                table(
                    "Fair shares", "Of this month's GPU time among tenants that have one.", {"tenant": "Tenant"}, shares
                )
            ],
        ],
    }
    tenants = choices("tenant", "Tenant", '{__name__=~"gpuledger_tenant_month_spend|gpuledger_budget_limit"}')
    about = "What tenants owe this month. The ledger's statement is the bill."
    return board("chargeback", "Chargeback and budgets", about, [tenants], figures, sections, since="now/M")
