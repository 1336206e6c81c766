"""The base of the rewrites whose inner problem has no bias, residual or activation."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

import opreg
from opreg import Problem, TensorSpec
from opreg._operators.activation.apply import activate
from opreg._operators.convolution.rewrites.adapter import Adapter
from opreg.extend import Array


def restate_bare(problem: Problem, factors: dict[str, TensorSpec], **changes: Any) -> Problem:
    """Restate a problem with these two inputs alone. Parameters that it lacks are not changed."""
    changes |= {"no_bias": True, "activation": None}
    params = {name: value for name, value in changes.items() if name in problem.params}
    return opreg.restate(problem, inputs=factors, params=params)


class BareSums(Adapter, ABC):
    """Has `sum` write the sums of products, and then finishes them in the output's dtype."""

    @abstractmethod
    def sum(self, out: Array, factors: dict[str, Any]) -> None:
        """Fill `out` from the two inputs that are multiplied, of which the constants are packed."""

    def pack_factor(self, name: str, array: Array) -> Any:
        return super().pack(name, array)

    def pack(self, name: str, array: Array) -> Any:
        return self.pack_factor(name, array) if name in self.inner.inputs else array

    def run(self, out: Array, given: dict[str, Any]) -> None:
        self.sum(out, {name: given[name] for name in self.inner.inputs})
        with np.errstate(all="ignore"):
            if "bias" in given:
                by_channel = np.moveaxis(self.channels_first(out), 1, -1)
                by_channel += given["bias"].astype(out.dtype, copy=False)
            if "residual" in given:
                np.add(out, given["residual"], out=out, dtype=out.dtype, casting="unsafe")
        if "activation" in self.outer.params:
            activate(out, self.outer.params)
