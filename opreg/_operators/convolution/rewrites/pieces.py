"""Keeps a rewrite that copies whole arrays within `workspace`, by applying it to pieces."""

import dataclasses
from collections.abc import Callable
from functools import partial

from opreg import Op, Problem, Rewrite
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.rewrites.piece_op import InPieces, restate_as_piece
from opreg._operators.convolution.rewrites.piece_size import (
    batched_elements,
    can_sum_pieces,
    choose_piece,
    fits,
    with_less_workspace,
)


def in_pieces_or_whole(
    rewrite: Rewrite, copied: Callable[[Problem, Geometry], int]
) -> tuple[Rewrite, Rewrite]:
    """Return two rewrites of the same name, to be declared in this order.

    The first keeps to the workspace, in pieces if need be. The second copies whole arrays. It is
    reached only for a kernel that refuses the pieces, such as one that requires a pad of 1.

    `copied(problem, geometry)` counts the elements that `rewrite` copies at those sizes, apart
    from the weight.
    """

    def whole_bytes(problem: Problem) -> int:
        return int(copied(problem, Geometry.of(problem)) * problem.output.dtype.itemsize)

    def piece_bytes(problem: Problem, piece: Geometry) -> int:
        elements = batched_elements(problem, piece) + copied(problem, piece)
        return int(elements * problem.output.dtype.itemsize)

    def piece_of(problem: Problem) -> Geometry | None:
        if not can_sum_pieces(problem):
            return None
        return choose_piece(problem, whole_bytes(problem), partial(piece_bytes, problem))

    def restate(problem: Problem) -> Problem | None:
        inner = rewrite.restate(problem)
        if inner is None or inner == problem:
            return None
        if (piece := piece_of(problem)) is None:
            return with_less_workspace(inner, whole_bytes(problem))
        inner = rewrite.restate(restate_as_piece(problem, piece))
        return inner and with_less_workspace(inner, piece_bytes(problem, piece))

    def wrap_whole(outer: Problem, inner: Problem, op: Op) -> Op:
        wrapped = rewrite.wrap(outer, inner, op)
        wrapped.workspace = op.workspace + whole_bytes(outer)
        return wrapped

    def wrap(outer: Problem, inner: Problem, op: Op) -> Op:
        if (piece := piece_of(outer)) is None:
            return wrap_whole(outer, inner, op)
        one_piece = restate_as_piece(outer, piece)
        wrapped = InPieces(outer, one_piece, rewrite.wrap(one_piece, inner, op))
        wrapped.workspace = op.workspace + piece_bytes(outer, piece)
        return wrapped

    def restate_whole(problem: Problem) -> Problem | None:
        return None if fits(problem, whole_bytes(problem)) else rewrite.restate(problem)

    return (
        dataclasses.replace(rewrite, restate=restate, wrap=wrap),
        dataclasses.replace(rewrite, restate=restate_whole, wrap=wrap_whole),
    )


def cast_in_pieces(rewrite: Rewrite) -> Rewrite:
    """Keep a rewrite that only casts to the workspace. A piece is cast as it is copied."""

    def nbytes(cast: Problem, geometry: Geometry) -> int:
        return int(batched_elements(cast, geometry) * cast.output.dtype.itemsize)

    def restate(problem: Problem) -> Problem | None:
        if (cast := rewrite.restate(problem)) is None:
            return None
        if piece := choose_piece(cast, nbytes(cast, Geometry.of(cast)), partial(nbytes, cast)):
            cast = restate_as_piece(cast, piece)
        return with_less_workspace(cast, nbytes(cast, Geometry.of(cast)))

    def wrap(outer: Problem, inner: Problem, op: Op) -> Op:
        is_whole = Geometry.of(inner) == Geometry.of(outer)
        wrapped = (rewrite.wrap if is_whole else InPieces)(outer, inner, op)
        wrapped.workspace = op.workspace + nbytes(inner, Geometry.of(inner))
        return wrapped

    return dataclasses.replace(rewrite, restate=restate, wrap=wrap)
