"""The benchmark's checks and its page. No time is asserted."""

import numpy as np
import onnx
import pytest

import opreg
from benchmarks.__main__ import PAGE, SECTIONS, main
from benchmarks.networks import NETWORKS
from benchmarks.odd_calls import odd_calls
from benchmarks.page import rewrite_section, split_page
from benchmarks.random_layers import random_layers
from benchmarks.sections.peers import summary
from benchmarks.timing import BenchmarkError, check

TEMPLATE = (
    "Prose.\n<!-- bench choice -->{}<!-- end -->\nMore.\n<!-- bench bind -->kept<!-- end -->\n"
)


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(TEMPLATE.format("stale"))
    return path


def test_the_manual_has_a_place_for_every_section():
    for name in SECTIONS:
        assert split_page(PAGE, name)[0].endswith(f"<!-- bench {name} -->")


def test_a_run_rewrites_its_own_section_alone(page):
    main(["choice", "--problems=1", "--rounds=1", f"--page={page}"])
    before, after = TEMPLATE.split("{}")
    text = page.read_text()
    assert text.startswith(before)
    assert text.endswith(after)
    assert "stale" not in text
    assert "| **all** | 1 |" in text
    assert f"numpy {np.__version__}" in text


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_a_network_is_valid_onnx(network):
    model = onnx.load_model_from_string(network.build())
    (output,) = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
    sizes = [dim.dim_value for dim in output.type.tensor_type.shape.dim]
    assert sizes in ([1, 1000], [1, 4, *network.shape[2:]], [1, 1, 256 * network.shape[2]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["choice", "scipy"], "needs the markers"), (["bind", "--match=nonesuch"], "no layer's name")],
)
def test_a_run_that_cannot_finish_says_why_and_writes_nothing(page, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        main([*arguments, f"--page={page}"])
    assert page.read_text() == TEMPLATE.format("stale")


def test_a_lost_marker_costs_no_prose(page):
    page.write_text(page.read_text().replace("<!-- end -->", "", 1))
    with pytest.raises(BenchmarkError, match="needs the markers"):
        rewrite_section(page, "choice", "new")


@pytest.mark.parametrize("values", [[1, 2.001], [1, np.nan], [[1, 2]]])
def test_a_wrong_result_stops_the_run(values):
    expected = [np.array([1.0, 2.0])]
    check("right", [np.float32([1, 2.00001])], expected)
    with pytest.raises(BenchmarkError, match="culprit"):
        check("culprit", [np.float32(values)], expected)


def test_the_summary_names_the_losses_worst_first():
    assert summary({"a": 0.5, "b": 64.0, "c": 0.25}) == (
        "Geometric mean **2.00**, worst **0.25** (c). opreg loses on: c (0.25); a (0.50)."
    )


def test_random_layers_are_repeatable_and_varied():
    layers = random_layers(60)
    assert layers[:20] == random_layers(20) != random_layers(20, seed=1)
    assert {layer.layout for layer in layers} == {"channels_first", "channels_last"}
    assert {len(layer.data) - 2 for layer in layers} == {1, 2, 3}


def test_odd_calls_are_repeatable_and_valid():
    calls = odd_calls(100, seed=1)
    assert calls[:20] == odd_calls(20, seed=1) != odd_calls(20, seed=2)
    assert len({call.name for call in calls}) >= 8
    for call in calls:
        if call.name != "Pooling's gradient":
            problem = opreg.infer(call.name, *map(call.in_layout, call.shapes), **call.params)
            assert 0 not in problem.output.shape
