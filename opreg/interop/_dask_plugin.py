"""Registers the handler of Dask's arrays. Dask is imported only by those who pass one."""

from typing import Any

import opreg


def _invoke(call: opreg.ForeignCall) -> Any:
    from opreg.interop.dask._graph import invoke_lazily

    return invoke_lazily(call)


def _namespace() -> Any:
    from opreg.interop.dask import _namespace

    return _namespace


def _check(name: str, array: Any) -> None:
    from opreg.interop.dask._blocks import check

    check(name, array)


@opreg.hookimpl
def opreg_array_handlers() -> list[opreg.ArrayHandler]:
    return [opreg.ArrayHandler("dask.array.Array", _invoke, _namespace, _check)]
