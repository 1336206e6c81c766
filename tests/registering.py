"""Registers kernels and operators for a while. In one test, the fixture `plug` is shorter."""

from contextlib import contextmanager
from types import SimpleNamespace

import opreg


@contextmanager
def registered(*parts):
    operators = [part for part in parts if isinstance(part, opreg.Operator)]
    kernels = [part for part in parts if not isinstance(part, opreg.Operator)]
    plugin = SimpleNamespace(
        opreg_operators=opreg.hookimpl(lambda: operators),
        opreg_kernels=opreg.hookimpl(lambda: kernels),
    )
    opreg.register(plugin)
    try:
        yield
    finally:
        opreg.unregister(plugin)
