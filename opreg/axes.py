"""For the author of a kernel that works along axes: `Lines` sees the data as three axes."""

from opreg._operators.along_axes.lines import Lines

__all__ = ["Lines"]
