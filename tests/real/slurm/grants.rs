//! Holds and releases jobs with the shipped `grant-hold.sh` and `job_submit.lua`, which ask a real aggregator.

use std::fs;
use std::process::Command;

use gpuledger_tests::{Daemon, Identity, Rig, eventually, run};

use super::{NOBODY, Slurm};

const HOLD: &str = "gpuledger-grant-hold";
const MARK: &str = "[gpuledger: grant spent]";
const GRANT: &str = "[[grant]]\nname = 'pilot'\ntenant = 'vision'\ngpu_hours = 10\n";

/// Starts Slurm with the hook for submissions. The script asks no aggregator until [`connect`] has named one.
fn start_slurm() -> Slurm {
    let hook = include_str!("../../../deploy/slurm/job_submit.lua");
    let files = [("job_submit.lua", hook), ("site.conf", "JobSubmitPlugins=lua\n")];
    let slurm = Slurm::with_files("gpu:1", "Name=gpu File=/dev/nvidia0\n", false, &files);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/slurm/grant-hold.sh");
    run(Command::new("install").arg(script).arg(slurm.inside(&format!("/usr/local/bin/{HOLD}")))).succeeded();
    slurm
}

/// Starts the aggregator on the loopback of Slurm's network namespace, and tells the script where it is.
fn connect(slurm: &Slurm, rig: &Rig) -> Daemon {
    let serve = rig.gpuledger(&["serve", "--listen", "127.0.0.1:0"]);
    let mut inside = Command::new("nsenter");
    inside.args(["--net", "--target", &slurm.pid.to_string()]).arg(serve.get_program()).args(serve.get_args());
    for (name, value) in serve.get_envs() {
        match value {
            Some(value) => inside.env(name, value),
            None => inside.env_remove(name),
        };
    }
    let aggregator = Daemon::start(&mut inside);
    let settings = format!("AGGREGATOR={}\nBALANCE_TOKEN_FILE={}\n", aggregator.url(), rig.path("token").display());
    fs::write(slurm.inside("/etc/default/gpuledger-slurm"), settings).unwrap();
    aggregator
}

fn submit(slurm: &Slurm, options: &str) -> String {
    let line = format!("sbatch --parsable --uid {NOBODY} --output /dev/null --chdir / {options} --wrap");
    run(slurm.command(&line).arg("sleep 600")).succeeded().trim().to_owned()
}

