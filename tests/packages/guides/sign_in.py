"""Follows the guide to signing in, with a real OpenID provider on the same machine."""

import os
import shutil

from common import CHECKOUT, eventually

from guides.computer import Computer, expect

PROVIDER_PORT = 9411
ISSUER = f"http://127.0.0.1:{PROVIDER_PORT}"
PUBLIC_URL = "http://localhost:9410"


def sign_in(computer: Computer) -> None:
    # The machine is running, and would not see a new mount.
    shutil.copytree(os.environ["GPULEDGER_OIDC_PROVIDER"], computer.root / "srv/provider", symlinks=True)
    shutil.copy(CHECKOUT / "tests/real/openid_provider.mjs", computer.root / "srv")
    variables = ["GPULEDGER_OIDC_PROVIDER=/srv/provider", f"PORT={PROVIDER_PORT}"]
    command = ["node", "/srv/openid_provider.mjs", f"{PUBLIC_URL}/oidc-callback"]
    computer.start_service("provider", "env", *variables, *command)
    computer.wait_for_page(f"{ISSUER}/.well-known/openid-configuration")

    reader = computer.read("sign-in.md", ISSUER=ISSUER, PUBLIC_URL=PUBLIC_URL)
    reader.run("1.", "2.", "3.")
    eventually("the reload", lambda: computer.attempt("curl", "--fail", f"{PUBLIC_URL}/oidc-login").returncode == 0)
    authorization_url = reader.run("4.").strip()
    expect.assertTrue(authorization_url.startswith(f"{ISSUER}/"), authorization_url)
    # The provider shows its sign-in page only for a request that it accepts.
    expect.assertIn("/interaction/", computer.get(authorization_url))
    computer.run("systemctl", "stop", "provider")
