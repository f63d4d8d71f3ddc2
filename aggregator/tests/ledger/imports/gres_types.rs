//! What `[[slurm.gres]]` tells an import about shards, MPS, MIG and models.

use super::hours;
use crate::commands::TestFolder;
use crate::support::*;

const SHARDS: &str = include_str!("samples/shards.txt");

fn with_jobs(config: &str, text: &str) -> TestFolder {
    let folder = TestFolder::new(config, []);
    folder.write("jobs", text);
    folder
}

#[test]
fn each_type_has_its_own_number_of_shards() {
    let entry = |name: &str, shards: u32| format!("[[slurm.gres]]\ntype = '{name}'\nshards_per_gpu = {shards}\n");
    let folder = with_jobs("", SHARDS);
    folder.assert_fails("import jobs", "[[slurm.gres]]\n    type = \"h100\"\n    shards_per_gpu =");
    folder.assert_fails("import jobs --shards-per-gpu 16", "serves \"h100\" already");
    for (config, flags) in [(entry("H100", 16) + &entry("a40", 100), ""), (entry("h100", 16), " --shards-per-gpu 100")]
    {
        let folder = with_jobs(&config, SHARDS);
        folder.run(&format!("import jobs{flags}"));
        assert_eq!(hours(&folder, "2026-11"), "birch 3.5, maple 3.5");
    }
}

#[test]
fn each_type_has_its_own_count_of_mps() {
    let text = SHARDS.replace("shard", "mps");
    with_jobs("", &text).assert_fails("import jobs", "mps_per_gpu =");
    let folder = with_jobs("[[slurm.gres]]\ntype = 'a40'\nmps_per_gpu = 200", &text);
    folder.run("import jobs");
    assert_eq!(hours(&folder, "2026-11"), "birch 1.75, maple 0.56");
}

#[test]
fn a_type_that_may_be_a_mig_instance_needs_its_profile() {
    let text = include_str!("samples/mig-type.txt");
    with_jobs("", text)
        .assert_fails("import jobs", "may be a MIG instance; say so in the configuration:\n    [[slurm.gres]]");
    for (profile, expected) in [("2g.20gb", "maple 2"), ("whole", "maple 7")] {
        let folder = with_jobs(&format!("[[slurm.gres]]\ntype = 'big.2'\nmodel = 'H100'\nprofile = '{profile}'"), text);
        folder.assert_prints("import jobs", "for the rates to match: \"H100\"");
        assert_eq!(hours(&folder, "2026-11"), expected);
    }
}

#[test]
fn gres_without_a_type_are_told_apart_by_their_nodes_where_the_price_depends_on_it() {
    let text = SHARDS.replace("gres/shard:h100=8,", "").replace("gres/shard:a40=50,", "");
    let rates = format!("[[rate]]\nmodel = '*H100*'\nper_gpu_hour = 4\n{}", flat_rate("1"));
    let folder = with_jobs(&rates, &text);
    folder.assert_fails(
        "import jobs --shards-per-gpu 100",
        "names no model, and the price depends on it; pass --set model=NAME",
    );
    folder.run("import jobs --shards-per-gpu 100 --set model=A40 --dry-run");

    let config = format!(
        "{rates}[[slurm.gres]]\nnodes = 'oak1'\nmodel = 'H100'\nshards_per_gpu = 16\n\
         [[slurm.gres]]\nmodel = 'A40'\nshards_per_gpu = 100"
    );
    let folder = with_jobs(&config, &text);
    folder.run("import jobs");
    assert_eq!(lines(&folder.open_ledger(), "2026-11", &config), ["birch 3.5 3.50", "maple 3.5 14.00"]);
    folder.write("both", &text.replace("oak1", "oak[1-2]"));
    folder.assert_fails("import both", "lies on nodes that [[slurm.gres]] describes differently");
}
