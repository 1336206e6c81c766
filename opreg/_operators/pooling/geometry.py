"""The sizes of a pooling, in one form for both layouts."""

from typing import NamedTuple

from opreg import Problem
from opreg._operators.common.windows import dilated


class Geometry(NamedTuple):
    """The sizes of the pooling that a problem computes, or is a derivative of.

    It takes an image (batch, channels, *image) to a result (batch, channels, *result). On each
    spatial axis, tap t of result element r reads position `r * stride + t * dilate - pad[0]` of the
    image. Under `global_pool`, the kernel has the size of the image.

    Attributes:
        pad: A (before, after) pair for each axis. A negative one crops. Under the convention
            "full" the last window may reach past the padded end, and reads nothing there.
    """

    batch: int
    channels: int
    image: tuple[int, ...]
    kernel: tuple[int, ...]
    result: tuple[int, ...]
    stride: tuple[int, ...]
    dilate: tuple[int, ...]
    pad: tuple[tuple[int, int], ...]
    channels_last: bool

    @classmethod
    def of(cls, problem: Problem) -> "Geometry":
        """Read the geometry of a problem whose sizes are all known."""
        params = problem.params
        image = problem.inputs["data"].shape
        result = problem.inputs.get("grad", problem.output).shape
        channels_last = params.layout == "channels_last"
        channel_axis, spatial = (-1, slice(1, -1)) if channels_last else (1, slice(2, None))
        return cls(
            batch=image[0],
            channels=image[channel_axis],
            image=image[spatial],
            kernel=params.kernel,
            result=result[spatial],
            stride=params.stride,
            dilate=params.dilate,
            pad=params.pad,
            channels_last=channels_last,
        )

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.kernel)

    @property
    def span(self) -> tuple[int, ...]:
        """The length that the dilated kernel covers on each axis."""
        return tuple(map(dilated, self.kernel, self.dilate))

    @property
    def is_whole(self) -> bool:
        """Whether there is one window, which reads the whole image."""
        return self.kernel == self.span == self.image and not any(map(any, self.pad))
