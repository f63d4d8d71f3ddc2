"""Finds the packages under test, and has helpers that run a program, wait for it and query it."""

import base64
import json
import os
import platform
import shutil
import ssl
import subprocess
import tempfile
import time
import tomllib
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Word = str | Path
Outcome = subprocess.CompletedProcess[str]

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = CHECKOUT / "deploy/examples"
VERSION = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
PROGRAMS = Path(os.environ["GPULEDGER_PROGRAMS"])
PACKAGES = Path(os.environ["GPULEDGER_PACKAGES"])
TARBALL = PACKAGES / f"gpuledger-{VERSION}-linux-{platform.machine()}.tar.gz"
CHART = PACKAGES / f"gpuledger-chart-{VERSION}.tgz"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The example configuration bills both to the tenant `vision`.
TENANT_UID = 2001
TENANT_NAMESPACE = "vision-train"
# This roster's sheet "Teams" gives that user to `vision` too.
WORKBOOK = CHECKOUT / "aggregator/tests/ledger/roster/teams.xlsx"


def attempt(*words: Word, text: str = "") -> Outcome:
    return subprocess.run(words, input=text, capture_output=True, text=True, timeout=600, check=False)


def succeeded(outcome: Outcome) -> str:
    if outcome.returncode:
        raise AssertionError(f"{outcome.args} ended with {outcome.returncode}:\n{outcome.stdout}{outcome.stderr}")
    return outcome.stdout


def run(*words: Word, text: str = "") -> str:
    return succeeded(attempt(*words, text=text))


def eventually(what: str, poll: Callable[[], T | None], log: Callable[[], str] = str, limit_s: int = 120) -> T:
    """Waits for something that must happen. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + limit_s
    while not (found := poll()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}\n{log()[-4000:]}")
        time.sleep(0.2)
    return found


def start(stack: ExitStack, *words: Word, log: Path | None = None) -> subprocess.Popen[bytes]:
    """Starts a process, which is killed when the stack closes."""
    with open(log or os.devnull, "ab") as file:
        process = stack.enter_context(subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=file, stderr=file))
    stack.callback(process.kill)
    return process


def first_child(pid: int) -> int:
    return int(eventually(f"a child of process {pid}", Path(f"/proc/{pid}/task/{pid}/children").read_text))


def scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def debian(stack: ExitStack, *lower: Word) -> Path:
    """Mounts a minimal Debian, or these layers with the topmost first, and returns its root. Changes are thrown away."""
    folder = scratch(stack)
    root = scratch(stack)
    # An overlay's upper layer cannot be on another overlay, as /tmp is in a container.
    run("mount", "-t", "tmpfs", "tmpfs", folder)
    stack.callback(run, "umount", "--lazy", folder)
    for name in ("upper", "work"):
        (folder / name).mkdir(mode=0o755)
    lowerdir = ":".join(map(str, lower)) or os.environ["GPULEDGER_DEBIAN"]
    layers = f"lowerdir={lowerdir},upperdir={folder}/upper,workdir={folder}/work"
    run("mount", "-t", "overlay", "-o", layers, "overlay", root)
    stack.callback(run, "umount", "--lazy", root)
    return root


def install_driver(root: Path, pid: int, folder: Path | None = None) -> None:
    """Installs the stand-in driver, with one H100 that the process has to itself.

    The driver needs GPULEDGER_STAND_IN=/node.json. Its library goes in the folder, or else in the root's /usr/lib.
    """
    job = {"pid": pid, "role": "Plain", "slice": 0, "memory_mib": 4000, "demand": 0.5}
    jobs = [{**job, "during": {"start": 0, "end": 2**63 - 1}}]
    device = {"uuid": "GPU-00000001-5111-4000-8000-000000000000", "model": "H100", "jobs": jobs, "faults": []}
    node = {"name": "n1", "driver_version": "590.48.01", "booted_ms": int(time.time() * 1000) - 60_000, "habits": {}}
    (root / "node.json").write_text(json.dumps({**node, "devices": [device]}))
    folder = folder or root / "usr/lib"
    folder.mkdir(parents=True, exist_ok=True)
    # The library is renamed into place, since an exporter may be waiting for it.
    shutil.copy(PROGRAMS / "deps/libgpuledger_nvml_stand_in.so", folder / "new")
    (folder / "new").rename(folder / "libnvidia-ml.so.1")


def certify(folder: Path, host: str, address: str = "127.0.0.1") -> None:
    """Writes tls.crt and tls.key for the name, the address and 127.0.0.1, and the ca.crt that signs them."""
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    ca = folder / "ca.crt"
    ca_key = folder / "ca.key"
    run(*new, "-subj", "/CN=ca", "-addext", "keyUsage=keyCertSign", "-out", ca, "-keyout", ca_key)
    leaf = ["-addext", f"subjectAltName=DNS:{host},IP:127.0.0.1,IP:{address}", "-addext", "basicConstraints=CA:FALSE"]
    files = ["-out", f"{folder}/tls.crt", "-keyout", f"{folder}/tls.key"]
    run(*new, "-subj", f"/CN={host}", *leaf, "-CA", ca, "-CAkey", ca_key, *files)


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def get(url: str, authorization: str = "", ca: str | None = None) -> tuple[int, str]:
    """Returns the status and the body. The status is 0 if nothing answers."""
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=ca))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    request = urllib.request.Request(url, headers={"Authorization": authorization} if authorization else {})
    try:
        with opener.open(request, timeout=30) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def billed(report: str) -> dict[str, str]:
    """Returns each tenant's cost in the JSON of a statement."""
    return {tenant["tenant"]: tenant["cost"] for tenant in json.loads(report)["tenants"]}
