"""The tuned backend: vector code that is generated for this CPU and compiled by LLVM."""

import opreg
from opreg_numba._select.kernels import kernels_for
from opreg_numba._target.cpu import host

__all__ = ["opreg_kernels"]


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return kernels_for(host(), "numba")
