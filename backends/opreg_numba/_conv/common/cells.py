"""Cuts a target into the small boxes in which a transform's doubtful outputs are redone."""

from opreg_numba._conv.common.correlation import Correlation
from opreg_numba._runtime.boxes import Split, run_boxes

# Enough for a few gather tiles to share the staging and the weights of a box.
CELL_POSITIONS = 24
MARKS = 2048  # the most words in a map of doubts
MAP_BYTES = 8 * (1 + MARKS)


def cells_of(work: Correlation) -> Split:
    extents = tuple(axis.positions for axis in work.axes)
    return Split(extents, run_boxes(extents, [CELL_POSITIONS], 1)[0])
