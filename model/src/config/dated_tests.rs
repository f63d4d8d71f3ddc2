//! Tests of dated terms: what is in force when, and what is refused.

use crate::config::Config;
use crate::time::Timestamp;
use crate::time::zone::Zone;
use crate::values::Moment;

const TENANTS: &str = r#"
[[tenant]]
name = "research"
cost_centre = "0100"
discount = "10%"
account = "6100"

[[tenant]]
name = "vision"
parent = "research"
budget = "500"
"#;

fn day(date: &str) -> Timestamp {
    date.parse::<Moment>().unwrap().in_zone(&Zone::default()).unwrap()
}

#[test]
fn a_dated_entry_takes_the_place_of_the_undated_key_only_while_it_is_in_force() {
    let dated = r#"
discount = [{ tenant = "vision", percent = "15%", from = 2026-10-16, until = 2026-11-01 },
            { tenant = "product", percent = "5%" }]
parent = [{ tenant = "vision", parent = "product", from = 2026-12-01 }]
funding = [{ tenant = "vision", shares = { "0417" = 2, "4712" = 1, "4713" = 0 }, from = 2026-11-01, until = 2026-12-01 }]
budget = [{ tenant = "vision", amount = "900", from = 2026-11-01 }]
"#;
    let rules = Config::parse(&format!("{dated}{TENANTS}")).unwrap().tenants;
    let terms_on = |date: &str| {
        let at = day(date);
        let shares = rules.funding("vision", at).iter().map(|share| format!("{}={}", share.cost_centre, share.weight));
        format!(
            "{:?} {}% {:?} {:?} {:?}",
            rules.parent("vision", at).unwrap(),
            rules.discount("vision", at).decimal(),
            shares.collect::<Vec<_>>(),
            rules.budget("vision", at).unwrap(),
            rules.account("vision", at)
        )
    };
    assert_eq!(terms_on("2026-10-15"), r#""research" 10% ["0100=100"] 50000 Some("6100")"#);
    assert_eq!(terms_on("2026-10-16"), r#""research" 15% ["0100=100"] 50000 Some("6100")"#);
    assert_eq!(terms_on("2026-11-01"), r#""research" 10% ["0417=2", "4712=1"] 90000 Some("6100")"#);
    assert_eq!(terms_on("2026-12-01"), r#""product" 5% [] 90000 None"#);
}

#[test]
fn bad_terms_are_refused_with_their_line() {
    let discount = "[[discount]]\ntenant = 'vision'\npercent = '5%'\nfrom = 2026-10-01\n";
    let funding = "[[funding]]\ntenant = 'vision'\n";
    let cases = [
        (format!("{discount}[[discount]]\ntenant = 'vision'\npercent = '7%'"), 16, "overlaps the one on line 12"),
        (format!("{discount}until = 2026-09-01"), 12, "never in force"),
        (discount.replace("vision", "visoin"), 12, "neither a configured tenant nor the parent of one"),
        (format!("{funding}shares = {{}}"), 12, "name nobody"),
        (format!("{funding}shares = {{ a = 0 }}"), 12, "name nobody"),
        (format!("{funding}shares = {{ ' ' = 1 }}"), 12, "cost centre must have"),
        (format!("{funding}shares = {{ a = -1, b = 2 }}"), 12, "must be a number from 0"),
        (format!("{funding}shares = {{ 47.11 = 1 }}"), 12, "in quotes"),
        (format!("{funding}shares = {{ a = '60%', b = '30%' }}"), 12, "add up to 90%"),
        (format!("{funding}shares = {{ a = '60%', b = 40 }}"), 12, "write them all in one way"),
        (funding.to_owned(), 12, "either `shares` or one `cost_centre`"),
        ("[[parent]]\ntenant = 'research'\nparent = 'vision'\nfrom = 2026-10-01".to_owned(), 12, "form a cycle"),
        ("[[budget]]\ntenant = 'vision'\namount = '1.001'".to_owned(), 12, "2 decimal places"),
        ("[[rate]]\ntenant = 'nobody'\nper_gpu_hour = '1'".to_owned(), 12, "neither a configured tenant"),
        ("[[rate]]\ntenant = 'vision'\nrecover_per_month = '1'".to_owned(), 12, "fixed price"),
        ("owners = ['vision-lead']".to_owned(), 12, "not a mail address"),
        ("owners = ['a@example.org, b@example.org']".to_owned(), 12, "not a mail address"),
    ];
    for (entries, line, cause) in cases {
        let error = Config::parse(&format!("{TENANTS}{entries}")).unwrap_err();
        assert!(error.line == line && error.to_string().contains(cause), "{entries}\n{error}");
    }
}

#[test]
fn parents_may_swap_places_if_they_never_form_a_cycle() {
    let swap = r#"
parent = [{ tenant = "research", parent = "vision", from = 2026-10-01 },
          { tenant = "vision", parent = "top", from = 2026-10-01 }]
"#;
    let rules = Config::parse(&format!("{swap}{TENANTS}")).unwrap().tenants;
    assert_eq!(rules.lineage("research", day("2026-10-01")).collect::<Vec<_>>(), ["research", "vision", "top"]);

    let ending = swap.replace("\"top\",", "\"top\", until = 2026-11-01,");
    let error = Config::parse(&format!("{ending}{TENANTS}")).unwrap_err();
    assert!(error.to_string().contains("cycle when this [[parent]] ends"), "{error}");
}
