"""A Triton kernel. Triton compiles it from this file's text, and gives annotations a meaning of its own."""

import triton
import triton.language as tl


@triton.jit
def sum_squares(numbers, total):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
    values = tl.load(numbers + tl.arange(0, 256))
    tl.store(total, tl.sum(values * values, axis=0))
