"""What an operator's name says: whether it is a helper, and who may declare it.

A plugin may have declared `Pooling` before opreg had one. The plugin then keeps that name, and the
built-in operator is registered as `builtin_name("Pooling")`.
"""

_BUILTIN_PREFIX = "_opreg_"

# The operators of the first release. No working plugin can have declared one, so none may.
RESERVED_OPERATORS = frozenset(
    {
        "Adder",
        "Convolution",
        "ConvolutionBackwardData",
        "ConvolutionBackwardWeight",
        "Deconvolution",
        "GroupConvolution",
        "_AdderBackwardData",
        "_AdderBackwardWeight",
        "_AdderDataTangent",
        "_AdderWeightTangent",
    }
)


def builtin_name(name: str) -> str:
    """Return the name that always reaches opreg's own operator, whatever plugins declare.

    Use it wherever opreg calls one of its operators: `invoke(builtin_name("Pooling"), x, ...)`.
    """
    return _BUILTIN_PREFIX + name


def is_helper(name: str) -> bool:
    """Say whether an operator only serves other operators, as `_AdderBackwardData` does."""
    return name.removeprefix(_BUILTIN_PREFIX).startswith("_")
