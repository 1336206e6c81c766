"""Runs each output row of a short axis as a layer of its own, on the taps that are live in it.

Seven taps over five rows, padded in full, are all live in some window. But each of the eleven
windows has three on average.
"""

import math
from typing import Any

import numpy as np

from opreg import Op, Problem
from opreg._operators.common.activations import finish
from opreg._operators.common.windows import overlap
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_size import fits, with_less_workspace
from opreg._operators.convolution.roles import resized
from opreg._operators.convolution.via.live_taps import OnLiveTaps
from opreg._operators.convolution.via.switch import bare
from opreg.extend import Array

MOST_ROWS = 16  # each is planned apart


def _live_counts(g: Geometry, axis: int) -> list[int]:
    taps = range(g.kernel[axis])
    starts = (row * g.stride[axis] - g.pad[axis][0] for row in range(g.result[axis]))
    met = (overlap(start, g.dilate[axis], len(taps), g.image[axis])[1] for start in starts)
    return [max(len(taps[part]), 1) for part in met]


def emptiest_axis(problem: Problem) -> tuple[float, int]:
    """Return the least share of live taps along a short axis, and that axis."""
    g = Geometry.of(problem)
    shares = (
        (sum(_live_counts(g, axis)) / (rows * g.kernel[axis]), axis)
        for axis, rows in enumerate(g.result)
        if 1 < rows <= MOST_ROWS
    )
    return min(shares, default=(1.0, 0))


def _nbytes(problem: Problem, axis: int) -> int:
    """Count one row of the output, and a copy of the weight."""
    row = math.prod(problem.output.shape) // Geometry.of(problem).result[axis]
    return int((row + math.prod(problem.inputs["weight"].shape)) * problem.output.dtype.itemsize)


def has_padded_rows(problem: Problem) -> bool:
    share, axis = emptiest_axis(problem)
    return share < 1 and Geometry.of(problem).products > 0 and fits(problem, _nbytes(problem, axis))


def rows_of(problem: Problem) -> list[Problem]:
    g, (_, axis) = Geometry.of(problem), emptiest_axis(problem)
    sums, rows = with_less_workspace(bare(problem), _nbytes(problem, axis)), []
    for row in range(g.result[axis]):
        before, pad, result = g.pad[axis][0] - row * g.stride[axis], [*g.pad], [*g.result]
        pad[axis], result[axis] = (before, g.span[axis] - g.image[axis] - before), 1
        rows.append(resized(sums, g._replace(pad=(*pad,), result=(*result,)), constants=()))
    return rows


class LiveRows(Op):
    def __init__(self, problem: Problem) -> None:
        self._params, self._geometry = problem.params, Geometry.of(problem)
        _, self._axis = emptiest_axis(problem)
        self._rows = [OnLiveTaps(row) for row in rows_of(problem)]
        self.workspace = max(row.workspace for row in self._rows) + _nbytes(problem, self._axis)
        self.nbytes = sum(row.nbytes for row in self._rows)

    def compute(self, out: Array, *inputs: Any) -> None:
        sums = np.empty(self._rows[0].outer.output.shape, out.dtype)
        source, target = (
            np.moveaxis(self._geometry.channels_first(array), 2 + self._axis, 0)
            for array in (sums, out)
        )
        for number, row in enumerate(self._rows):
            row.compute(sums, *inputs[:2])
            target[number] = source[0]
        finish(out, self._params, *inputs[2:])
