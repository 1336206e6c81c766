"""One call to test, and whether a kernel can run it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from propcache import cached_property

from opreg import _registry
from opreg._config import Settings
from opreg._declare.kernel import Kernel
from opreg._dispatch.inference import as_kernels_see, make_problem
from opreg._dispatch.search import Dispatch
from opreg._problem import Array, Problem, TensorSpec


@dataclass(frozen=True)
class Case:
    """A call without its data: the arguments of `check_case`, and which output is `judged`."""

    operator: str
    shapes: dict[str, tuple[int, ...]]
    params: dict[str, Any]
    dtype: str
    accuracy: str
    num_threads: int
    dtypes: dict[str, str] = field(default_factory=dict)
    judged: int = 0

    def dtype_of(self, name: str) -> str:
        return self.dtypes.get(name, self.dtype)

    def infer(self, constants: Iterable[str] = ()) -> Problem:
        """Infer the call, filling in the inputs that are left out, or raise `OpregError`."""
        specs = {
            name: TensorSpec(shape, self.dtype_of(name)) for name, shape in self.shapes.items()
        }
        declared = _registry.current().operator(self.operator)
        settings = Settings(None, self.accuracy, self.num_threads)
        return make_problem(declared, specs, self.params, settings, constants)

    @cached_property
    def problem(self) -> Problem:
        return as_kernels_see(self.infer())

    @property
    def output(self) -> TensorSpec:
        return self.problem.outputs[self.judged]

    def pick(self, result: Any) -> Array:
        return np.asarray(self.problem.split(result)[self.judged])


def objections(kernel: Kernel, problem: Problem) -> list[Callable[[], str]]:
    """For each requirement that the problem does not meet, return a function that says why."""
    return list(Dispatch(_registry.current(), problem).unmet_requirements(kernel, problem))


def can_run(kernel: Kernel, problem: Problem) -> bool:
    """Say whether the kernel would run if forced, by rewrites if need be."""
    return Dispatch(_registry.current(), problem).can_run(kernel)
