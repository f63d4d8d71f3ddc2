//! Tests that each recording in `tests/recordings` replays to the JSON file beside it.

use gpuledger_tests::{program, run};

#[test]
fn every_checked_in_recording_replays_to_its_expected_figures() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/recordings")).unwrap();
    let names = files.map(|file| file.unwrap().path().display().to_string());
    let recordings: Vec<String> = names.filter(|name| name.contains(".jsonl")).collect();
    assert!(!recordings.is_empty());
    for path in recordings {
        let (stem, _) = path.rsplit_once(".jsonl").unwrap();
        let expected = std::fs::read(format!("{stem}.json")).unwrap();
        let replayed = run(program("gpuledger-exporter").args(["replay", &path, "--format", "json"])).json();
        assert_eq!(
            replayed["usage"],
            serde_json::from_slice::<serde_json::Value>(&expected).unwrap()["usage"],
            "{path}"
        );
    }
}
