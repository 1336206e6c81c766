"""Spares the optimiser on the Numba kernels of other CPUs' rows."""

from opreg_numba._jit.routine import Routine
from opreg_numba._target.cpu import host

_emit = Routine._module


def _emit_unoptimised(routine, symbol, variant):
    module = _emit(routine, symbol, variant)
    if variant is not None:  # the others serve every row
        for attribute in ("noinline", "optnone"):
            module.globals[symbol].attributes.add(attribute)
    return module


def optimise_only_if_native(cpu, monkeypatch):
    """Only the logic of another CPU's row can be tested here, and unoptimised it compiles sooner.

    This must last for one test only, or a later one would check this machine's row unoptimised.
    """
    if cpu.vector_bytes != host().vector_bytes:
        monkeypatch.setattr(Routine, "_module", _emit_unoptimised)
