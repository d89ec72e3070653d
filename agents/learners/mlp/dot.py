"""A dot product that uses SIMD and yet rounds the same way everywhere.

A compiler may only vectorise a float sum if it is free to reorder it, and then the result can
change from one compilation to the next. So the order is fixed here: sixteen partial sums,
which are then added pairwise.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from broker.jit.decorators import inline_kernel

VECTOR_WIDTH = 16


def _dot_of_blocks(_: Any, left: Any, right: Any, block_count: Any) -> Any:
    """Return the dot product of the first `block_count` vectors of contiguous float32 arrays."""
    if any((array.dtype, array.layout) != (types.float32, "C") for array in (left, right)):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
        pointers = [
            builder.bitcast(
                context.make_array(array_type)(context, builder, value).data, vector.as_pointer()
            )
            for array_type, value in zip(signature.args[:2], values[:2], strict=True)
        ]
        sums = cgutils.alloca_once_value(builder, ir.Constant(vector, None))
        with cgutils.for_range(builder, values[2]) as loop:
            pair = [builder.load(builder.gep(start, [loop.index]), align=4) for start in pointers]
            builder.store(builder.fadd(builder.load(sums), builder.fmul(*pair)), sums)
        total, half = builder.load(sums), VECTOR_WIDTH // 2
        while half:
            shuffle_mask = ir.VectorType(cgutils.int32_t, VECTOR_WIDTH)(
                [n ^ half for n in range(VECTOR_WIDTH)]
            )
            total = builder.fadd(total, builder.shuffle_vector(total, total, shuffle_mask))
            half //= 2
        return builder.extract_element(total, cgutils.int32_t(0))

    return types.float32(left, right, types.intp), generate


dot_of_blocks: Any = intrinsic(_dot_of_blocks)


@inline_kernel
def dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    block_count = len(left) // VECTOR_WIDTH
    total = dot_of_blocks(left, right, block_count)
    for index in range(block_count * VECTOR_WIDTH, len(left)):
        total += left[index] * right[index]
    return total
