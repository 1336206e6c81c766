"""The declaration of FullyConnected."""

from opreg import Input, Operator, Param
from opreg._operators.activation.params import ACTIVATION, SLOPE
from opreg._operators.common.layers.declarations import NO_BIAS, RESIDUAL
from opreg._operators.common.rewrites import FINISH
from opreg._operators.fully_connected.as_convolution import AS_CONVOLUTION, gradient
from opreg._operators.fully_connected.cases import FullyConnectedGuide
from opreg._operators.fully_connected.chunking import plan_chunks
from opreg._operators.fully_connected.inference import infer
from opreg._operators.fully_connected.reference import fully_connected

FULLY_CONNECTED = Operator(
    "FullyConnected",
    """Multiply each row of the data by a matrix: a dense, or linear, layer.

        out[n, h] = activation(sum of data[n, f] * weight[h, f] + bias[h] + residual[n, h])

    The sum is over the features f, and nothing is conjugated. The dtypes are as in `Convolution`.
    This is also a channels-last convolution with one tap, so it runs on the kernels of
    `Convolution` as well as on its own.

    Examples
    --------
    >>> opreg.nd.FullyConnected([[1.0, 2.0]], [[1.0, 10.0], [-1.0, 0.0]], activation="relu")
    array([[21.,  0.]])
    """,
    [
        Input("data", "The rows: (batch, features), or any shape that `flatten` describes."),
        Input("weight", "The matrix: (num_hidden, features)."),
        Input("bias", "One value per hidden unit, added to its output.", optional=True),
        RESIDUAL,
    ],
    [
        Param(
            "num_hidden",
            int,
            "The outputs for each row. It is taken from the weight when absent, and checked when "
            "given.",
            minimum=0,
        ),
        NO_BIAS,
        Param(
            "flatten",
            bool,
            "If True, all axes after the first are the features, so (8, 4, 5) gives "
            "(8, num_hidden). If False only the last is, so it gives (8, 4, num_hidden).",
            default=True,
        ),
        ACTIVATION,
        SLOPE,
    ],
    infer,
    gradient=gradient,
    reference=fully_connected,
    rewrites=[AS_CONVOLUTION, FINISH],
    case_guide=lambda _: FullyConnectedGuide(),
    chunking=plan_chunks,
)
