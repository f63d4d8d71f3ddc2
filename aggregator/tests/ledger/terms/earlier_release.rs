//! Months that an earlier build closed under terms and arithmetic that no open month has. See `tests/fixtures/make-closed`.

use std::fs::{self, File};

use gpuledger::store::DATABASE_FILE;
use serde_json::Value;

use super::*;
use crate::support::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/closed-8");

#[test]
fn months_closed_by_an_earlier_release_stay_unchanged_and_late_usage_brings_only_its_own_corrections() {
    let folder = TestFolder::new(&fs::read_to_string(format!("{FIXTURE}/terms.toml")).unwrap(), []);
    let mut packed = flate2::read::GzDecoder::new(File::open(format!("{FIXTURE}/ledger.duckdb.gz")).unwrap());
    std::io::copy(&mut packed, &mut File::create(folder.path(DATABASE_FILE)).unwrap()).unwrap();
    let saved = fs::read(format!("{FIXTURE}/statements.json")).unwrap();
    let assert_unchanged = || {
        for closed in serde_json::Deserializer::from_slice(&saved).into_iter::<Value>() {
            let closed = closed.unwrap();
            let found = folder.json(&format!("report --month {}", closed["month"].as_str().unwrap()));
            for key in ["total", "tenants", "pools", "closed"] {
                assert_eq!(found[key], closed[key], "{key} of {}", closed["month"]);
            }
        }
        folder.run("verify");
    };
    folder.assert_fails("check-config", "can never apply");
    assert_unchanged();
    assert_eq!(["2025-08", "2025-09", "2025-11"].map(|month| total(&folder, month)), ["4488.00", "5.00", "10.00"]);

    // These waited in the open 2025-04. What 2025-09 billed for August is not among them.
    folder.write("c.toml", &flat_rate("9"));
    let waiting = ["search 2025-03 late_usage 3600.00 USD", "speech 2025-03 credit -5.00 USD"];
    assert_eq!(carried(&folder, "2027-01"), waiting);
    assert!(carried(&folder, "2025-04").is_empty());

    import(&folder, &["elm,2025-08-20,1h,T4", "elm,2025-11-20,2h,T4", "elm,2026-12-02,3h,T4"]);
    let late =
        ["elm 2025-08 late_usage 1.00 USD", "elm 2025-11 late_usage 2.00 USD", "elm 2026-12 late_usage 3.00 USD"];
    assert_eq!(carried(&folder, "2027-01"), [&late[..], &waiting].concat());
    assert_eq!(close(&folder.open_ledger(), "2027-01", &(flat_rate("9") + LENIENT)).total.to_string(), "3601.00");
    assert!(carried(&folder, "2027-02").is_empty());
    folder.write("c.toml", &fs::read_to_string(format!("{FIXTURE}/terms.toml")).unwrap());
    assert_unchanged();
}
