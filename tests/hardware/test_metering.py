"""Our figures against known loads and against nvidia-smi. It needs a GPU that nothing else is using."""

import json
import subprocess
import time
import unittest

import mps
from node import EXPORTER, MIB, RESULTS, SECONDS, Recording, gpu, load, smi_processes

SETTINGS = (
    "mig.mode.current",
    "compute_mode",
    "persistence_mode",
    "power.limit",
    "ecc.mode.current",
    "accounting.mode",
)


class Metering(unittest.TestCase):
    def setUp(self) -> None:
        deadline = time.monotonic() + 10
        while smi_processes() and time.monotonic() < deadline:
            time.sleep(0.5)
        self.assertEqual(smi_processes(), {}, "something else is using the GPU")
        before = gpu().smi(*SETTINGS)
        self.addCleanup(lambda: self.assertEqual(gpu().smi(*SETTINGS), before, "a setting has changed"))

    def near(self, ours: float | None, expected: float, within: float, what: str) -> None:
        assert ours is not None, f"{what} is unknown"
        self.assertAlmostEqual(ours, expected, delta=within, msg=what)

    def test_the_doctor_finds_a_real_driver_and_nothing_that_fails(self) -> None:
        RESULTS.mkdir(parents=True, exist_ok=True)
        with load(256, 0.1):
            done = subprocess.run(
                [EXPORTER, "doctor", "--json", "--state-dir", RESULTS], capture_output=True, text=True, check=False
            )
        (RESULTS / "doctor.json").write_text(done.stdout)
        report = json.loads(done.stdout)
        self.assertEqual([own for part in report["sections"] for own in part["checks"] if own["verdict"] == "fail"], [])
        self.assertFalse(report["simulated"], "this is the stand-in driver")

    def test_an_unused_gpu_is_billed_to_nobody_and_no_call_fails(self) -> None:
        recording = Recording("idle")
        self.assertLessEqual({line["state"] for line in recording.usage()}, {"idle", "stranded"})
        self.near(sum(line["gpu_seconds"] for line in recording.usage()), SECONDS, 1.5, "GPU-seconds")
        self.assertEqual(recording.faults, [])
        last = recording.readings[-1]
        ours = [last["device"]["model"], last["facts"]["driver_version"], last["facts"]["firmware_version"]]
        self.assertEqual(ours, gpu().smi("name", "driver_version", "vbios_version"))

    def test_a_load_that_runs_half_the_time_holds_its_slice_and_is_active_for_half(self) -> None:
        with load(2_048, 0.5) as half:
            recording, shown = Recording("half"), smi_processes()
        mib = recording.process(half.pid)[-1]["memory_bytes"] / MIB
        self.near(mib, shown[half.pid], 2, "MiB, against nvidia-smi")
        self.assertTrue(2_048 <= mib <= 2_048 + 1_024, f"{mib} MiB is not the load's and a context's")
        (held,) = [line for line in recording.usage() if line["state"] == "held"]
        self.assertEqual((held["sharing"], held["basis"]), ("mig" if gpu().instance_uuid else "exclusive", "measured"))
        if gpu().instance_uuid and not recording.readings[-1]["telemetry"]["has_gpm"]:
            self.assertIsNone(held["active_gpu_seconds"])
        else:
            self.near(held["active_gpu_seconds"] / held["gpu_seconds"], 0.5, 0.1, "the active share")

    def test_the_dcgm_series_and_the_energy_agree_with_nvidia_smi_under_full_load(self) -> None:
        fields = {
            "DEV_POWER_USAGE": ("power.draw", 25),
            "DEV_GPU_TEMP": ("temperature.gpu", 4),
            "DEV_MEMORY_TEMP": ("temperature.memory", 4),
            "DEV_SM_CLOCK": ("clocks.sm", 100),
            "DEV_MEM_CLOCK": ("clocks.mem", 1),
            "DEV_GPU_UTIL": ("utilization.gpu", 10),
            "DEV_ENC_UTIL": ("utilization.encoder", 0),
        }
        if not gpu().instance_uuid:
            fields |= {"DEV_FB_USED": ("memory.used", 2), "DEV_FB_FREE": ("memory.free", 2)}
        with load(1_024, 1.0):
            time.sleep(5)
            recording, shown = Recording("full"), gpu().smi(*(own[0] for own in fields.values()))
        for (field, (_, within)), theirs in zip(fields.items(), shown, strict=True):
            with self.subTest(field):
                if "N/A" in theirs:
                    self.assertIsNone(recording.dcgm(field))
                else:
                    self.near(recording.dcgm(field), float(theirs), within, field)
        joules, seconds = (
            sum(line[key] or 0 for line in recording.usage()) for key in ("energy_joules", "gpu_seconds")
        )
        self.near(joules / seconds / (recording.mean("power") or 0), 1.0, 0.1, "energy over power")

    def test_one_sm_keeps_a_gpu_busy_and_only_gpm_tells_it_from_all(self) -> None:
        with load(64, 1.0, "one") as single:
            one = Recording("one-sm")
        with load(64, 1.0):
            every = Recording("all-sms")
        if not gpu().instance_uuid:
            self.near(one.mean("utilization"), 1.0, 0.1, "busy time on one SM")
        if one.readings[-1]["telemetry"]["has_gpm"]:
            self.near(one.mean("sm"), 1 / single.sm_count, 0.5 / single.sm_count, "SM activity on one SM")
            self.near(every.mean("sm"), 1.0, 0.15, "SM activity on all")
            self.near(every.mean("tensor"), 0.0, 0.01, "tensor activity")
            self.assertGreater(every.mean("fp32") or 0, 0.02)
        else:
            self.assertIsNone(every.mean("sm"))

    def test_time_sliced_processes_are_told_apart_by_their_samples(self) -> None:
        with load(512, 0.6) as busy, load(1_536, 0.0) as resting:
            recording = Recording("time-sliced")
        more = recording.process(resting.pid)[-1]["memory_bytes"] - recording.process(busy.pid)[-1]["memory_bytes"]
        self.near(more / MIB, 1_024, 64, "the difference in MiB")
        if gpu().instance_uuid:
            self.assertIsNone(recording.activity(busy.pid))
        else:
            self.near(recording.activity(busy.pid), 0.6, 0.2, "the busy process's share")
            self.near(recording.activity(resting.pid), 0.0, 0.05, "the resting process's share")

    def test_mps_clients_are_listed_with_their_own_memory_and_the_server_is_no_tenant(self) -> None:
        with (
            mps.daemon() as own,
            load(512, 0.5, more=own.variables) as small,
            load(1_536, 0.5, more=own.variables) as large,
        ):
            recording, server = Recording("mps"), int(own.ask("get_server_list").text)
        # It has the clients' user, so its own entry must show that it is taken for no workload.
        for listed in recording.process(server):
            self.assertTrue(listed["named_mps_server"] and listed["memory_bytes"] <= 256 * MIB, listed)
        more = recording.process(large.pid)[-1]["memory_bytes"] - recording.process(small.pid)[-1]["memory_bytes"]
        self.near(more / MIB, 1_024, 64, "the difference in MiB")
        used = [line for line in recording.usage() if line["state"] in ("held", "unattributed")]
        self.assertEqual({(line["state"], line["sharing"]) for line in used}, {("held", "mps")})
