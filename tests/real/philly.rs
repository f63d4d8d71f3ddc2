//! Microsoft's Philly trace (Jeon et al., ATC 2019; CC BY 4.0): 82,247 real jobs.

use gpuledger_tests::{program, run};

use crate::reference;

/// Worked out apart from this project, with plain integer arithmetic.
const GPU_SECONDS: [(&str, [u64; 4]); 2] = [
    ("UTC", [488_105_285, 1_591_443_406, 1_065_166_823, 376_366_988]),
    ("America/Los_Angeles", [505_878_805, 1_590_738_572, 1_062_113_886, 362_351_239]),
];

#[test]
fn all_four_months_match_to_the_second_in_both_zones() {
    let folder = tempfile::tempdir().unwrap();
    let gpuledger = |arguments: &str| {
        let mut command = program("gpuledger");
        command.current_dir(folder.path()).args(arguments.split(' ')).args(["--data", ".", "--config", "c.toml"]);
        command
    };
    for ((zone, expected), summary) in
        GPU_SECONDS.into_iter().zip(["82247 added", "0 added, 0 replaced, 82247 already known"])
    {
        // At this price a GPU-second costs a cent.
        std::fs::write(folder.path().join("c.toml"), format!("timezone = '{zone}'\n[[rate]]\nper_gpu_hour = 36"))
            .unwrap();
        let import =
            "import --map start=timestamp --map gpus=num_gpus --map tenant=cluster --set model=P100 --timezone UTC";
        assert!(run(gpuledger(import).arg(reference("philly/philly.csv"))).succeeded().contains(summary));

        for (month, seconds) in (9..=12).zip(expected) {
            let statement = run(&mut gpuledger(&format!("report --format json --month 2017-{month:02}"))).json();
            assert_eq!(statement["gpu_seconds"], format!("{seconds}.000"), "{zone}, month {month}");
            assert_eq!(statement["total"], format!("{}.{:02}", seconds / 100, seconds % 100));
        }
    }
    run(&mut gpuledger("verify")).succeeded();
}
