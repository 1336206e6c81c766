"""The arithmetic of a sliding window on each spatial axis: pads and output sizes."""

from typing import Any

from opreg import ShapeError
from opreg._operators.common.windows.shapes import Sizes


def dilated(size: int, step: int) -> int:
    """Return the length that `size` elements cover when they lie `step` apart."""
    return (size - 1) * step + 1 if size else 0


def overlap(start: int, step: int, count: int, size: int) -> tuple[slice, slice]:
    """Find which of `count` positions, `step` apart from `start`, lie on an axis of `size`.

    Return them as a slice of the axis, and as a slice of the positions. Both may be empty. Of the
    positions -1, 1, 3 and 5, an axis of 4 has [1:5:2], which are the positions [1:3].
    """
    first = max(0, -(start // step))
    stop = max(first, min(count, -((start - size) // step)))
    return slice(start + first * step, start + stop * step, step), slice(first, stop)


def split_evenly(total: int, odd_unit_last: bool) -> tuple[int, int]:
    """Split a total into (before, after): 5 gives (2, 3) if the odd unit goes last."""
    small, large = total // 2, total - total // 2
    return (small, large) if odd_unit_last else (large, small)


def result_size(params: dict[str, Any], image: Sizes, kernel: Sizes) -> Sizes:
    """Return how many windows fit on each axis: 3, for a kernel of 3 at stride 2 on a size of 7.

    A `pad` of "same" in `params` is replaced by numbers, if enough sizes are known.
    """
    pad, pad_mode = params["pad"], params.get("pad_mode", "zeros")
    data_dilate = params.get("data_dilate", (1,) * len(image))
    pairs: list[tuple[int, int] | None] = []
    result: list[int | None] = []
    for axis, (size, taps) in enumerate(zip(image, kernel, strict=True)):
        stride = params["stride"][axis]
        if size == 0 and pad_mode != "zeros":
            raise ShapeError(f"pad_mode {pad_mode} needs data, but axis {axis} is empty")
        length = None if size is None else dilated(size, data_dilate[axis])
        span = None if taps is None else dilated(taps, params["dilate"][axis])
        pair = _same_pad(pad, length, span, stride) if isinstance(pad, str) else pad[axis]
        pairs.append(pair)
        if length is None:
            result.append(None)
        elif span is None or pair is None:
            result.append(-(-length // stride) if isinstance(pad, str) else None)
        elif span > length + sum(pair):
            raise ShapeError(
                f"on spatial axis {axis} the kernel spans {span} (size {taps}, dilate "
                f"{params['dilate'][axis]}), more than the padded input's {length + sum(pair)} "
                f"(size {length}, pad {pair})"
            )
        else:
            result.append((length + sum(pair) - span) // stride + 1)
    if None not in pairs:
        params["pad"] = tuple(pairs)
    return tuple(result)


def _same_pad(
    word: str, length: int | None, span: int | None, stride: int
) -> tuple[int, int] | None:
    """Return the pad that gives ceil(length / stride) windows, or None if it is not known yet."""
    if span is None or (length is None and stride > 1):
        return None
    last_window = -1 if length is None else (-(-length // stride) - 1) * stride - length
    return split_evenly(max(last_window + span, 0), word == "same_upper")
