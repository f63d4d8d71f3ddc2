//! Credits and corrections that are left over from an earlier currency.

use super::*;
use crate::support::flat_rate;

#[test]
fn a_credit_in_an_earlier_currency_refuses_the_close_until_it_is_exchanged_or_undone() {
    for exchange in [true, false] {
        let folder = with_jobs(&flat_rate("1"), &["maple,2025-10-10,10h,T4"]);
        folder.run("credit --month 2025-10 --tenant maple --amount 5 --reason outage");
        let in_euros = format!("currency = 'EUR'\n{}", flat_rate("1"));
        folder.write("c.toml", &in_euros);
        for command in ["close --month 2025-10", "close --month 2025-10 --override hurry"] {
            folder
                .assert_fails(command, "since the statement is in EUR: -5.00 USD for \"maple\" in 2025-10. To settle");
        }
        let credit = folder.json("amendments")["credits"][0].clone();
        assert!(credit["billed_in"].is_null());
        if exchange {
            folder.write("c.toml", &format!("{in_euros}[billing]\nexchange_rates = {{ USD = '0.925' }}"));
        } else {
            folder.run(&format!("amendments undo {}", credit["id"].as_str().unwrap()));
        }
        // 4.625 is rounded away from zero.
        folder.assert_prints(
            "close --month 2025-10",
            if exchange { "is closed: 5.37 EUR" } else { "is closed: 10.00 EUR" },
        );
    }
}

#[test]
fn late_usage_in_an_earlier_currency_is_exchanged_once() {
    let folder = with_jobs(&flat_rate("1.50"), &["maple,2025-10-10,10h,T4", "maple,2025-11-10,1h,T4"]);
    folder.run("close --month 2025-10");
    import(&folder, &["maple,2025-10-20,1h,T4"]);
    let in_yen = format!("currency = 'JPY'\n{}", flat_rate("300"));
    folder.write("c.toml", &in_yen);
    folder.assert_prints("report --month 2025-11", "1.50 USD (not in the total)");
    folder.assert_fails("close --month 2025-11", "exchange_rates = { USD = \"PRICE\" }");

    folder.write("c.toml", &format!("{in_yen}[billing]\nexchange_rates = {{ USD = 150 }}"));
    folder.assert_prints("close --month 2025-11", "is closed: 525 JPY");
    assert_eq!(
        carried(&folder, "2025-11"),
        ["maple 2025-10 late_usage 1.50 USD", "maple 2025-10 exchange -1.50 USD", "maple 2025-10 exchange 225 JPY"]
    );
    let sums = ":: SELECT currency, sum(cost)::DOUBLE AS cost FROM statement_lines WHERE month = '2025-11' GROUP BY ALL ORDER BY ALL";
    assert_eq!(folder.rows(sums, "currency cost"), ["JPY 525.0", "USD 0.0"]);
    folder.assert_prints("report --month 2025-11 --format focus", "1.50 USD at 150 JPY each");
    let focus = folder.command("report --month 2025-11 --format focus").output().unwrap();
    assert_eq!(String::from_utf8(focus.stderr).unwrap(), "");

    import(&folder, &["maple,2025-10-25,2h,T4"]);
    assert_eq!(total(&folder, "2025-12"), "450");
    folder.run("verify");
}
