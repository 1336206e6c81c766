"""Estimates whether the FFT kernel is faster than summing the products directly."""

import math

import opreg
from opreg.convolution import Geometry
from opreg_scipy._blocking import LEAST_NS, choose_blocking, nanoseconds

# With fewer taps, one product of spectra per filter and channel already costs more than the sum.
_FEWEST_TAPS = 32

# Nanoseconds on one core for each multiplication, in real float64.
_TUNED_NS = 2 / 66
_COMPLEX = 3  # four real products of half the width, and splitting the parts
_BLAS_NS = 2 / 30
_IM2COL_NS = 0.7  # for each element copied
_SCATTERED_PRODUCTS = 50  # the products that take as long as adding one term to the output
_STRIP_PRODUCTS = 6  # the same for a channels-last depthwise layer, whose sums stay in registers
_FEWEST_LANES = 8

_FFT_PARALLEL_SHARE = 0.4  # only the transforms themselves use threads


def _direct_nanoseconds(problem: opreg.Problem) -> float:
    g, dtype = Geometry.of(problem), problem.output.dtype
    is_complex, width = dtype.kind == "c", float(dtype.itemsize / 8)
    products = g.products / math.prod(g.data_dilate)  # a direct kernel skips the holes
    if set(g.stride) == {1}:  # and scattering each sample skips the padding, at the cost of adding
        terms = g.batch * g.groups * g.filters * math.prod(g.image) * math.prod(g.kernel)
        is_in_strips = (
            g.channels_last and g.channels == g.filters == 1 and g.groups >= _FEWEST_LANES
        )
        adding = _STRIP_PRODUCTS if is_in_strips else _SCATTERED_PRODUCTS
        products = min(products, terms * (g.channels + adding))
    if g.rank > 3:  # no tuned kernel takes these
        multiplying = products * _BLAS_NS * (2 if is_complex else 1) / problem.num_threads
        return width * (multiplying + products / g.filters * _IM2COL_NS)
    return width * products * _TUNED_NS * (_COMPLEX if is_complex else 1) / problem.num_threads


def fft_seconds(problem: opreg.Problem) -> float | None:
    """Estimate the FFT kernel's time. It is None where the kernel cannot pay at all."""
    if math.prod(problem.params.kernel) < _FEWEST_TAPS or Geometry.of(problem).products == 0:
        return None
    share = 1 - _FFT_PARALLEL_SHARE + _FFT_PARALLEL_SHARE / problem.num_threads
    return share * nanoseconds(problem, choose_blocking(problem)) / 1e9


def fft_speedup(problem: opreg.Problem) -> float:
    """Estimate the time of the best direct kernel over that of the FFT kernel."""
    if math.prod(problem.params.kernel) < _FEWEST_TAPS:
        return 0
    direct = _direct_nanoseconds(problem)
    # On a small problem, choosing the blocks would take longer than the direct sums.
    seconds = direct > LEAST_NS * (1 - _FFT_PARALLEL_SHARE) and fft_seconds(problem)
    return direct / (seconds * 1e9) if seconds else 0
