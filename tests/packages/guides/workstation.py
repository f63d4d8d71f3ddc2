"""Follows the pages that need the programs but no service."""

from common import CHECKOUT, TENANT_UID, billed

from guides.computer import Computer, expect
from guides.runner import Reader


def single_machine(computer: Computer) -> None:
    computer.open_install_guide().run("1.")
    computer.add_user("trainer", TENANT_UID)
    reader = computer.read("single-machine.md")
    reader.run("1.", "2.", "3.")
    computer.start_gpu_job("train", "trainer")
    expect.assertIn("vision", reader.run("4."))
    expect.assertIn("<html", computer.get("http://127.0.0.1:9410/"))

    expect.assertRegex(reader.run("5."), r"vision .* 24\.0+ .* 60\.00")
    output = reader.run("6.")
    expect.assertEqual(billed(output[output.index("{") :]), {"vision": "60.00"})
    expect.assertEqual((reader.folder / "admin.token").stat().st_mode & 0o777, 0o600)
    expect.assertEqual(computer.get("http://127.0.0.1:9410/api/v1/statements/2026-03"), "")
    reader.run("7.")
    expect.assertEqual(computer.get("http://127.0.0.1:9410/health"), "")


def readme(computer: Computer) -> None:
    computer.run("install", "-D", "/usr/share/gpuledger/examples/config.toml", "/etc/gpuledger/config.toml")
    job = "tenant,start,end,gpus,model\nspeech,2026-11-03 09:00,2026-11-03 13:00,1,H100\n"
    computer.run("gpuledger", "import", "-", text=job)

    output = Reader(computer.stack, CHECKOUT / "README.md", computer.enter(), computer.root, {}).run("")
    expect.assertRegex(output, r"speech .* 10\.00")
    expect.assertEqual(computer.json("gpuledger", "report", "--month=2026-11", "--format=json")["status"], "closed")
    expect.assertRegex(output, r"vision .* 100% .* 4000 MiB")
