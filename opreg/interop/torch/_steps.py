"""One planned call of an operator, which takes tensors and returns one."""

from collections.abc import Mapping
from typing import Any

from opreg import _registry
from opreg._config import Settings
from opreg._declare.op import Op
from opreg._dispatch.inference import make_problem
from opreg._errors import NoKernelError, ParamError, ShapeError
from opreg._execute.plan import make_plan
from opreg.interop.torch import _team
from opreg.interop.torch._tensors import Layout


class Declined(Exception):
    """Says why opreg leaves a call to PyTorch, which then runs it or raises its own error."""


class Step:
    """Plans an operator for tensors like `inputs`. Each call reads all of its tensors afresh."""

    def __init__(
        self, operator: str, inputs: Mapping[str, Any], params: dict[str, Any], settings: Settings
    ) -> None:
        is_last, dtype = params["layout"] == "channels_last", next(iter(inputs.values())).dtype
        self._inputs = [Layout(tensor.shape, dtype, is_last) for tensor in inputs.values()]
        specs = {name: layout.spec for name, layout in zip(inputs, self._inputs, strict=True)}
        registry = _registry.current()
        registry.check_backend(operator, settings.backend)
        try:
            problem = make_problem(registry.operator(operator), specs, params, settings)
            self._plan = make_plan(problem, settings)
        except (NoKernelError, ParamError, ShapeError) as error:
            raise Declined(str(error)) from None
        if 0 in problem.output.shape:
            raise Declined("the output is empty")
        self._output = Layout.of_array(problem.output.shape, dtype, is_last)
        self.nbytes = self._plan.nbytes

    def __call__(self, *tensors: Any) -> Any:
        result = self._output.empty()
        arrays = []
        for layout, tensor in zip(self._inputs, tensors, strict=True):
            arrays.append(layout.view(layout.conform(tensor)))
        token = Op._openmp.set(_team.entry_points)
        try:
            self._plan.fill(self._output.view(result), arrays)
        finally:
            Op._openmp.reset(token)
        return result
