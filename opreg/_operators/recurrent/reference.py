"""A recurrent layer written plainly, one sequence at a time, to judge kernels by."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opreg._operators.common.reference import activation

_USUAL = {"rnn": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}


@np.errstate(all="ignore")
def recurrent(
    data: ArrayLike,
    weight: ArrayLike,
    recurrence: ArrayLike,
    bias: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    state: ArrayLike | None = None,
    cell: ArrayLike | None = None,
    peepholes: ArrayLike | None = None,
    *,
    mode: str = "lstm",
    direction: str = "forward",
    batch_first: bool = False,
    activations: Sequence[str] | str | None = None,
    clip: float | None = None,
    linear_before_reset: bool = False,
    coupled: bool = False,
    **_: Any,
) -> Any:
    """Compute `Recurrent` in float64, without BLAS."""
    xs, w, r = (np.asarray(each).astype(np.float64) for each in (data, weight, recurrence))
    xs = xs if batch_first else xs.swapaxes(0, 1)
    (batch, length, _features), (ways, rows, size) = xs.shape, r.shape
    names = [activations] if isinstance(activations, str) else activations or _USUAL[mode]
    count = {"rnn": 1, "gru": 3, "lstm": 4}[mode]

    def or_zeros(given: ArrayLike | None, *shape: int) -> Any:
        return np.zeros(shape) if given is None else np.array(given).astype(float).reshape(shape)

    def gate(number: int, total: Any) -> Any:
        limited = total if clip is None else np.clip(total, -clip, clip)
        return activation(limited, act_type=names[number])

    def step(way: int, x: Any, h: Any, c: Any) -> tuple[Any, Any]:
        def recalled(vector: Any) -> Any:
            return ((r[way] * vector).sum(1) + b[way, 1]).reshape(count, size)

        seen = ((w[way] * x).sum(1) + b[way, 0]).reshape(count, size)
        sums = seen + recalled(h)
        if mode == "rnn":
            return gate(0, sums[0]), c
        if mode == "gru":
            update, reset = gate(0, sums[0]), gate(0, sums[1])
            past = reset * recalled(h)[2] if linear_before_reset else recalled(reset * h)[2]
            return (1 - update) * gate(1, seen[2] + past) + update * h, c

        def peeping(number: int) -> Any:
            return gate(0, sums[number] + (0 if peepholes is None else p[way, number] * c))

        into = peeping(0)
        c = (1 - into if coupled else peeping(2)) * c + into * gate(1, sums[3])
        return peeping(1) * activation(c, act_type=names[2]), c

    b, p = or_zeros(bias, ways, 2, rows), or_zeros(peepholes, ways, 3, size)
    hs, cs = or_zeros(state, ways, batch, size), or_zeros(cell, ways, batch, size)
    every = np.zeros((batch, length, ways, size))
    for way, n in np.ndindex(ways, batch):
        times = range(length if lengths is None else min(int(np.asarray(lengths)[n]), length))
        for time in reversed(times) if way or direction == "reverse" else times:
            hs[way, n], cs[way, n] = step(way, xs[n, time], hs[way, n], cs[way, n])
            every[n, time, way] = hs[way, n]
        if not times:
            hs[way, n] = cs[way, n] = 0
    joined = every.reshape(batch, length, ways * size)
    return (joined if batch_first else joined.swapaxes(0, 1), hs, cs)[: 2 + (mode == "lstm")]
