"""The choice among kernels of one priority, by their estimates."""

import itertools
import math

import numpy as np
import pytest

import opreg
from opreg import when
from opreg.extend import estimated_seconds
from opreg.testing import reference

ONES = np.ones(2)
SILENT = object()  # stands for a kernel with no estimate at all


@pytest.fixture
def bidding(offer):
    def register(name, seconds, **options):
        offer(name, estimate=None if seconds is SILENT else lambda _: seconds, **options)

    return register


def chosen(width=2, **options):
    """Return the kernel that runs, on which `invoke`, `bind` and `explain` must agree."""
    ones = np.ones(width)
    with opreg.config(**options), opreg.trace() as calls:
        opreg.invoke("Affine", ones, ones)
        opreg.bind("Affine", gain=ones)(ones)
        told = opreg.explain("Affine", ones, ones).chosen
    assert [call.kernel for call in calls] == [told, told]
    return told


def reasons():
    return {row.kernel: row.reason for row in opreg.explain("Affine", ONES, ONES).candidates}


@pytest.mark.parametrize(
    ("bids", "winner"),
    [
        ((3, 1, 2), "b"),
        ((3, np.float32(2), 0), "c"),
        ((2, 1, 1), "b"),
        ((None, 9, math.inf), "b"),
        ((None, None, SILENT), "a"),
        ((SILENT, 1, 2), "a"),
        ((2, SILENT, 1), "c"),
    ],
)
def test_the_lowest_estimate_wins_and_the_rest_goes_by_name(bidding, bids, winner):
    for name, seconds in zip("cba", reversed(bids), strict=True):
        bidding(f"mine.{name}", seconds)
    assert chosen() == f"mine.{winner}"


def test_a_higher_priority_wins_whatever_it_bids(bidding):
    bidding("a.quick", 1e-9)
    bidding("b.slow", None, priority=0.5)
    assert chosen() == "b.slow"


@pytest.mark.parametrize("join", [lambda bid: bid, lambda bid: when.power(1) & bid])
def test_a_condition_bids_where_it_holds(offer, bidding, join):
    bidding("a.steady", 2)
    is_wide = when.that("a wide row", lambda p: p.output.shape[0] > 4, estimate=lambda _: 1)
    offer("b.wide", prefers=[join(is_wide)])
    assert (chosen(2), chosen(8)) == ("a.steady", "b.wide")


def test_the_choice_follows_each_size_whatever_came_before(offer):
    offer("a.narrow", estimate=lambda problem: problem.output.shape[0])
    offer("b.wide", estimate=lambda problem: 4.5, lower_bound=lambda problem: 3)
    for widths in itertools.permutations([1, 4, 5, 9]):
        told = {width: opreg.explain("Affine", (width,), (width,)).chosen for width in widths}
        assert told == {1: "a.narrow", 4: "a.narrow", 5: "b.wide", 9: "b.wide"}


def test_forcing_strictness_and_a_tuning_come_before_estimates(bidding, clock, offer, store):
    bidding("a.fft", 1, transform=True)
    bidding("b.fair", 2)
    bidding("c.poor", 4)
    bidding("c.better", 3)
    assert [chosen(), chosen(accuracy="strict")] == ["a.fft", "b.fair"]
    assert [chosen(backend="c"), chosen(backend="c.poor")] == ["c.better", "c.poor"]
    opreg.tune("Affine", ONES, ONES)
    store.write_text(store.read_text().replace("a.fft", "c.poor"))
    offer("d.new", estimate=lambda _: 0)
    assert opreg.explain("Affine", ONES, ONES).chosen == "c.poor"


def test_estimates_decide_too_where_no_kernel_is_preferred(bidding):
    for name, seconds in {"a.slow": 2, "a.swift": 1}.items():
        bidding(name, seconds, prefers=[when.power(2)])
    assert chosen() == chosen(backend="a") == "a.swift"


def test_a_kernel_whose_bound_has_lost_is_asked_nothing_more(offer, bidding):
    asked = []
    spy = when.that("anything", lambda _: asked.append("requires") or True)
    offer("a.dear", requires=[spy], estimate=lambda _: asked.append("bid"), lower_bound=lambda _: 3)
    bidding("b.close", 2.5, lower_bound=lambda _: 1)
    bidding("c.best", 2, lower_bound=lambda _: 1.5)
    with opreg.trace() as calls:
        opreg.invoke("Affine", ONES, ONES)
    assert (calls[0].kernel, asked) == ("c.best", [])


