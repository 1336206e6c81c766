"""Single layers beside the peers, in each way of calling."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.arena import Arena, Entry
from benchmarks.contenders import TORCH
from benchmarks.layers import CONVOLUTIONS, DECONVOLUTIONS, Layer
from benchmarks.peak import peak_gflops
from benchmarks.ratios import Races, headline, ratio_table
from benchmarks.runtimes import ONNX_RUNTIME, OPENVINO, OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import Call, Results


class _Way(NamedTuple):
    """One column of ratios: how each library is called."""

    calls: Mapping[str, Callable[[Layer], Call]]
    threads: int = 1
    layout: str = "channels_first"
    expected: Callable[[Layer], Results] = contenders.reference_results

    def race(self, layers: Sequence[Layer], options: Options) -> Races:
        races = {}
        with Arena(self.threads, options.rounds) as arena:
            for stated in options.each(layers):
                layer = stated._replace(layout=self.layout)
                expected = self.expected(layer)
                entries = {
                    library: Entry(library, partial(call, layer), expected)
                    for library, call in self.calls.items()
                }
                races[layer.name] = arena.race(layer.name, entries)
        return races


_BOUND = _Way(
    {
        OPREG: contenders.opreg_bound,
        TORCH: contenders.torch_layer,
        ONNX_RUNTIME: partial(contenders.onnx_layer, ONNX_RUNTIME),
        OPENVINO: partial(contenders.onnx_layer, OPENVINO),
    }
)
_WAYS = {
    "ratio": _BOUND,
    "two threads": _BOUND._replace(threads=2),
    "unbound": _Way({OPREG: contenders.opreg_invoked, TORCH: contenders.torch_layer}),
    "channels-last": _Way(
        {OPREG: contenders.opreg_bound, TORCH: contenders.torch_layer}, layout="channels_last"
    ),
    "gradients": _Way(
        {OPREG: contenders.opreg_backward, TORCH: contenders.torch_backward},
        expected=contenders.reference_gradients,
    ),
}


def _table(layers: Sequence[Layer], columns: Mapping[str, Races]) -> str:
    bound, peak, kernels, shares = columns["ratio"], peak_gflops(), {}, {}
    with Arena(1, 0) as arena:
        for layer in (layer for layer in layers if layer.name in bound):
            kernels[layer.name] = arena.run(OPREG, contenders.chosen_kernel, layer)
            shares[layer.name] = f"{layer.flops / bound[layer.name][OPREG] / 1e9 / peak:.0%}"
    figures = ratio_table("layer", columns, {"kernel": kernels, "of peak": shares})
    return f"{figures}\n\nOne core's measured peak is {peak:.0f} GFLOP/s."


def convolutions(options: Options) -> Report:
    columns = {title: way.race(CONVOLUTIONS, options) for title, way in _WAYS.items()}
    return Report(
        _table(CONVOLUTIONS, columns),
        [
            headline("single layers, weights given once", columns["ratio"]),
            headline("their gradients", columns["gradients"]),
        ],
    )


def deconvolutions(options: Options) -> Report:
    return Report(_table(DECONVOLUTIONS, {"ratio": _BOUND.race(DECONVOLUTIONS, options)}))
