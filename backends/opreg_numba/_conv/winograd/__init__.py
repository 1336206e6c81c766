"""Winograd's method, which saves multiplications by transforming tiles of the data and the filters.

There is one algorithm for each size of tile: `winograd4` computes 4 outputs along each axis.
"""

from functools import partial

from opreg_numba._conv.common.algorithm import CONVOLUTIONS, Algorithm
from opreg_numba._conv.winograd import axes, plan

TILES = (2, 3, 4, 5, 6, 8)
# These two are preferences, not times. A transform must gain this factor and these cycles to be
# worth its rounding error and its longer compilation.
_HANDICAP = 1.03, 5000
# Tiles of 8 round about three times as much as tiles of 6, which a deep network compounds.
_TILE_HANDICAPS = {8: 1.1}


def with_tiles_of(outputs: int) -> Algorithm:
    factor, cycles = _HANDICAP
    return Algorithm(
        name=f"winograd{outputs}",
        operators=CONVOLUTIONS,
        need=f"a kernel that tiles of {outputs} can cover accurately",
        why_unsupported=partial(axes.why_unsupported, outputs=outputs),
        candidates=partial(plan.candidates, outputs=outputs),
        least_cycles=partial(plan.least_cycles, outputs=outputs),
        op=f"{__name__}.op:WinogradOp",
        is_transform=True,
        may_recompute=True,
        takes_narrow=True,
        resized=plan.resized,
        handicap=(factor * _TILE_HANDICAPS.get(outputs, 1.0), cycles),
    )


ALGORITHMS = tuple(map(with_tiles_of, TILES))
