//! Budgets and fair shares.

use gpuledger::metrics::Metrics;
use gpuledger_model::config::Config;
use prometheus_client::registry::Registry;

use crate::support::*;

const DAY_MINUTES: i64 = 24 * 60;

/// Reviews a ledger in which `a` has held three GPUs for the first ten days of November, and `b` one.
/// Returns the findings about tenants, and the text of the metrics.
fn review(config: &str, now: &str) -> (Vec<String>, String) {
    let holders = ["a", "a", "a", "b"].into_iter().enumerate();
    let spans =
        holders.map(|(index, name)| exclusive(&format!("H100#{index}"), name, "2026-11-01 00:00", 10 * DAY_MINUTES));
    let ledger = ledger_with(spans);
    let config = Config::parse(&(flat_rate("1") + config)).unwrap();
    let review = ledger.review(&config, at(now)).unwrap();
    assert_eq!(review.findings, ledger.findings(None, &config, at(now)).unwrap());
    let about_tenants = review
        .findings
        .iter()
        .filter(|finding| !finding.tenants.is_empty())
        .map(|finding| format!("{}: {}", finding.kind, finding.summary))
        .collect();
    let metrics = Metrics::default();
    let mut registry = Registry::default();
    let mut text = String::new();
    metrics.set_review(review);
    registry.register_collector(Box::new(metrics));
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    (about_tenants, text)
}

#[test]
fn a_budget_counts_descendants_and_warns_before_it_is_spent() {
    let config = tenant("lab", "budget = 900")
        + &tenant("a", "parent = 'lab'\nbudget = 2000")
        + &tenant("b", "parent = 'lab'\nbudget = 720");
    let (findings, metrics) = review(&config, "2026-11-11 00:00");
    let expected = [
        "over_budget: Tenant lab has spent 960.00 USD of its budget of 900.00 in 2026-11.",
        "budget_forecast: Tenant a has spent 720.00 USD of its budget of 2000.00 in 2026-11, and at this pace will spend 2160.00.",
    ];
    assert_eq!(findings, expected);
    for series in [
        "gpuledger_tenant_month_spend{tenant=\"a\",currency=\"USD\"} 720\n",
        "gpuledger_tenant_month_spend{tenant=\"lab\",currency=\"USD\"} 0\n",
        "gpuledger_budget_spend{tenant=\"lab\",currency=\"USD\"} 960\n",
        "gpuledger_budget_forecast{tenant=\"b\",currency=\"USD\"} 720\n",
    ] {
        assert!(metrics.contains(series), "{series} in {metrics}");
    }
    let (findings, metrics) = review(&config, "2026-12-01 06:00");
    assert!(findings.is_empty() && !metrics.contains("gpuledger_budget_forecast"), "a new month has no pace yet");
}

#[test]
fn what_one_tenant_borrows_the_others_have_lent() {
    let config =
        tenant("a", "fair_share = 2\ngpu_quota = 8") + &tenant("b", "fair_share = 1") + &tenant("c", "fair_share = 1");
    let (findings, metrics) = review(&config, "2026-11-11 00:00");
    assert_eq!(
        findings,
        ["over_fair_share: Tenant a has held 75% of the shared GPU time in 2026-11, and its share is 50%."]
    );
    for series in [
        "gpuledger_fair_share_borrowed_gpu_seconds{tenant=\"a\"} 864000\n",
        "gpuledger_fair_share_lent_gpu_seconds{tenant=\"b\"} 0\n",
        "gpuledger_fair_share_lent_gpu_seconds{tenant=\"c\"} 864000\n",
        "gpuledger_fair_share_held_ratio{tenant=\"b\"} 0.25\n",
        "gpuledger_quota_limit_gpus{tenant=\"a\"} 8\n",
    ] {
        assert!(metrics.contains(series), "{series} in {metrics}");
    }
    let (findings, _) = review(&(config + "[billing]\nfair_share_tolerance = '50%'"), "2026-11-11 00:00");
    assert!(findings.is_empty());
}

#[test]
fn a_fee_keeps_its_own_pace_in_the_month_in_which_metering_begins() {
    let config = tenant("a", "budget = 1000")
        + &flat_rate("1")
        + "[[reservation]]\ntenant = 'a'\nmodel = 'A100'\ngpus = 1\nper_gpu_hour = 1\nfrom = 2026-11-01";
    let ledger = ledger_with([exclusive("H100", "a", "2026-11-21 00:00", 2 * DAY_MINUTES)]);
    let review = ledger.review(&Config::parse(&config).unwrap(), at("2026-11-23 00:00")).unwrap();
    // 720 hours of the fee, and 240 of usage.
    assert_eq!(review.budget_statuses[0].forecast, Some(960.into()));
}
