"""The tuned backend: vector code that is generated for this CPU and compiled by Numba."""

import opreg
from opreg_numba._planning.cpu import host
from opreg_numba._support import kernels_for

__all__ = ["opreg_kernels"]


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return kernels_for(host(), "numba")
