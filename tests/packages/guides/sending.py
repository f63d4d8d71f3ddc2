"""Follows the guide to sending statements, with aiosmtpd as the mail server."""

import json
import shutil
import sys

from common import CHECKOUT, eventually

from guides.computer import Computer, expect, last_month


def send_statements(computer: Computer) -> None:
    """The services must be running, and last month must be closed with 250.00 for vision and 10.00 for speech."""
    folder = computer.root / "srv/smtp"
    folder.mkdir(parents=True)
    (folder / "password").write_text("correct horse\n")
    shutil.copy(CHECKOUT / "tests/real/smtp_server.py", folder)
    computer.start_service("smtp", "env", "--chdir=/srv/smtp", sys.executable, "smtp_server.py", "starttls", "587")
    eventually("the mail server", (folder / "mails").exists)
    (computer.root / "etc/ssl/certs").mkdir(parents=True, exist_ok=True)
    shutil.copy(folder / "ca.pem", computer.root / "etc/ssl/certs/ca-certificates.crt")

    def mails_to(address: str) -> list[str]:
        mails = [json.loads(path.read_text()) for path in sorted((folder / "mails").iterdir())]
        return [mail["parts"]["text"] for mail in mails if mail["recipients"] == [address]]

    reader = computer.read("send-statements.md", SMTP_SERVER="localhost:587")
    shutil.copy(folder / "password", reader.folder / "smtp-password")
    expect.assertIn("operators (mail): delivered", reader.run("What you need", "1."))
    expect.assertEqual(len(mails_to("gpu-operators@example.org")), 2)

    # Step 2 has its edit in prose.
    owner = "vision-lead@example.org"
    computer.run("sed", "--in-place", f'/^name = "vision"/a owners = ["{owner}"]', "/etc/gpuledger/config.toml")
    reader.run("2.")
    dry_run = ("gpuledger", "send", f"--month={last_month():%Y-%m}", "--dry-run")
    eventually("the reload", lambda: owner in computer.attempt(*dry_run).stdout)
    expect.assertRegex(reader.run("3."), rf"(?s)vision +250\.00 +mail +{owner} +would send.*speech +10\.00")
    expect.assertEqual(mails_to(owner), [])

    expect.assertRegex(reader.run("4."), rf"(?s){owner} +sent.*deliver_statement")
    [text] = mails_to(owner)
    expect.assertIn("Total: 250.00", text)
    expect.assertNotIn("speech", text)
    reader.run("Sending another copy")
    expect.assertEqual(mails_to(owner), [text, text])
