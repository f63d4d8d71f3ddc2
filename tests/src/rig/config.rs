//! Writes and edits a rig's configuration file.

use std::fs;

use chrono::{Timelike, Utc};

use super::{FIRST_UID, Rig, TENANTS};
use crate::program;

impl Rig {
    /// Writes the initial configuration, which has short intervals so that tests run quickly.
    pub(super) fn write_config(&self, flush: &str) {
        // No month ends during a test in a zone where it is far from midnight.
        let zone = if (6..18).contains(&Utc::now().hour()) { "UTC" } else { "Etc/GMT-12" };
        let mut config =
            format!("timezone = '{zone}'\n[meter]\ninterval = '150ms'\nflush = '{flush}'\nseries_expiry = '3s'\n");

        // Every source points into the rig's folder, so the exporter asks nothing of the machine that runs the test.
        let socket = self.path("kubelet/kubelet.sock");
        let pods = self.path("pods");
        let jobs = self.path("jobs");
        config += &format!("[kubernetes]\npod_resources_socket = {socket:?}\npod_log_dir = {pods:?}\n");
        config += &format!("[slurm]\njob_dir = {jobs:?}\nsqueue = ''\n[detect]\nwindow = '500ms'\n");
        config += &format!("[progress]\nsocket = {:?}\n", self.path("progress.sock"));
        let tool = program("nvidia-cuda-mps-control").get_program().to_owned();
        config += &format!("[mps]\nhost_root = {:?}\ncommand = {tool:?}\n", self.folder.path());

        config += "[[rate]]\nper_gpu_hour = '360000'\n";
        for (uid, name) in (FIRST_UID..).zip(TENANTS) {
            config += &format!("[[tenant]]\nname = '{name}'\nmatch = [{{ uid = {uid} }}]\n");
        }
        fs::write(self.path("config.toml"), config).unwrap();
    }

    pub(super) fn read_config(&self) -> String {
        fs::read_to_string(self.path("config.toml")).unwrap()
    }

    /// Replaces the first occurrence of `old` in the configuration, where there must be one.
    #[track_caller]
    pub fn replace_in_config(&self, old: &str, new: &str) {
        let config = self.read_config();
        assert!(config.contains(old), "{old:?} is not in the configuration");
        fs::write(self.path("config.toml"), config.replacen(old, new, 1)).unwrap();
    }

    /// Removes the short intervals that tests run at, so that the defaults apply. The flush interval stays as it is.
    pub fn use_default_timing(&self) {
        for line in ["interval = '150ms'\n", "series_expiry = '3s'\n", "window = '500ms'\n"] {
            self.replace_in_config(line, "");
        }
    }

    /// Adds a line to one of the configuration's tables, and creates the table if it is missing.
    pub fn set_config(&self, table: &str, line: &str) {
        let header = format!("[{table}]");
        if self.read_config().contains(&header) {
            self.replace_in_config(&header, &format!("{header}\n{line}"));
        } else {
            self.replace_in_config("[meter]", &format!("{header}\n{line}\n[meter]"));
        }
    }

    /// Adds lines at the end of the configuration.
    pub fn append_config(&self, lines: &str) {
        let config = self.read_config();
        fs::write(self.path("config.toml"), format!("{config}{lines}\n")).unwrap();
    }
}
