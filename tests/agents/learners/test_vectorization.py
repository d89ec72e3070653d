"""The hot kernels are compiled to SIMD instructions. Losing that changes no result, only speed."""

import re

import numpy as np
from numba import typeof

from agents.learners.falcon.art import compute_values
from agents.learners.falcon.pool import create_falcon, create_networks
from agents.learners.mlp.network import compute_action_values, compute_loss_gradient
from agents.minefield.sonar import PREDATOR_SPACE
from broker.jit.decorators import kernel


def list_vector_operations(compiled_kernel, *arguments):
    """Return the (operation, element type) of each vector instruction in the optimised LLVM IR."""
    compiled_kernel(*arguments)
    library = compiled_kernel.overloads[tuple(map(typeof, arguments))].library
    code = str(library._get_module_for_linking())  # inspect_llvm is empty for a cached kernel
    instructions = re.findall(r"= (\w+)[a-z ]* <\d+ x (\w+)>", code)
    return {*instructions, *re.findall(r"@llvm\.(\w+)\.v\d+(\w+)\(", code)}


def create_zeros(*shape):
    return np.zeros(shape, np.float32)


def test_falcon_scan_is_vectorized():
    state = PREDATOR_SPACE.usual.copy()
    falcon = create_falcon(create_networks([[0.2, 0.2, 0.5]], 5), state)
    arguments = falcon, 0, state, np.zeros(5, bool), np.zeros(5)
    overlap, choice, ranking = ("umin", "i8"), ("fdiv", "double"), ("smax", "i64")
    assert {overlap, choice, ranking} <= list_vector_operations(compute_values, *arguments)


def test_mlp_passes_are_vectorized():
    vector, matrix = create_zeros(1), create_zeros(1, 1)
    expected = {("fmul", "float"), ("fadd", "float"), ("fdiv", "float")}  # the last is in tanh
    assert expected <= list_vector_operations(compute_action_values, vector, matrix, matrix)
    assert expected <= list_vector_operations(compute_loss_gradient, vector, matrix, vector, vector)


@kernel
def sum_in_order(values):
    total = np.float32(0)
    for value in values:
        total += value
    return total


def test_ordered_sum_is_seen_to_be_scalar():
    assert ("fadd", "float") not in list_vector_operations(sum_in_order, create_zeros(64))
