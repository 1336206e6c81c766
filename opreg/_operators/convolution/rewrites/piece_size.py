"""Chooses the size of the pieces in which a large problem is run, so that copies stay small.

A piece is a few images of the batch or, if one image is too large, a box of one image's results
with the part of the padded image that they read. It always has all the channels and filters.
A rewrite's copies may take half of the workspace, and what they leave goes to the inner problem.
"""

import bisect
import dataclasses
import math
from collections.abc import Callable

from opreg import Problem
from opreg._operators.convolution.geometry import Geometry, window_length
from opreg._operators.convolution.roles import ROLES, Role, role_of

_MB, _LARGEST_EIGHTH = 2**20, 2**40
# Smaller pieces would save less memory than NumPy's own buffers take.
_SMALLEST_BUDGET_BYTES = 32 << 10

# The results that a piece takes along the batch, and then along each spatial axis.
_Counts = tuple[int, ...]


def batched_inputs(problem: Problem) -> dict[str, Role]:
    """Return the roles of the inputs that have a batch axis, and so differ from piece to piece."""
    roles = {name: role_of(problem, name) for name in problem.inputs}
    return {name: role for name, role in roles.items() if role and role != "weight"}


def batched_elements(problem: Problem, geometry: Geometry) -> int:
    """Count the elements of the inputs and the output that have a batch axis, at these sizes."""
    per_group = {
        "image": geometry.channels * math.prod(geometry.image),
        "result": geometry.filters * math.prod(geometry.result),
        "weight": 0,
    }
    roles = (*batched_inputs(problem).values(), ROLES[problem.operator].output)
    return geometry.batch * geometry.groups * sum(per_group[role] for role in roles)


def fits(problem: Problem, nbytes: int) -> bool:
    """Say whether a rewrite may make copies of this size."""
    return bool(nbytes <= max(problem.params.workspace * _MB / 2, _SMALLEST_BUDGET_BYTES))


def with_less_workspace(problem: Problem, nbytes: int) -> Problem:
    """Take copies off the workspace, in whole eighths of it, so that near sizes share a plan."""
    eighth = max(int(min(problem.params.workspace * _MB / 8, _LARGEST_EIGHTH)), 1)
    left = max(0.0, problem.params.workspace - int(-(-nbytes // eighth)) * eighth / _MB)
    return dataclasses.replace(problem, params=problem.params | {"workspace": left})


def halo(geometry: Geometry, axis: int) -> int:
    """Return how many later windows overlap a window: 2, for a kernel of 3 at stride 1."""
    return (geometry.span[axis] - 1) // geometry.stride[axis]


def is_boxed(problem: Problem, result: tuple[int, ...]) -> bool:
    """Say whether a piece with this result is a box of the padded image, with no pad of its own.

    Otherwise it is some whole images, with the problem's own pad.
    """
    return ROLES[problem.operator].output == "result" or result != Geometry.of(problem).result


def choose_piece(
    problem: Problem, whole_bytes: int, piece_bytes: Callable[[Geometry], int]
) -> Geometry | None:
    """Return the largest piece whose copies fit, or the smallest if none does.

    None means that the problem is best run whole: it fits, or no piece would need less memory.
    """
    whole = Geometry.of(problem)
    if fits(problem, whole_bytes) or 0 in (whole.batch, *whole.image, *whole.result):
        return None
    output = ROLES[problem.operator].output
    counts = (whole.batch, *whole.result)
    # With a pad mode, an element of the image collects from boxes far apart.
    is_folded = output == "image" and problem.params.get("pad_mode", "zeros") != "zeros"
    candidates = []
    for axis in range(1 if is_folded else len(counts)):
        counts = _shrunk(problem, counts, axis, piece_bytes)
        candidates.append(_piece(problem, counts))
    # A box of a hugely padded image can be larger than the arrays themselves.
    most = batched_elements(problem, whole)
    smaller = (piece for piece in candidates if batched_elements(problem, piece) < most)
    best = min(smaller, key=piece_bytes, default=None)
    return best if best is not None and piece_bytes(best) < whole_bytes else None


def _piece(problem: Problem, counts: _Counts) -> Geometry:
    whole, result = Geometry.of(problem), counts[1:]
    if not is_boxed(problem, result):
        return whole._replace(batch=counts[0])
    return whole._replace(
        batch=counts[0],
        result=result,
        image=tuple(window_length(whole, axis, count) for axis, count in enumerate(result)),
        pad=((0, 0),) * whole.rank,
        data_dilate=(1,) * whole.rank,
    )


def _shrunk(
    problem: Problem, counts: _Counts, axis: int, piece_bytes: Callable[[Geometry], int]
) -> _Counts:
    """Split one axis into even parts that fit, or else are as small as is sensible."""

    def resized(count: int) -> _Counts:
        return (*counts[:axis], count, *counts[axis + 1 :])

    def is_too_big(count: int) -> bool:
        return not fits(problem, piece_bytes(_piece(problem, resized(count))))

    shared = halo(Geometry.of(problem), axis - 1) if axis else 0
    overlap = shared if ROLES[problem.operator].output == "image" else 0
    # Any smaller, and most of a piece would be copied again for its neighbour.
    choices = range(max(1, shared + overlap), counts[axis])
    if not choices or not is_too_big(counts[axis]):
        return counts
    largest = choices[max(bisect.bisect(choices, False, key=is_too_big) - 1, 0)]
    parts = -(-(counts[axis] - overlap) // (largest - overlap))
    return resized(-(-(counts[axis] - overlap) // parts) + overlap)
