"""Takes a loaded model through the passes, to a program that is ready to run."""

import weakref

import onnx_ir as ir

from opreg.extend import Settings
from opreg.interop.onnx._engine.handovers import check_runnable
from opreg.interop.onnx._engine.host import Host
from opreg.interop.onnx._engine.program import Program
from opreg.interop.onnx._passes import optimise
from opreg.interop.onnx._reading.graphs import dismantle


def prepared(model: ir.Model, settings: Settings) -> Program:
    """Return a program, which owns the model from now on. Refuse one that nothing can run."""
    opsets = model.opset_imports
    try:
        optimise(model)
        host = Host(opsets, settings.num_threads)
        program = Program(model.graph, opsets.get("", 0), settings, host)
        check_runnable(program.refusals)
    except BaseException:
        dismantle(model.graph)
        raise
    weakref.finalize(program, dismantle, model.graph).atexit = False
    return program
