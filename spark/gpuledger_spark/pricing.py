"""Calls `gpuledger price` on the driver. Its requests and answers are defined in billing/src/price_command/."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import Refusal
from .snapshot import Snapshot

PROTOCOL_VERSION = 1
# The program exits with this status when it does not know a command or an argument.
_USAGE_ERROR = 2

Json = Mapping[str, Any]


def describe_bill(month: str, snapshots: Sequence[Snapshot], allow_repeated_terms: bool) -> Json:
    """Returns the part of a request that `plan` and `statement` share."""
    return {
        "month": month,
        "allow_repeated_terms": allow_repeated_terms,
        "snapshots": [
            {
                "aggregator": snapshot.name,
                "snapshot": snapshot.number,
                "taken_ms": snapshot.taken_ms,
                "terms": snapshot.terms,
                "ledger": snapshot.ledger,
                "closed_months": snapshot.rows("closed_month"),
                "credits": snapshot.rows("credit"),
                "reassignments": snapshot.rows("reassignment"),
                "cost_moves": snapshot.rows("cost_move") if snapshot.has_table("cost_move") else [],
            }
            for snapshot in snapshots
        ],
    }


@dataclass(frozen=True)
class Pricing:
    """The program `gpuledger`, by its path or by a name on the PATH. Each method is one step of `gpuledger price`."""

    program: str

    def plan(self, bill: Json) -> Json:
        """Checks the terms, and returns the months that must be summed for each aggregator."""
        return self._ask("plan", bill)

    def payers(self, terms: Json, workloads: Sequence[Json]) -> list[str | None]:
        """Returns the tenant of each workload, or None for one that is unattributed."""
        return list(self._ask("payers", {"terms": terms, "workloads": workloads})["tenants"])

    def reserved_cells(self, terms: Json, cells: Sequence[Json]) -> list[int]:
        """Returns the indices of the cells that must also be summed by the hour."""
        return list(self._ask("reserved-cells", {"terms": terms, "cells": cells})["cells"])

    def statement(self, bill: Json, usage: Json, output_format: str) -> Json:
        """Returns the text of the `statement`, and the `notes` for its reader."""
        return self._ask("statement", {**bill, "usage": usage, "format": output_format})

    def _ask(self, step: str, request: Json) -> Json:
        text = json.dumps({"version": PROTOCOL_VERSION, "request": request})
        try:
            result = subprocess.run(
                [self.program, "price", step], input=text, capture_output=True, encoding="utf-8", check=False
            )
        except OSError as error:
            raise Refusal(
                f"cannot run {self.program}: {error.strerror}. The job prices usage with the program gpuledger, so "
                "install it on the driver, or give its path with --gpuledger"
            ) from error

        if result.returncode == _USAGE_ERROR:
            raise Refusal(f"{self.program} has no command `price {step}`; install the version that this job came with")
        if result.returncode != 0:
            message = result.stderr.strip().removeprefix("error: ")
            raise Refusal(message or f"`{self.program} price {step}` ended with status {result.returncode}")
        return dict(json.loads(result.stdout))
