"""Computes a node at once, when all its inputs are known."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from opreg.extend import Call, CallSequence, make_plan
from opreg.interop.onnx._engine.host import Host
from opreg.interop.onnx._engine.plans import settings_for
from opreg.interop.onnx._lowering.recorder import Decline, Recorder, Step
from opreg.interop.onnx._lowering.table import lowering_of
from opreg.interop.onnx._lowering.tensor import Tensor, is_numeric
from opreg.interop.onnx._reading.graphs import naming_node


def _run(step: Step, recorder: Recorder) -> None:
    """Run on NumPy's kernels, since compiling one for a single call would take longer."""
    problem = step.problem
    plan = make_plan(problem, settings_for(problem, recorder.settings._replace(backend="numpy")))
    arrays = {name: recorder.need(tensor) for name, tensor in step.inputs.items()}
    if step.guard:
        step.guard(*map(arrays.get, plan.argument_names))
    arrays |= {name: plan.pack(name, arrays[name]) for name in problem.constants}
    results = [np.empty(each.shape, each.dtype) for each in problem.outputs]
    op = plan.op_for({name: tensor.dtype for name, tensor in step.inputs.items()})
    arguments = [problem.join(results), *map(arrays.get, plan.argument_names)]
    CallSequence([Call(plan, op, arguments, is_fixed=False)]).run()
    for output, result in zip(step.outputs, results, strict=True):
        output.buffer.known = result.ravel()


def fold(
    recorder: Recorder, host: Host, node: ir.Node, inputs: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    """Return the node's outputs with their contents, and leave no step in the recorder."""
    lower, first = lowering_of(node), len(recorder.steps)
    if lower is not None and (lower.makes_views or not host.task(node).has_numpy_code):
        try:
            with suppress(Decline), naming_node(node):
                outputs = lower.apply(recorder, node, inputs)
                for step in recorder.steps[first:]:
                    if any(each.size for each in step.outputs):
                        _run(step, recorder)
                return outputs
        finally:
            del recorder.steps[first:]
    results = host.task(node).run([None if each is None else each.value for each in inputs])
    if not all(map(is_numeric, results.values())):
        raise Decline("")
    left_out = np.empty(0)
    return [Tensor.of(results.get(value, left_out)) for value in node.outputs]
