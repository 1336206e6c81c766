"""Spares the optimiser on the Numba kernels of other CPUs' rows."""

from opreg_numba._conv.quantized.strips import _strip_task
from opreg_numba._conv.rows.tile import sweep
from opreg_numba._conv.strips.op import _sweep_line
from opreg_numba._conv.winograd.transforms import _transform
from opreg_numba._jit.routine import Routine
from opreg_numba._micro.gather_tile import multiply
from opreg_numba._micro.pixel_tile import multiply_pixels
from opreg_numba._target.cpu import host

# These take most of the compiling. On some other routines, LLVM aborts if they are unoptimised.
_TILES = (multiply, multiply_pixels, sweep, _sweep_line, _strip_task, _transform)
_emit = Routine._module


def _emit_unoptimised(routine, symbol, variant):
    module = _emit(routine, symbol, variant)
    if routine in _TILES:
        for attribute in ("noinline", "optnone"):
            module.globals[symbol].attributes.add(attribute)
    return module


def optimise_only_if_native(cpu, monkeypatch):
    """Only the logic of another CPU's row can be tested here, and unoptimised it compiles sooner.

    This must last for one test only, or a later one would check this machine's row unoptimised.
    """
    if cpu.vector_bytes != host().vector_bytes:
        monkeypatch.setattr(Routine, "_module", _emit_unoptimised)
