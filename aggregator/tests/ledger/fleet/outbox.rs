//! The alerts that are queued for a receiver.

use super::*;

#[test]
fn a_receiver_with_a_new_owner_gets_nothing_that_was_queued_for_the_previous_one() {
    let ledger = Ledger::in_memory().unwrap();
    let mut report = with_finding(1, None);
    report.findings[0].tenants = ["vision", "speech"].map(str::to_owned).into();
    deliver(&ledger, "n1", &report);
    let waiting = |owner: &str| {
        let config =
            Config::parse(&format!("[[receiver]]\nname = 'r'\ntype = 'slack'\nurl_env = 'U'\n{owner}")).unwrap();
        ledger.queue_alerts(&config, minute(2)).unwrap();
        let messages = ledger.due_alerts("r", 9).unwrap().messages;
        let tenants = messages.into_iter().map(|message| message.finding.tenants.into_iter().collect::<Vec<_>>());
        tenants.map(|names| names.join(" ")).collect::<Vec<_>>()
    };
    assert_eq!([waiting(""), waiting("")], [["speech vision"]; 2]);
    assert_eq!([waiting("owner = 'vision'"), waiting("owner = 'speech'")], [["vision"], ["speech"]]);
}
