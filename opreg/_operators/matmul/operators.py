"""The declaration of MatMul, and its inference. Any size may be unknown."""

from itertools import zip_longest

from opreg import Input, Operator, Param, ShapeError, TensorSpec
from opreg._operators.common.layers.dtypes import output_dtype
from opreg._operators.common.layers.inference import Inputs, Params, agree, shape_of
from opreg._operators.common.rewrites import WIDEN
from opreg._operators.matmul.as_convolution import AS_CONVOLUTION, turned
from opreg._operators.matmul.cases import MatMulGuide
from opreg._operators.matmul.chunking import plan_chunks
from opreg._operators.matmul.gradients import gradient
from opreg._operators.matmul.reference import matmul


def _infer(inputs: Inputs, params: Params) -> TensorSpec:
    a, b, dtype = shape_of(inputs, "a"), shape_of(inputs, "b"), output_dtype(inputs)
    for name, shape in (("a", a), ("b", b)):
        if shape is not None and len(shape) < 2:
            raise ShapeError(f"{name} must have at least two axes, got shape {shape}")
    if a is None or b is None:
        return TensorSpec(None, dtype)
    ta, tb = params["transpose_a"], params["transpose_b"]
    (*of_a, rows, a_depth), (*of_b, b_depth, columns) = turned(a, ta), turned(b, tb)
    depth = agree(
        "the length of the summed axis",
        (f"a {a}" + " transposed" * ta, a_depth),
        (f"b {b}" + " transposed" * tb, b_depth),
    )
    batch: list[int | None] = []
    for sizes in zip_longest(of_a[::-1], of_b[::-1], fillvalue=1):
        if len(known := set(sizes) - {1, None}) > 1:
            raise ShapeError(f"the leading axes of a {a} and b {b} do not broadcast together")
        batch.insert(0, known.pop() if known else None if None in sizes else 1)
    inputs["a"] = TensorSpec(turned((*of_a, rows, depth), ta), inputs["a"].dtype)
    inputs["b"] = TensorSpec(turned((*of_b, depth, columns), tb), inputs["b"].dtype)
    return TensorSpec((*batch, rows, columns), dtype)


MATMUL = Operator(
    "MatMul",
    """Multiply matrices, or stacks of them, as `numpy.matmul` does.

        out[..., m, n] = sum over k of a[..., m, k] * b[..., k, n]

    Each input has two axes or more, and those before the last two broadcast together. Nothing is
    conjugated, and the dtypes are as in `Convolution`. Each product is also one group of a
    convolution with one tap, so it runs on the kernels of `Convolution` as well as on its own.

    Examples
    --------
    >>> opreg.nd.MatMul([[1.0, 2.0]], [[1.0, 10.0], [-1.0, 0.0]], transpose_b=True)
    array([[21., -1.]])
    """,
    [
        Input("a", "The left matrices: (..., rows, depth)."),
        Input("b", "The right matrices: (..., depth, columns)."),
    ],
    [
        Param("transpose_a", bool, "If True, `a` is (..., depth, rows).", default=False),
        Param("transpose_b", bool, "If True, `b` is (..., columns, depth).", default=False),
    ],
    _infer,
    gradient=gradient,
    reference=matmul,
    rewrites=[AS_CONVOLUTION, WIDEN],
    case_guide=lambda _: MatMulGuide(),
    chunking=plan_chunks,
)
