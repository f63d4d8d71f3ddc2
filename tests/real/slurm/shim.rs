//! Runs an unmodified CUDA program as a batch job, which the task prolog gives the shim.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use gpuledger_cuda_stand_in::{FOLDER_VARIABLE, Machine, Truth};
use gpuledger_simulator::fleet::Device;
use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_tests::{Identity, Rig, ShimNode, node_with, run, stand_in_cuda_library, workload};

use super::{NOBODY, Slurm, UNHELD};

const LAUNCHES_OF_A_JOB: usize = 1_000;

#[test]
fn the_task_prolog_loads_the_shim_once_that_is_turned_on_unless_the_job_opts_out() {
    let slurm = Slurm::start();
    let rig = Rig::new(Identity::Real, "1s");
    let node = node_with((0..3).map(|serial| Device::new(Model::H100, serial)).collect());
    rig.simulate(&node);
    slurm.connect(&rig);
    fs::create_dir(slurm.folder.path().join("exporter")).unwrap();
    symlink(slurm.folder.path().join("exporter"), rig.path("state")).unwrap();
    let exporter = rig.start_exporter("state", None);
    exporter.wait_for_metric(UNHELD, &[], 0.0);

    // The jobs' user writes the driver's log, the shim's folder and each job's output here.
    let folder = slurm.folder.path().join("driver");
    Machine::new(vec![node.devices[0].uuid.clone()]).install(&stand_in_cuda_library(), &folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777)).unwrap();
    for log in ["launches", "illegal-calls"] {
        fs::set_permissions(folder.join(log), fs::Permissions::from_mode(0o666)).unwrap();
    }
    let driver = folder.to_str().unwrap();

    // Each job adds a folder to its path as `module load` does, trains, and prints the path that it was given.
    let trainer = workload("trainer").get_program().display().to_string();
    let script = format!("LD_LIBRARY_PATH=/opt/module:$LD_LIBRARY_PATH {trainer} -k 20 -s 50; echo $LD_LIBRARY_PATH");
    let library_path_of_job = |account: &str, variables: &str| {
        let mut sbatch = slurm.command(&format!(
            "sbatch --wait --uid {NOBODY} --account {account} --gres gpu:1 --chdir / --output {driver}/{account} \
             --export TMPDIR={driver},{FOLDER_VARIABLE}={driver},{variables} --wrap"
        ));
        run(sbatch.arg(&script)).succeeded();
        let output = fs::read_to_string(folder.join(account)).unwrap();
        output.strip_prefix(&format!("{LAUNCHES_OF_A_JOB}\n")).expect(&output).trim_end().to_owned()
    };

    assert_eq!(library_path_of_job("before", &format!("LD_LIBRARY_PATH={driver}")), driver);
    let settings = slurm.inside("/etc/default/gpuledger-slurm");
    fs::write(&settings, fs::read_to_string(&settings).unwrap() + "LOAD_SHIM=yes\n").unwrap();
    let with_shim = library_path_of_job("nlp", &format!("LD_LIBRARY_PATH={driver}"));
    // This one inherits the path, as it would if that job had submitted it.
    assert_eq!(library_path_of_job("cv", &format!("GPULEDGER_SHIM=no,LD_LIBRARY_PATH={with_shim}")), driver);

    assert_eq!(Truth::read(&folder).unwrap().launches.len(), 3 * LAUNCHES_OF_A_JOB);
    ShimNode::assert_counted(&exporter, &[("tenant", "nlp"), ("gpu_uuid", &node.devices[0].uuid)], LAUNCHES_OF_A_JOB);
    ShimNode::assert_counted(&exporter, &[], LAUNCHES_OF_A_JOB);
}
