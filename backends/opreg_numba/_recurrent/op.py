"""Sizes the work of a recurrent layer, and packs its weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opreg import Problem
from opreg.extend import Array
from opreg.sizes import exceeds, largest, settled, smallest
from opreg_numba._products.multiplier import tile_for
from opreg_numba._products.panels import multiply_panels
from opreg_numba._recurrent import gates, product
from opreg_numba._recurrent.steps import Layer, Room, run_sequences
from opreg_numba._runtime.job import Job, JobOp, ScratchLayout, launch_of, threads_for
from opreg_numba._runtime.launch import lead_on
from opreg_numba._runtime.scratch import lasting_bytes
from opreg_numba._runtime.threads import MAX_THREADS
from opreg_numba._target.cpu import Cpu
from opreg_numba._target.sizes import ceil_div, round_up
from opreg_numba._target.types import Vectors

_INPUTS = ("data", "weight", "recurrence", "bias", "lengths", "state", "cell", "peepholes")
_GATES = {"lstm": 4, "gru": 3, "rnn": 1}
_BIASES = 4  # gates, for each direction
_ROWS = 96  # of data in one product, and so the most sequences in a task
_GATE_CYCLES = 16  # for a vector
_SHARED_BYTES = 2**18  # of weights, times the rows, in a product that repays a hand-off


def _is_at_most(size: Any, limit: int) -> bool:
    """Say whether that holds at every size that the plan serves."""
    return type(size := settled(size)) is int and size <= limit


def _gate_routines(problem: Problem, vectors: Vectors) -> list[int]:
    params = problem.params
    halves = [gates.GRU] if params.linear_before_reset else [gates.RESETTING, gates.UPDATING]
    kinds = {"lstm": [gates.LSTM], "gru": halves, "rnn": [gates.RNN]}[params.mode]
    rest = params.activations, params.clip is not None
    return [gates.advance.compile(gates.Variant(vectors, kind, *rest)) for kind in kinds]


class RecurrentOp(JobOp):
    packs_views = True

    def __init__(self, problem: Problem, cpu: Cpu) -> None:
        params, tile = problem.params, tile_for(problem, cpu)
        *outer, features = problem.inputs["data"].shape
        length, batch = outer[::-1] if params.batch_first else outer
        ways, _, hidden = map(int, problem.inputs["recurrence"].shape)
        vectors, features = tile.vectors, int(features)
        self._dtype, self._gates = problem.output.dtype, _GATES[params.mode]
        self._width = width = tile.breadth * vectors.lanes
        # Two gates fill whole panels, so that a GRU's third can be multiplied by itself.
        self._units = units = round_up(hidden, math.lcm(vectors.lanes, width // 2))
        self._columns = columns = round_up(self._gates * units, width)
        self.packing = width, units
        self._unpacked = [n for n in problem.inputs if n in _PACKERS and n not in problem.constants]

        # A few rows wait for the weights, which come at about half a vector in a cycle.
        row_cycles = columns * (features + hidden + 2 * _GATE_CYCLES) // (2 * vectors.lanes)
        cycles = ways * length * (batch + 2) * row_cycles + int(cpu.costs.task)
        threads = smallest(threads_for(cycles, problem, cpu), MAX_THREADS)
        # Where the sequences are too few to go round, the threads share each product instead.
        nbytes = columns * hidden * vectors.itemsize
        fewest = product.FEW_ROWS if nbytes > cpu.l2 else 1  # that repay reading all the weights
        is_team = exceeds(fewest * threads, batch) if ways == 1 else 0
        pieces = 1 + (threads - 1) * is_team
        sharers = ceil_div(threads - pieces + 1, ways)
        rows = ceil_div(batch, round_up(ceil_div(batch, _ROWS), sharers))
        stretch = largest(smallest(length, _ROWS // rows), 1)
        parts = ceil_div(batch, rows)

        tallest = 1 if _is_at_most(batch, 1) else product.FEW_ROWS
        is_low = _is_at_most(largest(length, 1) * batch, tallest)
        multiply = product.multiply.compile(product.Variant(vectors, tile.breadth, tallest))
        many_rows = 0 if is_low else multiply_panels.compile(tile)
        sharing = product.Sharing(many_rows, pieces, cpu.l2 // 4 // vectors.itemsize)
        team, layout = launch_of(multiply, sharing, pieces, pieces), ScratchLayout(vectors.itemsize)
        routines, lengths = _gate_routines(problem, vectors), problem.inputs.get("lengths")
        clip = np.array([min(params.clip or 0, float(np.finfo(self._dtype).max)), 0], self._dtype)
        layer = Layer(
            multiply=multiply,
            advance=routines[0],
            finish=sum(routines[1:]),
            lead=lead_on.compile() if ways == 1 and problem.num_threads > 1 else 0,
            sharing=sharing._replace(pieces=1),
            least_shared=_SHARED_BYTES // (width * vectors.itemsize),
            team=team,
            room=Room(
                data=layout.reserve(stretch * rows * features),
                seen=layout.reserve(stretch * rows * columns),
                sums=layout.reserve(rows * columns),
                state=layout.reserve(rows * units),
                cell=layout.reserve(rows * units),
                ends=layout.reserve(rows * (8 // vectors.itemsize)),
                team=layout.reserve(pieces * (team.scratch_bytes // vectors.itemsize)),
            ),
            length=length,
            batch=batch,
            features=features,
            hidden=hidden,
            ways=ways,
            time_step=1 if params.batch_first else batch,
            batch_step=length if params.batch_first else 1,
            units=units,
            width=width,
            columns=columns,
            first_columns=2 * units if routines[1:] else columns,
            bias_size=_BIASES * units,
            no_bias=np.zeros(ways * _BIASES * units, np.int64)
            if "bias" not in problem.inputs
            else 0,
            reversed_from=params.direction != "reverse",
            rows=rows,
            parts=parts,
            stretch=stretch,
            length_bytes=lengths and lengths.dtype.itemsize,
            clip=clip.view(np.int64)[0],
            is_coupled=params.coupled,
        )
        task, tasks = run_sequences.compile(vectors), largest(ways * parts, pieces)
        super().__init__(Job(task, layer, tasks, threads, layout, cycles // threads))

    def _spread(self, array: Array, count: int) -> Array:
        """Give each of `count` gates its whole vectors."""
        ways, hidden = len(array), array.shape[1] // count
        spread = np.zeros((ways, count, self._units), self._dtype)
        spread[..., :hidden] = array.reshape(ways, count, hidden)
        return spread

    def _summed(self, bias: Array) -> Array:
        """Add the two halves, except where a GRU's reset may come between them."""
        of_data, of_state = np.split(self._spread(bias, 2 * self._gates), 2, 1)
        packed = np.zeros((len(bias), _BIASES, self._units), self._dtype)
        with np.errstate(all="ignore"):
            packed[:, : self._gates] = of_data + of_state
        if self._gates == _GATES["gru"]:
            packed[:, 2], packed[:, 3] = of_data[:, 2], of_state[:, 2]
        return packed

    def _in_panels(self, matrix: Array) -> Array:
        """Lay a matrix out as [direction][panel][term][column]."""
        (ways, rows, depth), hidden = matrix.shape, matrix.shape[1] // self._gates
        size = ways * self._columns * depth * self._dtype.itemsize
        packed: Array = lasting_bytes(size).view(self._dtype)
        packed = packed.reshape(ways, self._columns // self._width, depth, self._width)
        if rows < self._columns:
            wide = np.zeros((ways, self._columns, depth), self._dtype)
            for gate in range(self._gates):
                wide[:, gate * self._units :][:, :hidden] = matrix[:, gate * hidden :][:, :hidden]
            matrix = wide
        packed[...] = matrix.reshape(*packed.shape[:2], self._width, depth).swapaxes(2, 3)
        return packed

    def pack(self, name: str, array: Array) -> Any:
        return _PACKERS[name](self, array) if name in _PACKERS else np.ascontiguousarray(array)

    def _operands(self, out: Sequence[Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
        return *(*out, None)[:3], *inputs

    def job_and_operands(self, arguments: Sequence[Any]) -> tuple[Job, Sequence[Any]] | None:
        return None if self._unpacked else (self.job, self._operands(arguments[0], arguments[1:]))

    def compute(self, out: Any, *inputs: Any) -> None:
        named = zip(_INPUTS, inputs, strict=False)
        packed = [self.pack(name, x) if name in self._unpacked else x for name, x in named]
        self.job.run(*self._operands(out, packed))


_PACKERS: dict[str, Any] = {
    "weight": RecurrentOp._in_panels,
    "recurrence": RecurrentOp._in_panels,
    "bias": RecurrentOp._summed,
    "peepholes": lambda op, array: op._spread(array, 3),
}
