"""Splits a shape into batch, channels and spatial sizes, so that other code ignores layout."""

from typing import NamedTuple

Sizes = tuple[int | None, ...]  # None is a size that is not known


class Parts(NamedTuple):
    """The parts of a shape. NCHW (8, 3, 5, 7) and NHWC (8, 5, 7, 3) both have (8, 3, (5, 7)).

    Attributes:
        outer: The first axis: the batch, or a weight's filters.
        inner: The channels.
    """

    outer: int | None
    inner: int | None
    spatial: Sizes | None

    @classmethod
    def of(cls, shape: Sizes | None, layout: str, rank: int | None) -> "Parts":
        if shape is None:
            return cls(None, None, None if rank is None else (None,) * rank)
        if layout == "channels_last":
            return cls(shape[0], shape[-1], shape[1:-1])
        return cls(shape[0], shape[1], shape[2:])

    def shape(self, layout: str) -> Sizes | None:
        if self.spatial is None:
            return None
        if layout == "channels_last":
            return (self.outer, *self.spatial, self.inner)
        return (self.outer, self.inner, *self.spatial)
