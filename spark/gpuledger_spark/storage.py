"""Reads the folder or the S3 bucket that an archive is in.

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
from typing import IO, Any, NamedTuple

from pyarrow import fs

from . import Refusal

_READ_CHUNK_BYTES = 8 << 20
_REQUEST_TIMEOUT_S = 120
_CREDENTIAL_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


class _Credentials(NamedTuple):
    access_key: str | None
    secret_key: str | None
    session_token: str | None


def _environment(*names: str) -> str | None:
    """Returns the value of the first of these variables that is set and is not blank."""
    for name in names:
        if value := os.environ.get(name, "").strip():
            return value
    return None


def _credentials_from_file(path: Path, profile: str) -> _Credentials:
    parser = configparser.RawConfigParser(strict=False)
    try:
        # Keys that come before any profile belong to the default one.
        parser.read_string("[default]\n" + (path.read_text("utf-8-sig") if path.exists() else ""))
    except (configparser.Error, UnicodeError):
        # The parser's message would repeat a line, which may hold a secret.
        raise Refusal(f"{path} is not a valid credentials file") from None
    return _Credentials(*(parser.get(profile, key, fallback=None) for key in _CREDENTIAL_KEYS))


def _find_credentials() -> _Credentials:
    credentials = _Credentials(*(_environment(key.upper()) for key in _CREDENTIAL_KEYS))
    source = "the environment"
    if not credentials.access_key and not credentials.secret_key:
        path = Path(_environment("AWS_SHARED_CREDENTIALS_FILE") or os.path.expanduser("~/.aws/credentials"))
        profile = _environment("AWS_PROFILE") or "default"
        credentials = _credentials_from_file(path, profile)
        source = f"the environment, or in the profile {profile!r} of {path}"
    if not credentials.access_key or not credentials.secret_key:
        raise Refusal(f"the driver and each executor need AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in {source}")
    return credentials


@cache
def _s3_file_system(endpoint: str | None, region: str) -> Any:
    # Amazon's library would otherwise ask the metadata service for its region, even when it is given one.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    credentials = _find_credentials()
    return fs.S3FileSystem(
        access_key=credentials.access_key,
        secret_key=credentials.secret_key,
        session_token=credentials.session_token,
        region=region,
        endpoint_override=endpoint,
        request_timeout=_REQUEST_TIMEOUT_S,
        tls_ca_file_path=_environment("AWS_CA_BUNDLE"),
    )


@dataclass(frozen=True)
class Storage:
    """Where an archive is. The paths that its methods take are relative to `location`."""

    location: str
    endpoint: str | None
    region: str

    @staticmethod
    def from_location(location: str) -> "Storage":
        """Takes a folder or an s3:// URL. The endpoint and the region come from this machine's environment."""
        if "://" in location and not location.startswith("s3://"):
            raise Refusal("an archive is a folder, or s3://BUCKET/PREFIX; a server's URL goes in AWS_ENDPOINT_URL")
        return Storage(
            location=location.rstrip("/") if "://" in location else os.path.abspath(location),
            endpoint=_environment("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
            region=_environment("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1",
        )

    def full_name(self, path: str) -> str:
        """Returns the absolute path or the URL of a file."""
        return f"{self.location}/{path}".rstrip("/")

    @contextmanager
    def _resolve(self, path: str) -> Iterator[tuple[Any, str]]:
        """Yields the file system and the path within it, and turns any failure to read it into a refusal."""
        name = self.full_name(path)
        try:
            if name.startswith("s3://"):
                yield _s3_file_system(self.endpoint, self.region), name.removeprefix("s3://")
            else:
                yield fs.LocalFileSystem(), name
        except (OSError, ValueError) as error:
            raise Refusal(f"cannot read {name}: {error}") from error

    def list_folder(self, folder: str) -> list[str]:
        """Returns the names in a folder, in order. A folder that does not exist has none."""
        with self._resolve(folder) as (file_system, full_path):
            files = file_system.get_file_info(fs.FileSelector(full_path, allow_not_found=True))
            return sorted(file.base_name for file in files)

    def read(self, path: str) -> bytes:
        with self._resolve(path) as (file_system, full_path), file_system.open_input_file(full_path) as file:
            return bytes(file.read())

    @contextmanager
    def verified_copy(self, path: str, sha256: str) -> Iterator[IO[bytes]]:
        """Yields a temporary copy of a file, so that no row is used before the whole file has been checked."""
        with tempfile.TemporaryFile() as copy:
            digest = hashlib.sha256()
            with self._resolve(path) as (file_system, full_path), file_system.open_input_file(full_path) as file:
                while chunk := file.read(_READ_CHUNK_BYTES):
                    digest.update(chunk)
                    copy.write(chunk)
            if digest.hexdigest() != sha256:
                raise Refusal(f"{self.full_name(path)} is damaged: it does not match its SHA-256")
            yield copy
