"""Tests the hardware check, from the kit and the tarball, on simulated nodes. See docs/guides/hardware-check.md."""

import json
import platform
import tarfile
import time
import unittest
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import PACKAGES, TARBALL, VERSION, Word, attempt, eventually, run, scratch, start
from simulated_gpu import ILLEGAL_CALLS, UUID, SimulatedGpu, device, fault, job

KIT = PACKAGES / f"gpuledger-hardware-check-{VERSION}-{platform.machine()}.tar.gz"
# This driver lists a process under the thread that started CUDA, with no memory.
THREAD_DRIVER = "550.163.01"
DRIVER = "590.48.01"
OTHER_UUID = "GPU-00000002-5111-4000-8000-000000000000"
# No process has this id.
ABSENT_PID = 4_194_303
TENANT_CHECKS = ["half", "time-sliced", "thread", "managed", "periodic", "pytorch", "mps-clients", "mps-managed"]
QUESTIONS = ["ids-and-memory", "mps-listing", "sample-ring", "mps-replies", "mps-v3", "mps-stop"]
FRAMEWORK_CHECKS = ["shim-cudart", "shim-pytorch", "shim-triton", "shim-jax"]
MEASURING_CHECKS = ["shim-launches", "shim-cost", "shim-capture", "shim-busy"]
DUTY_CHECKS = ["shim-duty", "shim-duty-mps"]
HANG_LIMIT_S = 40
# The shim's speed is a benchmark's matter. This bound only tells a busy machine from a driver that sleeps in each call.
MAX_ADDED_NS = 10_000


@dataclass(frozen=True)
class Report:
    """What one run of the hardware check printed and archived."""

    gpu: SimulatedGpu
    status: int
    printed: str
    seconds: float
    # These are the archive's files, by their paths within its one folder.
    files: dict[str, str]

    @property
    def steps(self) -> dict[str, Any]:
        return {**json.loads(self.files["verdicts.json"]), **json.loads(self.files["answers.json"])}

    def with_verdict(self, verdict: str) -> set[str]:
        return {name for name, step in self.steps.items() if step["verdict"] == verdict}


