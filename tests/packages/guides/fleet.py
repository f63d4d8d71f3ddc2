"""Installs both services from the Debian packages, and follows the guides that need them."""

import hashlib
import json
import re
import shutil
import uuid

from common import CHECKOUT, TENANT_UID, eventually, run
from simulated_gpu import STAND_INS, device, job

from guides.computer import HOST_NAME, Computer, expect, simulated_node
from guides.runner import Reader

# The training loop of the guide leaves these names to the reader.
TRAINING_SETUP = """import time
first_step = 1
last_step = 10**9
train_step = save_checkpoint = lambda: time.sleep(0.1)
"""
# The guide to troubleshooting names this node, and says how far ahead its clock is.
OTHER_NODE = "gpu07"
AHEAD_BY_S = (400 * 24 + 3) * 3_600


def install(computer: Computer) -> None:
    computer.add_user("trainer", TENANT_UID)
    computer.start_gpu_job("first-job", "trainer")
    reader = computer.open_install_guide()
    reader.run("1.")
    expect.assertEqual([computer.state(unit) for unit in ("gpuledger", "gpuledger-exporter")], ["inactive"] * 2)

    reader.run("2.", "3.", "4.")
    expect.assertEqual(computer.run("stat", "--format=%a", "/etc/gpuledger/node.token"), "600\n")
    output = reader.run("5.")
    expect.assertRegex(output, rf"{HOST_NAME} .*reporting")
    expect.assertIn("vision", output)
    computer.deliver_often()


def report_progress(computer: Computer) -> None:
    reader = computer.read("report-progress.md")
    output = reader.run("1.")
    expect.assertRegex(output, r"(?m)^gpuledger_progress_socket_up 1")
    expect.assertRegex(output, r"(?m)^gpuledger_progress_messages_total\{.*\} 1")

    [loop] = reader.section("2.")
    computer.stop_gpu_job("first-job")
    computer.start_gpu_job("train", "trainer", "python3", "-c", TRAINING_SETUP + loop.code)
    eventually(
        "steps in the ledger", lambda: any(float(row["steps"] or 0) for row in computer.query("training_goodput"))
    )
    output = reader.run("3.")
    expect.assertEqual(len(re.findall(r"vision .*train", output)), 2, output)

    shutil.copy(STAND_INS / "vllm.py", computer.root / "srv")
    computer.start_gpu_job("vllm", "nobody", "python3", "/srv/vllm.py")
    configure, query = reader.section("Scraping an inference server")
    reader.run_block(configure)
    eventually(
        "requests in the ledger", lambda: any(float(row["requests"]) for row in computer.query("serving_goodput"))
    )
    # Nine of the stand-in's ten requests meet the target.
    expect.assertRegex(reader.run_block(query), r"search .* 90\.0+ ")
    computer.stop_gpu_job("vllm")


def troubleshooting(computer: Computer) -> None:
    reader = computer.read("troubleshooting.md")
    expect.assertRegex(reader.run("1."), rf"{HOST_NAME} .*reporting")
    reader.run("2.")
    expect.assertRegex(reader.run("3."), r"vision .* 100% .* 4000 MiB")
    identity = json.loads(reader.run("4."))
    expect.assertEqual(identity["tenant"], "root")
    expect.assertIn("vision", reader.run("5."))
    expect.assertEqual((reader.folder / "node.jsonl.gz").stat().st_mode & 0o777, 0o600)

    reset_a_gpu(computer, reader)
    retire_a_node(computer, reader)
    book_usage_that_was_set_aside(computer, reader)


def reset_a_gpu(computer: Computer, reader: Reader) -> None:
    # This nvidia-smi only prints its arguments.
    computer.run("ln", "--symbolic", "/bin/echo", "/usr/local/bin/nvidia-smi")
    expect.assertIn("--gpu-reset -i 0\n", reader.run("Resetting a GPU"))
    reopened = re.compile(r"^gpuledger_driver_reopenings_total 1", re.MULTILINE)
    eventually("the driver to be open again", lambda: reopened.search(computer.get("http://127.0.0.1:9400/metrics")))


def start_other_node(computer: Computer, *variables: str) -> None:
    """Starts a second exporter, which has a GPU of its own."""
    gpu = device("GPU-00000007-5111-4000-8000-000000000000", jobs=[job(computer.main_pid("train"), memory_mib=1_000)])
    (computer.root / "other-node.json").write_text(json.dumps(simulated_node(gpu)))
    (computer.root / "other-node.toml").write_text('[meter]\nflush = "2s"\n[progress]\nsocket = ""\n')
    flags = f"""--node={OTHER_NODE} --config=/other-node.toml --state-dir=/var/lib/other-node --address=127.0.0.1:0
        --aggregator=http://127.0.0.1:9410 --token-file=/etc/gpuledger/node.token""".split()
    computer.start_service(
        "other-node", "env", "GPULEDGER_STAND_IN=/other-node.json", *variables, "gpuledger-exporter", *flags
    )


def retire_a_node(computer: Computer, reader: Reader) -> None:
    start_other_node(computer)
    eventually("the other node", lambda: OTHER_NODE in computer.node_states())
    computer.run("systemctl", "stop", "other-node")
    expect.assertRegex(reader.run("Retiring a node"), rf"{OTHER_NODE} .*retired")


def book_usage_that_was_set_aside(computer: Computer, reader: Reader) -> None:
    source = CHECKOUT / "tests/end_to_end/shifted_clock.c"
    run("cc", "-shared", "-fPIC", '-DSHIFT_FILE="/shift"', "-o", computer.root / "clock.so", source)
    (computer.root / "shift").write_text(str(AHEAD_BY_S))
    # With its old state the node would bridge the gap since it stopped. Shifted back, that time may overlap the earlier
    # by a millisecond of rounding, which is then set aside too.
    computer.run("rm", "--recursive", "/var/lib/other-node")
    start_other_node(computer, "LD_PRELOAD=/clock.so")
    eventually("a batch that is set aside", lambda: computer.attempt("gpuledger", "verify").returncode == 1)
    computer.run("systemctl", "stop", "other-node")

    book_due, book_earlier, dismiss = reader.section("Booking usage")
    reader.run_block(book_due)
    expect.assertEqual(computer.attempt("gpuledger", "verify").returncode, 1)
    reader.run_block(book_earlier)
    computer.run("gpuledger", "verify")

    send_malformed_batch(computer)
    expect.assertEqual(set_aside_reasons(computer), ["invalid"])
    reader.run_block(dismiss)
    expect.assertEqual(set_aside_reasons(computer), ["dismissed invalid"])


def set_aside_reasons(computer: Computer) -> list[str]:
    return [row["reason"] for row in computer.json("gpuledger", "set-aside", "--format=json")]


def send_malformed_batch(computer: Computer) -> None:
    body = "no batch"
    token = (computer.root / "etc/gpuledger/node.token").read_text().strip()
    digest = hashlib.sha256(body.encode()).hexdigest()
    url = f"http://127.0.0.1:9410/api/v1/batches/{uuid.uuid4()}/1?previous=0&sha256={digest}"
    headers = ["-H", f"Authorization: Bearer {token}", "-H", "Content-Type: application/vnd.apache.arrow.stream"]
    expect.assertEqual(computer.json("curl", "--silent", *headers, "--data-binary", body, url)["outcome"], "invalid")
