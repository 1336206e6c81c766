"""A plugin's resizable kernel, whose Op serves many sizes."""

import dataclasses
import functools
import gc
import operator
import random

import numpy as np
import pytest

import opreg
from opreg.sizes import exceeds, largest, smallest

MEASURE = opreg.Operator(
    "Measure",
    "Give a number that follows from the data's shape.",
    [opreg.Input("data", "Any array.")],
    [],
    lambda inputs, params: opreg.TensorSpec((1,), inputs["data"].dtype),
    resizable=["data"],
)


@pytest.fixture
def offer_formula(plug):
    """Register a kernel whose result is `formula(*shape)`, and list the Ops that it creates."""

    def offer(formula, hold=lambda number: [number], get=operator.itemgetter(0)):
        events = []

        class Formula(opreg.Op):
            def __init__(self, problem):
                self.held = hold(formula(*problem.inputs["data"].shape))
                events.append("made")

            def compute(self, out, data):
                assert type(get(self.held)) is int
                out[0] = get(self.held)

            def release(self):
                events.append("released")

        plug(MEASURE, opreg.Kernel("guest.formula", "Measure", Formula, resizable=True))
        return events

    return offer


def measure(*shape):
    return int(opreg.invoke("Measure", np.broadcast_to(np.int64(0), shape))[0])


def test_arithmetic_is_planned_once_for_any_number_of_sizes(offer_formula):
    events = offer_formula(lambda rows, columns: largest(rows - 9, 0) * columns // 3 % 1000)
    for rows in range(2, 60):
        for columns in range(2, 2000, 40):
            assert measure(rows, columns) == max(rows - 9, 0) * columns // 3 % 1000
    assert events == ["made"]


def test_a_comparison_makes_one_op_for_each_answer(offer_formula):
    events = offer_formula(lambda size: size if size < 10 else -size)
    assert [measure(size) for size in (3, 12, 9, 10, 500, 2)] == [3, -12, 9, -10, -500, 2]
    assert events == ["made"] * 2


@pytest.mark.parametrize(
    "formula",
    [
        lambda size: len(range(size)),
        lambda size: int(size / 2),
        lambda size: np.zeros(size).size,
        lambda size: int(np.prod([size, 3])),
        lambda size: {4: 1, 7: 2}.get(size, 0),
        lambda size: size**2 >> 1,
        lambda size: eval(f"{size} + sum({(size, 1)})"),
        lambda size: "abcdefghij"[:size].count("") + size.bit_length(),
    ],
)
def test_any_other_use_of_a_size_is_right_too(offer_formula, formula):
    offer_formula(formula)
    sizes = [5, 7, 1, 4, 0, 9, 5]
    assert [measure(size) for size in sizes] == [formula(size) for size in sizes]


@dataclasses.dataclass(slots=True)
class Slotted:
    number: int


@pytest.mark.parametrize(
    ("hold", "get"),
    [
        (lambda number: lambda: number, operator.call),
        (Slotted, operator.attrgetter("number")),
        (lambda number: {"a": ([number],)}, lambda held: held["a"][0][0]),
    ],
)
def test_a_size_is_the_calls_own_wherever_it_is_kept(offer_formula, hold, get):
    offer_formula(lambda size: 2 * size, hold, get)
    assert [measure(size) for size in (5, 7, 5)] == [10, 14, 10]


def test_a_size_that_is_kept_outside_the_op_cannot_be_used_later(offer_formula):
    kept = []
    offer_formula(lambda size: kept.append(size) or size)
    measure(5)
    with pytest.raises(opreg.PluginError, match="after its plan was made"):
        kept[0] + 1


def test_only_the_original_op_is_released(offer_formula):
    events = offer_formula(lambda size: size)
    with opreg.bind("Measure") as bound:
        assert [bound(np.zeros(size, int))[0] for size in (5, 6, 7)] == [5, 6, 7]
        assert events == ["made"]
    gc.collect()
    assert events == ["made", "released"]


STEPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (lambda a, b: a // (b or 3),) * 2,
    (lambda a, b: a % (b or 3),) * 2,
    (smallest, min),
    (largest, max),
    (exceeds, lambda a, b: int(a > b)),
    (min, min),
    (lambda a, b: a if a == b else abs(b),) * 2,
    (lambda a, b: -a if a >= b else a,) * 2,
]


@pytest.mark.parametrize("seed", range(40))
def test_a_drawn_formula_gives_what_plain_integers_do(offer_formula, seed):
    draw = random.Random(seed)
    program = [(draw.choice(STEPS), draw.randrange(n), draw.randrange(n)) for n in range(6, 20)]
    constants = [draw.randint(-9, 9) for _ in range(3)]

    def formula(*shape, is_plain=False):
        numbers = [*shape, *constants]
        for functions, left, right in program:
            numbers.append(functions[is_plain](numbers[left], numbers[right]))
        return sum(numbers) % 1_000_003

    offer_formula(formula)
    for _ in range(30):
        shape = [draw.choice([0, 1, 2, 3, 4, 7, 8, 41]) for _ in range(3)]
        assert measure(*shape) == formula(*shape, is_plain=True), shape


def test_a_tuning_applies_to_its_own_size_alone(plug, clock, store):
    class Timed(opreg.Op):
        def __init__(self, seconds, problem):
            self.seconds = seconds

        def compute(self, out, data):
            clock.now += self.seconds
            out[0] = len(data)

    def kernel(name, seconds, priority):
        create_op = functools.partial(Timed, seconds)
        return opreg.Kernel(name, "Measure", create_op, priority=priority, resizable=True)

    def kernel_at(size):
        with opreg.trace() as calls:
            opreg.invoke("Measure", np.zeros(size, np.float32))
        return calls[0].kernel

    length = dataclasses.replace(MEASURE, reference=lambda data: np.array([len(data)], float))
    plug(length, kernel("usual.slow", 2, 9), kernel("shy.fast", 1, 1))
    opreg.tune("Measure", (7,))
    assert [kernel_at(size) for size in (6, 7, 8)] == ["usual.slow", "shy.fast", "usual.slow"]
