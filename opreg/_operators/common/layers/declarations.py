"""The inputs and parameters that the layers declare alike."""

from opreg import Input, Param

RESIDUAL = Input(
    "residual",
    "An array of the output's shape, added after the bias and before the activation.",
    optional=True,
    opt_in=True,
)
NO_BIAS = Param(
    "no_bias", bool, "Follows from whether a bias is passed. A contradiction is an error."
)
