"""The declarations of the operators that work element by element."""

from opreg import Input, Operator, Param
from opreg._operators.common.activations import ACT_TYPE, SLOPE, SPECIAL_FUNCTIONS
from opreg._operators.common.dtypes import named_dtype
from opreg._operators.common.reference import activation
from opreg._operators.elementwise import cases, gradients, inference, reference
from opreg._operators.elementwise.functions import ON_FLOATS, ON_INTEGERS
from opreg._operators.elementwise.inference import CAST_DTYPES
from opreg._operators.elementwise.program import INPUTS
from opreg.chunking import follow_data

_RESULTS = (*inference.BYTES, "bool", "int32")
_INTEGERS = ", ".join(inference.READ_AS_FLOAT)
_DATA = Input("data", "An array of any shape.")

ACTIVATION = Operator(
    "Activation",
    """Apply an activation function to each element of an array.

    The output has the data's shape and dtype. In float32, each value is within 2e-6 of the true
    one, relative to max(1, abs(value)), and an infinite input gives the function's limit. float16
    and bfloat16 are computed in float32. Right after a convolution or `FullyConnected`, that
    operator's own `activation` parameter is faster, as it saves a pass over the array.

    Examples
    --------
    >>> opreg.nd.Activation([-2.0, 0.0, 3.0], act_type="leaky_relu", slope=0.25)
    array([-0.5,  0. ,  3. ])
    """,
    [_DATA],
    [ACT_TYPE, SLOPE],
    inference.infer_activation,
    gradient=gradients.activation_gradient,
    reference=activation,
    case_guide=cases.ActivationGuide,
    chunking=follow_data,
    resizable=["data"],
)


ELEMENTWISE = Operator(
    "Elementwise",
    f"""Run a short program on each element of arrays that broadcast together, in one pass.

    A program is a list of steps, named v0, v1 and so on in order, and the last is the result. Each
    step calls one function on inputs (x0 to x7), earlier steps or numbers.

    The functions are {", ".join(ON_FLOATS)}.

    A comparison gives 0 or 1, `where` tests for nonzero, `max` and `min` keep a NaN, and `round`
    takes a tie to the even side. The second argument of `leaky_relu` and `elu` is their factor.

    The floats among the inputs must share a dtype. float16 and bfloat16 are computed in float32.
    An input of {_INTEGERS} is read as float32, and one of bool as 0 or 1. For bytes, the
    result is rounded and saturated, and a NaN becomes the lowest value. So one pass can dequantise,
    compute and quantise.

    If an input is int64, the program computes in int64 instead, which wraps around, as a result of
    int32 does. It then takes no floats, and its functions are {", ".join(ON_INTEGERS)}.
    The last rounds down, and gives 0 for a divisor of 0.

    A kernel finds the program already parsed: see `opreg.elementwise.Program`.

    Examples
    --------
    >>> opreg.nd.Elementwise([6.0, -8.0], 1.0, program="v0 = mul(x0, 0.5); v1 = max(v0, x1)")
    array([3., 1.])
    """,
    [
        Input(name, f"What the program calls {name}.", optional=name != "x0", keeps_dtype=True)
        for name in INPUTS
    ],
    [
        Param("program", str, "The steps, with a semicolon between them."),
        Param("to", named_dtype, "The output's dtype, if no float.", choices=_RESULTS, opt_in=True),
    ],
    inference.infer_elementwise,
    reference=reference.elementwise,
    case_guide=cases.ElementwiseGuide,
    resizable=INPUTS,
)


CAST = Operator(
    "Cast",
    """Convert each element to another dtype, as NumPy's `astype` does.

    A float is cut toward zero to make an integer, and the result is undefined if that does not fit.

    Examples
    --------
    >>> opreg.nd.Cast([-1.7, 0.2, 2.9], to="int8")
    array([-1,  0,  2], dtype=int8)
    """,
    [Input("data", "An array of any shape.", keeps_dtype=True)],
    [Param("to", named_dtype, "The output's dtype, which must be given.", choices=CAST_DTYPES)],
    inference.infer_cast,
    reference=reference.cast,
    case_guide=cases.CastGuide,
    resizable=["data"],
)


SPECIAL_FUNCTION = Operator(
    "SpecialFunction",
    """Apply the sigmoid, or the standard normal distribution or its density, to each element.

    The activations' gradient rules call it, so that they work on any library's arrays. Unlike
    `Activation`, it keeps the digits of a tiny result.

    Examples
    --------
    >>> opreg.nd.SpecialFunction([-np.inf, 0.0, 1.0], function="normal_cdf").round(3)
    array([0.   , 0.5  , 0.841])
    """,
    [_DATA],
    [Param("function", str, "The function, which must be given.", choices=SPECIAL_FUNCTIONS)],
    inference.infer_special,
    gradient=gradients.special_gradient,
    reference=reference.special_function,
    helper=True,
    case_guide=cases.SpecialGuide,
    chunking=follow_data,
    resizable=["data"],
)


OPERATORS = (ACTIVATION, ELEMENTWISE, CAST, SPECIAL_FUNCTION)
