//! The findings of budgets and grants, and how often a receiver hears of them.

use tempfile::TempDir;

use super::*;

const RECEIVER: &str = "[[receiver]]\nname = 'hook'\ntype = 'slack'\nurl = 'http://127.0.0.1:9/'\n";

/// Returns the open findings about tenants, each as its kind and its threshold.
fn review(ledger: &Ledger, config: &str, day: &str) -> Vec<String> {
    let config = Config::parse(config).unwrap();
    let now = at(&format!("{day} 00:00"));
    let mut findings = ledger.review(&config, now).unwrap().findings;
    assert_eq!(findings, ledger.findings(None, &config, now).unwrap());
    ledger.queue_alerts(&config, now).unwrap();

    findings.retain(|finding| !finding.tenants.is_empty() && finding.kind != "budget_forecast");
    let shown = |finding: &gpuledger_model::finding::Finding| match finding.details.get("threshold_percent") {
        Some(percent) => format!("{} {}", finding.kind, percent.as_str().unwrap()),
        None => finding.kind.clone(),
    };
    findings.iter().map(shown).collect()
}

/// Returns the kinds of the messages about `a` that wait for the receiver. One about an episode's end has a minus.
fn messages(ledger: &Ledger) -> Vec<String> {
    let findings = ledger.due_alerts("hook", 100).unwrap().messages.into_iter().map(|message| message.finding);
    let about_a = findings.filter(|finding| finding.tenants.contains("a") && finding.kind != "budget_forecast");
    about_a.map(|finding| format!("{}{}", if finding.end.is_some() { "-" } else { "" }, finding.kind)).collect()
}

#[test]
fn each_threshold_notifies_once_across_restarts_and_small_credits() {
    let of_grant = (grant("pilot", "a", "amount = 230, until = 2025-11-01"), "grant_threshold", "grant_spent");
    let of_budget = ("[[budget]]\ntenant = 'a'\namount = 230\n".to_owned(), "budget_threshold", "over_budget");
    for (limit, warning, reached) in [of_grant, of_budget] {
        let config = lab() + RECEIVER + &limit;
        let at_80 = format!("{warning} 80");
        let folder = TempDir::new().unwrap();
        let ledger = Ledger::open(folder.path()).unwrap();
        deliver_late(&ledger, [days("a", "2025-10-01", 7)]);
        assert_eq!(review(&ledger, &config, "2025-10-08"), [""; 0], "168 is 73%");
        deliver_late(&ledger, [days("a", "2025-10-08", 1)]);
        assert_eq!(review(&ledger, &config, "2025-10-09"), [&*at_80], "192 is 83%");
        credit(&ledger, &config, "2025-10", "a", "9");
        assert_eq!(review(&ledger, &config, "2025-10-09"), [&*at_80], "183 is just under 80%");

        drop(ledger);
        let ledger = Ledger::open(folder.path()).unwrap();
        assert_eq!(review(&ledger, &config, "2025-10-10"), [&*at_80]);
        deliver_late(&ledger, [days("a", "2025-10-10", 2)]);
        assert_eq!(review(&ledger, &config, "2025-10-12"), [reached, &*at_80], "231 is over");
        assert_eq!(review(&ledger, &config, "2025-10-25"), [reached, &*at_80]);
        assert_eq!(messages(&ledger), [warning, reached]);

        assert_eq!(review(&ledger, &config, "2025-11-01"), [""; 0]);
        assert_eq!(messages(&ledger).len(), 4);
    }
}

