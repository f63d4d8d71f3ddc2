//! Sets up a Slurm node with its configuration files, and with scripts in place of `scontrol` and `squeue`.

use std::fs;
use std::process::Command;

use gpuledger_simulator::fleet::catalogue::Model;
use gpuledger_simulator::fleet::{Device, Node};
use gpuledger_tests::{Daemon, Identity, Rig, Scrape, eventually, node_with, program, run};

use crate::{HELD, UNHELD};

/// The node `oak1` of the Slurm cluster `Lab`.
pub struct SlurmNode {
    pub rig: Rig,
    pub node: Node,
}

impl SlurmNode {
    /// Builds a node with four A100s. `gres` is its `Gres=` in slurm.conf, and `gres_conf` is the text of gres.conf.
    pub fn new(gres: &str, gres_conf: &str) -> SlurmNode {
        SlurmNode::with_devices(gres, gres_conf, (0..4).map(|serial| Device::new(Model::A100, serial)).collect())
    }

    /// Builds a node with `devices`, which are in the order of their minor numbers. The stand-in driver counts minor
    /// numbers from its last index, so it is given them in reverse.
    pub fn with_devices(gres: &str, gres_conf: &str, devices: Vec<Device>) -> SlurmNode {
        let rig = Rig::new(Identity::Staged, "1s");
        let node = node_with(devices.into_iter().rev().collect());
        rig.simulate(&node);
        rig.replace_in_config("squeue = ''", &format!("squeue = {:?}", rig.path("squeue")));
        rig.replace_in_config("series_expiry = '3s'", "series_expiry = '1h'");
        rig.write_script("squeue", "exit 1");
        rig.write_script("scontrol", &format!("exec cat {}\"$4\"", rig.path("job-").display()));

        let slurm_conf = format!("ClusterName=Lab\nNodeName=oak[1-2] CPUs=8 Gres={gres}\n");
        fs::write(rig.path("slurm.conf"), slurm_conf).unwrap();
        fs::write(rig.path("gres.conf"), gres_conf).unwrap();
        SlurmNode { rig, node }
    }

    /// Returns the UUID of the GPU with this minor number.
    pub fn uuid(&self, minor: usize) -> &str {
        &self.node.devices[self.node.devices.len() - 1 - minor].uuid
    }

    /// Makes `scontrol` report a job on two nodes, which has `gres` on this one.
    pub fn allocate(&self, id: u32, gres: &str) {
        let answer = format!(
            "JobId={id} JobName=wrap\n   JobState=RUNNING Reason=None Dependency=(null)\n   NodeList=oak[1,10]\n   \
             NumNodes=2 NumCPUs=2\n     Nodes=oak[1] CPU_IDs=0 Mem=0 GRES={gres}\n     \
             Nodes=oak10 CPU_IDs=0 Mem=0 GRES=gpu:a100:4(IDX:0-3)\n   MinCPUsNode=1 MinMemoryNode=0\n\n"
        );
        fs::write(self.rig.path(&format!("job-{id}")), answer).unwrap();
    }

    /// Builds the prolog command for a job whose account is `job` followed by its id. Slurm shows a prolog only the
    /// indexes of the job's last GPU type, and `shown` holds those.
    pub fn prolog(&self, id: u32, shown: &str) -> Command {
        let mut command = program("gpuledger-exporter");
        command.arg("slurm-prolog").arg("--job-dir").arg(self.rig.path("jobs"));
        command.arg("--squeue").arg(self.rig.path("squeue"));
        command.env("SLURM_CONF", self.rig.path("slurm.conf")).env("SLURMD_NODENAME", "oak1");
        command.env("SLURM_JOB_ID", id.to_string()).env("SLURM_JOB_ACCOUNT", format!("job{id}"));
        command.envs([("SLURM_JOB_UID", "1500"), ("SLURM_JOB_GPUS", shown), ("CUDA_VISIBLE_DEVICES", shown)]);
        command
    }

    /// Allocates a job and runs its prolog.
    pub fn start(&self, id: u32, shown: &str, gres: &str) {
        self.allocate(id, gres);
        run(&mut self.prolog(id, shown)).succeeded();
    }

    /// Starts an exporter that reads this node's slurm.conf.
    pub fn exporter(&self) -> Daemon {
        Daemon::start(self.rig.exporter_command("state", None).env("SLURM_CONF", self.rig.path("slurm.conf")))
    }

    /// Returns the percentage of each GPU that the job holds, by minor number. It is measured over a few samples, and
    /// leaves out the first ones.
    pub fn percents(&self, exporter: &Daemon, id: u32) -> Vec<u32> {
        let minors = || 0..self.node.devices.len();
        let booked = |scrape: &Scrape, minor| {
            let gpu = [("gpu_uuid", self.uuid(minor))];
            scrape.sum(HELD, &gpu).unwrap_or(0.0) + scrape.sum(UNHELD, &gpu).unwrap_or(0.0)
        };
        let scrape_after = |earlier: &Scrape| {
            let is_later = |scrape: &Scrape| minors().all(|minor| booked(scrape, minor) > booked(earlier, minor) + 0.2);
            eventually("more samples", || Some(exporter.scrape()).filter(is_later))
        };
        let before = scrape_after(&exporter.scrape());
        let after = scrape_after(&before);

        let tenant = format!("job{id}");
        let held = |scrape: &Scrape, minor| {
            scrape.sum(HELD, &[("tenant", &tenant), ("gpu_uuid", self.uuid(minor))]).unwrap_or(0.0)
        };
        let share =
            |minor| (held(&after, minor) - held(&before, minor)) / (booked(&after, minor) - booked(&before, minor));
        minors().map(|minor| (100.0 * share(minor)).round() as u32).collect()
    }
}
