//! A month as double entries for the general ledger.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;

use super::*;
use crate::support::flat_rate;

type Row = BTreeMap<String, String>;

const CODES: &str = "[journal]\nexpense_account = '6100'\nrecovery_account = '4900'\nrecovery_cost_centre = '0001'\n";
const JOBS: [&str; 3] = ["maple,2025-10-10,10h,T4", "maple,2025-10-20,5h,T4", "birch,2025-10-10,1h,T4"];

fn terms(codes: &str) -> String {
    let tenants = "[[tenant]]\nname = 'maple'\nparent = 'research'\n\
        [[tenant]]\nname = 'birch'\ncost_centre = '0417'\naccount = '6200'\n\
        [[funding]]\ntenant = 'maple'\nshares = { '4711' = 60, '4712' = 40 }\n";
    format!("{codes}{tenants}{}", flat_rate("1.01"))
}

/// Returns the rows of a journal, after checking that each of its entries balances.
#[track_caller]
pub(super) fn journal(folder: &TestFolder, arguments: &str) -> Vec<Row> {
    let bytes = folder.bytes(&format!("report --format journal --month {arguments}"));
    let rows: Vec<Row> = csv::Reader::from_reader(bytes.as_slice()).deserialize().map(Result::unwrap).collect();
    let mut balances: BTreeMap<&str, Decimal> = BTreeMap::new();
    for row in &rows {
        let [debit, credit] = ["debit", "credit"].map(|side| row[side].parse::<Decimal>().unwrap());
        assert!(debit.min(credit).is_zero() && debit.max(credit) > Decimal::ZERO, "{row:?}");
        *balances.entry(&row["reference"]).or_default() += debit - credit;
    }
    assert!(balances.values().all(Decimal::is_zero), "{balances:?}");
    rows
}

/// Returns each row as "account cost-centre debit credit".
pub(super) fn postings(rows: &[Row]) -> Vec<String> {
    let posting = |row: &Row| ["account", "cost_centre", "debit", "credit"].map(|key| row[key].as_str()).join(" ");
    rows.iter().map(posting).collect()
}

fn references(rows: &[Row]) -> BTreeSet<String> {
    rows.iter().map(|row| row["reference"].clone()).collect()
}

#[test]
fn each_tenants_entry_debits_its_cost_centres_and_credits_the_operator() {
    let folder = with_jobs(&terms(CODES), &JOBS);
    let draft = journal(&folder, "2025-10");
    assert!(draft.iter().all(|row| row["status"] == "draft" && row["reference"].starts_with("DRAFT-")));

    folder.run("close --month 2025-10");
    let closed = journal(&folder, "2025-10");
    let expected = [
        "6200 0417 1.01 0.00",
        "4900 0001 0.00 1.01",
        "6100 4711 9.09 0.00",
        "6100 4712 6.06 0.00",
        "4900 0001 0.00 15.15",
    ];
    assert_eq!(postings(&closed), expected);
    assert_eq!(postings(&draft), expected);
    assert!(closed.iter().all(|row| row["status"] == "final" && row["date"] == "2025-10-31"));
    // The first eleven digits of the SHA-256 of `["2025-10","birch",[]]`. A release must never change a reference.
    assert_eq!(closed[0]["reference"], "GPU-2025-10-J10f145aa599");
    assert_eq!(references(&closed).len(), 2);
}

#[test]
fn a_closed_months_journal_never_changes_and_its_corrections_go_to_the_accounts_that_it_had() {
    let folder = with_jobs(&terms(CODES), &JOBS);
    folder.run("close --month 2025-10");
    let closed = journal(&folder, "2025-10");

    folder.write("c.toml", &terms(&CODES.replace("6100", "6150")));
    import(&folder, &["maple,2025-11-10,100h,T4"]);
    folder.run("credit --month 2025-10 --tenant maple --amount 10 --reason outage");
    assert_eq!(journal(&folder, "2025-10 --as-closed"), closed);
    let expected = [
        "6100 4711 0.00 6.00",
        "6100 4712 0.00 4.00",
        "6150 4711 60.60 0.00",
        "6150 4712 40.40 0.00",
        "4900 0001 0.00 91.00",
    ];
    assert_eq!(postings(&journal(&folder, "2025-11")), expected);
    assert!(journal(&folder, "2025-10 --what-if").iter().all(|row| row["reference"].starts_with("WHAT-IF-")));
}

#[test]
fn the_departments_journals_are_whole_entries_of_the_months() {
    let moved = "[[parent]]\ntenant = 'maple'\nparent = 'product'\nfrom = 2025-10-16\n";
    let folder = with_jobs(&(terms("") + moved), &JOBS);
    folder.run("close --month 2025-10");
    let mut parts = Vec::new();
    for tenant in ["birch", "product", "research"] {
        parts.extend(journal(&folder, &format!("2025-10 --tenant {tenant}")));
    }
    assert_eq!(parts, journal(&folder, "2025-10"));
    assert_eq!(references(&parts).len(), 3);
    assert_eq!(
        postings(&parts)[2..5],
        ["GPU expense 4711 3.03 0.00", "GPU expense 4712 2.02 0.00", "GPU cost recovery  0.00 5.05"]
    );
}

#[test]
fn a_code_that_is_not_text_is_refused_with_its_line() {
    let folder = TestFolder::new("[journal]\nexpense_account = 6100\n", []);
    folder.assert_fails("check-config", "line 2");
    folder.assert_fails("check-config", "write it in quotes");
}
