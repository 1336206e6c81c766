"""The declaration of `Reduce`, and its inference."""

from typing import Any

from opreg import Input, Operator, Param, ShapeError, TensorSpec
from opreg._operators.common.axes.inference import FROM_THE_END, settle_axes
from opreg._operators.common.rewrites import WIDEN
from opreg._operators.dtypes import FLOATS, INTEGERS, require_dtype
from opreg._operators.reduce.cases import ReduceGuide
from opreg._operators.reduce.reference import REDUCTIONS, reduce
from opreg.chunking import follow_data


def _infer(inputs: dict[str, TensorSpec], params: dict[str, Any]) -> TensorSpec:
    data, kind = inputs["data"], params["kind"]
    settle_axes(data, params)
    require_dtype(data, (*FLOATS, *INTEGERS))
    if data.shape is None:
        return data
    shape = list(data.shape)
    if kind in ("mean", "max", "min") and any(shape[axis] == 0 for axis in params["axis"]):
        raise ShapeError(f"an empty axis has no {kind}: data is {data}, and axis {params['axis']}")
    for axis in reversed(params["axis"]):
        at = len(data.shape) + axis
        shape[at : at + 1] = [1] * params["keepdims"]
    return TensorSpec(shape, data.dtype)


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
            choices=tuple(REDUCTIONS),
        ),
        Param("axis", tuple, f"The axis or axes to reduce, by default all. {FROM_THE_END}"),
        Param("keepdims", bool, "Keep those axes, with size 1.", default=False),
    ],
    _infer,
    reference=reduce,
    rewrites=[WIDEN],
    case_guide=lambda _: ReduceGuide(),
    chunking=lambda problem, chunks: follow_data(problem, chunks, problem.params.axis),
)
