"""Reads and checks the `pieces` parameter."""

from operator import index
from typing import Any

from opreg import Param, ParamError, ShapeError
from opreg._problem import MAX_AXES
from opreg._util.literals import plain
from opreg.extend import brief

MAX_INPUTS = 8
MAX_PIECES = 1024

Axes = tuple[int, ...]
# The input's number, the sizes, the source's offset and strides, and the target's.
Piece = tuple[int, Axes, int, Axes, int, Axes]


class PiecesParam(Param):
    """A parameter that holds more numbers than `Param` allows, and so has limits of its own."""

    def parse(self, value: Any) -> tuple[Piece, ...]:
        try:
            return _read_pieces(plain(value) if isinstance(value, str) else value)
        except ParamError as error:
            raise ParamError(f"{self.name} {error}") from None


def _read_pieces(pieces: Any) -> tuple[Piece, ...]:
    if pieces is None:
        return ()
    if not isinstance(pieces, tuple | list):
        raise ParamError(f"must be a sequence, got {brief(pieces)}")
    if len(pieces) > MAX_PIECES:
        raise ParamError(f"must be at most {MAX_PIECES}, got {len(pieces)}")
    return tuple(map(_read_piece, pieces))


def _read_piece(piece: Any) -> Piece:
    try:
        number, sizes, source_offset, source_strides, target_offset, target_strides = piece
        if not len(sizes) == len(source_strides) == len(target_strides) <= MAX_AXES:
            raise ParamError(
                f"need two strides for each size, on at most {MAX_AXES} axes, got {brief(piece)}"
            )
        read = (
            index(number),
            tuple(map(index, sizes)),
            index(source_offset),
            tuple(map(index, source_strides)),
            index(target_offset),
            tuple(map(index, target_strides)),
        )
    except ParamError:
        raise
    except (TypeError, ValueError):
        raise ParamError(
            "must each be (input number, sizes, source offset, source strides, target offset, "
            f"target strides), in integers, got {brief(piece)}"
        ) from None
    if min(read[1], default=0) < 0:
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
