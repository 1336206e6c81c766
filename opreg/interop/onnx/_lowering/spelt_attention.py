"""The node that a pass makes of attention that is spelt out as two products and a softmax.

Its inputs are query, key and value, then two for key and two for value that `_with_shared_heads`
explains, and then those of its `meta["stages"]`. Only now are their shapes known, so only now does
it show whether `Attention` can stand for the nodes. If not, they are recorded one by one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg.interop.onnx._lowering.axes import call_along
from opreg.interop.onnx._lowering.elementwise.expressions import Chain, Term, cast, widened
from opreg.interop.onnx._lowering.layers import matmul, product_shape
from opreg.interop.onnx._lowering.recorder import Recorder
from opreg.interop.onnx._lowering.reducing import softmax, softmax_axes
from opreg.interop.onnx._lowering.table import lowers
from opreg.interop.onnx._lowering.tensor import Picks, Sizes, Tensor, broadcasts
from opreg.interop.onnx._lowering.views import reshaped
from opreg.interop.onnx._reading.graphs import FUSED

_LOWEST_HALF, _LOWEST_SINGLE = (float(np.finfo(each).min) for each in (np.float16, np.float32))
# A score that is replaced by this or less gets no weight. Real scores that low keep no fraction.
_HIDING_FILL = -1e8


class Stage(NamedTuple):
    """One thing that happens to the scores between the two products.

    Attributes:
        verb: "mul", "div", "add" or "reshape", by one input. "keep" or "fill", where one input is
            true, with another as the fill. "softmax". After that, "guard", which turns NaN into 0,
            or "blank", which is a "fill" with 0.
        places: Of those inputs, among the node's.
        setting: A softmax's `axis`, or a reshape's `allowzero`.
    """

    verb: str
    places: Sequence[int]
    setting: int | None


_Stages = Sequence[tuple[str, list[Tensor], int | None]]


def _term(recorder: Recorder, f: Chain, x: Tensor) -> Term:
    """Widen an input of a stage. The lowest float16 swallows a score, and must still do so."""
    if x.dtype == np.float16 and x.size == 1 and (known := x.value) is not None:
        number = np.where(known == _LOWEST_HALF, np.float32(_LOWEST_SINGLE), known)
        return Term.of(Tensor.of(number))
    term = Term.of(widened(recorder, x))
    if x.dtype == np.float16:
        return f("where", f("equal", term, _LOWEST_HALF), _LOWEST_SINGLE, term)
    return term


def _one_by_one(recorder: Recorder, factors: Sequence[Tensor], stages: _Stages) -> Tensor:
    f, (query, key, value) = Chain(recorder), (widened(recorder, x) for x in factors)
    scores = Term.of(matmul(recorder, query, key))
    for verb, given, setting in stages:
        if verb == "softmax":
            axes = softmax_axes(recorder, setting, len(scores.shape))
            scores = Term.of(softmax(recorder, f.whole(scores), axes))
        elif verb == "reshape":
            scores = Term.of(reshaped(recorder, f.whole(scores), given[0], bool(setting)))
        elif verb == "guard":
            scores = f("where", f("equal", scores, scores), scores, 0)
        elif verb in ("keep", "fill", "blank"):
            test, fill = (_term(recorder, f, x) for x in given)
            scores = f("where", test, *((scores, fill) if verb == "keep" else (fill, scores)))
        else:
            scores = f(verb, scores, _term(recorder, f, given[0]))
    return matmul(recorder, f.whole(scores), value)


@dataclass
class _Scores:
    """What the stages so far have made of the products.

    Attributes:
        mask: Is added or, if there is a `fill`, is nonzero where a score is kept.
        heads: The leading axes as they were when the mask was applied.
        blanked: Is true for each row whose weights are made 0.
    """

    shape: Sizes
    heads: Sizes
    scale: float = 1
    mask: Term | None = None
    fill: float | None = None
    blanked: Tensor | None = None

    def take(
        self, recorder: Recorder, f: Chain, verb: str, given: list[Tensor], setting: Any
    ) -> bool:
        """Follow a stage, or return False if `Attention` cannot."""
        before, rank = self.shape, len(self.shape)
        if verb == "softmax":
            return list(softmax_axes(recorder, setting, rank)) == [rank - 1]
        if verb == "reshape":
            hollow = Tensor.new(before, np.dtype(bool))
            self.shape = reshaped(recorder, hollow, given[0], bool(setting)).shape
            return self.shape[-2:] == before[-2:] and not self.blanked
        if not all(broadcasts(x.shape, before) for x in given):
            return False
        terms = [_term(recorder, f, x) for x in given]
        if verb in ("mul", "div"):
            return self._scale(f, verb, terms[0].number)
        if verb == "guard":
            return True
        if verb == "blank":  # as ONNX's own function does to a row that is all masked
            earlier, self.blanked = self.blanked, given[0]
            return not earlier and given[0].shape[-1:] in ((), (1,))
        if self.mask and (verb != "add" or self.fill or self.heads != before[:-2]):
            return False
        self.heads = before[:-2]
        if verb == "add":
            self.mask = f("add", self.mask, terms[0]) if self.mask else terms[0]
            return True
        self.mask = terms[0] if verb == "keep" else f("equal", terms[0], 0)
        self.fill = terms[1].number
        return self.fill is not None and self.fill <= _HIDING_FILL

    def _scale(self, f: Chain, verb: str, number: float | None) -> bool:
        if not number or not math.isfinite(number):
            return False
        factor = number if verb == "mul" else 1 / number
        self.scale *= factor
        if self.fill:
            self.fill *= factor
            return factor <= 1 and self.fill <= _HIDING_FILL
        if self.mask:
            self.mask = f(verb, self.mask, number)
        return 1e-30 < abs(self.scale) < 1e30  # or the factors might not fit in one float32


def _with_shared_heads(
    recorder: Recorder, x: Tensor, expanded: Tensor | None, merged: Tensor | None
) -> Tensor:
    """Return keys or values with one head for each run of heads that repeat it.

    An exporter repeats them by a Reshape, from `expanded` to `merged`. Its copy then goes unread.
    """
    batch, heads, *matrix = x.shape
    if x.strides[1] == 0:
        return x.slice(1, Picks(0, 1))
    if not (expanded and merged and x.buffer is merged.buffer and x.is_dense and merged.is_dense):
        return x
    if expanded.shape[-2:] != x.shape[-2:] or expanded.strides[-3:-2] != (0,):
        return x
    shared, rest = divmod(heads, expanded.shape[-3])
    return (
        x if rest else recorder.reshape(expanded.slice(-3, Picks(0, 1)), (batch, shared, *matrix))
    )


def _in_one_call(
    recorder: Recorder, factors: Sequence[Tensor], repeats: Sequence[Tensor | None], stages: _Stages
) -> Tensor | None:
    f, (query, key, value) = Chain(recorder), factors
    if any(x.ndim < 2 or not x.size for x in factors):
        return None
    first = product_shape(query, key)
    scores = _Scores(first, first[:-2])
    if not all(scores.take(recorder, f, *stage) for stage in stages):
        return None
    if value.shape[-2] != first[-1] or not broadcasts(value.shape[:-2], scores.shape[:-2]):
        return None
    *outer, heads = scores.heads or (1,)

    def in_heads(x: Tensor, leading: Sizes) -> Tensor:
        whole = x.broadcast_to((*leading, *x.shape[-2:]))
        return recorder.reshape(whole, (math.prod(outer), heads, *x.shape[-2:]))

    query, mask = in_heads(query, first[:-2]), None
    pair = [in_heads(key.moveaxis(-1, -2), first[:-2]), in_heads(value, scores.shape[:-2])]
    shared = [_with_shared_heads(recorder, x, *repeats[2 * n :][:2]) for n, x in enumerate(pair)]
    key, value = shared if shared[0].shape[1] == shared[1].shape[1] else pair
    if len({query.dtype, key.dtype, value.dtype}) > 1:
        query, key, value = (widened(recorder, x) for x in (query, key, value))
    if scores.mask:
        mask = f.booleans(scores.mask) if scores.fill and not scores.mask.tensor else None
        mask = (mask or f.tensor(scores.mask)).without_repeats()
        sizes = ((1,) * 3 + mask.shape)[-3:]
        batch = outer if math.prod(mask.shape[:-3]) > 1 else [1] * len(outer)
        mask = recorder.reshape(mask.broadcast_to((*batch, *sizes)), (math.prod(batch), *sizes))
    inputs = {"query": query, "key": key, "value": value, "mask": mask}
    result = Term.of(recorder.call("Attention", inputs, scale=scores.scale))

    def mean_value() -> Term:
        means = call_along(recorder, "Reduce", value, [2], kind="mean")
        spread = means.broadcast_to((*means.shape[:2], heads // means.shape[1], means.shape[3]))
        return Term.of(recorder.reshape(spread, (means.shape[0], heads, 1, means.shape[3])))

    if mask:
        # Where a query may see no key, the operator gives zeros. The nodes give NaN after -inf,
        # and weigh all keys alike after a finite fill.
        added = f.tensor(f("where", Term.of(mask), 0, -np.inf)) if scores.fill else mask
        peaks = Term.of(call_along(recorder, "Reduce", added, [3], kind="max"))
        instead = mean_value() if scores.fill not in (None, -np.inf) else np.nan
        is_blind = f.booleans(f("equal", peaks, -np.inf))
        result = f("where", Term.of(is_blind), instead, result)
    if any(verb == "guard" for verb, _, _ in stages):  # weights of 0, which keep a value's NaN
        result = f("where", f("equal", result, result), result, f("mul", mean_value(), 0))
    if scores.blanked:
        rows = in_heads(scores.blanked.broadcast_to((*scores.shape[:-1], 1)), scores.shape[:-2])
        result = f("where", Term.of(rows), f("mul", mean_value(), 0), result)
    return recorder.reshape(f.tensor(result), (*scores.shape[:-1], value.shape[-1]))


@lowers("Attention", domain=FUSED)
def _spelt(recorder: Recorder, node: ir.Node, *inputs: Any) -> Tensor:
    query, key, value = inputs[:3]
    factors = query, key.moveaxis(-1, -2) if node.meta["turns_key"] else key, value
    stages = [(verb, [inputs[at] for at in places], n) for verb, places, n in node.meta["stages"]]
    result = _in_one_call(recorder, factors, inputs[3:7], stages)
    return cast(recorder, result or _one_by_one(recorder, factors, stages), value.dtype)
