"""Sizes that a kernel's conditions can test beside the parameters, as in `when.rank(2)`."""

from opreg import Problem
from opreg._operators.convolution.geometry import Geometry


def rank(problem: Problem) -> int:
    """The number of spatial axes."""
    return len(problem.params.kernel)


def batch(problem: Problem) -> int:
    """The number of images."""
    return Geometry.of(problem).batch


def group_channels(problem: Problem) -> int:
    """The input channels in one group: 1 for a depthwise convolution."""
    geometry = Geometry.of(problem)
    return geometry.filters if problem.operator == "Deconvolution" else geometry.channels


def group_filters(problem: Problem) -> int:
    """The filters in one group."""
    geometry = Geometry.of(problem)
    return geometry.channels if problem.operator == "Deconvolution" else geometry.filters


FACTS = {fact.__name__: fact for fact in (rank, batch, group_channels, group_filters)}
