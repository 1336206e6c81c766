"""Chooses who runs the nodes that no registered operator takes."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from opreg.extend import brief
from opreg.interop.onnx._engine.host import runtime
from opreg.interop.onnx._engine.host.excerpt import Excerpt, domain_of
from opreg.interop.onnx._engine.host.fallbacks import (
    REFERENCE,
    in_float32,
    on_reference_code,
    wide_types,
)
from opreg.interop.onnx._engine.host.passing_over import rule_for
from opreg.interop.onnx._engine.host.runner import Invalid, Runner, Unsupported, failure, quietly
from opreg.interop.onnx._engine.host.table import on_numpy
from opreg.interop.onnx._reading.types import is_typed, stated_type, type_of, without_shape

_Types = Sequence[onnx.TypeProto]
_Choice = tuple[int, Runner]  # with the place of its way among the `_ways`
_LAST = -1


class Task:
    """Nodes in a row that run outside the registry, on the first runner that takes them.

    That is ONNX Runtime. One node that it refuses is offered again with shapes, and in float32. If
    that fails too, or its `rule` passes ONNX Runtime over, it goes to NumPy or the reference code.
    """

    def __init__(self, excerpt: Excerpt, share: runtime.Share) -> None:
        self.excerpt, self._share = excerpt, share
        self._is_alone = len(excerpt.nodes) == 1
        self._on_numpy: Runner | None = None
        node = excerpt.nodes[0]
        if self._is_alone and (compute := on_numpy(node, excerpt.opset)):
            self._on_numpy = Runner(excerpt.label, "NumPy", quietly(compute), list(node.outputs))
        self.rule = rule_for(node, self.has_numpy_code) if self._is_alone else None
        self._untyped = [at for at, value in enumerate(excerpt.inputs) if not is_typed(value)]
        self._chosen: dict[Hashable, _Choice] = {}

    @property
    def has_numpy_code(self) -> bool:
        return self._on_numpy is not None

    def _on_runtime(self, types: _Types) -> Runner:
        excerpt, compute = self.excerpt, runtime.OnRuntime(self.excerpt, types, self._share)
        return Runner(excerpt.label, runtime.NAME, compute, excerpt.outputs, gives_new=True)

    def _on_runtime_shapeless(self, types: _Types) -> Runner:
        """It holds a run to the shapes that it is told, and inferred ones can be wrong."""
        try:
            return self._on_runtime(list(map(without_shape, types)))
        except Invalid as error:  # a few nodes cannot be checked without shapes
            raise Unsupported(str(error)) from None

    def _on_runtime_widened(self, types: _Types) -> Runner:
        runner = self._on_runtime_shapeless(wide_types(self.excerpt, types))
        return runner._replace(compute=in_float32(runner.compute, self.excerpt, types))

    def _last_resort(self, types: _Types) -> Runner:
        if self._on_numpy:
            return self._on_numpy
        runtime.library()  # so that its absence never brings the reference code's results
        compute = in_float32(on_reference_code(self.excerpt), self.excerpt, types)
        return Runner(self.excerpt.label, REFERENCE, compute, self.excerpt.outputs)

    def _ways(self, types: _Types) -> Sequence[Callable[[_Types], Runner]]:
        as_they_are = [self._on_runtime_shapeless, self._on_runtime]
        if not self._is_alone:
            return as_they_are[:1]
        if wide_types(self.excerpt, types) == types:
            return [*as_they_are, self._last_resort]
        return [*as_they_are, self._on_runtime_widened, self._last_resort]

    def _refusal(self, reason: object) -> Unsupported:
        return Unsupported(f"{self.excerpt.label} is unsupported: {reason}")

    def _choice(self, key: tuple[Any, ...], inputs: Sequence[Any], refusal: str = "") -> _Choice:
        """The key is the place of the first way to try, and the types that only a run tells."""
        if key in self._chosen:
            return self._chosen[key]
        types = [
            stated_type(value) if is_typed(value) else type_of(inputs[at])
            for at, value in enumerate(self.excerpt.inputs)
        ]
        for place, way in list(enumerate(self._ways(types)))[key[0] :]:
            try:
                return self._chosen.setdefault(key, (place, way(types)))
            except Invalid as error:
                raise self._refusal(error) from None
            except Unsupported as error:
                refusal = refusal or str(error)
        raise self._refusal(refusal)

    def _first_able(self, inputs: Sequence[Any], first: int = 0, why: str = "") -> _Choice:
        """Try the `_ways` from the place `first` on, and return the first that loads the nodes."""
        try:
            if self.rule and self.rule.applies(self.excerpt.nodes[0], inputs):
                if self._on_numpy:
                    return _LAST, self._on_numpy
                first = _LAST
            key = first, *[type_of(inputs[at]).SerializeToString() for at in self._untyped]
        except Exception as error:  # such as a sequence in place of a tensor
            raise failure(self.excerpt.label, error) from error
        return self._choice(key, inputs, why)

    def prepare(self) -> str:
        """Get ready without inputs, and return the name of the likely runner.

        Raises `Unsupported` if it is plain already that there is none.
        """
        if self._on_numpy:
            return self._on_numpy.name
        if not self._untyped:
            return self._choice((0,), ())[1].name
        try:
            known = runtime.schemas()
        except Unsupported as error:
            raise self._refusal(error) from None
        for node in self.excerpt.nodes:
            domain = domain_of(node)
            is_onnxs = self._is_alone and onnx.defs.has(node.op_type, domain)
            if not (is_onnxs or (domain, node.op_type) in known):
                raise self._refusal(f"{runtime.NAME} has no such node in {brief(domain)}")
        return runtime.NAME

    def runner(self, inputs: Sequence[Any]) -> Runner:
        return self._first_able(inputs)[1]

    def run(self, inputs: Sequence[Any], private: Container[ir.Value] = ()) -> dict[ir.Value, Any]:
        """Return the outputs. Those that are `private` share memory with nothing."""
        place, runner = self._first_able(inputs)
        while True:
            try:
                return runner.run(inputs, private)
            except Unsupported as error:  # some of ONNX Runtime's kernels refuse only as they run
                place, runner = self._first_able(inputs, place + 1, str(error))


class Host:
    """Makes the tasks of one model."""

    def __init__(self, opsets: Mapping[str, int], threads: int) -> None:
        self._opsets, self.share = opsets, runtime.Share(threads)
        self._alone: dict[ir.Node, Task] = {}

    def task(self, node: ir.Node) -> Task:
        """Return the task of one node by itself, which is always the same."""
        if node not in self._alone:
            self._alone[node] = self.together([node], node.outputs)
        return self._alone[node]

    def together(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> Task:
        return Task(Excerpt(nodes, outputs, self._opsets), self.share)
