"""The declarations of `Softmax`, `LayerNorm`, `Normalize` and `Reduce`."""

from opreg import Input, Operator, Param
from opreg._operators.along_axes import cases, gradients, inference, reference
from opreg._operators.along_axes.rewrites import FILL, TRANSPOSE_LAYOUT
from opreg._operators.common.inference import FROM_THE_END
from opreg._operators.common.rewrites import WIDEN
from opreg.chunking import follow_data

_DATA = Input("data", "Floats of any shape. float16 and bfloat16 are computed in float32.")
_AXIS = Param("axis", int, f"The axis to work along. {FROM_THE_END}", default=-1)
_EPS = Param("eps", float, "Is added to the variance.", default=1e-5, minimum=0)


SOFTMAX = Operator(
    "Softmax",
    """Turn scores into shares that add up to 1 along an axis: exp(x) / sum(exp(x)).

    No score is too large. One of -inf gets 0, so it serves as a mask. If the scores along the axis
    hold NaN or +inf, or nothing but -inf, all their results are NaN.

    Examples
    --------
    >>> opreg.nd.Softmax([[1000.0, 1000.0], [0.0, -np.inf]])
    array([[0.5, 0.5],
           [1. , 0. ]])
    """,
    [_DATA],
    [_AXIS, Param("log", bool, "Return the logarithm, as `log_softmax` does.", default=False)],
    inference.infer_softmax,
    gradient=gradients.softmax_gradient,
    reference=reference.softmax,
    rewrites=[WIDEN, TRANSPOSE_LAYOUT],
    case_guide=cases.SoftmaxGuide,
    chunking=lambda problem, chunks: follow_data(problem, chunks, [problem.params.axis]),
    resizable=["data"],
)

LAYER_NORM = Operator(
    "LayerNorm",
    """Give the values along an axis a mean of 0 and a variance of 1, then scale and shift them.

        out = (data - mean) / sqrt(variance + eps) * gamma + beta

    The variance is the mean of the squared distances from the mean. Data with a large offset loses
    no digits, and no square overflows. The output's dtype is `numpy.result_type` of the inputs.

    A kernel always gets all three inputs. Where a call leaves out gamma or beta, it gets ones or
    zeros. For several axes, or for an RMS, instance or group norm, see `Normalize`.

    Examples
    --------
    >>> opreg.nd.LayerNorm([[1.0, 3.0], [50.0, 10.0]], [1.0, 2.0], [0.0, 100.0], eps=0)
    array([[ -1., 102.],
           [  1.,  98.]])
    """,
    [
        _DATA,
        Input("gamma", "One factor for each position along the axis.", optional=True),
        Input("beta", "One shift for each position along the axis.", optional=True),
    ],
    [_AXIS, _EPS],
    inference.infer_layer_norm,
    gradient=gradients.normalize_gradient,
    reference=reference.layer_norm,
    rewrites=[FILL, WIDEN, TRANSPOSE_LAYOUT],
    case_guide=cases.LayerNormGuide,
    chunking=lambda problem, chunks: follow_data(
        problem, chunks, [problem.params.axis], unsplit=["gamma", "beta"]
    ),
    resizable=["data", "gamma", "beta"],
)

NORMALIZE = Operator(
    "Normalize",
    """Normalise as `LayerNorm` does, but over any axes, and with factors that broadcast.

    An RMS norm is `center=False`. The instance norm of (batch, channels, y, x) images is
    `axis=(2, 3)`, with gamma and beta of shape (channels, 1, 1). For a group norm, first reshape
    them to (batch, groups, channels of a group, pixels), and give gamma and beta the shape
    (groups, channels of a group, 1).

    Examples
    --------
    >>> opreg.nd.Normalize([[1.0, 7.0], [-2.0, 2.0]], [[10.0], [3.0]], center=False, eps=0)
    array([[ 2., 14.],
           [-3.,  3.]])
    """,
    [
        _DATA,
        Input("gamma", "The factors, which broadcast to the data as in NumPy.", optional=True),
        Input("beta", "The shifts, which broadcast likewise.", optional=True),
    ],
    [
        Param("axis", tuple, f"The axis or axes to work along. {FROM_THE_END}", default=-1),
        Param("center", bool, "If False, the mean counts as 0.", default=True),
        _EPS,
    ],
    inference.infer_normalize,
    gradient=gradients.normalize_gradient,
    reference=reference.normalize,
    rewrites=[WIDEN],
    case_guide=cases.NormalizeGuide,
    chunking=lambda problem, chunks: follow_data(problem, chunks, problem.params.axis),
    resizable=["data", "gamma", "beta"],
)


REDUCE = Operator(
    "Reduce",
    """Make one number of the values along some axes: their sum, mean, maximum and so on.

    The output has the data's dtype. A NaN stays, in a maximum too. The error of a sum does not grow
    with its length, and a sum, a mean or a norm overflows only if its result does not fit. An
    integer result is cut toward zero, and saturates.

    Examples
    --------
    >>> opreg.nd.Reduce([[3.0, 4.0], [5.0, 12.0]], kind="norm", axis=1)
    array([ 5., 13.])
    """,
    [Input("data", "Floats or integers, of any shape.")],
    [
        Param(
            "kind",
            str,
            "What to compute. 'norm' is the root of the sum of squares.",
            default="sum",
            choices=inference.REDUCTIONS,
        ),
        Param("axis", tuple, f"The axis or axes to reduce, by default all. {FROM_THE_END}"),
        Param("keepdims", bool, "Keep those axes, with size 1.", default=False),
    ],
    inference.infer_reduce,
    reference=reference.reduce,
    rewrites=[WIDEN],
    case_guide=cases.ReduceGuide,
    chunking=lambda problem, chunks: follow_data(problem, chunks, problem.params.axis),
    resizable=["data"],
)


OPERATORS = (SOFTMAX, LAYER_NORM, NORMALIZE, REDUCE)
