"""The `via` kernels, which sum nothing themselves: they hand a simpler problem to dispatch.

So integers and complex numbers run on whichever kernel is best for floats, a plugin's included.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opreg import Kernel, Op, Problem, ShapeError, when
from opreg._operators.common.activation_table import ACTIVATIONS
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.params import PAD_MODE
from opreg._operators.convolution.roles import resized
from opreg._operators.convolution.via.integers import ExactFloats
from opreg._operators.convolution.via.live_rows import (
    MOST_ROWS,
    LiveRows,
    emptiest_axis,
    has_padded_rows,
    rows_of,
)
from opreg._operators.convolution.via.live_taps import OnLiveTaps, live_share, on_live_taps
from opreg._operators.convolution.via.real_parts import RealParts, in_reals, is_worth_it
from opreg._operators.convolution.via.swapped import Swapped, can_swap, image_share, swapped
from opreg._operators.convolution.via.windows import (
    has_few_windows,
    on_windows,
    repays_gathering,
    with_one_tap,
)
from opreg.extend import estimated_seconds
from opreg.sizes import fixed

# Above NumPy's kernels, which take integers and complex numbers as they are. A plugin's kernel for
# those dtypes comes first.
_CONVERTING_PRIORITY = 15
# That of the tuned kernels, against which those that change a layer's shape bid.
_RESHAPING_PRIORITY = 40
_CALL_SECONDS, _COPY_SECONDS = 10e-6, 0.1e-9  # for a call, and for each element that it converts
_TURNING = 8  # the time to copy an element backward, over that of a plain copy
# NumPy is done with fewer products than this before converting could pay.
_FEWEST_PRODUCTS = 1 << 14
_FEWEST_PRODUCTS_TO_TRIM = 1 << 20

_IS_LARGE = when.that(
    f"at least {_FEWEST_PRODUCTS} products",
    lambda problem: Geometry.of(problem).products >= _FEWEST_PRODUCTS,
    lambda problem: Geometry.of(problem).products,
)
_REUSES_WEIGHT = when.that("a weight that is bound or much reused", is_worth_it)
_HAS_DEAD_TAPS = when.that("some taps that meet only padding", lambda p: live_share(p) < 1)


def _saves_enough(problem: Problem) -> bool:
    """A bound layer gives up more, since it could run in a model's batch, at any size."""
    most = 0.5 if "weight" in problem.constants else 0.8
    return live_share(problem) <= most and Geometry.of(problem).products >= _FEWEST_PRODUCTS_TO_TRIM


_SAVES_ENOUGH = when.that(
    f"a fifth of at least {_FEWEST_PRODUCTS_TO_TRIM} products saved, or half for a bound weight",
    _saves_enough,
)


def _repays_swapping(problem: Problem) -> bool:
    is_large = Geometry.of(problem).products >= _FEWEST_PRODUCTS_TO_TRIM
    return is_large and "weight" not in problem.constants and image_share(problem) <= 0.8


def _swapping_seconds(problem: Problem) -> float | None:
    summing = estimated_seconds(swapped(problem))
    looked_at = sum(math.prod(spec.shape) for spec in problem.inputs.values())
    moved = 2 * looked_at + _TURNING * math.prod(problem.output.shape)
    return None if summing is None else summing + 2 * _CALL_SECONDS + moved * _COPY_SECONDS


def _repays_rows(problem: Problem) -> bool:
    is_large = Geometry.of(problem).products >= MOST_ROWS * _FEWEST_PRODUCTS_TO_TRIM
    return is_large and "weight" not in problem.constants and emptiest_axis(problem)[0] <= 0.5


def _seconds_by_rows(problem: Problem) -> float | None:
    """Plan only the fullest row, and count each for its share of that one's taps."""
    rows = rows_of(problem)
    fullest = max(rows, key=live_share)
    if (seconds := _seconds(on_live_taps, fullest)) is None:
        return None
    sizes = len(rows) * math.prod(problem.inputs["weight"].shape) + math.prod(problem.output.shape)
    moving = 3 * len(rows) * _CALL_SECONDS + 4 * sizes * _COPY_SECONDS
    return seconds * sum(map(live_share, rows)) / live_share(fullest) + moving


_WINDOW = [when.pad_mode(*PAD_MODE.choices or ()), when.data_dilate()]
_FINISH = [when.activation(), when.residual()]
_ANY_FINISH = [when.activation(None, *ACTIVATIONS), when.slope(), when.residual()]
_INEXACT = when.dtype("float32", "float64", "complex64", "complex128")
_REAL = when.dtype("float32", "float64")
_ANY_REAL = when.dtype("float32", "float64", "float16", "bfloat16")
_OPT_INS = {
    "Convolution": [*_WINDOW, *_FINISH],
    "Deconvolution": _FINISH,
    "ConvolutionBackwardData": _WINDOW,
    "ConvolutionBackwardWeight": _WINDOW,
    "Adder": [*_WINDOW, when.activation()],
}


