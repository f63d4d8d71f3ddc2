"""The folder or the S3 bucket that an archive is in.

A `Storage` holds no secret, so it can be sent to executors: each finds the key in its own environment or files. No
metadata service is ever asked.
"""

import configparser
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from pyarrow import fs

from . import Refusal

_PART_BYTES = 8 << 20


def _variable(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), None)


def _credentials() -> list[str | None]:
    keys = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    found, place = [_variable(key.upper()) for key in keys], "the environment"
    if not any(found[:2]):
        path = Path(_variable("AWS_SHARED_CREDENTIALS_FILE") or os.path.expanduser("~/.aws/credentials"))
        profile, file = _variable("AWS_PROFILE") or "default", configparser.RawConfigParser(strict=False)
        try:
            file.read_string("[default]\n" + (path.read_text("utf-8-sig") if path.exists() else ""))
        except (configparser.Error, UnicodeError):
            # Its message would repeat a line, which may hold a secret.
            raise Refusal(f"{path} is no file of credentials") from None
        found = [file.get(profile, key, fallback=None) for key in keys]
        place = f"the environment, or in the profile {profile!r} of {path}"
    if not all(found[:2]):
        raise Refusal(f"the driver and each executor need AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in {place}")
    return found


@cache
def _s3(endpoint: str | None, region: str) -> Any:
    # Amazon's library would otherwise ask for its region there, even when it is given one.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    key, secret, token = _credentials()
    return fs.S3FileSystem(
        access_key=key,
        secret_key=secret,
        session_token=token,
        region=region,
        endpoint_override=endpoint,
        request_timeout=120,
        tls_ca_file_path=_variable("AWS_CA_BUNDLE"),
    )


@dataclass(frozen=True)
class Storage:
    location: str
    endpoint: str | None
    region: str

    @staticmethod
    def at(location: str) -> "Storage":
        if "://" in location and not location.startswith("s3://"):
            raise Refusal("an archive is a folder, or s3://BUCKET/PREFIX; a server's URL goes in AWS_ENDPOINT_URL")
        location = location.rstrip("/") if "://" in location else os.path.abspath(location)
        region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        return Storage(location, _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), region)

    def name_of(self, path: str) -> str:
        return f"{self.location}/{path}".rstrip("/")

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[Any, str]]:
        name = self.name_of(path)
        try:
            is_s3 = name.startswith("s3://")
            yield _s3(self.endpoint, self.region) if is_s3 else fs.LocalFileSystem(), name.removeprefix("s3://")
        except (OSError, ValueError) as error:
            raise Refusal(f"cannot read {name}: {error}") from error

    def names_in(self, folder: str) -> list[str]:
        with self._at(folder) as (system, path):
            return sorted(own.base_name for own in system.get_file_info(fs.FileSelector(path, allow_not_found=True)))

    def read(self, path: str) -> bytes:
        with self._at(path) as (system, own), system.open_input_file(own) as file:
            return bytes(file.read())

    @contextmanager
    def fetched(self, path: str, sha256: str) -> Iterator[IO[bytes]]:
        """A temporary copy, so that no row is used before the whole file has been checked."""
        with tempfile.TemporaryFile() as copy:
            digest = hashlib.sha256()
            with self._at(path) as (system, own), system.open_input_file(own) as file:
                while part := file.read(_PART_BYTES):
                    digest.update(part)
                    copy.write(part)
            if digest.hexdigest() != sha256:
                raise Refusal(f"{self.name_of(path)} is damaged: it does not match its SHA-256")
            yield copy
