"""Single layers beside the peers, in each way of calling."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.arena import Arena, Entry
from benchmarks.contenders import TORCH
from benchmarks.layers import ADDERS, CONVOLUTIONS, DECONVOLUTIONS, Layer
from benchmarks.page import milliseconds, table
from benchmarks.peak import peak_gflops
from benchmarks.plot import ratio_plot
from benchmarks.runtimes import ONNX_RUNTIME, OPENVINO, OPREG
from benchmarks.sections import Options, Report
from benchmarks.timing import Call, Results


class Mode(NamedTuple):
    """One table: how each library is called, and on which layers."""

    title: str
    calls: Mapping[str, Callable[[Layer], Call]]
    layers: Sequence[Layer] = CONVOLUTIONS
    threads: int = 1
    is_bound: bool = True
    expected: Callable[[Layer], Results] = contenders.reference_results
    kernel: Callable[[Layer, bool], str] = contenders.chosen_kernel
    passes: int = 1

    def __call__(self, options: Options) -> Report:
        calls = {name: call for name, call in self.calls.items() if contenders.is_installed(name)}
        rows, ratios = [], {}
        with Arena(self.threads, options.rounds) as arena:
            for layer in options.each(self.layers):
                expected = self.expected(layer)
                entries = {n: Entry(n, partial(call, layer), expected) for n, call in calls.items()}
                seconds = arena.race(layer.name, entries)
                kernel = arena.run(OPREG, self.kernel, layer, self.is_bound)
                row = [layer.name, kernel, *map(milliseconds, seconds.values())]
                ours = seconds.pop(OPREG)
                if seconds:
                    ratios[layer.name] = min(seconds.values()) / ours
                    row.append(f"{ratios[layer.name]:.2f}")
                rows.append((row, self.passes * layer.flops / ours / 1e9))
        peak = peak_gflops()
        header = ["layer", "kernel", *(f"{name} ms" for name in calls), *["ratio"] * bool(ratios)]
        body = table(
            [*header, "GFLOP/s", "of peak"],
            ([*row, f"{rate:.0f}", f"{rate / peak / self.threads:.0%}"] for row, rate in rows),
            labels=2,
        )
        return Report(
            f"{summary(ratios)}\n\n{body}\n\nOne core's measured peak is {peak:.0f} GFLOP/s.",
            ratio_plot(ratios, self.title) if len(ratios) > 1 else None,
        )


def summary(ratios: Mapping[str, float]) -> str:
    """State the mean, the worst, and every layer where a peer is faster."""
    if not ratios:
        return "No peer was installed."
    ranked = sorted(ratios, key=ratios.__getitem__)
    losses = [f"{name} ({ratios[name]:.2f})" for name in ranked if ratios[name] < 1]
    return (
        f"Geometric mean **{statistics.geometric_mean(ratios.values()):.2f}**, "
        f"worst **{ratios[ranked[0]]:.2f}** ({ranked[0]}). "
        + (f"opreg loses on: {'; '.join(losses)}." if losses else "opreg loses on none.")
    )


_BOUND = {
    OPREG: contenders.opreg_bound,
    TORCH: contenders.torch_layer,
    ONNX_RUNTIME: contenders.onnx_runtime_layer,
    OPENVINO: contenders.openvino_layer,
}

MODES = {
    "bind": Mode("Bound weights, one thread", _BOUND),
    "bind-2": Mode("Bound weights, two threads", _BOUND, threads=2),
    "invoke": Mode(
        "Weights read at every call, one thread",
        {OPREG: contenders.opreg_invoked, TORCH: contenders.torch_layer},
        is_bound=False,
    ),
    "channels-last": Mode(
        "Channels-last, one thread",
        {OPREG: contenders.opreg_bound, TORCH: contenders.torch_layer},
        [layer._replace(layout="channels_last") for layer in CONVOLUTIONS],
    ),
    "backward": Mode(
        "Gradients of the data, the weight and the bias, one thread",
        {OPREG: contenders.opreg_backward, TORCH: contenders.torch_backward},
        is_bound=False,
        expected=contenders.reference_gradients,
        kernel=contenders.gradient_kernels,
        passes=2,
    ),
    "deconvolution": Mode("Deconvolution with bound weights, one thread", _BOUND, DECONVOLUTIONS),
    "adder": Mode(
        "Adder, one thread",
        {OPREG: contenders.opreg_invoked, TORCH: contenders.torch_adder},
        ADDERS,
        is_bound=False,
    ),
}
