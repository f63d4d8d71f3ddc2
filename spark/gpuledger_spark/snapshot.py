"""Reads the manifests of an archive. Each describes a snapshot: one aggregator's ledger at one instant."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyarrow import parquet

from . import Refusal
from .storage import Storage

FORMAT_VERSION = 1
# The ledger's last migration. A later one could change what a table means, so it is raised once that has been checked.
SCHEMA_VERSION = 9
_FOLDER_PREFIX = "aggregator="


@dataclass(frozen=True)
class File:
    """One Parquet file of a table. It can be sent to an executor."""

    storage: Storage
    path: str
    sha256: str

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Any]:
        """Yields the rows as Arrow batches, once the whole file has matched its SHA-256."""
        with self.storage.verified_copy(self.path, self.sha256) as copy:
            yield from parquet.ParquetFile(copy).iter_batches(columns=columns)


class Snapshot:
    """One snapshot, whose manifest has been read and checked."""

    def __init__(self, storage: Storage, name: str, number: int) -> None:
        """`name` is the aggregator's."""
        manifest = _read_manifest(storage, f"{_FOLDER_PREFIX}{name}/snapshots/{number:010}.jsonl")
        self.storage = storage
        self.name = name
        self.number = number
        self.taken_ms: int = manifest["taken_ms"]
        self.terms: str = manifest["terms"]
        self.ledger: dict[str, Any] = manifest["ledger"]
        self._tables: dict[str, Any] = manifest["tables"]

    def has_table(self, table: str) -> bool:
        """A snapshot of an earlier schema lacks the tables that were added since."""
        return table in self._tables

    def column_types(self, table: str, columns: Sequence[str]) -> list[str]:
        """Returns DuckDB's name for the type of each column."""
        types = {column["name"]: column["type"] for column in self._tables.get(table, {}).get("columns", [])}
        if missing := [column for column in columns if column not in types]:
            raise Refusal(f"snapshot {self.number} of {self.name} has no column {table}.{missing[0]}")
        return [types[column] for column in columns]

    def files(self, table: str, starts: Sequence[range] | None = None) -> list[File]:
        """Returns a table's files. With `starts`, only those that can have a row that starts in one of the ranges."""

        def is_wanted(times_ms: list[int] | None) -> bool:
            if starts is None or times_ms is None:
                return True
            first_ms, last_ms = times_ms
            return any(wanted and first_ms < wanted.stop and last_ms >= wanted.start for wanted in starts)

        return [
            File(self.storage, f"{_FOLDER_PREFIX}{self.name}/{file['path']}", file["sha256"])
            for file in self._tables[table]["files"]
            if is_wanted(file["times_ms"])
        ]

    def rows(self, table: str) -> list[dict[str, Any]]:
        """Reads a whole table on the driver, so it must be a small one."""
        return [row for file in self.files(table) for batch in file.batches() for row in batch.to_pylist()]


class Choice(NamedTuple):
    """An aggregator, and the number of the snapshot to read. Without a number, it is the last."""

    name: str
    number: int | None


def find_snapshots(storage: Storage, choices: Sequence[Choice]) -> list[Snapshot]:
    """Reads the chosen snapshots. If none is chosen, it reads the last one of every aggregator."""
    numbers_by_name = _list_snapshots(storage)
    if not numbers_by_name:
        raise Refusal(f"{storage.location} holds no snapshot; `gpuledger archive write` makes one")

    chosen = dict(choices) if choices else dict.fromkeys(numbers_by_name)
    snapshots = []
    for name, number in sorted(chosen.items()):
        if name not in numbers_by_name:
            raise Refusal(f"{storage.location} has no aggregator {name!r}; it has {', '.join(numbers_by_name)}")
        numbers = numbers_by_name[name]
        if not numbers:
            raise Refusal(f"{name} has not finished a snapshot yet; wait, or name the others with --aggregator")
        if number is not None and number not in numbers:
            raise Refusal(f"{name} has no snapshot {number}; see `gpuledger archive list`")
        snapshots.append(Snapshot(storage, name, number or numbers[-1]))
    return snapshots


def _list_snapshots(storage: Storage) -> dict[str, list[int]]:
    """Returns the numbers of each aggregator's snapshots, in order."""
    numbers_by_name = {}
    for folder in storage.list_folder(""):
        if folder.startswith(_FOLDER_PREFIX):
            files = storage.list_folder(f"{folder}/snapshots")
            numbers = [int(file[:10]) for file in files if re.fullmatch(r"\d{10}\.jsonl", file)]
            numbers_by_name[folder.removeprefix(_FOLDER_PREFIX)] = numbers
    return numbers_by_name


def _read_manifest(storage: Storage, path: str) -> dict[str, Any]:
    """A manifest's first line has the format's version and the SHA-256 of the rest."""
    full_name = storage.full_name(path)
    first_line, _, rest = storage.read(path).partition(b"\n")
    try:
        header = json.loads(first_line)
        if (version := header["gpuledger_archive"]) > FORMAT_VERSION:
            raise Refusal(f"{full_name} has format version {version}, and this job knows up to {FORMAT_VERSION}")
        if hashlib.sha256(rest).hexdigest() != header["sha256"]:
            raise ValueError("it does not match its SHA-256")
    except (ValueError, KeyError, TypeError) as error:
        raise Refusal(f"{full_name} is damaged: {error}") from error

    manifest: dict[str, Any] = json.loads(rest)
    if (version := manifest["ledger"]["schema_version"]) > SCHEMA_VERSION:
        raise Refusal(f"{full_name} has schema version {version}, and this job knows up to {SCHEMA_VERSION}")
    return manifest
