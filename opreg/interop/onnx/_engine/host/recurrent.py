"""RNN, GRU and LSTM.

This code runs a step or two of an LSTM, and the forms that ONNX Runtime lacks. The reference code
is no choice for those: it ignores lengths, clip and activations in silence.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opreg import ParamError, ShapeError
from opreg.extend import Array, brief
from opreg.interop.onnx._engine.host.table import computes

_Activation = Callable[[Array], Array]
_States = tuple[Array, ...]

# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "leakyrelu": (lambda a, x: np.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: np.where(x > a, x, 0), (1.0,)),
    "scaledtanh": (lambda a, b, x: a * np.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda a, x: np.where(x < 0, a * np.expm1(x), x), (1.0,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Cell(NamedTuple):
    """What one direction of a node needs in each step.

    Attributes:
        recurrence: The matrix that the hidden state is multiplied by, (hidden, gates x hidden).
        bias: What is added to that product.
        flag: `linear_before_reset` of a GRU, or `input_forget` of an LSTM.
    """

    recurrence: Array
    bias: Array
    peepholes: Array | None
    activations: list[_Activation]
    clip: float | None
    flag: int

    def gate(self, index: int, x: Array) -> Array:
        return self.activations[index](x if self.clip is None else x.clip(-self.clip, self.clip))


def _rnn_step(cell: _Cell, x: Array, h: Array) -> _States:
    return (cell.gate(0, x + h @ cell.recurrence + cell.bias),)


def _gru_step(cell: _Cell, x: Array, h: Array) -> _States:
    size = h.shape[1]
    both, last = slice(2 * size), slice(2 * size, None)
    gates = cell.gate(0, x[:, both] + h @ cell.recurrence[:, both] + cell.bias[both])
    update, reset = gates[:, :size], gates[:, size:]
    if cell.flag:
        recalled = reset * (h @ cell.recurrence[:, last] + cell.bias[last])
    else:
        recalled = (reset * h) @ cell.recurrence[:, last] + cell.bias[last]
    return ((1 - update) * cell.gate(1, x[:, last] + recalled) + update * h,)


def _lstm_step(cell: _Cell, x: Array, h: Array, c: Array) -> _States:
    sums = x + h @ cell.recurrence + cell.bias
    into, out, forget, new = sums.reshape(len(h), 4, h.shape[1]).swapaxes(0, 1)
    if cell.peepholes is not None:
        into, forget = into + cell.peepholes[0] * c, forget + cell.peepholes[2] * c
    into = cell.gate(0, into)
    c = (1 - into if cell.flag else cell.gate(0, forget)) * c + into * cell.gate(1, new)
    if cell.peepholes is not None:
        out = out + cell.peepholes[1] * c
    return cell.gate(0, out) * cell.activations[2](c), c


def _activations(names: Sequence[str], *numbers: Sequence[float]) -> Iterator[_Activation]:
    """Each function takes the next alpha and the next beta, if it has such a parameter."""
    queues = list(map(iter, numbers))
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ParamError(f"there is no activation {brief(name)}")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield functools.partial(function, *map(next, queues, defaults))


def _one_direction(
    step: Callable[..., _States], x: Array, states: _States, lengths: Array, is_reverse: bool
) -> tuple[Array, ...]:
    """Return the hidden state of every step, and then the last states."""
    every = np.zeros((len(x), *states[0].shape), x.dtype)
    shortest = lengths.min(initial=len(x))
    for time in range(len(x))[:: -1 if is_reverse else 1]:
        new = step(x[time], *states)
        if time < shortest:
            states, every[time] = new, new[0]
        else:
            is_live = (time < lengths)[:, None]
            states = tuple(np.where(is_live, *pair) for pair in zip(new, states, strict=True))
            every[time] = np.where(is_live, new[0], 0)
    return every, *(np.where((lengths > 0)[:, None], each, 0) for each in states)


def _node(step: Callable[..., _States], usual: list[str], state_count: int) -> Callable[..., Any]:
    def compute(
        *inputs: Any,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
        output_sequence: int = 0,
    ) -> tuple[Array, ...]:
        dtype = inputs[0].dtype
        wide = np.float64 if dtype == np.float64 else np.float32
        widened: list[Any] = [a if a is None else a.astype(wide, copy=False) for a in inputs]
        x, weight, recurrence, bias, lengths, *initial, peepholes = (widened + [None] * 5)[:8]
        if layout:
            x, initial = x.swapaxes(0, 1), [a if a is None else a.swapaxes(0, 1) for a in initial]
        (steps, batch, features), (count, width, hidden) = x.shape, recurrence.shape
        if count != len(_DIRECTIONS.get(direction, ())) or hidden_size not in (None, hidden):
            raise ShapeError(f"R {recurrence.shape} does not fit the direction and hidden_size")
        lengths = np.full(batch, steps) if lengths is None else lengths
        if lengths.shape != (batch,) or not np.all((lengths >= 0) & (lengths <= steps)):
            raise ShapeError(f"sequence_lens takes {batch} lengths of 0 to {steps}")
        bias = np.zeros((count, 2 * width), wide) if bias is None else bias
        states = [np.zeros((count, batch, hidden), wide) if a is None else a for a in initial]
        functions = _activations(activations or usual * count, activation_alpha, activation_beta)
        results = []
        for way, is_reverse in enumerate(_DIRECTIONS[direction]):
            cell = _Cell(
                recurrence[way].T,
                bias[way, width:],
                None if peepholes is None else peepholes[way].reshape(3, hidden),
                [next(functions) for _ in usual],
                clip,
                input_forget or linear_before_reset,
            )
            sums = x.reshape(steps * batch, features) @ weight[way].T + bias[way, :width]
            first = tuple(each[way] for each in states[:state_count])
            own_step, sums = functools.partial(step, cell), sums.reshape(steps, batch, width)
            results.append(_one_direction(own_step, sums, first, lengths, is_reverse))
        outputs = (np.stack(each, -3).astype(dtype) for each in zip(*results, strict=True))
        return tuple(np.moveaxis(each, -2, 0) if layout else each for each in outputs)

    return compute


computes("RNN")(_node(_rnn_step, ["tanh"], 1))
computes("GRU")(_node(_gru_step, ["sigmoid", "tanh"], 1))
computes("LSTM")(_node(_lstm_step, ["sigmoid", "tanh", "tanh"], 2))
