"""A register-tiled float32 matrix product whose result is the same on every CPU.

Each element is one chain of fused multiply-adds, in the order of the inner index. SIMD runs across
columns and never across a sum, so neither the tile nor the CPU's vector width affects rounding.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from broker.jit.decorators import kernel

VECTOR_WIDTH = 8  # the column count of a product must be a multiple of this


def _multiply_tile(_: Any, row_count: Any, vector_count: Any, operands: Any, origin: Any) -> Any:
    """Compute `row_count` x `vector_count` vectors of a product, from `origin` = (row, column).

    Both counts are constants, so that every partial sum stays in a register. `operands` are the
    arguments of `multiply_matrices`.
    """
    if not all(isinstance(count, types.IntegerLiteral) for count in (row_count, vector_count)):
        return None
    if any(operands[index].dtype != types.float32 for index in (0, 1, 2, 4)):
        return None
    if any(operands[index].layout != "C" for index in (1, 2, 4)):
        return None
    rows, vectors = range(row_count.literal_value), range(vector_count.literal_value)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector_type = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
        fma_type = ir.FunctionType(vector_type, [vector_type] * 3)
        fma = cgutils.get_or_insert_function(builder.module, fma_type, "llvm.fma.v8f32")
        members = cgutils.unpack_tuple(builder, values[2])
        left, right, bias, result = (
            (operands[index], context.make_array(operands[index])(context, builder, members[index]))
            for index in (0, 1, 2, 4)
        )
        first_row, first_column = cgutils.unpack_tuple(builder, values[3])
        row_indices = [builder.add(first_row, first_row.type(row)) for row in rows]

        def get_pointer(array: Any, *indices: Any) -> Any:
            array_type, structure = array
            return cgutils.get_item_pointer(context, builder, array_type, structure, indices)

        def get_vector_pointer(array: Any, vector: int, *row: Any) -> Any:
            column = builder.add(first_column, first_column.type(vector * VECTOR_WIDTH))
            return builder.bitcast(get_pointer(array, *row, column), vector_type.as_pointer())

        def broadcast(scalar: Any) -> Any:
            vector = builder.insert_element(vector_type(None), scalar, cgutils.int32_t(0))
            mask = ir.VectorType(cgutils.int32_t, VECTOR_WIDTH)(None)
            return builder.shuffle_vector(vector, vector, mask)

        sums = {
            cell: cgutils.alloca_once_value(builder, vector_type(None))
            for cell in product(rows, vectors)
        }
        with builder.if_then(cgutils.is_not_null(builder, bias[1].nitems)):
            for (_, vector), total in sums.items():
                builder.store(builder.load(get_vector_pointer(bias, vector), align=4), total)
        with cgutils.for_range(builder, builder.extract_value(left[1].shape, 1)) as loop:
            factors = [
                builder.load(get_vector_pointer(right, vector, loop.index), align=4)
                for vector in vectors
            ]
            for row in rows:
                scalar = broadcast(builder.load(get_pointer(left, row_indices[row], loop.index)))
                for vector in vectors:
                    total = sums[row, vector]
                    arguments = scalar, factors[vector], builder.load(total)
                    builder.store(builder.call(fma, arguments), total)
        minimum = broadcast(members[3])
        for (row, vector), total in sums.items():
            value = builder.load(total)
            value = builder.select(builder.fcmp_ordered("<", value, minimum), minimum, value)
            builder.store(value, get_vector_pointer(result, vector, row_indices[row]), align=4)

    return types.void(row_count, vector_count, operands, origin), generate


multiply_tile: Any = intrinsic(prefer_literal=True)(_multiply_tile)


@kernel
def multiply_matrices(
    left: np.ndarray, right: np.ndarray, bias: np.ndarray, minimum: float, result: np.ndarray
) -> None:
    """Set result[m, n] = max(bias[n] + left[m, k] @ right[k, n], minimum).

    `left` may be transposed; the others are C-contiguous. An empty `bias` counts as zeros.
    """
    operands = left, right, bias, np.float32(minimum), result
    row_count, column_count = result.shape
    tiled_row_count, column = row_count // 4 * 4, 0
    while column < column_count:
        # 4 x 3 sums, 3 factors and a scalar fill the 16 vector registers of AVX2.
        vector_count = min((column_count - column) // VECTOR_WIDTH, 3)
        for row in range(0, tiled_row_count, 4):
            if vector_count == 3:
                multiply_tile(4, 3, operands, (row, column))
            elif vector_count == 2:
                multiply_tile(4, 2, operands, (row, column))
            else:
                multiply_tile(4, 1, operands, (row, column))
        column += 3 * VECTOR_WIDTH
    tiled_column_count = column_count // (4 * VECTOR_WIDTH) * (4 * VECTOR_WIDTH)
    for row in range(tiled_row_count, row_count):
        for column in range(0, tiled_column_count, 4 * VECTOR_WIDTH):
            multiply_tile(1, 4, operands, (row, column))
        for column in range(tiled_column_count, column_count, VECTOR_WIDTH):
            multiply_tile(1, 1, operands, (row, column))