def _seconds(
    restate: Callable[[Problem], Problem], problem: Problem, reads_all: bool = True
) -> float | None:
    """Add the time of the simpler problem to that of converting each array that differs in it."""
    try:
        inner = restate(problem)
    except ShapeError:  # it has more elements than an array may
        return None
    fresh = [(s, inner.inputs[n]) for n, s in problem.inputs.items() if n not in problem.constants]
    copied = 0
    for given, made in (*fresh, (problem.output, inner.output)):
        sizes = {math.prod(given.shape), math.prod(made.shape)}
        count = max(sizes) if reads_all else math.prod(made.shape)
        copied += count * (len(sizes) > 1 or given.dtype != made.dtype)
    summing = estimated_seconds(inner)
    return None if summing is None else summing + _CALL_SECONDS + copied * _COPY_SECONDS


def _in_floats(problem: Problem) -> Problem:
    """Return the usual form of an integer problem. Its values may call for a wider one."""
    floats = resized(problem, Geometry.of(problem), np.dtype(np.float32))
    return dataclasses.replace(floats, accuracy="strict")


def _kernel(name: str, operator: str, create_op: Callable[[Problem], Op], **options: Any) -> Kernel:
    """Declare one that is chosen as a resizable kernel is, though each Op serves one size."""
    return Kernel(name, operator, lambda p: create_op(fixed(p)), resizable=True, **options)


KERNELS = [
    *(
        _kernel(
            "via.floats",
            operator,
            ExactFloats,
            priority=_CONVERTING_PRIORITY,
            requires=[when.dtype("int64"), when.layout(), *opt_ins],
            prefers=[_IS_LARGE],
            estimate=partial(_seconds, _in_floats),
        )
        for operator, opt_ins in _OPT_INS.items()
    ),
    *(
        _kernel(
            "via.real_parts",
            operator,
            RealParts,
            priority=_CONVERTING_PRIORITY,
            requires=[when.dtype("complex64", "complex128"), when.layout(), *opt_ins],
            prefers=[_IS_LARGE, _REUSES_WEIGHT],
            estimate=partial(_seconds, partial(in_reals, channels=2, filters=2)),
        )
        for operator, opt_ins in _OPT_INS.items()
        if operator != "Adder"
    ),
    *(
        _kernel(
            "via.live_taps",
            operator,
            OnLiveTaps,
            priority=_RESHAPING_PRIORITY,
            requires=[_INEXACT, when.layout(), *opt_ins, _HAS_DEAD_TAPS],
            prefers=[_SAVES_ENOUGH],
            estimate=partial(_seconds, on_live_taps),
            lower_bound=lambda problem: _CALL_SECONDS if live_share(problem) < 1 else None,
        )
        for operator, opt_ins in {
            "Convolution": _ANY_FINISH,
            "Deconvolution": _ANY_FINISH,
            "ConvolutionBackwardData": [],
            "ConvolutionBackwardWeight": [],
        }.items()
    ),
    _kernel(
        "via.live_rows",
        "Convolution",
        LiveRows,
        priority=_RESHAPING_PRIORITY,
        requires=[
            *(_REAL, when.layout(), *_ANY_FINISH),
            when.that(f"a padded axis of 2 to {MOST_ROWS} outputs", has_padded_rows),
        ],
        prefers=[when.that("half of many products saved, and an unbound weight", _repays_rows)],
        estimate=_seconds_by_rows,
        lower_bound=lambda problem: _CALL_SECONDS if _repays_rows(problem) else None,
    ),
    _kernel(
        "via.swapped",
        "Convolution",
        Swapped,
        priority=_RESHAPING_PRIORITY,
        requires=[
            *(_REAL, when.layout(), when.num_group(1), when.dilate(1), *_ANY_FINISH),
            when.that("an image no larger than the kernel, and room for the output", can_swap),
        ],
        prefers=[
            when.that("a fifth of the products saved, and an unbound weight", _repays_swapping)
        ],
        estimate=_swapping_seconds,
        lower_bound=lambda problem: _CALL_SECONDS if can_swap(problem) else None,
    ),
    _kernel(
        "via.windows",
        "Convolution",
        on_windows,
        priority=_RESHAPING_PRIORITY,
        requires=[
            *(_ANY_REAL, when.layout(), when.num_group(1), *_ANY_FINISH),
            when.that("a few outputs for each filter, and several taps", has_few_windows),
        ],
        prefers=[when.that("an unbound weight, and it or the image large", repays_gathering)],
        estimate=partial(_seconds, with_one_tap, reads_all=False),
        lower_bound=lambda problem: _CALL_SECONDS if has_few_windows(problem) else None,
    ),
]
