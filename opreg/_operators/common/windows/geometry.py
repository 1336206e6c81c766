"""What the convolutions' and the poolings' geometries have in common."""

from typing import Protocol


class WindowGeometry(Protocol):
    """A window's sizes on each spatial axis, as in `opreg.convolution.Geometry`."""

    @property
    def image(self) -> tuple[int, ...]: ...
    @property
    def result(self) -> tuple[int, ...]: ...
    @property
    def span(self) -> tuple[int, ...]: ...
    @property
    def stride(self) -> tuple[int, ...]: ...
    @property
    def data_dilate(self) -> tuple[int, ...]: ...
    @property
    def pad(self) -> tuple[tuple[int, int], ...]: ...


def window_length(geometry: WindowGeometry, axis: int, outputs: int) -> int:
    """Return how much of the dilated, padded image is read by `outputs` neighbouring outputs."""
    return (outputs - 1) * geometry.stride[axis] + geometry.span[axis]