/// Returns whether Slurm lets the job's owner release it.
fn release_as_owner(slurm: &Slurm, job: &str) -> bool {
    let mut command = Command::new("nsenter");
    command.args(["--all", "--target", &slurm.pid.to_string(), "setpriv", "--reuid", &NOBODY.to_string()]);
    // Slurm's programs may be in a folder that only root can enter.
    command.args(["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]);
    run(command.args(["/usr/local/bin/scontrol", "release", job])).success
}

/// Returns who holds a job, if anyone does, and its `AdminComment`.
fn hold_of(slurm: &Slurm, job: &str) -> (String, String) {
    let shown = run(&mut slurm.command(&format!("squeue -h -j {job} -O Reason:|,admin_comment:"))).succeeded();
    let (reason, comment) = shown.trim().split_once('|').unwrap();
    (reason.strip_prefix("JobHeld").unwrap_or_default().to_owned(), comment.replace("(null)", ""))
}

#[test]
fn jobs_are_held_while_their_grant_is_spent_and_only_those_are_released() {
    let slurm = start_slurm();
    let rig = Rig::new(Identity::Real, "1s");
    rig.replace_in_config("{ uid = 52001 }", "{ slurm_account = 'cv' }, { imported_tenant = 'vision' }");
    rig.append_config(GRANT);
    fs::write(rig.path("token"), run(&mut rig.gpuledger(&["token", "create", "--role", "balance"])).succeeded())
        .unwrap();
    let aggregator = connect(&slurm, &rig);
    let review = || run(&mut slurm.command(HOLD));
    let wait_for_balance = |state: &str| {
        let mut ask = slurm.command(&format!("{HOLD} ask cv {NOBODY} gpu normal"));
        eventually("the balance to change", || (run(&mut ask).stdout.trim() == state).then_some(()));
    };
    let is = |job: &str, holder: &str, comment: &str| {
        assert_eq!(hold_of(&slurm, job), (holder.to_owned(), comment.to_owned()), "job {job}");
    };

    // The first job takes the only GPU, so that the others wait.
    wait_for_balance("available");
    let (running, _) = slurm.submit("--account cv --gres gpu:1");
    let waiting = submit(&slurm, "--account cv --gpus 1");
    let array = submit(&slurm, "--account cv --gres gpu:1 --array 1-5%2");
    let held_by_user = submit(&slurm, "--account cv --gres gpu:1 --hold");
    let held_by_admin = submit(&slurm, "--account cv --gres gpu:1");
    run(&mut slurm.command(&format!("scontrol hold {held_by_admin}"))).succeeded();
    run(&mut slurm.command(&format!("scontrol update JobId={waiting} AdminComment=ticket-7"))).succeeded();
    assert_eq!(review().succeeded(), "");

    let usage = "tenant,start,end,gpus,model\nvision,2025-10-01T00:00:00Z,2025-10-01T12:00:00Z,1,H100\n";
    fs::write(rig.path("usage.csv"), usage).unwrap();
    run(rig.gpuledger(&["import"]).arg(rig.path("usage.csv"))).succeeded();
    wait_for_balance("spent");
    let submitted_late = submit(&slurm, "--account cv --gres gpu:1");
    assert!(!release_as_owner(&slurm, &submitted_late));
    let without_grant = submit(&slurm, "--account it's&$(true) --gres gpu:1");
    let without_gpu = submit(&slurm, "--account cv --begin now+1hour");
    assert_eq!(review().succeeded().lines().count(), 2);
    let check_while_spent = || {
        is(&waiting, "Admin", &format!("ticket-7{MARK}"));
        is(&array, "Admin", MARK);
        // Whether a hold at submission counts as the user's depends on Slurm's version.
        let (holder, comment) = hold_of(&slurm, &submitted_late);
        assert!(!holder.is_empty() && comment == MARK, "{holder} {comment}");
        for job in [&running, &without_grant, &without_gpu] {
            is(job, "", "");
        }
    };
    check_while_spent();
    assert_eq!(review().succeeded(), "");

    // Without an aggregator, no job is held and none is released.
    aggregator.stop();
    let submitted_meanwhile = submit(&slurm, "--account cv --gres gpu:1");
    assert!(!review().success);
    check_while_spent();
    is(&submitted_meanwhile, "", "");

    rig.replace_in_config("gpu_hours = 10", "gpu_hours = 100");
    let _aggregator = connect(&slurm, &rig);
    assert_eq!(review().succeeded().lines().count(), 3);
    is(&waiting, "", "ticket-7");
    is(&array, "", "");
    is(&submitted_late, "", "");
    is(&held_by_user, "User", "");
    is(&held_by_admin, "Admin", "");
    assert!(release_as_owner(&slurm, &held_by_user));
}

#[test]
fn the_token_is_in_no_programs_arguments_or_environment() {
    let slurm = start_slurm();
    let rig = Rig::new(Identity::Real, "1s");
    let token = run(&mut rig.gpuledger(&["token", "create", "--role", "balance"])).succeeded();
    fs::write(rig.path("token"), &token).unwrap();
    let _aggregator = connect(&slurm, &rig);

    let seen = rig.path("seen");
    let recorder = rig.write_script("curl", &format!("{{ echo \"$@\"; env; }} >{seen:?}; exec /usr/bin/curl \"$@\""));
    run(Command::new("install").arg(recorder).arg(slurm.inside("/usr/local/bin/curl"))).succeeded();
    assert_eq!(run(&mut slurm.command(&format!("{HOLD} ask cv {NOBODY} gpu normal"))).succeeded(), "no_grant\n");
    let seen = fs::read_to_string(seen).unwrap();
    assert!(seen.contains("slurm_account=cv") && !seen.contains(token.trim()), "{seen}");
}
