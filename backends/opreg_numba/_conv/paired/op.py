"""The paired kernel: the direct one, with another tile."""

from typing import Any

from numpy.typing import NDArray

from opreg import Problem
from opreg_numba._conv.direct.op import GatherOp, Packed
from opreg_numba._conv.direct.plan import DirectPlan
from opreg_numba._conv.direct.tasks import Layer, Restaging
from opreg_numba._conv.paired.plan import block_of, depth_of, rows_size
from opreg_numba._conv.paired.rows import scale_rows
from opreg_numba._conv.paired.survey import Header, survey_of
from opreg_numba._conv.paired.tile import multiply_pairs
from opreg_numba._runtime.job import ScratchLayout


class PairedOp(GatherOp):
    _multiply = multiply_pairs

    def __init__(self, problem: Problem, plan: DirectPlan) -> None:
        super().__init__(problem, plan)
        self._vectors = plan.work.vectors
        self._sizes = plan.work.filters, plan.panels.width, depth_of(plan.work)

    def _adapted(self, layer: Layer, plan: DirectPlan, layout: ScratchLayout) -> Layer:
        work = plan.work
        rows = layout.reserve(rows_size(work, plan.split.box))
        products = layer.products._replace(block=block_of(work, plan.panels))
        code, filters = scale_rows.compile(work.vectors), Header.SIZE + depth_of(work)
        return layer._replace(products=products, restaging=Restaging(code, products, rows, filters))

    def _survey(self, weight: Packed) -> Any:
        if weight.survey is None:
            vectors = self._vectors.reading(weight.element)
            weight.survey = survey_of(vectors, weight.panels, *self._sizes)
        return weight.survey

    def compute(self, out: NDArray[Any], *inputs: Any) -> None:
        source, weight, *others = inputs
        packed = weight if self._is_bound else Packed(self.panels(weight))
        self.job.run(*self._operands(out, source, packed, *others))
