"""Every kernel keeps to `workspace` or declines the call, and still gives the right result."""

import functools
import itertools

import pytest
from conv_cases import BACKWARD_WEIGHT, assert_case, eligible_kernels, held_by
from workspace_cases import (
    PROBLEMS,
    TRANSPOSED,
    large_case,
    packed_bytes,
    padded_bytes,
    problems_of,
)

import opreg

WORKSPACE_MB = 0.5


def _problems():
    """Convolution takes both layouts. The others take them in turn, which halves the compiling."""
    layouts = ("channels_first", "channels_last")
    yield from itertools.product(["Convolution"], PROBLEMS, layouts)
    for first, operator in enumerate((*TRANSPOSED, BACKWARD_WEIGHT, "Adder")):
        for turn, name in enumerate(problems_of(operator), first):
            yield operator, name, layouts[turn % 2]


@pytest.mark.parametrize(("operator", "name", "layout"), list(_problems()))
def test_temporary_memory_stays_within_the_workspace(operator, name, layout):
    case, results = large_case(operator, name, layout, WORKSPACE_MB), []
    call = functools.partial(opreg.invoke, operator, *case.arrays, **case.params)
    with opreg.config(num_threads=2):
        kernels = eligible_kernels(*case.arrays, operator=operator, **case.params)
    for kernel, rewrites in kernels.items():
        with opreg.config(num_threads=2, backend=kernel):
            result, held = held_by(call)
        copies = padded_bytes(name)
        if kernel.startswith(("numba.", "via.live_rows")):  # whose rows run on the former
            copies = padded_bytes(name, rewrites) + packed_bytes(operator, name)
        assert held <= WORKSPACE_MB * 2**20 + copies, kernel
        results.append((kernel, result))
    assert_case(case, results)
