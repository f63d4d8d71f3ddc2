//! Follows two unmodified programs from harm to a finding, a pace, recovery and release, and kills each party.

use gpuledger_cuda_stand_in::SLOWDOWN_VARIABLE;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::*;

/// The victim runs alone for this long, which gives it a baseline.
const TIME_ALONE: Duration = Duration::from_secs(7);
const TRAINER: &str = "trainer -k 16";
/// The slowdowns that are within the controller's default target.
const MENDED: Range<f64> = 0.0..1.15;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Harm,
    Finding,
    Pace,
    Recovery,
    Release,
}

const STAGES: [Stage; 5] = [Stage::Harm, Stage::Finding, Stage::Pace, Stage::Recovery, Stage::Release];

struct Pair {
    exporter: Daemon,
    node: ShimNode,
    victim: u32,
    aggressor: u32,
}

fn new_node(mode: &str) -> ShimNode {
    let node = ShimNode::new(mode);
    node.rig.replace_in_config("window = '500ms'", "window = '1s'");
    node.rig.replace_in_config("interval = '150ms'", "interval = '200ms'");
    node
}

impl Pair {
    fn start(mut node: ShimNode, victim: &Command, aggressor: &Command) -> Pair {
        let exporter = node.start_exporter();
        let victim = node.start("vision", victim);
        std::thread::sleep(TIME_ALONE);
        let aggressor = node.start("speech", aggressor);
        Pair { node, exporter, victim, aggressor }
    }

    fn time_sliced(mode: &str) -> Pair {
        Pair::start(new_node(mode), &workload(TRAINER), &workload(TRAINER))
    }

    fn findings(&self) -> Vec<Value> {
        serde_json::from_str(&self.exporter.body("/findings")).unwrap()
    }

    #[track_caller]
    fn wait_for_finding(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || self.findings().into_iter().find(&condition))
    }

    fn wait_for_contention(&self) -> Value {
        let finding = self.wait_for_finding("the victim's slowdown", |finding| {
            let is_shown = finding["evidence"] == "measured" || finding["evidence"] == "confirmed";
            finding["kind"] == "contention" && finding["victim"] == "vision" && is_shown
        });
        assert_eq!([&finding["aggressor"], &finding["gpu_uuid"]], ["speech", &self.node.node.devices[0].uuid]);
        finding
    }

    fn wait_for_pace(&self) -> Value {
        let finding = self.wait_for_finding("a pace", |finding| finding["kind"] == "throttle");
        assert_eq!([&finding["action"]["way"], &finding["action"]["tenant"]], ["pacing", "speech"]);
        assert_eq!(finding["action"]["restarts"], 0);
        finding
    }

    fn signal_victim(&self, signal: Signal) {
        kill(Pid::from_raw(self.victim as i32), signal).unwrap();
    }

    fn wait_for(&mut self, stage: Stage) {
        match stage {
            Stage::Harm => _ = self.node.wait_for_slowdown(self.victim, SPAN, 1.5..2.1),
            Stage::Finding => _ = self.wait_for_contention(),
            Stage::Pace => _ = self.wait_for_pace(),
            Stage::Recovery => {
                let span_ns = self.node.wait_for_slowdown(self.victim, 2 * SPAN, MENDED);
                assert!(self.node.truth().share(self.aggressor, &span_ns) > 0.05, "the aggressor is starved");
            }
            Stage::Release => {
                self.signal_victim(Signal::SIGSTOP);
                self.node.wait_for_share(self.aggressor, SPAN, FREE);
                self.signal_victim(Signal::SIGCONT);
            }
        }
    }

    /// Goes through all the stages up to `last`.
    fn go_to(&mut self, last: Stage) {
        for stage in STAGES.into_iter().filter(|&stage| stage <= last) {
            self.wait_for(stage);
        }
    }

    /// Asserts that the program that is left has the GPU to itself, and that none of its launches is lost.
    fn assert_survives(&mut self, tenant: &str, pid: u32) {
        self.node.wait_for_share(pid, SPAN, FREE);
        ShimNode::assert_counted(&self.exporter, &[("tenant", tenant)], self.node.finish(pid));
    }

    /// Ends the victim, and asserts that the aggressor's cap is then lifted.
    fn finish(mut self) {
        ShimNode::assert_counted(&self.exporter, &[("tenant", "vision")], self.node.finish(self.victim));
        eventually("the cap to be lifted", || {
            let caps = self.node.control("--json").json()["caps"].clone();
            caps.as_array().unwrap().iter().all(|cap| cap["percent"] == 100).then_some(())
        });
        self.assert_survives("speech", self.aggressor);
    }
}

