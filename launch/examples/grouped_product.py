"""The matrix products of experts.py on a GPU: one launch for all experts, with a scale for each block."""

# mypy: ignore-errors
# Triton's kernels have no Python types.

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _tile(
    out, rows, row_scales, experts, matrices, scales, outputs, inputs, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    """A group starts at a multiple of ROWS, so a tile's first row names its expert."""
    first = tl.program_id(0).to(tl.int64) * ROWS
    expert = tl.load(experts + first).to(tl.int64)
    if expert < 0:
        return
    row = first + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    blocks = inputs // BLOCK
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for block in range(blocks):
        inner = block * BLOCK + tl.arange(0, BLOCK)
        left = tl.load(rows + row * inputs + inner[None, :])
        right = tl.load(matrices + (expert * outputs + column) * inputs + inner[:, None])
        scale = tl.load(scales + (expert * (outputs // BLOCK) + tl.program_id(1)) * blocks + block)
        product = tl.dot(left, right.to(left.dtype)) * scale
        if row_scales is not None:
            product *= tl.load(row_scales + row * blocks + block)
        total += product
    tl.store(out + row * outputs + column, total.to(tl.bfloat16))


def fill_products(
    out: Tensor,
    rows: Tensor,
    row_scales: Tensor | None,
    experts: Tensor,
    matrices: Tensor,
    scales: Tensor,
    align: int,
    block: int,
) -> None:
    outputs, inputs = matrices.shape[1:]
    dense = (rows.contiguous(), row_scales, experts, matrices.contiguous(), scales.contiguous())
    _tile[len(rows) // align, outputs // block](out, *dense, outputs, inputs, align, block)
