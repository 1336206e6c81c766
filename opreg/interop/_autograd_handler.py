"""Registers the handler of autograd's arrays. autograd is imported only by those who pass one."""

from typing import Any

import numpy as np

import opreg


def _invoke(call: opreg.ForeignCall) -> Any:
    from autograd.tracer import getval

    from opreg.interop._autograd_primitive import run

    for name, array in call.inputs.items():
        if not isinstance(getval(array), np.ndarray | np.generic | float | complex):
            raise opreg.DTypeError(
                f"autograd differentiates calls on NumPy arrays only, but {name} is of type "
                f"{type(array).__module__}.{type(array).__name__}; use opreg.backward"
            )
    return run(call, *call.inputs.values())


def _namespace() -> Any:
    from opreg.interop import _autograd_namespace

    return _autograd_namespace


@opreg.hookimpl
def opreg_array_handlers() -> list[opreg.ArrayHandler]:
    return [opreg.ArrayHandler("autograd.numpy.numpy_boxes.ArrayBox", _invoke, _namespace)]