def unpack(archive: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    run("tar", "-xzf", archive, "-C", folder, "--strip-components=1")
    return folder


def check(gpu: SimulatedGpu, *command: Word) -> Report:
    began = time.monotonic()
    outcome = attempt(*gpu.environment(), *command, "--seconds=2", "--out", gpu.folder / "out")
    seconds = time.monotonic() - began
    archives = list((gpu.folder / "out").glob("*"))
    if len(archives) != 1 or outcome.stderr:
        raise AssertionError(f"{archives} after {outcome}")
    with tarfile.open(archives[0]) as archive:
        contents = {member.name.partition("/")[2]: archive.extractfile(member) for member in archive}
        files = {name: content.read().decode() for name, content in contents.items() if content}
    return Report(gpu, outcome.returncode, outcome.stdout, seconds, files)


def healthy(stack: ExitStack, kit: Path) -> Report:
    gpu = SimulatedGpu(stack, [device()], THREAD_DRIVER)
    return check(gpu, kit / "run", "--only", "doctor", "as-found", *TENANT_CHECKS, "sensors")


def questions_from_tarball(stack: ExitStack, _: Path) -> Report:
    program = unpack(TARBALL, scratch(stack)) / "bin/gpuledger-hardware-check"
    return check(SimulatedGpu(stack, [device()], THREAD_DRIVER), program, "--stop-client", "--only", *QUESTIONS)


def with_only_nvml(stack: ExitStack, _: Path) -> Report:
    kit = unpack(KIT, scratch(stack))
    run("patchelf", "--set-interpreter", "/no/such/libc", kit / "bin/gpuledger-exporter")
    return check(SimulatedGpu(stack, [device()], DRIVER, parts=("NVML",)), kit / "run")


def without_driver(stack: ExitStack, kit: Path) -> Report:
    return check(SimulatedGpu(stack, [device()], DRIVER, parts=()), kit / "run")


def in_container(kit: Path, gpu: SimulatedGpu, *steps: str) -> Report:
    container = ["unshare", "--map-user=1000", "--map-group=1000", "--pid", "--fork", "--mount-proc"]
    return check(gpu, *container, kit / "run", "--only", *steps)


def mig_in_container(stack: ExitStack, kit: Path) -> Report:
    instance = {"gpu_instance": 1, "compute_instance": 0, "profile": "3g.40gb", "compute_slices": 3}
    gpu = SimulatedGpu(stack, [device(mig=[instance])], DRIVER, parts=("NVML", "CUDA"))
    return in_container(kit, gpu, "doctor", "as-found", "half", "time-sliced", "mig-counters", "mig-profiles")


def hidden_in_container(stack: ExitStack, kit: Path) -> Report:
    gpu = SimulatedGpu(stack, [device()], DRIVER)
    gpu.on_start = lambda job: job.update(hidden=True)
    return in_container(kit, gpu, "half", "sensors")


def with_wrong_ids(stack: ExitStack, kit: Path) -> Report:
    gpu = SimulatedGpu(stack, [device()], DRIVER)
    gpu.on_start = lambda job: job.update(pid=ABSENT_PID - gpu.loads_started, thread=None)
    return check(gpu, kit / "run", "--only", *TENANT_CHECKS)


def broken(stack: ExitStack, kit: Path) -> Report:
    gpu = SimulatedGpu(stack, [device(faults=[fault("Garbage")]), device(OTHER_UUID, faults=[fault("Lost")])], DRIVER)
    return check(gpu, kit / "run", "--only", "doctor", "as-found", "sensors", "one-sm")


def with_changed_limit(stack: ExitStack, kit: Path) -> Report:
    gpu = SimulatedGpu(stack, [device()], DRIVER)
    # Another model has another power limit.
    gpu.on_start = lambda _: gpu.device.update(model="A100")
    return check(gpu, kit / "run", "--only", "ids-and-memory")


def hanging(stack: ExitStack, kit: Path) -> Report:
    gpu = SimulatedGpu(stack, [device()], DRIVER)
    gpu.on_start = lambda _: gpu.device["faults"].append(fault("Hung"))
    return check(gpu, kit / "run", f"--limit={HANG_LIMIT_S}", "--only", "mps-listing", "mps-replies")


def interrupted(stack: ExitStack, kit: Path) -> Report:
    gpu = SimulatedGpu(stack, [device(faults=[fault("Hung")])], DRIVER)
    return check(gpu, "timeout", "--preserve-status", "--signal=INT", "10", kit / "run")


def in_use(stack: ExitStack, _: Path) -> Report:
    home = scratch(stack) / "private-home"
    kit = unpack(KIT, home)
    work = start(stack, "setpriv", "--reuid=65534", "sleep", "infinity")
    devices = [device(uuid, jobs=[job(work.pid, memory_mib=4_000, demand=0.5)]) for uuid in (UUID, OTHER_UUID)]
    named = ["unshare", "--uts", "sh", "-c", 'hostname private-host && exec "$@"', "-"]
    return check(SimulatedGpu(stack, devices, DRIVER), f"HOME={home}", "TOKEN=private-token", *named, kit / "run")


def check_shim(stack: ExitStack, kit: Path, steps: list[str], *quirks: str) -> Report:
    gpu = SimulatedGpu(stack, [device()], DRIVER)
    gpu.quirks = list(quirks)
    return check(gpu, kit / "run", f"--max-added-ns={MAX_ADDED_NS}", "--only", *steps)


def shim_measuring(stack: ExitStack, kit: Path) -> Report:
    return check_shim(stack, kit, FRAMEWORK_CHECKS + MEASURING_CHECKS)


def shim_pacing(stack: ExitStack, kit: Path) -> Report:
    return check_shim(stack, kit, DUTY_CHECKS)


def shim_refused(stack: ExitStack, kit: Path) -> Report:
    return check_shim(stack, kit, FRAMEWORK_CHECKS + DUTY_CHECKS, "strict-runtime", "nccl-names")


def shim_misled(stack: ExitStack, kit: Path) -> Report:
    return check_shim(stack, kit, MEASURING_CHECKS, "private-launches", "slow-contexts", "extra-nodes", "short-kernels")


def shim_without_driver(stack: ExitStack, kit: Path) -> Report:
    return check(SimulatedGpu(stack, [device()], DRIVER, parts=()), kit / "run", "--only", "shim")


Scenario = Callable[[ExitStack, Path], Report]
SCENARIOS: list[Scenario] = [
    healthy,
    questions_from_tarball,
    with_wrong_ids,
    hanging,
    broken,
    mig_in_container,
    hidden_in_container,
    with_changed_limit,
    interrupted,
    in_use,
    with_only_nvml,
    without_driver,
    shim_measuring,
    shim_pacing,
    shim_refused,
    shim_misled,
    shim_without_driver,
]


class Kit(unittest.TestCase):
    """The check mostly waits, so the scenarios run side by side."""

    kit: Path
    runs: dict[Scenario, Future[Report]]

    @classmethod
    def setUpClass(cls) -> None:
        stack = cls.enterClassContext(ExitStack())
        cls.kit = unpack(KIT, scratch(stack))
        stacks = [stack.enter_context(ExitStack()) for _ in SCENARIOS]
        pool = stack.enter_context(ThreadPoolExecutor(5))
        cls.runs = {
            scenario: pool.submit(scenario, part, cls.kit) for scenario, part in zip(SCENARIOS, stacks, strict=True)
        }

    def report(self, scenario: Scenario, status: int) -> Report:
        report = self.runs[scenario].result()
        self.assertEqual(report.status, status, report.printed)
        return report

    def test_every_check_of_a_bill_passes_on_a_healthy_node_and_its_recording_replays(self) -> None:
        report = self.report(healthy, 0)
        self.assertEqual(report.with_verdict("passed"), {"doctor", "as-found", *TENANT_CHECKS, "sensors", "settings"})
        self.assertNotIn("Missing", report.printed)
        self.assertIn("SIMULATED", report.files["summary.txt"])
        self.assertEqual(json.loads(report.files["machine.json"])["driver"], THREAD_DRIVER)

        recording = report.gpu.folder / "thread.jsonl"
        recording.write_text(report.files["recordings/thread.jsonl"])
        usage = json.loads(run(self.kit / "bin/gpuledger-exporter", "replay", recording, "--format=json"))["usage"]
        self.assertEqual({line["tenant"] for line in usage}, {"threaded", "plain"})

    def test_the_tarballs_command_answers_the_questions(self) -> None:
        report = self.report(questions_from_tarball, 0)
        self.assertEqual(report.with_verdict("answered"), {"find-gpu", *QUESTIONS}, report.printed)
        answers = {name: step["answers"] for name, step in report.steps.items()}
        listed = answers["ids-and-memory"]["compute list, with MiB"]
        self.assertEqual(listed, [["the ended thread", 0], ["managed, with 8192 MiB", 400]])
        self.assertEqual(answers["ids-and-memory"]["the slice's used and total MiB"][0], 512 + 8_192 + 2 * 400)
        self.assertEqual({name for name, _ in answers["mps-listing"]["smUtil"]}, {"server"})
        self.assertIn("1G\n", [reply["text"] for reply in answers["mps-replies"]["replies"]])
        self.assertGreater(answers["mps-stop"]["the stopped client's afterwards"], 0)

    def test_each_check_of_a_bill_fails_where_the_driver_lists_the_wrong_processes(self) -> None:
        self.assertEqual(self.report(with_wrong_ids, 1).with_verdict("failed"), set(TENANT_CHECKS))

    def test_the_other_checks_fail_on_a_broken_node_and_where_the_power_limit_changes(self) -> None:
        self.assertEqual(self.report(broken, 1).with_verdict("failed"), {"doctor", "as-found", "sensors", "one-sm"})
        self.assertEqual(self.report(with_changed_limit, 1).with_verdict("failed"), {"settings"})

    def test_each_check_of_the_shim_passes_on_a_healthy_node(self) -> None:
        for scenario, steps in ((shim_measuring, FRAMEWORK_CHECKS + MEASURING_CHECKS), (shim_pacing, DUTY_CHECKS)):
            report = self.report(scenario, 0)
            self.assertEqual(report.with_verdict("passed"), {*steps, "settings"})
            self.assertNotIn("Missing", report.printed)
            self.assertEqual((report.gpu.folder / ILLEGAL_CALLS).read_text(), "")
            for step in steps:
                self.assertTrue([name for name in report.files if name.startswith(f"traces/{step}")], step)
            self.assertEqual(list(report.gpu.folder.glob("gpuledger-*")), [])

    def test_the_shims_traces_hold_its_reports_and_the_profilers_kernels_but_no_names(self) -> None:
        report = self.report(shim_measuring, 0)
        graph = json.loads(report.files["traces/shim-launches.json"])["PyTorch's graph"]
        # Each of 20 replays runs six kernels.
        self.assertEqual((graph["counted"], len(graph["events"])), (20, 120))
        busy = report.steps["shim-busy"]["answers"]["seconds of kernels, and reported busy GPU-seconds, waiting"]
        self.assertGreater(min(busy), 0)
        for secret in ("private", '"user": "root"', "-5111-", str(report.gpu.folder)):
            self.assertEqual([name for name, text in report.files.items() if secret in text], [], secret)

    def test_a_runtime_that_refuses_the_shim_and_a_load_that_it_does_not_pace_fail_their_checks(self) -> None:
        report = self.report(shim_refused, 1)
        self.assertEqual(report.with_verdict("failed"), {*FRAMEWORK_CHECKS, *DUTY_CHECKS})
        self.assertRegex(report.printed, "the error that only the shim causes: .*cudart's error 103")

    def test_each_figure_of_the_shim_fails_its_check_where_the_driver_spoils_it(self) -> None:
        report = self.report(shim_misled, 1)
        self.assertEqual(report.with_verdict("failed"), set(MEASURING_CHECKS))
        for failure in (
            "the launches of PyTorch's cuDNN: found 20, expected 40",
            "the ns that the shim adds to a launch: found",
            "the nodes of the graphs: found [5], expected [4]",
            "the share outstanding, waiting: found",
        ):
            self.assertIn(failure, report.printed)

    def test_one_word_selects_all_the_checks_of_the_shim_in_their_order(self) -> None:
        steps = json.loads(self.report(shim_without_driver, 0).files["verdicts.json"])
        self.assertEqual(list(steps), ["find-gpu", *FRAMEWORK_CHECKS, *MEASURING_CHECKS, *DUTY_CHECKS, "settings"])

    def test_it_goes_on_past_each_missing_part_and_names_it_on_its_own_c_library(self) -> None:
        report = self.report(with_only_nvml, 0)
        self.assertEqual(report.with_verdict("passed"), {"doctor", "as-found", "settings"})
        for part in ("libcuda.so.1", "nvidia-smi", "nvidia-cuda-mps-control", "PyTorch", "Triton", "JAX", "MIG"):
            self.assertRegex(report.files["summary.txt"], f"\nMissing: .*{part}")
        self.assertTrue(json.loads(report.files["machine.json"])["on the kit's C library"])

    def test_with_no_driver_the_doctor_fails_and_the_rest_is_skipped(self) -> None:
        report = self.report(without_driver, 1)
        self.assertEqual(report.with_verdict("skipped"), set(report.steps) - {"doctor"})
        self.assertIn("Missing: NVIDIA's driver (libnvidia-ml.so.1", report.printed)

    def test_it_runs_on_a_mig_instance_in_a_container_without_root(self) -> None:
        report = self.report(mig_in_container, 0)
        self.assertEqual(report.with_verdict("passed"), {"doctor", "as-found", "half", "time-sliced", "settings"})
        self.assertIs(report.steps["mig-counters"]["answers"]["root"], False)
        self.assertEqual(report.steps["mig-profiles"]["answers"]["profile 0"]["MiB"], 9_984)
        self.assertIn("Missing: the host's PID namespace", report.printed)

    def test_loads_that_a_container_hides_are_no_failure_and_the_sensors_are_still_checked(self) -> None:
        report = self.report(hidden_in_container, 0)
        self.assertEqual([report.steps[name]["verdict"] for name in ("half", "sensors")], ["skipped", "passed"])
        self.assertIn("recordings/half.jsonl", report.files)

    def test_a_driver_that_hangs_costs_neither_the_time_limit_nor_the_archive_and_nothing_is_left(self) -> None:
        report = self.report(hanging, 1)
        self.assertEqual(report.with_verdict("timed out"), {"mps-listing", "mps-replies", "settings"})
        self.assertLess(report.seconds, HANG_LIMIT_S + 5)
        self.assertEqual(report.gpu.loads_started, 2)
        eventually("the MPS clients to end", lambda: report.gpu.loads_running == 0)
        self.assertEqual(list(report.gpu.folder.glob("gpuledger-*")), [])

    def test_an_interruption_leaves_an_archive(self) -> None:
        self.assertEqual(self.report(interrupted, 1).steps["find-gpu"]["cause"], "the check was interrupted")

    def test_a_gpu_in_use_gets_no_load_and_the_archive_names_neither_its_user_nor_the_machine(self) -> None:
        report = self.report(in_use, 0)
        self.assertEqual(report.gpu.loads_started, 0)
        self.assertIn("Missing: a GPU that nothing else is using", report.printed)
        self.assertIn('"user": "other1"', report.files["recordings/as-found.jsonl"])
        # The stand-in's serial numbers begin with 165492.
        for secret in ("private", 'nobody"', '"65534"', "-5111-", '"165492', str(report.gpu.folder)):
            self.assertEqual([name for name, text in report.files.items() if secret in text], [], secret)

    def test_bad_flags_are_named_before_anything_runs(self) -> None:
        cases = [
            (["--only=all"], "invalid choice: 'all'"),
            (["--seconds=0"], "above 0"),
            (["--out=/proc/x"], "/proc/x"),
        ]
        for flags, cause in cases:
            outcome = attempt(self.kit / "run", *flags)
            self.assertEqual((outcome.returncode, outcome.stdout), (2, ""))
            self.assertIn(cause, outcome.stderr)
