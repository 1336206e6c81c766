"""Finds the steps of a run, for `explain`, by running no more of the model than that takes.

It runs on NumPy's kernels, which need no compiling.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import onnx_ir as ir

from opreg import OpregError
from opreg.interop.onnx._engine.plans import Families
from opreg.interop.onnx._engine.program import SUBGRAPH, Program, contents
from opreg.interop.onnx._engine.recording import record
from opreg.interop.onnx._engine.replay import Arena, Replay
from opreg.sizes import present

_MAX_BYTES = 2**28  # of one tensor


class HostStep(NamedTuple):
    """Nodes that run outside the registry, what runs them, and why."""

    nodes: Sequence[ir.Node]
    runner: str
    note: str


Parts = list[Replay | HostStep]


class _TooLarge(OpregError):
    """Ends a list of steps early."""


def parts_of(program: Program, feeds: Mapping[ir.Value, Any]) -> Parts:
    """Return what a run would do. The last part is not run, since no step depends on it."""
    parts: Parts = []
    with suppress(_TooLarge):
        _explore(program, dict(feeds), parts, runs_last=False)
    return parts


def _explore(program: Program, arrays: dict[ir.Value, Any], parts: Parts, runs_last: bool) -> None:
    """Add each part to `parts`, and run it."""
    schedule, start = program.schedule, 0
    on_numpy = Families(schedule.settings._replace(backend="numpy"))
    while start < len(schedule.nodes):
        recording, node = record(schedule, start, arrays), schedule.nodes[start]
        if recording.stop == start and node in program.control_labels:
            _explore_bodies(program, node, arrays, parts)
            start += 1
            continue
        if (stop := recording.stop) > start:
            parts.append(Replay(recording, program.families, program.has_open_axes))
            held = [t.buffer for s in recording.steps for t in (s.output, *s.inputs.values())]
            held += (each.buffer for each in recording.imports)
            sizes = [present(b.size) * b.dtype.itemsize for b in held if b.known is None]
        else:
            task = program.handovers.task_at(start)
            nodes, values = task.excerpt.nodes, task.excerpt.inputs
            runner, reason = task.runner(contents(values, arrays)), recording.why_stopped
            note = f"no operator takes {reason}" if reason else "opreg has no operator for this"
            parts.append(HostStep(nodes, runner.name, note))
            stop += len(nodes)
            sizes = [getattr(arrays.get(value), "nbytes", 0) for value in filter(None, values)]
        if stop == len(schedule.nodes) and not runs_last:
            return
        if (largest := max(sizes, default=0)) > _MAX_BYTES:
            note = f"to find the steps from here on takes a run on {largest:,} bytes"
            parts.append(HostStep(schedule.nodes[stop:][:1] or [node], "unknown", note))
            raise _TooLarge
        if recording.stop > start:
            replay, state = program.recorded(start, arrays, arena := Arena(), on_numpy)
            replay.run(state, arrays, arena)
        elif not program.run_outside(start, arrays, None):
            parts.pop()  # its nodes go one by one instead
            continue
        for value in schedule.expiring(start, stop):
            arrays.pop(value, None)
        start = stop


def _explore_bodies(
    program: Program, node: ir.Node, arrays: dict[ir.Value, Any], parts: Parts
) -> None:
    """Run a node that has subgraphs, and add the parts of the first run of each."""
    seen: set[Program] = set()

    def run_body(body: Program, feeds: dict[ir.Value, Any]) -> list[Any]:
        if body in seen:
            return body.run(feeds)
        seen.add(body)
        _explore(body, feeds, parts, runs_last=True)
        return contents(body.schedule.outputs, feeds)

    parts.append(HostStep([node], SUBGRAPH, "whose steps follow"))
    program.run_control(node, arrays, run_body)
