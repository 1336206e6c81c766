"""Recurrent layers whose sizes lie on both sides of the kernel's tiles, stretches and tasks."""

import numpy as np

_KINDS = [
    ("lstm", 4, {}),
    ("gru", 3, {}),
    ("gru", 3, {"linear_before_reset": True}),
    ("rnn", 1, {}),
]
# The length, batch, features and hidden size.
_SIZES = [(1, 1, 5, 3), (99, 1, 2, 17), (3, 2, 9, 40), (35, 3, 1, 8), (2, 7, 17, 9), (2, 99, 3, 2)]


def layer(random, gates, sizes, ways=1, dtype="float32"):
    """Return every input of an LSTM, in order. The other modes take the first six."""
    length, batch, features, hidden = sizes
    rows, states = gates * hidden, (ways, batch, hidden)
    shapes = (ways, rows, features), (ways, rows, hidden), (ways, 2 * rows), (ways, 3 * hidden)
    *weights, peepholes = (random.uniform(-1, 1, s) / s[-1] ** 0.5 for s in shapes)
    data, *first = (random.standard_normal(s) for s in ((length, batch, features), states, states))
    floats = [each.astype(dtype) for each in (data, *weights, *first, peepholes)]
    return [*floats[:4], random.integers(length // 2, length + 1, batch), *floats[4:]]


def recurrent_calls(dtype, kinds=range(4)):
    random = np.random.default_rng(0)
    for mode, gates, params in (_KINDS[kind] for kind in kinds):
        for number, sizes in enumerate(_SIZES):
            direction = ("forward", "reverse", "bidirectional")[number % 3]
            inputs = layer(random, gates, sizes, 1 + (direction == "bidirectional"), dtype)
            count = 3 if number == 1 else 8 if mode == "lstm" else 6
            yield inputs[:count], {"mode": mode, "direction": direction, **params}