def test_a_bound_above_the_estimate_is_the_bid(bidding):
    bidding("a.muddled", 1, lower_bound=lambda _: 3)
    bidding("b.plain", 2)
    assert chosen() == "b.plain"
    assert reasons()["a.muddled"] == "its estimate is 1.50 times that of b.plain"


def test_a_kernel_with_no_rival_is_not_asked(offer):
    offer("a.alone", estimate=lambda _: 1 / 0)
    offer("b.unable", estimate=lambda _: 1 / 0, requires=[when.width(9)])
    assert opreg.invoke("Affine", ONES, ONES).tolist() == [1, 1]


@pytest.mark.parametrize("field", ["estimate", "lower_bound"])
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda _: math.nan, "gave nan"),
        (lambda _: -1, "gave -1"),
        (lambda _: False, "gave False"),
        (lambda _: "1.5", "gave '1.5'"),
        (lambda _: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_faulty_estimate_names_its_kernel(offer, bidding, field, function, words):
    bidding("a.sound", 1)
    offer("b.faulty", **{"estimate": lambda _: 1, field: function})
    with pytest.raises(opreg.PluginError, match=rf"of b\.faulty {words}.*test_estimates\.py"):
        opreg.invoke("Affine", ONES, ONES)
    assert opreg.invoke("Affine", ONES, ONES, backend="a").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"estimate": 0.1}, "estimate takes a function"), ({"lower_bound": len}, "needs an estimate")],
)
def test_a_faulty_declaration_is_refused(options, words):
    with pytest.raises(opreg.PluginError, match=words):
        opreg.Kernel("a.b", "Affine", print, **options)


def test_explain_gives_each_estimate_and_a_reason(bidding):
    bids = {"a.slow": 0.01, "b.best": 0.004, "c.level": 0.004, "d.unsure": None}
    for name, seconds in bids.items():
        bidding(name, seconds)
    bidding("e.unable", 0, requires=[when.power(2)])
    bidding("f.low", 0, priority=-1)
    found = opreg.explain("Affine", ONES, ONES)
    assert [row.estimated_seconds for row in found.candidates] == [*bids.values(), None, 0]
    assert "10.00 ms" in str(found)
    assert list(reasons().values()) == [
        "its estimate is 2.50 times that of b.best",
        "chosen: the lowest estimate at the highest priority (about 4.00 ms)",
        "ranks below b.best, by name",
        "ranks below b.best, as it gives no estimate",
        "needs power 2, got 1",
        "ranks below b.best",
    ]


def test_others_can_ask_for_the_winning_estimate(bidding):
    bidding("a.top", SILENT, priority=1)
    problem = opreg.infer("Affine", ONES, ONES)
    assert estimated_seconds(problem) is None
    bidding("b.slow", 3)
    bidding("c.quick", 2)
    assert estimated_seconds(problem) == 2


@pytest.mark.parametrize(("groups", "winner"), [(2, "a.plain"), (4, "b.any")])
def test_a_kernel_bids_for_each_call_that_a_rewrite_makes_of_it(plug, groups, winner):
    def create_op(problem):
        return lambda *inputs: reference.convolution(*inputs, **problem.params)

    def kernel(name, seconds, **options):
        return opreg.Kernel(
            name, "Convolution", create_op, priority=100, estimate=lambda _: seconds, **options
        )

    narrow = {"requires": [when.num_group(1)], "rewrites": ["split the groups"]}
    plug(kernel("a.plain", 1, **narrow), kernel("b.any", 3))
    found = opreg.explain("Convolution", (1, 8, 5), (8, 8 // groups, 3), num_group=groups)
    assert (found.chosen, found.candidates[0].estimated_seconds) == (winner, groups)


@pytest.mark.parametrize("workspace", [0, 1024])
@pytest.mark.parametrize("seconds", [1e-9, 100])
def test_a_plugin_bids_against_the_built_in_kernels(plug, seconds, workspace):
    priority = next(k.priority for k in opreg.kernels("Convolution") if k.name == "numba.direct")
    bid = when.that("anything", lambda _: True, estimate=lambda _: seconds)
    plug(opreg.Kernel("a.bid", "Convolution", print, priority=priority, prefers=[bid]))
    found = opreg.explain("Convolution", (1, 8, 20, 20), (8, 8, 3, 3), workspace=workspace)
    assert (found.chosen == "a.bid") == (seconds < 1)
