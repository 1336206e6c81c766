"""A recording's steps with their kernels chosen and their constants packed.

Neighbouring steps join a backend's batch where they can. That takes a new size, and runs them,
with no Python for each step. The others are called one by one.
"""

import math
from array import array
from collections import deque
from collections.abc import Sequence

from opreg.extend import Batch, Call, Family, Pattern, Plan, Rounds
from opreg.interop.onnx._engine.layout import Blocks, PlacedStep
from opreg.interop.onnx._engine.plans import Packed, pack
from opreg.interop.onnx._lowering.recorder import Step
from opreg.interop.onnx._reading.graphs import naming_node
from opreg.interop.onnx._reading.shelf import put_back

_FEW = 8
_MAX_PACKINGS = 4  # that one step keeps, as a kernel may pack in another way for each size


class Layer:
    """The plans of some equal steps. `slots` has the sizes that their family takes."""

    def __init__(self, family: Family, slots: Sequence[int], step: Step) -> None:
        self.family, self.slots, self._node = family, slots, step.node
        self._last: tuple[list[int], Pattern, Plan] | None = None

    def match(self, values: "array[int]") -> tuple[Pattern, "array[int]"]:
        with naming_node(self._node):
            return self.family.match([values[slot] for slot in self.slots])

    def may_join(self, pattern: Pattern, values: "array[int]") -> bool:
        """A rigid pattern would need a new batch at each size, unless such sizes are few."""
        return not pattern.is_rigid or math.prod(abs(values[slot]) for slot in self.slots) <= _FEW

    def plan(self, values: "array[int]") -> tuple[Pattern, Plan]:
        sizes = [values[slot] for slot in self.slots]
        if (last := self._last) is None or last[0] != sizes:
            pattern, own = self.match(values)
            last = self._last = sizes, pattern, pattern.at(own)
        return last[1:]


class _Alone:
    """A step that Python calls. It looks its plan up for each size."""

    def __init__(self, placed: PlacedStep, layer: Layer, is_traced: bool) -> None:
        self._placed, self._layer, self._is_traced = placed, layer, is_traced
        self._packings: deque[dict[str, Packed]] = deque(maxlen=_MAX_PACKINGS)
        self._pattern: Pattern | None = None

    def resize(self, values: "array[int]") -> bool:
        (step, _, outputs, inputs, _), (pattern, plan) = self._placed, self._layer.plan(values)
        if pattern is not self._pattern:
            packed, names = pack(plan, step), plan.argument_names
            if packed not in self._packings:
                self._packings.append(packed)
            self._arguments = [packed[name].content if name in packed else None for name in names]
            dtypes = {name: view.dtype for name, view in inputs.items()}
            self._is_direct = plan.takes_as_they_are(dtypes) and not self._is_traced
            self._pattern, self._plain = pattern, [step.inputs[n].buffer.known for n in packed]
        self._plan, self._outputs = plan, [view.at(values) for view in outputs]
        self._inputs = [(plan.argument_names.index(n), v.at(values)) for n, v in inputs.items()]
        return True

    def run(self, blocks: Blocks) -> None:
        plan, arguments = self._plan, self._arguments.copy()
        for position, find in self._inputs:
            arguments[position] = find(blocks)
        out = plan.problem.join([find(blocks) for find in self._outputs])
        if self._is_direct:
            plan.fill(out, arguments)
        else:
            plan.run(arguments, out)
        if self._plain:  # a kernel may pack only in its first call
            put_back(self._plain)
            self._plain = []

    def repeat(self, blocks: Blocks, rounds: Rounds) -> int:
        return 0


def _joined(
    batch: Batch | None,
    placed: PlacedStep,
    layer: Layer,
    pattern: Pattern,
    packed: dict[str, Packed],
) -> Batch | None:
    plan, (step, _, outputs, inputs, _) = pattern.plan, placed
    dtypes = {name: view.dtype for name, view in inputs.items()}
    if not plan.takes_as_they_are(dtypes):
        return None
    given = {name: each.content for name, each in packed.items()}
    given |= {name: view.place for name, view in inputs.items()}
    arguments = (
        plan.problem.join([view.place for view in outputs]),
        *map(given.get, plan.argument_names),
    )
    batch = plan.join(batch, Call(arguments, pattern.tape, layer.slots))
    put_back(step.inputs[name].buffer.known for name in packed)  # a kernel may pack only now
    return batch


def link(
    steps: Sequence[PlacedStep],
    layers: Sequence[Layer],
    values: "array[int]",
    kept: set[Packed],
    is_traced: bool,
) -> list[Batch]:
    """Return the parts of a run, for the patterns that these values call for.

    Args:
        kept: Receives the packed constants, which must live as long as the parts do.
        is_traced: Whether each step must be a call of its own.
    """

    def constant_bytes(number: int) -> int:
        step = steps[number].step
        return sum(
            int(step.inputs[n].size) * step.inputs[n].dtype.itemsize for n in step.problem.constants
        )

    plans = [layer.plan(values) for layer in layers]
    # While a weight is packed it is held twice, so the largest goes first, while there is room.
    order = sorted(range(len(steps)), key=constant_bytes, reverse=True)
    packed = {number: pack(plans[steps[number].layer][1], steps[number].step) for number in order}
    kept.update(each for by_name in packed.values() for each in by_name.values())
    parts: list[Batch] = []
    batch: Batch | None = None
    for number, placed in enumerate(steps):
        layer, (pattern, _) = layers[placed.layer], plans[placed.layer]
        before, may_join = batch, not is_traced and layer.may_join(pattern, values)
        batch = _joined(batch, placed, layer, pattern, packed[number]) if may_join else None
        if batch is None:
            parts.append(_Alone(placed, layer, is_traced))
        elif batch is not before:
            parts.append(batch)
    return parts
