"""Imports an optional dependency, such as Dask, with a helpful error if it is missing."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = error.name or module
        advice = f"{missing} is not installed: pip install {missing.partition('.')[0]}"
        advice += f", or install opreg with its extra, opreg[{extra}]"
        raise ModuleNotFoundError(advice, name=missing) from error
