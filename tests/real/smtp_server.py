"""Runs aiosmtpd on loopback. It demands TLS and a password, and writes each mail as Python's parser reads it.

Usage: smtp_server.py starttls|implicit PORT

The working folder must have the file `password`. It gains `ca.pem`, and a JSON file in `mails/` for each mail.
"""

import asyncio
import email
import email.policy
import json
import ssl
import subprocess
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

USER = b"gpuledger"


def make_tls_context() -> ssl.SSLContext:
    """Makes an authority, and a certificate of that authority for the name localhost."""
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost"
    for name, more in (("ca", ""), ("server", leaf)):
        request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} {more}"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*request.split(), *files], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain("server.pem", "server.key")
    return context


def authenticate(server: SMTP, session: Session, envelope: Envelope, mechanism: str, data: object) -> AuthResult:
    expected = LoginPassword(USER, Path("password").read_bytes().strip())
    return AuthResult(success=data == expected, handled=False)


class Handler:
    """Keeps each mail that the server accepts."""

    count = 0

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        assert envelope.original_content is not None
        mail = email.message_from_bytes(envelope.original_content, policy=email.policy.strict)
        parts = [part for part in mail.walk() if not part.is_multipart()]
        decoded = {
            "recipients": envelope.rcpt_tos,
            "headers": {name: str(value) for name, value in mail.items()},
            "parts": {part.get_filename("text"): part.get_content() for part in parts},
        }
        self.count += 1
        Path(f"mails/{self.count:04}.json").write_text(json.dumps(decoded))
        return "250 OK"


async def serve(is_implicit: bool, port: int) -> None:
    context = make_tls_context()
    handler = Handler()

    def connection() -> SMTP:
        # aiosmtpd knows of TLS only if it has started it.
        return SMTP(
            handler,
            hostname="localhost",
            tls_context=None if is_implicit else context,
            require_starttls=not is_implicit,
            auth_require_tls=not is_implicit,
            auth_required=True,
            authenticator=authenticate,
        )

    loop = asyncio.get_running_loop()
    server = await loop.create_server(connection, "127.0.0.1", port, ssl=context if is_implicit else None)
    Path("mails").mkdir()
    print(f"listening on 127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1] == "implicit", int(sys.argv[2])))
