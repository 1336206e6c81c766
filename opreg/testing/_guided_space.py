"""The cases of an operator that has a `CaseGuide`."""

from dataclasses import replace
from random import Random
from typing import Any

from opreg._declare.operator import Operator
from opreg.cases import CaseGuide, Expectations, Knob, Knobs
from opreg.testing._case import Case
from opreg.testing._space import Axis, Space


class GuidedSpace(Space):
    """Leaves the knobs and the shapes to the guide. Its draws are good, so few are wasted."""

    passes, surplus = 1, 1

    def __init__(self, operator: Operator, guide: CaseGuide) -> None:
        self._guide, self.edges = guide, guide.edges
        self.typical, self.tiled = guide.typical, guide.tiled
        super().__init__(operator)

    def _own_knobs(self) -> dict[str, Knob]:
        return dict(self._guide.knobs)

    def setting(self, name: str, value: Any) -> Knobs:
        knobs = self._guide.setting(name, value)
        return super().setting(name, value) if knobs is None else knobs

    def rank(self, knobs: Knobs) -> int:
        return self._guide.rank(knobs)

    def _axes(self, random: Random, knobs: Knobs) -> int:
        return self.rank(knobs)

    def long_axes(self, knobs: Knobs) -> list[Axis]:
        axes, rank = [], self.rank(knobs)
        for name in filter(self.knobs.__contains__, self._guide.long_axes):
            length = self._guide.long_axes[name]
            if self.knobs[name].is_per_axis:
                axes += [Axis(name, length, place, rank) for place in range(rank)]
            else:
                axes.append(Axis(name, length))
        return axes

    def build(self, knobs: Knobs) -> Case:
        case = self._case(knobs, *self._guide.call(knobs, self._params(knobs)))
        dtypes = self._guide.dtypes(knobs)
        return replace(case, dtypes={name: dtypes[name] for name in case.shapes if name in dtypes})

    def cost(self, case: Case) -> float:
        return self._guide.cost(case.problem)

    def expectations(self, case: Case) -> Expectations:
        return self._guide.expectations(case.problem)

    def try_reference(self, case: Case) -> None:
        """Do nothing: the reference must take every call that its guide makes."""


def space_of(operator: Operator) -> Space:
    return GuidedSpace(operator, operator._guide) if operator._guide else Space(operator)
