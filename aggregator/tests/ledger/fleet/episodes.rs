//! When findings start and end, and their acceptance.

use super::*;

#[test]
fn a_node_is_silent_once_it_is_overdue_and_missing_only_if_it_never_reported() {
    let ledger = Ledger::in_memory().unwrap();
    let config = "[fleet]\nexpected_nodes = ['n[1-2]', 'west/n1']";
    deliver(&ledger, "n1", &report("n1", 1));
    assert_eq!(open_findings(&ledger, "[fleet]\nexpected_nodes = ['n1', 'east/n1']", 3), NONE);
    let mut found = open_findings(&ledger, config, 4);
    found.sort();
    assert_eq!(found, ["node_missing n1", "node_missing n2", "node_silent n1"]);
    let nodes = ledger.nodes("2026-11".parse().unwrap(), &Config::default(), minute(4)).unwrap();
    assert_eq!((nodes[0].state, nodes[0].coverage.unwrap().to_string()), (Presence::Silent, "0.250000".into()));
}

#[test]
fn the_aggregators_own_downtime_does_not_count_against_a_node_that_was_reporting() {
    let ledger = Ledger::in_memory().unwrap();
    let config = Config::default();
    deliver(&ledger, "dead", &report("dead", 1));
    deliver(&ledger, "alive", &report("alive", 10));
    ledger.review(&config, minute(10)).unwrap();
    ledger.start_listening(minute(60));
    assert_eq!(open_findings(&ledger, "", 61), ["node_silent dead"]);
    assert_eq!(open_findings(&ledger, "", 63), ["node_silent dead", "node_silent alive"]);

    deliver(&ledger, "dead", &report("dead", 64));
    ledger.review(&config, minute(64)).unwrap();
    let all = ledger.findings(Some(minute(0)), &config, minute(64)).unwrap();
    assert_eq!(
        all.iter().map(|finding| (finding.start, finding.end)).collect::<Vec<_>>(),
        [(minute(10), None), (minute(1), Some(minute(64)))]
    );
}

#[test]
fn an_episode_is_one_row_with_the_right_end_in_whatever_order_its_reports_arrive() {
    let reports = [with_finding(1, None), with_finding(2, None), with_finding(4, Some(3)), report("n1", 5)];
    for (order, end) in [
        (&[0, 1][..], None),
        (&[1, 0], None),
        (&[0, 1, 2, 3], Some(3)),
        (&[3, 2, 0, 1], Some(3)),
        (&[0, 1, 3], Some(2)),
        (&[3, 0], Some(1)),
    ] {
        let ledger = Ledger::in_memory().unwrap();
        for &index in order {
            deliver(&ledger, "n1", &reports[index]);
        }
        let found = ledger.findings(Some(minute(0)), &Config::default(), minute(2)).unwrap();
        assert_eq!(found.iter().map(|finding| finding.end).collect::<Vec<_>>(), [end.map(minute)], "{order:?}");
    }
}

#[test]
fn an_acceptance_silences_a_finding_until_it_expires() {
    let ledger = Ledger::in_memory().unwrap();
    let config = Config::parse("[findings]\npage = ['idle_claim']").unwrap();
    deliver(&ledger, "n1", &with_finding(1, None));
    let pages = |at_minute| ledger.findings(None, &config, minute(at_minute)).unwrap()[0].page;
    assert!(pages(1));
    let accepted = Accepted { reason: "a demo".into(), until: minute(3) };
    ledger.accept(&with_finding(1, None).findings[0].id, Some(accepted), &config, minute(1)).unwrap();
    assert_eq!([2, 3].map(pages), [false, true]);
}

#[test]
fn an_episode_that_had_ended_is_not_accepted_by_a_later_order() {
    let ledger = Ledger::in_memory().unwrap();
    let config = Config::default();
    let mut again = with_finding(3, None);
    deliver(&ledger, "n1", &with_finding(1, Some(1)));
    again.findings[0].start = minute(2);
    deliver(&ledger, "n1", &again);
    for (accepted, expected) in
        [(Some(Accepted { reason: "x".into(), until: minute(9) }), [true, false]), (None, [false; 2])]
    {
        ledger.accept(&again.findings[0].id, accepted, &config, minute(4)).unwrap();
        let all = ledger.findings(Some(minute(0)), &config, minute(4)).unwrap();
        assert_eq!(all.iter().map(|finding| finding.accepted.is_some()).collect::<Vec<_>>(), expected);
    }
}
