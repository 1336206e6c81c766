"""The operators as functions that the `autograd` package differentiates, in both modes.

    from opreg.interop.autograd import Convolution

    autograd.grad(lambda w: Convolution(x, w, stride=2).sum())(w)

Every operator that has a gradient rule is here, a plugin's too, and `invoke` calls one by name.
They are the functions of `opreg.nd`, which hand autograd's arrays to a primitive.
"""

import typing as _typing

from opreg import extend as _extend
from opreg import invoke as invoke
from opreg import nd as _nd
from opreg import operators as _operators
from opreg.interop._extras import require as _require

_require("autograd", "autograd")


def __getattr__(name: str) -> _typing.Any:
    if name == "__all__":
        return __dir__()
    if name.startswith("_"):
        raise AttributeError(name)  # or tools that probe this module would be told of `nd`
    function = getattr(_nd, name)
    if name not in __dir__():
        raise AttributeError(f"{name}: its declaration has no gradient rule")
    return function


def __dir__() -> list[str]:
    return [
        "invoke",
        *(name for name in _operators() if _extend.registry().operator(name).gradient),
    ]
