"""Keeps what identifies a machine, its users or their work out of the archive, which is meant to be sent."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any

from node import Gpu

FIRST_UID = 60_001
SALT = os.urandom(16)
# A replay needs the header and these kinds of line. What schedulers say is not among them.
KEPT_LINES = ("driver", "reading", "faults", "xid", "launches", "tick")


def processes(value: Any) -> Iterator[dict[str, Any]]:
    """Yields the processes of a reading, on any slice."""
    if isinstance(value, dict) and "owner" in value:
        yield value
    elif isinstance(value, (dict, list)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from processes(part)


def anonymise(lines: list[dict[str, Any]], gpu: Gpu, tenants: dict[int, str]) -> list[dict[str, Any]]:
    """Keeps one GPU's part of a recording, and makes each process a made-up user's.

    A load becomes the user whom `tenants` names, so that one user's loads are billed apart without root. A process
    whose owner the exporter has not found stays unknown.
    """
    header, *inputs = lines
    kept = [header]
    uids: dict[str, int] = {}
    others: dict[str, str] = {}

    def made_up(owner: dict[str, Any], pid: int) -> dict[str, Any]:
        workload = owner["workload"]
        if workload["kind"] == "unknown":
            return owner
        name = tenants.get(pid) or others.setdefault(workload["id"], f"other{len(others) + 1}")
        uid = str(uids.setdefault(name, FIRST_UID + len(uids)))
        return {"workload": {"kind": "user", "id": uid, "attributes": {"uid": uid, "user": name}}, "tenant": None}

    for line in inputs:
        ((kind, content),) = line.items()
        if kind not in KEPT_LINES or (kind == "faults" and content["index"] != gpu.index):
            continue
        if kind == "reading":
            if content["device"]["uuid"] != gpu.uuid:
                continue
            content["facts"]["fabric"] = None
            content["telemetry"]["inscriptions"].pop("serial", None)
            for process in processes(content):
                process["owner"] = made_up(process["owner"], process["id"]["pid"])
        if kind == "launches":
            content["sender"] = made_up(content["sender"], content["process"]["pid"])
        kept.append(line)
    return kept


def replace_uuids(text: str) -> str:
    """Replaces UUIDs. Within one run, a UUID always gets the same replacement, and its start gets the start of that."""

    def replacement(match: re.Match[str]) -> str:
        uuid = match[2]
        starts = [uuid[:end] for end in range(len(uuid) + 1) if uuid[end : end + 1] in ("-", "")]
        digests = [hashlib.sha256(SALT + start.encode()).hexdigest() for start in starts]
        return match[1] + "-".join(digest[: len(group)] for digest, group in zip(digests, uuid.split("-")))

    # A shim's report names its device without the prefix.
    return re.sub(r'(\b(?:GPU|MIG)-|"device": ")([0-9a-f]{8}(?:-[0-9a-f]+)*)', replacement, text)


def shorten_paths(value: Any) -> Any:
    """Leaves only the last part of each path in a result's texts, since folders bear users' and projects' names."""
    if isinstance(value, dict):
        return {key: shorten_paths(part) for key, part in value.items()}
    if isinstance(value, list):
        return [shorten_paths(part) for part in value]
    if not isinstance(value, str):
        return value
    home = os.path.expanduser("~")
    text = value.replace(home, "/home/user") if len(home) > 1 else value
    return re.sub(r"(?<![\w/.])/(?:[^\s/:,'\"]+/)+", ".../", text)
