"""Runs a PyTorch training loop that keeps the GPU busy. Like load.py, it prints JSON once and ends with its input."""

from __future__ import annotations

import json
import select
import time
from collections.abc import Callable
from typing import Any

WIDTH = 4_096
LAYERS = 4
WARM_UP_S = 0.5


def make_step(torch: Any, device: str, width: int) -> Callable[[], float]:
    """Returns a function that trains on one batch and gives its loss."""
    layers = [layer for _ in range(LAYERS) for layer in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(width, width, device=device)
    targets = torch.randn(width, width, device=device)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def main() -> None:
    try:
        import torch
    except ImportError:
        print(json.dumps({"missing": "PyTorch"}), flush=True)
        return
    if not torch.cuda.is_available():
        print(json.dumps({"missing": "a PyTorch that can use this GPU"}), flush=True)
        return
    step = make_step(torch, "cuda", WIDTH)
    step()
    warm_at = time.monotonic() + WARM_UP_S
    while time.monotonic() < warm_at:
        step()
    print(json.dumps({"version": str(torch.__version__), "mib": torch.cuda.memory_reserved() >> 20}), flush=True)
    while not select.select([0], [], [], 0)[0]:
        step()


if __name__ == "__main__":
    main()
