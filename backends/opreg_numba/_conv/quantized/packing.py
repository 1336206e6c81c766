"""Turns an 8-bit layer's weight, zero points, scales and bias into what its tiles read."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opreg import Problem
from opreg.activation import ACTIVATIONS
from opreg_numba._conv.common.line_tables import in_steps
from opreg_numba._conv.common.panels import Panels
from opreg_numba._conv.quantized.lined import LinePlan
from opreg_numba._conv.quantized.plan import QuantizedPlan, WordBoxPlan, WordStripPlan, is_merged
from opreg_numba._conv.quantized.tiling import TiledPlan
from opreg_numba._micro.epilogue import FILTER_ROWS, HEADER_WORDS, ROUNDER, Header
from opreg_numba._runtime import scratch
from opreg_numba._target.amx import SIDE
from opreg_numba._target.sizes import CACHE_LINE, ceil_div, round_up

_Array = NDArray[Any]
# A factor this large already clamps every result but 0, and leaves float32 room for any sum.
_LARGEST_FACTOR = 2.0**90
_LEAST_FACTOR = 2.0**-120  # that float32 tells from 0, which says that there is none


class Packed(NamedTuple):
    """A weight in panels of [phase][k][filter] words.

    Attributes:
        totals: The sum of each filter's weights in each phase, as (phase, filter).
    """

    panels: _Array
    totals: _Array


def centered(weight: _Array, zero_point: _Array | None) -> _Array:
    """Subtract the zero point, in int8 if the result fits that, and otherwise in int16."""
    if weight.dtype == np.int8 and (zero_point is None or not zero_point.any()):
        return weight
    zero = 0 if zero_point is None else zero_point.reshape(-1, *[1] * (weight.ndim - 1))
    wide: _Array = np.subtract(weight, zero, dtype=np.int16)
    return wide.astype(np.int8) if wide.min() >= -128 and wide.max() <= 127 else wide


def _in_panels(plan: QuantizedPlan, panels: Panels, by_filter: _Array) -> _Array:
    """Turn (filter, n) into (panel, n, filter of the panel), with zeros for missing filters."""
    groups = 1 if panels.is_depthwise else plan.work.groups
    count, (filters, length) = panels.total, by_filter.shape
    if isinstance(plan, WordStripPlan):
        whole = by_filter[: (count - 1) * panels.width]
        by_filter = np.concatenate([whole, by_filter[-panels.width :]])
    elif filters != count * panels.width:
        padded = np.zeros((groups, count * panels.width // groups, length), by_filter.dtype)
        padded[:, : filters // groups] = by_filter.reshape(groups, filters // groups, length)
        by_filter = padded
    return by_filter.reshape(count, panels.width, length).swapaxes(1, 2)


def _aligned(parts: list[_Array], axis: int) -> _Array:
    shape = [*parts[0].shape]
    shape[axis] = sum(part.shape[axis] for part in parts)
    joined = scratch.lasting_bytes(sum(part.nbytes for part in parts)).view(np.int32)
    return np.concatenate(parts, axis, out=joined.reshape(shape))


def _gathered_words(plan: WordBoxPlan, weight: _Array) -> Iterator[_Array]:
    """Yield each phase's weights, with each run of neighbouring terms padded to whole words."""
    work, dot, filters = plan.work, plan.dot, len(weight)
    for phases in itertools.product(*(axis.phases() for axis in work.axes)):
        picks = (slice(p.first_tap, p.first_tap + p.taps * p.tap_step, p.tap_step) for p in phases)
        terms, x = weight[(slice(None), *picks)], phases[-1]
        if isinstance(plan, LinePlan):
            by_filter = terms.reshape(filters, terms.size // filters).astype(dot.weight.name)
            yield in_steps(plan.lining, by_filter, CACHE_LINE, 0)
            continue
        run = work.channels * (x.taps if is_merged(work, plan.panels, dot, x) else 1)
        runs = terms.size // (filters * run)
        pieces = np.zeros((filters, runs, round_up(run, dot.taps)), dot.weight.name)
        pieces[..., :run] = terms.reshape(filters, runs, run)
        yield pieces


def _strip_words(plan: WordStripPlan, weight: _Array) -> _Array:
    """Lay out [filter][group of rows][tap along x][row of the group]."""
    taps, rows_per_word = plan.work.axes[3].taps, plan.rows_per_word
    weight = weight.reshape(len(weight), -1, taps)
    groups, length = ceil_div(weight.shape[1], rows_per_word), round_up(taps, plan.tile.lengths[0])
    pieces = np.zeros((len(weight), groups, length, plan.dot.taps), plan.dot.weight.name)
    for piece in range(rows_per_word):
        rows = weight[:, piece::rows_per_word]
        pieces[:, : rows.shape[1], :taps, piece] = rows
    return pieces


def _spectra(plan: TiledPlan, weight: _Array) -> _Array:
    """Turn [filter][tap][channel] into [filter][point][channel]. float32 holds these exactly."""
    kernel, filters = np.array(plan.tiling.kernel, np.float32), len(weight)
    spectra: _Array = np.kron(kernel, kernel) @ weight.reshape(filters, 9, -1).astype(np.float32)
    return spectra.astype(np.int16).reshape(filters, -1)


def pack_weight(problem: Problem, plan: QuantizedPlan, weight: _Array) -> Packed:
    """Pack a `centered` weight."""
    work, filters = plan.work, len(weight)
    if problem.params.layout != "channels_last":
        weight = np.moveaxis(weight, 1, -1)
    weight = weight.reshape(filters, *(axis.taps for axis in work.axes), work.channels)
    if isinstance(plan, WordStripPlan):
        phases = [_strip_words(plan, weight)]
    elif isinstance(plan, TiledPlan):
        phases = [np.pad(weight, [(0, 0)] * 5 + [(0, work.channels % 2)])]
    else:
        phases = list(_gathered_words(plan, weight))
    phases = [pieces.reshape(filters, pieces.size // filters) for pieces in phases]
    totals = np.array([pieces.sum(1, np.int32) for pieces in phases], np.int64)
    if isinstance(plan, TiledPlan):
        phases = [_spectra(plan, phases[0])]
    words = [_in_panels(plan, plan.panels, pieces.view(np.int32)) for pieces in phases]
    if isinstance(plan, LinePlan):  # each half of a step's filters fills a register
        words = [
            each.reshape(len(each), each.shape[1] // SIDE, SIDE, 2, SIDE).swapaxes(2, 3)
            for each in words
        ]
    return Packed(_aligned(words, 1), totals)


def _float_bits(values: Any) -> _Array:
    return np.asarray(np.clip(values, -_LARGEST_FACTOR, _LARGEST_FACTOR), np.float32).view(np.int32)


@np.errstate(all="ignore")
def _rounding(
    problem: Problem, given: Mapping[str, _Array], excess: _Array, header: _Array
) -> tuple[_Array, Any]:
    """Fill in how sums are rounded to bytes, and return each filter's factor and offset."""
    name, limits = problem.params.activation, np.iinfo(problem.output.dtype)
    step, zero = given["output_scale"].item(), given["output_zero_point"].item()
    low, high = limits.min - zero, limits.max - zero
    bounds = ACTIVATIONS[name].bounds if name else (None, None)
    # A formula needs the real values. Without one, everything is in steps of the output.
    unit = step if bounds else 1.0
    if bounds and bounds[0] is not None:
        low = max(low, np.rint(bounds[0] / np.float64(step)))
    if bounds and bounds[1] is not None:
        high = min(high, np.rint(bounds[1] / np.float64(step)))
    first_unit = given["layer_scale"].item() if "layer_scale" in given else unit
    factor = given["weight_scale"].astype(np.float64) * given["data_scale"].item() / first_unit
    header[Header.LOW], header[Header.HIGH] = _float_bits([ROUNDER + low, ROUNDER + high])
    header[Header.ZERO_POINT] = zero
    in_bytes = header.view(np.uint8).reshape(-1, 4)
    in_bytes[Header.SPAN], in_bytes[Header.LOWEST] = high - low, (low + zero) % 256
    if bounds and given.keys().isdisjoint(("residual", "layer_scale")) and not excess.any():
        return factor, ROUNDER
    header[Header.IS_UNROUNDED] = _float_bits(1)
    header[Header.LAST_FACTOR] = _float_bits(unit / np.float64(step))
    if (point := given.get("layer_zero_point")) is not None:
        lowest = np.iinfo(point.dtype).min - point.item()
        header[Header.LAYER_LOW], header[Header.LAYER_HIGH] = _float_bits([lowest, lowest + 255])
        header[Header.LAYER_FACTOR] = _float_bits(max(first_unit / np.float64(unit), _LEAST_FACTOR))
    if "residual" in given:
        header[Header.RESIDUAL_ZERO] = _float_bits(given["residual_zero_point"].item())
        scale = given["residual_scale"] / np.float64(unit)
        header[Header.RESIDUAL_FACTOR] = _float_bits(scale).item()
    return factor, excess * np.minimum(factor, _LARGEST_FACTOR)


def finishing(
    problem: Problem, totals: _Array, given: Mapping[str, _Array], shift: int = 0
) -> tuple[_Array, _Array]:
    """Return the epilogue's header, and its rows as (filter, phase, row).

    Args:
        shift: How far the data's bytes are moved to be operands.
    """
    header = np.zeros(HEADER_WORDS, np.int32)
    rows = np.zeros((totals.shape[1], len(totals), FILTER_ROWS), np.int32)
    if problem.output.dtype.kind == "f":  # each call multiplies in its own zero point and scale
        rows[..., 0] = -totals.T
        for row, values in enumerate((given["weight_scale"], given.get("bias", 0)), 1):
            rows.view(np.float32)[..., row] = np.reshape(values, (-1, 1))
        return header, rows
    zero = given["data_zero_point"].item() if "data_zero_point" in given else 0
    header[Header.PADDING] = zero
    # Of a bias that could make a sum overflow, the excess is added as a float.
    room = 2**31 - 1 - 255**2 * math.prod(problem.inputs["weight"].shape[1:])
    bias = given["bias"].astype(np.int64) if "bias" in given else np.zeros(1, np.int64)
    kept = np.minimum(np.maximum(bias, -room), room)
    rows[..., 0] = (kept - (zero + shift) * totals).T  # if this wraps around, the sum wraps back
    if "output_scale" in given:
        for row, values in enumerate(_rounding(problem, given, bias - kept, header), 1):
            rows[..., row] = _float_bits(values).reshape(-1, 1)
    return header, rows


def table_of(header: _Array, entries: _Array) -> _Array:
    return _aligned([header[None].repeat(len(entries), 0), entries], 1)


def pack_finish(
    problem: Problem, plan: QuantizedPlan, totals: _Array, given: Mapping[str, _Array]
) -> _Array:
    """Build the epilogue's table: a header and the filters' rows, for each panel and phase."""
    is_moved = plan.operand != plan.data and plan.operand.itemsize == 1
    shift = is_moved * (128 if plan.data.name == "int8" else -128)
    header, rows = finishing(problem, totals, given, shift)
    entries = _in_panels(plan, plan.table_panels, rows.reshape(len(rows), -1))
    return table_of(header, entries.reshape(-1, FILTER_ROWS * plan.table_panels.width))
