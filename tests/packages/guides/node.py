"""Installs from the tarball, and follows the guides that need only a GPU node."""

import json
import re
import shutil

from common import PROGRAMS
from simulated_gpu import UUID

from guides.computer import Computer, expect

MPS_PIPES = "/tmp/nvidia-mps"
LAUNCHER = ["gpuledger-exporter", "run", "--"]


def install_from_tarball(computer: Computer) -> None:
    reader = computer.open_install_guide()
    reader.run("Installing from the tarball", "2.", "3.", "4.")
    computer.deliver_often()
    computer.wait_for_first_batch()


def replace_dcgm_exporter(computer: Computer) -> None:
    computer.run("systemctl", "stop", "gpuledger-exporter")
    reader = computer.read("replace-dcgm-exporter.md")
    reader.run("1.")
    [series] = re.findall(r"^DCGM_.*", reader.run("2."), re.MULTILINE)
    expect.assertRegex(series, rf'^DCGM_FI_DEV_FB_USED\{{gpu="0",UUID="{UUID}".*modelName="NVIDIA H100')
    names = re.findall(r"^DCGM_\w+", reader.run("3."), re.MULTILINE)
    expect.assertCountEqual(names, ["DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_POWER_USAGE"])


def start_mps(computer: Computer) -> list[int]:
    """Starts the stand-in MPS daemon, with a client for each of the guide's users, and returns the clients' ids."""
    shutil.copy(PROGRAMS / "nvidia-cuda-mps-control", computer.root / "usr/local/bin")
    computer.run("env", f"CUDA_MPS_PIPE_DIRECTORY={MPS_PIPES}", "nvidia-cuda-mps-control", "-d")
    computer.run("ln", "--symbolic", "/bin/sleep", "/usr/local/bin/nvidia-cuda-mps-server")
    server = computer.start_gpu_job("mps-server", "root", "nvidia-cuda-mps-server", "infinity", role="MpsServer")
    computer.add_user("serving", 3001)
    computer.add_user("batch", 3002)
    clients = [
        computer.start_gpu_job("serving", "serving", role="MpsClient"),
        computer.start_gpu_job("batch", "batch", *LAUNCHER, "sleep", "infinity", role="MpsClient"),
    ]

    file = computer.root / MPS_PIPES[1:] / "control"
    state = json.loads(file.read_text())
    state["server"].update(pid=server, status="Active")
    state["devices"] = [UUID]
    limits = state["server"]["namespaces"]["default"]
    client = {"namespace": "default", "device": UUID, "command": "sleep", "linux_namespace": 1, "limits": limits}
    state["clients"] = [{"pid": pid, **client} for pid in clients]
    file.write_text(json.dumps(state))
    return clients


def throttle_a_noisy_neighbour(computer: Computer) -> None:
    clients = start_mps(computer)
    reader = computer.read("throttle-a-noisy-neighbour.md")
    reader.run("1.")
    expect.assertEqual(reader.run("2."), "started\n")
    output = reader.run("3.")
    for pid in clients:
        expect.assertRegex(output, rf"\b{pid}\b")
    reader.run("4.")
    expect.assertRegex(reader.run("5."), r"(?m)^40$")
    # The cap has been released, so a new client gets no limit.
    expect.assertNotIn("CUDA_MPS_ACTIVE", computer.run("runuser", "-u", "batch", "--", *LAUNCHER, "printenv"))
    reader.run("6.")
    expect.assertEqual(computer.get("http://127.0.0.1:9400/metrics"), "")

    for unit in ("serving", "batch", "mps-server"):
        computer.stop_gpu_job(unit)
    computer.run("rm", "--recursive", MPS_PIPES, "/usr/local/bin/nvidia-cuda-mps-control")


def hardware_check(computer: Computer) -> None:
    """The machine has no CUDA, so the check skips the steps that run a load. test_kit.py covers those."""
    reader = computer.read("hardware-check.md")
    output = reader.run("1.")
    [archive] = reader.folder.glob("*.tar.gz")
    expect.assertIn(archive.name, output)
    verdicts = computer.json("tar", "-xzOf", reader.inside(archive), "--wildcards", "*/verdicts.json")
    passed = [step for step, result in verdicts.items() if result["verdict"] == "passed"]
    expect.assertCountEqual(passed, ["doctor", "as-found", "settings"])

    listing = reader.run("3.")
    for name in ("summary.txt", "verdicts.json", "answers.json", "machine.json", "doctor.json", "as-found.jsonl"):
        expect.assertIn(f"/{name}\n", listing)

    reader = computer.read("hardware-check.md")
    reader.type("cp /packages/gpuledger-hardware-check-* .")
    reader.run("Using the standalone kit")
    expect.assertIn("/summary.txt\n", reader.run("3."))
