"""The table that `Session.explain` returns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from opreg import NoKernelError, Problem
from opreg.extend import Rows, Settings, Table
from opreg.interop.onnx._engine.exploring import HostStep
from opreg.interop.onnx._engine.plans import settings_for
from opreg.interop.onnx._engine.replay import Replay
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._reading.graphs import origins
from opreg.sizes import present, with_sizes


@dataclass(frozen=True)
class Row:
    """One step of a run.

    Attributes:
        nodes: The (type, name) of each node that the step computes or serves.
        problem: The call of an operator, or None for a node that runs outside the registry.
        kernel: The kernel's name, or what runs the node instead.
    """

    nodes: tuple[tuple[str, str], ...]
    problem: Problem | None
    kernel: str
    note: str


def _nodes(*nodes: ir.Node) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(each for node in nodes for each in origins(node)))


def _drops_to_float(step: Step) -> bool:
    """Say whether a step turns bytes that the model has computed into floats."""
    variables = (each for each in step.inputs.values() if not each.is_known)
    return step.output.dtype.kind == "f" and any(
        each.dtype in ("int8", "uint8") for each in variables
    )


def _row(step: Step, choose: Callable[[], Any], settings: Settings) -> Row:
    problem = with_sizes(step.problem, present)
    own = settings_for(problem, settings) if settings.backend else settings
    try:
        chosen = choose()
    except NoKernelError as error:
        return Row(_nodes(step.node), problem, "none", " ".join(str(error).split()))
    fused = [problem.params.get("activation"), "residual" in problem.inputs and "residual"]
    notes = [
        *(f"fused {each}" for each in fused[::-1] if each),
        *["back to float"] * _drops_to_float(step),
        *chosen.rewrites,
        *["tuned"] * chosen.tuned,
        *[f"{settings.backend} lacks this operator"]
        * (settings.backend not in (None, own.backend)),
    ]
    return Row(_nodes(step.node), problem, chosen.kernel, ", ".join(notes))


def _rows(parts: Iterable[Replay | HostStep], settings: Settings) -> Iterator[Row]:
    for part in parts:
        if isinstance(part, Replay):
            yield from (_row(step, choose, settings) for step, choose in part.choices())
        else:
            yield Row(_nodes(*part.nodes), None, part.runner, part.note)


class Report(Rows[Row]):
    """The steps of a run, in order. It prints as a table."""

    def __init__(self, parts: Iterable[Replay | HostStep], settings: Settings) -> None:
        super().__init__(list(_rows(parts, settings)))
        self._settings = settings

    def settings_for(self, problem: Problem) -> Settings:
        """Return the settings under which the Session dispatches a step's problem."""
        return settings_for(problem, self._settings)

    def table(self) -> Table:
        outside = sum(row.problem is None for row in self)
        return Table(
            (f"{len(self)} steps, of which {outside} run outside the registry",),
            ("node", "stands for", "operator", "kernel", "output", "notes"),
            [
                (
                    row.nodes[0][1],
                    " + ".join(op_type for op_type, _ in row.nodes),
                    row.problem.operator if row.problem else "-",
                    row.kernel,
                    str(row.problem.output) if row.problem else "-",
                    row.note,
                )
                for row in self
            ],
        )
