"""A shape taken apart, so that no other rule need know the layout."""

from typing import NamedTuple

from opreg.convolution._axes import Sizes


class Parts(NamedTuple):
    """A shape apart from its layout: (batch, channels, *spatial), or a weight's likewise."""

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
