"""Runs the Numba kernels of any CPU row on this machine."""

from contextlib import contextmanager

import pytest
from registering import registered

from opreg_numba._jit.routine import Routine
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import host

_emit = Routine._module


def _emit_unoptimised(routine, symbol, variant):
    module = _emit(routine, symbol, variant)
    if variant is not None:  # the others serve every row
        for attribute in ("noinline", "optnone"):
            module.globals[symbol].attributes.add(attribute)
    return module


@contextmanager
def emulated(cpu):
    """Register a row's kernels as the backend "row".

    Only the logic of another CPU's row can be tested here, and unoptimised it compiles sooner.
    """
    with pytest.MonkeyPatch.context() as patch, registered(*kernels_for(cpu, "row")):
        if cpu.vector_bytes != host().vector_bytes:
            patch.setattr(Routine, "_module", _emit_unoptimised)
        yield cpu
