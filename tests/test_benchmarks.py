"""The benchmark's checks and its page. No time is asserted."""

import numpy as np
import onnx
import pytest

import opreg
from benchmarks.__main__ import PAGE, README, ROOT, SECTIONS, main
from benchmarks.networks import NETWORKS
from benchmarks.odd_calls import odd_calls
from benchmarks.page import rewrite_rows, rewrite_section, split_page
from benchmarks.random_layers import random_layers
from benchmarks.ratios import headline, ratio_table
from benchmarks.timing import BenchmarkError, check

TEMPLATE = (
    "Prose.\n<!-- bench choice -->{}<!-- end -->\nMore.\n<!-- bench layers -->kept<!-- end -->\n"
)
HEADLINE = "Prose.\n<!-- bench headline -->\n\n{}\n\n<!-- end -->\n"


@pytest.fixture
def page(tmp_path):
    (tmp_path / README).write_text(HEADLINE.format("| a | 1 |\n| b | 2 |"))
    path = tmp_path / PAGE
    path.parent.mkdir()
    path.write_text(TEMPLATE.format("stale"))
    return path


def test_the_manual_has_a_place_for_every_section():
    for name in SECTIONS:
        assert split_page(ROOT / PAGE, name)[0].endswith(f"<!-- bench {name} -->")


def test_a_run_rewrites_its_own_section_alone(page, tmp_path):
    main(["choice", "--problems=1", "--rounds=1", f"--root={tmp_path}"])
    before, after = TEMPLATE.split("{}")
    text = page.read_text()
    assert text.startswith(before)
    assert text.endswith(after)
    assert "stale" not in text
    assert "1 layers: the choice" in text
    assert f"numpy {np.__version__}" in text


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.name)
def test_a_network_is_valid_onnx(network):
    model = onnx.load_model_from_string(network.build())
    (output,) = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
    sizes = [dim.dim_value for dim in output.type.tensor_type.shape.dim]
    assert sizes in ([1, 1000], [1, 4, *network.shape[2:]], [1, 1, 256 * network.shape[2]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["choice", "scipy"], "needs the markers"), (["layers", "--match=none"], "no case's name")],
)
def test_a_run_that_cannot_finish_says_why_and_writes_nothing(page, tmp_path, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        main([*arguments, f"--root={tmp_path}"])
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


def test_a_ratio_is_to_the_fastest_peer():
    races = {"a": {"opreg": 2, "x": 1, "y": 9}, "b": {"opreg": 1, "x": 9, "y": 8}}
    assert headline("work", races) == ["work", "x, y", "2.00", "0.50"]
    assert ratio_table("case", {"ratio": races}).splitlines()[2:] == [
        "| a | 2000.00 | 1000.00 | 9000.00 | 0.50 |",
        "| b | 1000.00 | 9000.00 | 8000.00 | 8.00 |",
        "| **geometric mean** |  |  |  | **2.00** |",
        "| **worst** |  |  |  | **0.50** |",
    ]


def test_a_section_replaces_only_its_own_rows_of_the_headline(page, tmp_path):
    rewrite_rows(tmp_path / README, "headline", [["c", "4"], ["a", "3"]])
    assert (tmp_path / README).read_text() == HEADLINE.format("| a | 3 |\n| b | 2 |\n| c | 4 |")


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
