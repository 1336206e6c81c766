"""The `via` kernels, which sum nothing themselves: they hand a real, floating problem to dispatch.

So integers and complex numbers run on whichever kernel is best for floats, a plugin's included.
"""

import math

from opreg import Kernel, Problem, when
from opreg.convolution._geometry import Geometry
from opreg.convolution._params import PAD_MODE
from opreg.convolution._via.integers import ExactFloats
from opreg.convolution._via.real_parts import RealParts

# Above NumPy's kernels, which take these dtypes as they are, and below any tuned kernel.
_PRIORITY = 15
# NumPy is done with fewer products than this before converting could pay.
_FEWEST_PRODUCTS = 1 << 14
# A complex weight's real form is twice its size, so one that comes with the call must be reused.
_FEWEST_PIXELS = 64


def _repays_a_real_weight(problem: Problem) -> bool:
    geometry = Geometry.of(problem)
    is_matrix = geometry.channels > 1 and geometry.filters > 1
    pixels = geometry.batch * math.prod(geometry.result)
    return "weight" in problem.constants or pixels >= _FEWEST_PIXELS or not is_matrix


_IS_LARGE = when.that(
    f"at least {_FEWEST_PRODUCTS} products",
    lambda problem: Geometry.of(problem).products >= _FEWEST_PRODUCTS,
    lambda problem: Geometry.of(problem).products,
)
_REUSES_WEIGHT = when.that("a weight that is bound or much reused", _repays_a_real_weight)

_WINDOW = [when.pad_mode(*PAD_MODE.choices or ()), when.data_dilate()]
_FINISH = [when.activation(), when.residual()]
_OPT_INS = {
    "Convolution": [*_WINDOW, *_FINISH],
    "Deconvolution": _FINISH,
    "ConvolutionBackwardData": _WINDOW,
    "ConvolutionBackwardWeight": _WINDOW,
    "Adder": [*_WINDOW, when.activation()],
}

KERNELS = [
    *(
        Kernel(
            "via.floats",
            operator,
            ExactFloats,
            priority=_PRIORITY,
            requires=[when.dtype("int64"), when.layout(), *opt_ins],
            prefers=[_IS_LARGE],
        )
        for operator, opt_ins in _OPT_INS.items()
    ),
    *(
        Kernel(
            "via.real_parts",
            operator,
            RealParts,
            priority=_PRIORITY,
            requires=[when.dtype("complex64", "complex128"), when.layout(), *opt_ins],
            prefers=[_IS_LARGE, _REUSES_WEIGHT],
        )
        for operator, opt_ins in _OPT_INS.items()
        if operator != "Adder"
    ),
]