#[test]
fn a_finding_begins_again_when_its_team_moves_so_the_former_department_sees_no_later_figure() {
    let text = lab()
        + "[[parent]]\ntenant = 'a'\nparent = 'works'\nfrom = 2025-10-10\n"
        + &grant("pilot", "a", "amount = 230");
    let config = Config::parse(&text).unwrap();
    let [before, after, later] = ["2025-10-09 00:00", "2025-10-11 00:00", "2025-10-12 00:00"].map(at);
    let ledger = ledger_with([days("a", "2025-10-01", 8)]);
    ledger.review(&config, before).unwrap();
    deliver_late(&ledger, [days("a", "2025-10-10", 1)]);
    ledger.review(&config, after).unwrap();
    ledger.review(&config, later).unwrap();

    let mut findings = ledger.findings(Some(before), &config, later).unwrap();
    findings.retain(|finding| finding.kind == "grant_threshold");
    findings.sort_by_key(|finding| finding.start);
    let episodes: Vec<_> =
        findings.iter().map(|finding| (finding.start, finding.end, finding.details["used"].as_str())).collect();
    assert_eq!(episodes, [(before, Some(after), Some("192.00")), (after, None, Some("216.00"))]);
}

#[test]
fn of_the_thresholds_that_are_passed_together_only_the_highest_is_raised() {
    let thresholds = "[findings]\ngrant_thresholds = ['50%', '25%', '75%']\nbudget_thresholds = ['10%', '100%']\n";
    let raised =
        |limit: &str| review(&ledger_with([days("a", "2025-10-01", 10)]), &(lab() + thresholds + limit), "2025-10-11");
    assert_eq!(raised(&grant("g", "a", "gpu_hours = 400")), ["grant_threshold 50"]);
    assert_eq!(raised(&grant("g", "a", "gpu_hours = 240")), ["grant_spent"]);
    assert_eq!(raised("[[budget]]\ntenant = 'lab'\namount = 2400"), ["budget_threshold 10"]);
    assert_eq!(raised("[[budget]]\ntenant = 'lab'\namount = 240"), ["budget_threshold 100"]);
    assert_eq!(raised("[[budget]]\ntenant = 'lab'\namount = 239"), ["over_budget"]);
}

#[test]
fn a_summary_gives_hours_without_trailing_zeros() {
    let config = Config::parse(&(lab() + &grant("g", "a", "gpu_hours = '200.5'"))).unwrap();
    let review = ledger_with([days("a", "2025-10-01", 10)]).review(&config, at("2025-10-11 00:00")).unwrap();
    let finding = review.findings.iter().find(|finding| finding.kind == "grant_spent").unwrap();
    assert_eq!(
        finding.summary,
        "Tenant a has spent its grant g of 200.5 GPU-hours on 2025-10-09, and is overdrawn by 39.5 GPU-hours."
    );
}

#[test]
fn a_threshold_is_above_zero_and_is_listed_once() {
    for (list, problem) in [("'0%'", "above 0%"), ("'80%', '80.0%'", "listed twice"), ("80", "not a percentage")] {
        let error = Config::parse(&format!("[findings]\ngrant_thresholds = [{list}]")).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(problem), "{error}");
    }
}

#[test]
fn the_budget_in_force_applies_to_the_charges_of_the_time_in_which_a_team_was_under_it() {
    let ledger = ledger_with([days("a", "2025-10-01", 20)]);
    let config = lab()
        + "[[parent]]\ntenant = 'a'\nparent = 'works'\nfrom = 2025-10-06\n"
        + "[[budget]]\ntenant = 'lab'\namount = 5000\nuntil = 2025-10-15\n"
        + "[[budget]]\ntenant = 'lab'\namount = 100\nfrom = 2025-10-15\n"
        + "[[budget]]\ntenant = 'works'\namount = 400\n";
    let review = ledger.review(&Config::parse(&config).unwrap(), at("2025-10-21 00:00")).unwrap();
    let standing = |name: &str| {
        let status = review.budget_statuses.iter().find(|status| status.tenant == name).unwrap();
        [status.budget, status.spend, status.forecast].map(|figure| figure.unwrap().as_f64())
    };
    // The team's 24 a day goes on for 11 more days, all of them under `works`.
    assert_eq!(standing("lab"), [100.0, 120.0, 120.0]);
    assert_eq!(standing("works"), [400.0, 360.0, 624.0]);
}
