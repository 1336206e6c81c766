"""The SciPy backend: `scipy.signal.correlate`, and a blocked FFT for long kernels."""

import opreg
from opreg import when
from opreg.activation import ACTIVATIONS
from opreg.sizes import fixed
from opreg_scipy import _cost

__all__ = ["opreg_kernels"]

_ANY_FINISH = (when.activation(None, *ACTIVATIONS), when.slope(), when.residual())


def _create_direct(problem: opreg.Problem) -> opreg.Op:
    from opreg_scipy._direct import Direct

    return Direct(fixed(problem))


def _create_fft(problem: opreg.Problem) -> opreg.Op:
    from opreg_scipy._fft import OverlapSave

    return OverlapSave(fixed(problem))


@opreg.hookimpl
def opreg_kernels() -> list[opreg.Kernel]:
    return [
        opreg.Kernel(
            "scipy.direct",
            "Convolution",
            _create_direct,
            priority=5,
            requires=[
                when.dtype("float32", "float64"),
                when.dilate(1),
                when.layout(),
                *_ANY_FINISH,
            ],
            rewrites=["pad explicitly"],
            resizable=True,
        ),
        opreg.Kernel(
            "scipy.fft",
            "Convolution",
            _create_fft,
            priority=40,
            requires=[
                when.dtype("float32", "float64", "complex64", "complex128"),
                when.layout(),
                when.data_dilate(),
                *_ANY_FINISH,
            ],
            # Complex numbers and more than three axes have direct kernels of lower priorities only.
            prefers=[
                when.that(
                    "a kernel long enough to repay the transforms",
                    lambda problem: _cost.speedup(problem) > 1,
                    lambda problem: f"kernel {problem.params.kernel}",
                )
            ],
            estimate=_cost.seconds,
            lower_bound=_cost.least_seconds,
            transform=True,
            rewrites=["pad explicitly", "state as a forward convolution"],
            resizable=True,
        ),
    ]
