"""Unlisted operators for what lies between the layers of a model, such as elementwise arithmetic.

They are declared through the same hook as any other operator, so `explain`, `trace` and `tune`
work on them.
"""

import opreg
from opreg._tensor.assemble import ASSEMBLE
from opreg._tensor.cast import CAST
from opreg._tensor.elementwise.operator import ELEMENTWISE
from opreg._tensor.filters.operators import FILTER, POLYPHASE
from opreg._tensor.lines.operators import NORMALIZE, REDUCE, SOFTMAX
from opreg._tensor.resample import RESAMPLE


@opreg.hookimpl
def opreg_operators() -> list[opreg.Operator]:
    return [ASSEMBLE, CAST, ELEMENTWISE, FILTER, NORMALIZE, POLYPHASE, REDUCE, RESAMPLE, SOFTMAX]
