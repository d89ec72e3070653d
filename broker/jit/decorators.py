"""Decorators that compile kernels with numba, and stack-allocated scratch arrays.

Kernels run without numba's reference counting, which would cost more than their arithmetic. So they
cannot allocate on the heap: they write into the caller's arrays, or use `allocate_on_stack`. None
uses fastmath, under which a fresh compilation and its cached copy can round differently.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.registry import CPUDispatcher
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from broker.jit.disk_cache import KernelCache

type Record = Any  # one element of a structured array; its fields are attributes
to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]  # numba keeps int(byte) unsigned
count_trailing_zeros: Any = trailing_zeros  # the index of the lowest set bit
# numba sizes an array within a record by this, and lacks it for booleans, which are a byte each.
types.Boolean.bitwidth = 8  # type: ignore[attr-defined]


class _Kernel(CPUDispatcher):
    """A dispatcher that other kernels see as `callee`, a copy with no Python wrapper.

    The wrapper is slow to compile.
    """

    callee: Any

    @property
    def _numba_type_(self) -> types.Dispatcher:
        return types.Dispatcher(self.callee)


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile `function` on first use, and cache the machine code on disk."""
    jit: Any = partial(numba.njit, function, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
    compiled = jit(**options)
    compiled.__class__, compiled._cache = _Kernel, KernelCache(function, "python")
    compiled.callee = jit(no_cpython_wrapper=True, **options)
    compiled.callee._cache = KernelCache(function, "callee")
    return compiled


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, with reference counting, so that `function` may allocate arrays."""
    return kernel(function, _nrt=True)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but inlined, for a `function` that costs less than passing its arrays."""
    return kernel(function, forceinline=True)


def specialize_kernel[Function: Callable[..., Any]](
    function: Function, *arguments: Any
) -> Function:
    """Return the kernel `function` compiled for the types of `arguments`, with no type dispatch.

    Dispatch costs more than most calls in a tick. Later arguments must have the same types.
    """
    return function.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]


def _allocate_on_stack(_: Any, length: Any, dtype: Any) -> Any:
    """Return `length` zeros on the calling kernel's stack. `length` must be a constant."""
    if not isinstance(length, types.IntegerLiteral):
        return None
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        item_type = context.get_data_type(dtype.dtype)
        item_size = context.get_abi_sizeof(item_type)
        count, stride = cgutils.intp_t(length.literal_value), cgutils.intp_t(item_size)
        with builder.goto_entry_block():
            data = builder.alloca(item_type, count)
        cgutils.memset(builder, data, cgutils.intp_t(item_size * length.literal_value), 0)
        array = context.make_array(array_type)(context, builder)
        populate_array(array, data, [count], [stride], stride, meminfo=None)
        return array._getvalue()

    return array_type(length, dtype), generate_code


allocate_on_stack: Any = intrinsic(prefer_literal=True)(_allocate_on_stack)
