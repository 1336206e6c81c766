"""What the kernels that run the pixel tile share."""

from typing import NamedTuple

from opreg import Problem
from opreg_numba._conv.common.operands import Operands
from opreg_numba._conv.common.plans import TilePlan
from opreg_numba._jit.ir import Index, Int, Pointer, Word, call
from opreg_numba._jit.records import Size
from opreg_numba._micro.epilogue import activation_of
from opreg_numba._micro.gather_tile import TileVariant
from opreg_numba._micro.pixel_tile import PixelProduct, multiply_pixels
from opreg_numba._runtime.tasks import Share


class Planes(NamedTuple):
    """The product of a group, and the step from one group's filters and weights to the next."""

    product: PixelProduct
    filters: Size
    weight_group: Size


def planes_of(problem: Problem, plan: TilePlan, weight_term: int) -> Planes:
    work = plan.work
    product = PixelProduct(
        multiply_pixels.compile(TileVariant(work.outer, *plan.tile)),
        work.channels * work.taps,
        weight_filter=work.weight_strides[1],
        weight_term=weight_term,
        target_filter=work.target_channel_stride,
        activation=activation_of(problem, work.vectors),
        source_term=work.source_channel_stride,
    )
    return Planes(product, work.filters, work.weight_strides[0])


def compute_planes(
    planes: Planes,
    arrays: Operands,
    share: Share,
    staged: Pointer,
    first_pixel: Int,
    pixels: Index,
    source: Word = 0,
) -> None:
    """Emit the product for a task's group and filters. `first_pixel` is an offset in the target."""
    product, group, (first, stop) = planes.product, share.groups[0], share.panels
    weight = arrays.weight + (group * planes.weight_group + first * product.weight_filter)
    number = group * planes.filters + first
    corner = first_pixel + number * product.target_filter
    ends = arrays.bias.skip(number), arrays.residual.skip(corner), arrays.target + corner
    call(product.code, product, staged, source, weight, *ends, stop - first, pixels)
