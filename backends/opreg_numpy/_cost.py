"""Estimates the times of the convolution kernels, for dispatch."""

import math

import opreg
from opreg.convolution import Geometry

_CALL_SECONDS, _SLICE_SECONDS = 50e-6, 5e-6  # the interpreter's time
_BLAS_SECONDS, _COPY_SECONDS = 0.067e-9, 0.7e-9  # for a product and for an element, in float64
_SCATTERED_PRODUCT_SECONDS = 0.04e-9
_RUN_SECONDS, _FLIP_SECONDS = 12e-9, 2e-9  # to add one pixel's filters, and to move one weight
_ADDED_TERM_PRODUCTS = 38  # take as long as adding one term to the output
_FEWEST_SAVED_PRODUCTS = 2**18
_FEW_PIXELS, _FEW_FILTERS = 2, 64


def is_mostly_padding(problem: opreg.Problem) -> bool:
    """Say whether the products saved outweigh adding each pixel's terms to the output."""
    g = Geometry.of(problem)
    pixels, weights = math.prod(g.image), g.groups * g.filters * math.prod(g.kernel)
    # The compiled kernels lead BLAS by less where few filters share the splitting of complex parts.
    is_split = problem.output.dtype.kind == "c" and "weight" not in problem.constants
    lead = 1.4 if is_split and g.filters <= _FEW_FILTERS else 2
    saved = (math.prod(g.result) - lead * pixels) * g.channels - _ADDED_TERM_PRODUCTS * pixels
    return g.batch * weights * saved > _FEWEST_SAVED_PRODUCTS


def unstrided_bytes(problem: opreg.Problem) -> int:
    """Bound the array in which scattering holds a strided layer's outputs and those between."""
    steps = math.prod(problem.params.stride)
    return int(
        math.prod(problem.output.shape) * problem.output.dtype.itemsize * steps * (steps > 1)
    )


def scatter_seconds(problem: opreg.Problem) -> float:
    g = Geometry.of(problem)
    terms = g.batch * g.groups * g.filters * math.prod(g.image) * math.prod(g.kernel)
    slices = math.prod(map(min, g.image, g.kernel))
    products = terms * (g.channels + _ADDED_TERM_PRODUCTS)
    runs = terms / max(g.filters, 1) if g.channels_last else 0
    flipped = math.prod(problem.inputs["weight"].shape) * ("weight" not in problem.constants)
    dropped = unstrided_bytes(problem) / 8
    moving = runs * _RUN_SECONDS + flipped * _FLIP_SECONDS + dropped * _COPY_SECONDS
    return _CALL_SECONDS + slices * _SLICE_SECONDS + products * _SCATTERED_PRODUCT_SECONDS + moving


def has_few_pixels(problem: opreg.Problem) -> bool:
    """Say whether a transposed layer uses each weight too seldom to repay packing it."""
    g = Geometry.of(problem)
    if "weight" in problem.constants or (g.channels_last and g.groups > 1 and g.filters > 1):
        return False
    is_large = math.prod(problem.inputs["weight"].shape) >= _FEWEST_SAVED_PRODUCTS
    return is_large and g.batch * math.prod(g.result) <= _FEW_PIXELS


def transposed_seconds(problem: opreg.Problem) -> float:
    """BLAS reads the weight once, and each product is then added to the output."""
    g = Geometry.of(problem)
    products = g.products * (1 + _ADDED_TERM_PRODUCTS / max(g.filters, 1))
    reading = math.prod(problem.inputs["weight"].shape) * _BLAS_SECONDS
    return _CALL_SECONDS + reading + products * _SCATTERED_PRODUCT_SECONDS


def im2col_seconds(problem: opreg.Problem) -> float:
    g, dtype = Geometry.of(problem), problem.output.dtype
    multiplying = g.products * _BLAS_SECONDS * (2 if dtype.kind == "c" else 1) / problem.num_threads
    copying = g.products / max(g.filters, 1) * _COPY_SECONDS
    return _CALL_SECONDS + (multiplying + copying) * int(dtype.itemsize) / 8
