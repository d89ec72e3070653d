"""Cache-line alignment and prefetching, for kernels whose arrays exceed the CPU's caches."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

CACHE_LINE_BYTES = 64  # bytes


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return zeros that start on a cache line. numpy's arrays start 16 bytes into one."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def _prefetch(_: Any, array: Any) -> Any:
    """`prefetch(array)`: start loading the first cache line of `array`, without waiting."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = context.make_array(array)(context, builder, arguments[0]).data
        int32 = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The arguments mean: for reading, keep in every cache level, data and not instructions.
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), int32(0), int32(3), int32(1)]
        )

    return types.void(array), generate_code


prefetch: Any = intrinsic(_prefetch)
