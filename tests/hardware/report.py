"""Writes the printed summary and the archive."""

from __future__ import annotations

import io
import json
import tarfile
import time
from collections import Counter
from pathlib import Path
from typing import IO, Any

import privacy
from step import QUESTIONS, STEPS


def describe(name: str, outcome: dict[str, Any]) -> str:
    notes = [outcome["cause"]] if "cause" in outcome else []
    for comparison in outcome.get("comparisons", []):
        if not comparison["holds"]:
            found = json.dumps(comparison["found"])
            expected = comparison["expected"]
            notes.append(f"{comparison['what']}: found {found}, expected {expected}")
    notes += [f"missing: {part}" for part in outcome.get("missing", [])]
    return "\n".join([f"{outcome['verdict']:<9}  {name}", *(f"{'':<11}  {note}" for note in notes)])


def conclusion(machine: dict[str, Any], outcomes: dict[str, dict[str, Any]]) -> str:
    counts = Counter(outcome["verdict"] for outcome in outcomes.values())
    lines = [f"{machine.get('tested', 'No GPU')}: " + ", ".join(f"{count} {word}" for word, count in counts.items())]
    missing = dict.fromkeys(part for outcome in outcomes.values() for part in outcome.get("missing", []))
    lines += [f"Missing: {part}" for part in missing]
    if machine.get("simulated"):
        lines.append("SIMULATED: the driver is a stand-in, so this says nothing about a real GPU.")
    return "\n".join(lines)


def write_archive(
    file: IO[bytes], name: str, folder: Path, machine: dict[str, Any], outcomes: dict[str, dict[str, Any]]
) -> None:
    """Writes an archive of the outcomes, and of the files that the steps have left in `folder`."""
    verdicts = {step: outcome for step, outcome in outcomes.items() if STEPS[step] not in QUESTIONS}
    answers = {step: outcome for step, outcome in outcomes.items() if STEPS[step] in QUESTIONS}
    summary = [*(describe(step, outcome) for step, outcome in outcomes.items()), "", conclusion(machine, outcomes), ""]
    texts = {
        "summary.txt": "\n".join(summary),
        "machine.json": json.dumps(machine, indent=2),
        "verdicts.json": json.dumps(verdicts, indent=2),
        "answers.json": json.dumps(answers, indent=2),
    }
    texts.update({str(path.relative_to(folder)): path.read_text() for path in sorted(folder.rglob("*.json*"))})
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for path, text in texts.items():
            content = privacy.replace_uuids(text).encode()
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(content)
            member.mtime = int(time.time())
            archive.addfile(member, io.BytesIO(content))
