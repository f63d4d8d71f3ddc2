"""Collects what a step has found, and turns it into a verdict."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from node import Missing

PASSED = "passed"
ANSWERED = "answered"
SKIPPED = "skipped"
FAILED = "failed"
# The step itself broke, so it says nothing about gpuledger's figures.
ERROR = "error"
TIMED_OUT = "timed out"
BAD_VERDICTS = (FAILED, ERROR, TIMED_OUT)


@dataclass
class Result:
    """A check adds comparisons, and goes on after one that does not hold. A question adds answers."""

    comparisons: list[dict[str, Any]] = field(default_factory=list)
    answers: dict[str, Any] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    def equal(self, what: str, found: object, expected: object) -> None:
        self.comparisons.append({"what": what, "found": found, "expected": expected, "holds": found == expected})

    def between(self, what: str, found: float | None, least: float, most: float) -> None:
        """Checks that a figure is in a range. An unknown figure fails."""
        holds = found is not None and least <= found <= most
        shown = None if found is None else round(found, 4)
        self.comparisons.append({"what": what, "found": shown, "expected": f"{least:g} to {most:g}", "holds": holds})

    def near(self, what: str, found: float | None, expected: float, within: float) -> None:
        self.between(what, found, expected - within, expected + within)

    @contextmanager
    def unless_missing(self) -> Iterator[None]:
        """Notes a part that is missing, and lets the step go on after the block."""
        try:
            yield
        except Missing as part:
            self.missing.append(str(part))

    def verdict(self) -> str:
        if self.comparisons:
            return PASSED if all(comparison["holds"] for comparison in self.comparisons) else FAILED
        return ANSWERED if self.answers else SKIPPED
