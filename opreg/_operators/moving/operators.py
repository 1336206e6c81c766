"""The declarations of `Assemble` and `Resample`."""

from opreg import Input, Operator, Param
from opreg._operators.common.inference import FROM_THE_END
from opreg._operators.moving import cases, inference, reference
from opreg._operators.moving.pieces import MAX_INPUTS, PiecesParam, read_pieces

ASSEMBLE = Operator(
    "Assemble",
    """Build an array by copying strided boxes of other arrays, in one pass.

    Transposes, slices, tiles, joins and padding are all such copies. The output and each input
    count as one run, in C order. A piece of the sizes (m, n) copies, for each i < m and j < n:

        out[target_offset + i * target_strides[0] + j * target_strides[1]] =
            x[source_offset + i * source_strides[0] + j * source_strides[1]]

    The pieces must fill the output, and not overlap in it. The inputs share one dtype, of any kind.

    Examples
    --------
    >>> backwards, repeated = (0, [3], 2, [-1], 0, [1]), (1, [2], 0, [0], 3, [1])
    >>> opreg.nd.Assemble([1, 2, 3], [9], shape=5, pieces=[backwards, repeated])
    array([3, 2, 1, 9, 9])
    """,
    [
        Input(f"x{number}", "An array to copy from.", optional=number > 0)
        for number in range(MAX_INPUTS)
    ],
    [
        Param("shape", tuple, "The output's shape.", default=(), minimum=0),
        PiecesParam(
            "pieces",
            read_pieces,
            "For each box: (input number, sizes, source offset, source strides, target offset, "
            "target strides), all in elements. A stride may be negative, and a source's may be 0.",
            default=(),
        ),
    ],
    inference.infer_assemble,
    reference=reference.assemble,
    case_guide=cases.AssembleGuide,
    resizable=[f"x{number}" for number in range(MAX_INPUTS)],
)


RESAMPLE = Operator(
    "Resample",
    """Pick positions along an axis, or take weighted sums of them.

    Without weights this is `numpy.take`, as in a look-up of embeddings: the axes of `indices` take
    the place of `axis`. With weights, each pick is multiplied by its weight, and the last axis of
    `indices` is summed. That is one axis of a linear or cubic resize.

    A negative index counts from the end. An index that is still outside the axis means the nearest
    end of it, as in MXNet's `take`.

    Examples
    --------
    >>> opreg.nd.Resample([10.0, 20.0, 40.0], [2, 0, -2])
    array([40., 10., 20.])
    >>> opreg.nd.Resample([10.0, 20.0, 40.0], [[0, 1], [1, 2]], [[0.5, 0.5], [0.75, 0.25]])
    array([15., 25.])
    """,
    [
        Input("data", "The array to pick from."),
        Input("indices", "Positions on the axis, in any shape.", keeps_dtype=True),
        Input("weights", "The factor for each index.", optional=True),
    ],
    [Param("axis", int, f"The axis to pick along. {FROM_THE_END}", default=0)],
    inference.infer_resample,
    reference=reference.resample,
    case_guide=cases.ResampleGuide,
    resizable=["data", "indices", "weights"],
)


OPERATORS = (ASSEMBLE, RESAMPLE)
