//! When findings start and end, and their acceptance.

use super::*;

#[test]
fn a_node_is_silent_once_it_is_overdue_and_missing_only_if_it_never_reported() {
    let (store, config) = (Ledger::in_memory().unwrap(), "[fleet]\nexpected_nodes = ['n[1-2]', 'west/n1']");
    deliver(&store, "n1", &report("n1", 1));
    assert_eq!(standing(&store, "[fleet]\nexpected_nodes = ['n1', 'east/n1']", 3), NONE);
    let mut found = standing(&store, config, 4);
    found.sort();
    assert_eq!(found, ["node_missing n1", "node_missing n2", "node_silent n1"]);
    let nodes = store.nodes("2026-11".parse().unwrap(), &Config::default(), minute(4)).unwrap();
    assert_eq!((nodes[0].state, nodes[0].coverage.unwrap().to_string()), (Presence::Silent, "0.250000".into()));
}

#[test]
fn the_aggregators_own_absence_is_not_held_against_a_node_that_was_reporting() {
    let (store, config) = (Ledger::in_memory().unwrap(), Config::default());
    deliver(&store, "dead", &report("dead", 1));
    deliver(&store, "alive", &report("alive", 10));
    store.review(&config, minute(10)).unwrap();
    store.start_listening(minute(60));
    assert_eq!(standing(&store, "", 61), ["node_silent dead"]);
    assert_eq!(standing(&store, "", 63), ["node_silent dead", "node_silent alive"]);

    deliver(&store, "dead", &report("dead", 64));
    store.review(&config, minute(64)).unwrap();
    let all = store.findings(Some(minute(0)), &config, minute(64)).unwrap();
    assert_eq!(
        all.iter().map(|own| (own.start, own.end)).collect::<Vec<_>>(),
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
        let store = Ledger::in_memory().unwrap();
        order.iter().for_each(|&index| deliver(&store, "n1", &reports[index]));
        let found = store.findings(Some(minute(0)), &Config::default(), minute(2)).unwrap();
        assert_eq!(found.iter().map(|own| own.end).collect::<Vec<_>>(), [end.map(minute)], "{order:?}");
    }
}

#[test]
fn an_acceptance_silences_a_finding_until_it_expires() {
    let (store, config) = (Ledger::in_memory().unwrap(), Config::parse("[findings]\npage = ['idle_claim']").unwrap());
    deliver(&store, "n1", &with_finding(1, None));
    let pages = |at_minute| store.findings(None, &config, minute(at_minute)).unwrap()[0].page;
    assert!(pages(1));
    let accepted = Accepted { reason: "a demo".into(), until: minute(3) };
    store.accept(&with_finding(1, None).findings[0].id, Some(accepted), &config, minute(1)).unwrap();
    assert_eq!([2, 3].map(pages), [false, true]);
}

#[test]
fn an_episode_that_had_ended_is_not_accepted_by_a_later_order() {
    let (store, config, mut again) = (Ledger::in_memory().unwrap(), Config::default(), with_finding(3, None));
    deliver(&store, "n1", &with_finding(1, Some(1)));
    again.findings[0].start = minute(2);
    deliver(&store, "n1", &again);
    for (accepted, expected) in
        [(Some(Accepted { reason: "x".into(), until: minute(9) }), [true, false]), (None, [false; 2])]
    {
        store.accept(&again.findings[0].id, accepted, &config, minute(4)).unwrap();
        let all = store.findings(Some(minute(0)), &config, minute(4)).unwrap();
        assert_eq!(all.iter().map(|own| own.accepted.is_some()).collect::<Vec<_>>(), expected);
    }
}
