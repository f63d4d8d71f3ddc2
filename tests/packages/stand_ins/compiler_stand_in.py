"""Stands in for Triton and for JAX. Whatever they compile is one kernel of the stand-in PyTorch."""

import sys
from collections import defaultdict
from collections.abc import Callable
from unittest.mock import MagicMock

import torch

__version__ = "stand-in"
devices = default_device = MagicMock()
sys.modules["triton.language"] = sys.modules["jax.numpy"] = MagicMock()


def run(*_: object) -> object:
    return torch.operation().item()


def jit(_: object) -> Callable[..., object] | dict[object, Callable[..., object]]:
    """A kernel of Triton's is indexed by its grid before it is called."""
    return defaultdict(lambda: run) if __name__ == "triton" else run
