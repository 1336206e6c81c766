"""Claims autograd's arrays. Discovery loads this, so autograd is imported only once one is seen."""

from typing import Any

import opreg


def _invoke(call: opreg.ForeignCall) -> Any:
    from opreg.interop._autograd_primitive import run

    return run(call, *call.inputs.values())


def _namespace() -> Any:
    from opreg.interop import _autograd_namespace

    return _autograd_namespace


@opreg.hookimpl
def opreg_array_handlers() -> list[opreg.ArrayHandler]:
    return [opreg.ArrayHandler("autograd.numpy.numpy_boxes.ArrayBox", _invoke, _namespace)]