#[test]
fn a_trainers_noisy_neighbour_is_named_paced_and_released_under_time_slicing_and_under_mps() {
    side_by_side([None, Some(1.7)], |mps_slowdown| {
        let mut node = new_node("enforce");
        let mut victim = workload(TRAINER);
        let mut aggressor = workload(TRAINER);
        if let Some(slowdown) = mps_slowdown {
            node.use_mps();
            victim.env(SLOWDOWN_VARIABLE, format!("{slowdown}"));
            aggressor.env(SLOWDOWN_VARIABLE, "1.1");
        }
        let mut pair = Pair::start(node, &victim, &aggressor);
        pair.wait_for(Stage::Harm);
        let finding = pair.wait_for_contention();
        let error = finding["slowdown"].as_f64().unwrap() / mps_slowdown.unwrap_or(2.0);
        assert!((0.75..1.25).contains(&error), "{finding}");
        for stage in [Stage::Pace, Stage::Recovery, Stage::Release] {
            pair.wait_for(stage);
        }
        pair.finish();
    });
}

#[test]
fn a_server_whose_rate_stays_the_same_is_protected_by_the_time_that_its_requests_take() {
    let mut pair = Pair::start(new_node("enforce"), &workload("server 25 10 1000"), &workload("trainer -k 20 -u 1000"));
    pair.wait_for_contention();
    pair.wait_for_pace();
    let span_ns = pair.node.wait_for_slowdown(pair.victim, 2 * SPAN, 0.0..1.3);
    assert!(pair.node.truth().share(pair.aggressor, &span_ns) > 0.05, "the aggressor is starved");
    pair.finish();
}

#[test]
fn a_dry_run_names_the_neighbour_and_never_holds_it() {
    let mut pair = Pair::time_sliced("dry-run");
    assert_eq!(pair.wait_for_contention()["evidence"], "measured");
    assert_eq!(pair.wait_for_pace()["action"]["dry_run"], true);
    pair.node.control("cap speech 30 --reason test").failed_with(&["control.mode = \"enforce\""]);
    pair.node.wait_for_share(pair.aggressor, 2 * SPAN, 0.45..0.6);

    // In the driver's record a short probe looks like a busy machine, so the shim's own count is asked too.
    assert_eq!(pair.exporter.scrape().sum(PACED, &SPEECH), Some(0.0));
    pair.node.finish(pair.victim);
    pair.assert_survives("speech", pair.aggressor);
}

#[test]
fn both_programs_run_freely_after_the_exporter_is_killed_at_any_stage() {
    side_by_side(STAGES, |stage| {
        let mut pair = Pair::time_sliced("enforce");
        pair.go_to(stage);
        let Pair { mut node, exporter, victim, aggressor } = pair;
        drop(exporter);
        for pid in [aggressor, victim] {
            node.wait_for_share(pid, SPAN, 0.42..0.58);
        }
        node.finish(victim);
        node.finish(aggressor);
    });
}

#[test]
fn the_victim_runs_freely_after_the_aggressor_is_killed_at_any_stage() {
    side_by_side(STAGES, |stage| {
        let mut pair = Pair::time_sliced("enforce");
        pair.go_to(stage);
        pair.node.kill(pair.aggressor);
        pair.assert_survives("vision", pair.victim);
    });
}

#[test]
fn the_aggressor_runs_freely_after_the_victim_is_killed_at_any_stage() {
    side_by_side(STAGES, |stage| {
        let mut pair = Pair::time_sliced("enforce");
        pair.go_to(stage);
        pair.node.kill(pair.victim);
        pair.assert_survives("speech", pair.aggressor);
    });
}
