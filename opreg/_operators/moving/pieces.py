"""Reads and checks the parameter `pieces` of `Assemble`."""

import math
from operator import index
from typing import Any

from opreg import Param, ParamError, ShapeError
from opreg.extend import brief
from opreg.sizes import Size

MAX_INPUTS = 8
_MAX_AXES = 64

Axes = tuple[int, ...]
# The input's number, the sizes, the source's offset and strides, and the target's.
Piece = tuple[int, Axes, int, Axes, int, Axes]


class PiecesParam(Param):
    """A parameter whose sequences may hold more numbers than `Param` allows."""

    def parse(self, value: Any) -> Any:
        if not isinstance(value, tuple | list):
            return super().parse(value)
        try:
            return read_pieces(value)
        except ParamError as error:
            raise ParamError(f"{self.name} {error}") from None


def read_pieces(pieces: Any) -> tuple[Piece, ...]:
    """A sequence of tuples."""
    return tuple(map(_read_piece, pieces))


def _whole(number: Any) -> Any:
    return number if type(number) is Size else index(number)


def _read_piece(piece: Any) -> Piece:
    try:
        number, sizes, source_offset, source_strides, target_offset, target_strides = piece
        if not len(sizes) == len(source_strides) == len(target_strides) <= _MAX_AXES:
            raise ParamError(
                f"need two strides for each size, on at most {_MAX_AXES} axes, got {brief(piece)}"
            )
        read = (
            index(number),
            tuple(map(_whole, sizes)),
            _whole(source_offset),
            tuple(map(_whole, source_strides)),
            _whole(target_offset),
            tuple(map(_whole, target_strides)),
        )
    except ParamError:
        raise
    except (TypeError, ValueError):
        raise ParamError(
            "must each be (input number, sizes, source offset, source strides, target offset, "
            f"target strides), in integers, got {brief(piece)}"
        ) from None
    if any(size < 0 for size in read[1]):
        raise ParamError(f"cannot have a negative size, got {brief(piece)}")
    return read


def check_inside(
    place: int, array: str, length: int, sizes: Axes, offset: int, strides: Axes
) -> None:
    """Refuse a piece that reaches outside a flat array. An empty piece touches nothing."""
    if 0 in sizes:
        return
    low = high = offset
    for size, stride in zip(sizes, strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    if low < 0 or high >= length:
        raise ShapeError(
            f"piece {place} spans the elements {low} to {high} of {array}, which has {length}"
        )


def check_filled(pieces: tuple[Piece, ...], length: int) -> None:
    """Refuse pieces that leave a gap in the output, without visiting its elements.

    Their positions must have the count, the sum and the sum of squares of `range(length)`.
    """
    count = total = squares = 0
    for _, sizes, _, _, offset, strides in pieces:
        twice_mean, spread = 2 * offset, 0  # the spread is 12 times the variance
        for size, stride in zip(sizes, strides, strict=True):
            twice_mean += (size - 1) * stride
            spread += (size * size - 1) * stride * stride
        elements = math.prod(sizes)
        count, total = count + elements, total + elements * twice_mean
        squares += elements * (3 * twice_mean**2 + spread)
    if count != length:
        raise ShapeError(f"the pieces hold {count} elements, but the output has {length}")
    if (total, squares) != (length * (length - 1), 2 * total * (2 * length - 1)):
        raise ShapeError("the pieces overlap in the output, and so leave part of it unwritten")
