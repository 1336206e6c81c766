"""The `via` kernels, which sum nothing themselves: they hand a simpler problem to dispatch.

So integers and complex numbers run on whichever kernel is best for floats, a plugin's included.
"""

from opreg import Kernel, when
from opreg._operators.activation.table import ACTIVATIONS
from opreg._operators.convolution.geometry import Geometry
from opreg._operators.convolution.params import PAD_MODE
from opreg._operators.convolution.via.integers import ExactFloats
from opreg._operators.convolution.via.live_taps import OnLiveTaps, live_share
from opreg._operators.convolution.via.real_parts import RealParts, is_worth_it
from opreg._operators.convolution.via.windows import (
    OnWindows,
    has_few_windows,
    has_large_fresh_weight,
)

# Above NumPy's kernels, which take these dtypes as they are, and below any tuned kernel.
_PRIORITY = 15
# NumPy is done with fewer products than this before converting could pay.
_FEWEST_PRODUCTS = 1 << 14
# Just above the tuned kernels, on the shapes that they are slow at.
_RESHAPING_PRIORITY = 41
# Leaving taps out comes before the tuned kernels and the FFT, which then get the smaller problem.
_TRIMMING_PRIORITY = 47
_FEWEST_PRODUCTS_TO_TRIM = 1 << 20

_IS_LARGE = when.that(
    f"at least {_FEWEST_PRODUCTS} products",
    lambda problem: Geometry.of(problem).products >= _FEWEST_PRODUCTS,
    lambda problem: Geometry.of(problem).products,
)
_REUSES_WEIGHT = when.that("a weight that is bound or much reused", is_worth_it)
_HAS_DEAD_TAPS = when.that("some taps that meet only padding", lambda p: live_share(p) < 1)
_SAVES_HALF = when.that(
    f"at most half of at least {_FEWEST_PRODUCTS_TO_TRIM} products left",
    lambda p: live_share(p) <= 0.5 and Geometry.of(p).products >= _FEWEST_PRODUCTS_TO_TRIM,
)

_WINDOW = [when.pad_mode(*PAD_MODE.choices or ()), when.data_dilate()]
_FINISH = [when.activation(), when.residual()]
_ANY_FINISH = [when.activation(None, *ACTIVATIONS), when.slope(), when.residual()]
_INEXACT = when.dtype("float32", "float64", "complex64", "complex128")
_REAL = when.dtype("float32", "float64")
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
    *(
        Kernel(
            "via.live_taps",
            operator,
            OnLiveTaps,
            priority=_TRIMMING_PRIORITY,
            requires=[_INEXACT, when.layout(), *opt_ins, _HAS_DEAD_TAPS],
            prefers=[_SAVES_HALF],
        )
        for operator, opt_ins in {
            "Convolution": _ANY_FINISH,
            "Deconvolution": _ANY_FINISH,
            "ConvolutionBackwardData": [],
            "ConvolutionBackwardWeight": [],
        }.items()
    ),
    Kernel(
        "via.windows",
        "Convolution",
        OnWindows,
        priority=_RESHAPING_PRIORITY,
        requires=[
            *(_REAL, when.layout(), when.num_group(1), *_ANY_FINISH),
            when.that("a few outputs for each filter, and several taps", has_few_windows),
        ],
        prefers=[when.that("a large weight that is not bound", has_large_fresh_weight)],
    ),
]
