//! Rows with a `from` and an `until`.

use super::*;

const MOVE: &str = "parent = [{ tenant = 'v', parent = 'research', until = '2025-10-16' },
              { tenant = 'v', parent = 'product', from = '2025-10-16' }]
    funding = [{ tenant = 'v', cost_centre = '0417' }]
    [[tenant]]
    name = 'v'
    owners = ['new@example.org']
    match = [{ user = 'a', until = '2025-10-16' }, { user = 'b', from = '2025-10-16' }]";

#[test]
fn a_move_has_dated_parents_and_rules_one_cost_centre_and_only_the_new_owner() {
    for (headers, first, second) in [
        ("from,until", ",2025-10-16", "2025-10-16,"),
        ("From,Until", "1900-01-01,16.10.2025", "16/10/2025 00:00:00,9999-12-31"),
        ("Valid From,Valid To", ",15 Oct 2025", "2025/10/16,31.12.9999"),
    ] {
        let roster = format!(
            "tenant,parent,cost_centre,user,owner,{headers}\n\
             v,research,0417,a,old@example.org,{first}\nv,product,0417,b,new@example.org,{second}\n"
        );
        assert_means(KEY, roster, MOVE);
    }
}

#[test]
fn with_no_column_for_the_end_a_value_lasts_until_the_next() {
    assert_means(
        KEY,
        "tenant,cost_centre,budget,from\nv,3,,2025-12-01\nv,1,100,\nv,2,200,2025-10-16T12:00:00Z\n",
        "tenant = [{ name = 'v', cost_centre = '1', budget = '100' }]
         budget = [{ tenant = 'v', amount = '200', from = '2025-10-16T12:00:00Z' }]
         funding = [{ tenant = 'v', cost_centre = '2', from = '2025-10-16T12:00:00Z', until = '2025-12-01' },
                    { tenant = 'v', cost_centre = '3', from = '2025-12-01' }]",
    );
}

#[test]
fn date_order_says_which_number_is_the_month() {
    let roster = "tenant,cost_centre,from\nv,1,10/01/2025\n";
    assert_refused(KEY, roster, "give the roster date_order = ");
    for (order, from) in [("mdy", "2025-10-01"), ("dmy", "2025-01-10")] {
        assert_means(
            &format!("roster = {{ file = 'teams.csv', date_order = '{order}' }}"),
            roster,
            &format!("tenant = [{{ name = 'v' }}]\nfunding = [{{ tenant = 'v', cost_centre = '1', from = '{from}' }}]"),
        );
    }
    assert_refused(
        "roster = { file = 'teams.csv', date_order = 'us' }",
        roster,
        "`date_order` of the roster on line 1",
    );
}

#[test]
fn dates_that_leave_a_doubt_are_refused() {
    for (rows, cause) in [
        ("v,1,,,2025-10-20\nv,2,,2025-10-16,", r#"line 3: `cost_centre` of "v" is "2" here, and "1" on line 2; give"#),
        ("v,1,,,2025-10-15\nv,2,,2025-10-16,", r#"line 2: no row of "v" covers 2025-10-15, because `until` is excl"#),
        ("v,,1,,2025-10-16\nv,,2,2025-10-16,", r#"line 3: `account` of "v" is "2" here, and "1" on line 2; it has no"#),
        ("v,1,,2025-10-16,2025-10-01", "line 2: the row is never in force"),
        ("v,1,,03/04/2025,", r#"line 2: "03/04/2025" in the column "from" is ambiguous"#),
        ("v,1,,2025-02-30,", "is a date that does not exist"),
        ("v,1,,2025-10-16 10:07,", "teams.csv, line 2: a [[funding]] can only change on a quarter of an hour"),
    ] {
        assert_refused(KEY, format!("tenant,cost_centre,account,from,until\n{rows}\n"), cause);
    }
    assert_refused(KEY, "tenant,discount,from\nv,50%,2025-01-01\nv,,2025-10-16\n", "write 0% to end it, or repeat it");
    assert_refused(KEY, "tenant,from,To\nv,2025-01-01,2025-10-15\n", "(last_day if the day itself counts)");
}
