//! What waits for a receiver.

use super::*;

#[test]
fn a_receiver_that_changes_hands_gets_nothing_that_was_written_for_the_last() {
    let (store, mut report) = (Ledger::in_memory().unwrap(), with_finding(1, None));
    report.findings[0].tenants = ["vision", "speech"].map(str::to_owned).into();
    deliver(&store, "n1", &report);
    let waiting = |owner: &str| {
        let config =
            Config::parse(&format!("[[receiver]]\nname = 'r'\ntype = 'slack'\nurl_env = 'U'\n{owner}")).unwrap();
        store.queue_alerts(&config, minute(2)).unwrap();
        let all = store.due_alerts("r", 9).unwrap().messages;
        Vec::from_iter(all.into_iter().map(|own| Vec::from_iter(own.finding.tenants).join(" ")))
    };
    assert_eq!([waiting(""), waiting("")], [["speech vision"]; 2]);
    assert_eq!([waiting("owner = 'vision'"), waiting("owner = 'speech'")], [["vision"], ["speech"]]);
}
