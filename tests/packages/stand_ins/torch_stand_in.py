"""Stands in for PyTorch, whose CUDA runtime does not run on a stand-in driver. A backward pass is one kernel."""

import time
from unittest.mock import MagicMock

from load import Cuda, Pattern

MIB = 700
STEP_S = 0.05

__version__ = "stand-in"
gpu = Cuda(Pattern(mib=MIB))
began = time.monotonic()
cuda = MagicMock()
nn = MagicMock()
optim = MagicMock()
randn = MagicMock()
cuda.memory_reserved.return_value = MIB << 20


def backward() -> None:
    time.sleep(-(time.monotonic() - began) % STEP_S)
    gpu.spin(0.9 * STEP_S, gpu.sm_count)


nn.functional.mse_loss.return_value.backward = backward
