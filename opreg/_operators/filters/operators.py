"""The declarations of `Filter` and `Polyphase`."""

from typing import Any

from opreg import Input, Operator, Param
from opreg._operators.common.dtypes import named_dtype
from opreg._operators.filters import cases, inference, reference
from opreg._operators.filters.inference import DTYPES, MODES
from opreg._operators.filters.rewrites import FILTER_PARTS, POLYPHASE_PARTS

_FARTHEST = 2**48  # no array is this long, and a kernel's offsets cannot overflow below it


def _modes(value: Any) -> Any:
    """A word, or one for each axis."""
    if not set(MODES).issuperset([value] if isinstance(value, str) else value):
        raise ValueError(f"each must be one of {', '.join(MODES)}")
    return value


FILTER = Operator(
    "Filter",
    """Correlate an array of any rank with one kernel, or with one short kernel along each axis.

    This is what `scipy.ndimage` computes, for one channel of integers or floats. On one axis,
    `result[i]` is the sum over t of `weights[t] * data[start + i + t]`, where the data goes on
    beyond its ends as `modes` says. The sums are direct, so a NaN stays in its windows.

    With `passes`, the data is extended once and then filtered along each of those axes in turn.
    Each pass gives values of the output's dtype.

    The order of a sum is that of `scipy.ndimage`. One kernel's products are added to 0 as they lie
    in memory. A pass begins with its last tap, and goes on from its first. A folded pass begins
    with its centre. From the outside in, it then adds each weight of its first half times the sum,
    or the difference, of the element under it and the opposite one.

    A mean adds up a line's first window. Each later sum is the one before, plus the difference of
    the element that enters and the one that leaves. NaN and Inf count as 0 in that running sum.

    A sum becomes an integer as in C on x86. It is cut toward zero to an int32, or to an int64 for
    uint32 and wider, and then wrapped. NaN, and a sum that does not fit, give that type's lowest
    value. Only a uint64 takes sums up to 2**64, and is 0 beyond.

    Each part of complex data is filtered with each part of the weights, and nothing is conjugated.
    Kernels see only those real filters. Complex weights take one pass at most, with two `folds`.

    Examples
    --------
    >>> opreg.nd.Filter([1, 2, 4, 8], [-1, 0, 1], start=-1, modes="replicate")
    array([1, 3, 6, 4])
    >>> opreg.nd.Filter([[1.0, 3.0, 8.0]], kernel=(1, 2), passes=1, modes="circular")  # a mean
    array([[2. , 5.5, 4.5]])
    """,
    [
        Input("data", "Integers, float32, float64, or complex numbers.", keeps_dtype=True),
        Input(
            "weights",
            "The kernel, which may be flattened, or the kernels of the passes, joined. Without it, "
            "the one pass takes the mean of its window.",
            optional=True,
            keeps_dtype=True,
        ),
        Input("fill", "The one value of a constant border, or 0.", optional=True, keeps_dtype=True),
    ],
    [
        Param(
            "kernel",
            tuple,
            "The taps on each axis, if the weights' shape does not say.",
            minimum=1,
            maximum=_FARTHEST,
        ),
        Param(
            "start",
            tuple,
            "Where the first window begins on each axis, by default at 0.",
            minimum=-_FARTHEST,
            maximum=_FARTHEST,
        ),
        Param("shape", tuple, "The output's shape, which by default is the data's.", minimum=0),
        Param("modes", _modes, "'constant', the default, or a `pad_mode` other than 'zeros'."),
        Param("passes", tuple, "The axes of a separable filter, in order.", minimum=0),
        Param("folds", tuple, "For each pass, 1 to fold by sums, -1 by differences, or else 0."),
        Param("skip_zeros", bool, "Let one kernel's zeros ignore even NaN and Inf.", default=False),
        Param(
            "sums",
            str,
            "The dtype of the arithmetic.",
            default="float64",
            choices=("float32", "float64"),
        ),
        Param(
            "freedom",
            str,
            "What a kernel may do for speed: nothing, fuse each product with its addition, or also "
            "add in any order.",
            default="none",
            choices=("none", "fuse", "reorder"),
        ),
        Param(
            "to", named_dtype, "The output's dtype, which by default is the data's.", choices=DTYPES
        ),
    ],
    inference.infer_filter,
    reference=reference.filtered,
    rewrites=[FILTER_PARTS],
    resizable=["data", "shape"],
    case_guide=cases.FilterGuide,
)


POLYPHASE = Operator(
    "Polyphase",
    """Change the rate of signals by up / down, and compute only the samples that are kept.

    With `sample, phase = divmod(first + i * down, up)`, `result[..., i]` is the sum over t of
    `phases[phase, t] * data[..., sample + t]`. The data must hold every sample that this reads.

    Either input may be complex, but kernels see only real ones. If both are, each sample and each
    tap comes as a pair, on a last axis. As in SciPy, a term is then the sum of its two products,
    and the terms are added in order, with nothing fused.

    Examples
    --------
    >>> opreg.nd.Polyphase([2.0, 4.0, 8.0], [[1.0, 0.0], [0.5, 0.5]])  # twice the rate
    array([2., 3., 4., 6.])
    """,
    [
        Input("data", "The signals, along the last axis.", keeps_dtype=True),
        Input("phases", "One short filter for each phase, as (up, taps).", keeps_dtype=True),
    ],
    [
        Param("count", int, "The outputs of each signal, by default all there are.", minimum=0),
        Param("down", int, "The phases between outputs.", default=1, minimum=1, maximum=_FARTHEST),
        Param("first", int, "The first output's place, in phases.", default=0, minimum=0),
    ],
    inference.infer_polyphase,
    reference=reference.polyphase,
    rewrites=[POLYPHASE_PARTS],
    resizable=["data", "count"],
    case_guide=cases.PolyphaseGuide,
)


OPERATORS = (FILTER, POLYPHASE)
