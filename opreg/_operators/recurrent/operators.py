"""The declaration of Recurrent."""

from opreg import Input, Operator, Param
from opreg._operators.common.rewrites import WIDEN
from opreg._operators.recurrent import cases, inference, reference

RECURRENT = Operator(
    "Recurrent",
    """Run one recurrent layer along a batch of sequences: an LSTM, a GRU or a plain RNN.

    At each step, every gate takes the sum `x @ weight.T + h @ recurrence.T + bias`, of the step's
    data x and the hidden state h. With `activations` of (f, g, k), the next state is:

        "rnn"    h = f(sum)
        "gru"    z, r = f(sum), f(sum);  n = g(sum, with r * h in place of h)
                 h = (1 - z) * n + z * h
        "lstm"   i, o, forget = f(sum), f(sum), f(sum);  c = forget * c + i * g(sum)
                 h = o * k(c)

    The weights are laid out as in ONNX, with the gates in the order in which they appear above.
    PyTorch's order is (i, forget, g, o) and (r, z, n), and its GRU has `linear_before_reset`.

    The first output is h at every step: (length, batch, directions x hidden size), or with the
    batch first. Then come the last h and, for an LSTM, the last c, each shaped as `state` is.
    float16 and bfloat16 are computed in float32.

    Examples
    --------
    >>> x, one = np.ones((3, 1, 1)), np.ones((1, 1, 1))
    >>> every, last = opreg.nd.Recurrent(x, one, one, mode="rnn", activations="relu")
    >>> every.ravel(), last.ravel()
    (array([1., 2., 3.]), array([3.]))
    """,
    [
        Input("data", "(length, batch, features), or with the batch first."),
        Input("weight", "Multiplies the data: (directions, gates x hidden size, features)."),
        Input("recurrence", "Multiplies h: (directions, gates x hidden size, hidden size)."),
        Input(
            "bias",
            "The weight's, and then the recurrence's: (directions, 2 x gates x hidden size).",
            optional=True,
        ),
        Input(
            "lengths",
            "The steps in each sequence: (batch,) integers, clipped to the data's length. "
            "Past its end a sequence gives zeros, and one of no steps has last states of zero.",
            optional=True,
            keeps_dtype=True,
        ),
        Input("state", "The first h: (directions, batch, hidden size), or else 0.", optional=True),
        Input("cell", "An LSTM's first c, in the same way.", optional=True),
        Input(
            "peepholes",
            "An LSTM's gates i, o and forget add these times c, which for o is the new c: "
            "(directions, 3 x hidden size).",
            optional=True,
        ),
    ],
    [
        Param("mode", str, "The kind of layer.", default="lstm", choices=tuple(inference.GATES)),
        Param(
            "hidden_size",
            int,
            "It is taken from the weights when absent, and checked when given.",
            minimum=0,
        ),
        Param(
            "direction",
            str,
            "'reverse' starts at each sequence's last step. 'bidirectional' runs forward with the "
            "first set of weights, and in reverse with the second.",
            default="forward",
            choices=("forward", "reverse", "bidirectional"),
        ),
        Param(
            "batch_first",
            bool,
            "If True, the data and the first output are (batch, length, ...).",
            default=False,
        ),
        Param(
            "activations",
            inference.activation_names,
            "The functions f, g and k, as far as the mode has them, by the names that `Activation` "
            "takes, except 'leaky_relu'. When absent, a gate has 'sigmoid' and all else 'tanh', "
            "and kernels see that.",
        ),
        Param("clip", float, "Limits the size of each sum, before its function.", minimum=0),
        Param(
            "linear_before_reset",
            bool,
            "If True, a GRU's r multiplies `h @ recurrence.T` and its bias, in place of h.",
            default=False,
        ),
        Param("coupled", bool, "If True, an LSTM's forget gate is 1 - i.", default=False),
    ],
    inference.infer_recurrent,
    reference=reference.recurrent,
    rewrites=[WIDEN],
    case_guide=cases.RecurrentGuide,
    resizable=["data", "lengths", "state", "cell"],
)


OPERATORS = (RECURRENT,)
