"""Lets a load take tasks from its step, one at a time.

Like load.py, such a load prints a line of JSON once it runs or once it is clear that it cannot, and ends with its input.
Each line of that input is a JSON array with the name of a method and its arguments.
"""

from __future__ import annotations

import json
import select
from collections.abc import Callable

from load import Unavailable


def reply(**content: object) -> None:
    # A library may have left a line of its own unfinished.
    print(f"\n{json.dumps(content)}", flush=True)


def is_interrupted() -> bool:
    """Returns whether the next task has arrived, or the input has ended."""
    return bool(select.select([0], [], [], 0)[0])


def serve(prepare: Callable[[], object]) -> None:
    """`prepare` returns the object whose methods are the tasks."""
    try:
        tasks = prepare()
    except Unavailable as part:
        reply(missing=str(part))
        return
    reply(ready=True)
    # A buffer would hide a waiting line from `is_interrupted`.
    with open(0, "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            name, *arguments = json.loads(line)
            try:
                reply(outcome=getattr(tasks, name)(*arguments))
            except Unavailable as part:
                reply(missing=str(part))
