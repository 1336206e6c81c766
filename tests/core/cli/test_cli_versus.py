"""`opreg compare` on a model, beside ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx_peer import parsed, peer_of

from opreg.interop.onnx import Session

pytest.importorskip("onnxruntime")  # it has no wheels for the newest Python


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    """Compare a graph, and return the exit status, the JSON and the complaints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("opreg._cli.versus._TURN_SECONDS", 0)

    def run(graph, options="--json", **constants):
        onnx.save(parsed(graph, **constants), "m.onnx")
        status, output, complaints = cli(f"compare m.onnx --backend numpy {options}")
        return status, json.loads(output) if output.startswith("{") else output, complaints

    return run


def shapes(report):
    return {name: each["shape"] for name, each in report["inputs"].items()}


NEGATE = "(float[N, 2] x) => (float[N, 2] y) { y = Neg (x) }"


def test_it_prints_the_difference_and_the_times(compare):
    status, text, complaints = compare(NEGATE, "--threads 1")
    assert (status, complaints) == (0, "")
    assert ["y", "float32[1,", "2]", "0", "0", "0.001", "agrees"] in map(
        str.split, text.split("\n")
    )
    assert "times as fast as" in text
    report = compare(NEGATE, "--json --threads 2 --shape 5x2")[1]
    ours, theirs = (each["seconds"] for each in report["engines"].values())
    assert (report["agree"], report["threads"], report["ratio"]) == (True, 2, theirs / ours)
    assert shapes(report) == {"x": [5, 2]}


def test_open_axes_and_integers_get_usual_values(compare):
    status, report, _ = compare(
        """(int64[B, T] input_ids, int64[B, T] mask, float[N, C, H, W] image, int64 sr)
            => (float[B, T] y, float[N, C, H, W] z, float w) {
            masked = Mul (input_ids, mask)
            y = Gather (table, masked)
            z = Neg (image)
            w = Gather (rates, sr)
        }""",
        table=np.arange(100, dtype=np.float32),
        rates=np.zeros(16_001, np.float32),
    )
    assert status == 0
    sizes = {"input_ids": [1, 128], "mask": [1, 128], "image": [1, 3, 224, 224], "sr": []}
    assert shapes(report) == sizes


@pytest.mark.parametrize(
    ("spoil", "options", "error", "status"),
    [
        (lambda y: y + np.float32(0.5), "", 0.125, 1),
        (lambda y: y + np.float32(0.5), "--tolerance 0.2", 0.125, 0),
        (lambda y: y * np.float32("nan"), "--tolerance 9", "inf", 1),
        (lambda y: y[:1], "", "inf", 1),
    ],
)
def test_a_difference_sets_the_status(compare, monkeypatch, spoil, options, error, status):
    np.save("x.npy", np.float32([[1, 4], [np.inf, np.nan]]))
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *arguments: list(map(spoil, run(*arguments))))
    found, report, complaints = compare(NEGATE, f"x.npy --json {options}")
    assert (found, report["outputs"]["y"]["error"], report["agree"]) == (status, error, not status)
    assert ("differ from ONNX Runtime's" in complaints) == bool(status)


def test_a_model_that_magnifies_rounding_is_named_as_such(compare, monkeypatch):
    monkeypatch.setattr(Session, "run", lambda *_: [np.zeros((1, 64, 9), np.float32)])
    graph = """(float[1, 64, 9] x) => (float[1, 64, 9] y) {
        c = Conv (x, w) m = Mul (c, large) y = Sin (m) }"""  # its optimiser folds the scale in
    weight = np.random.default_rng(0).standard_normal((64, 64, 1), np.float32)
    status, _, complaints = compare(graph, w=weight, large=np.float32(1e7))
    assert status == 1
    assert "magnifies rounding" in complaints
    plain = peer_of(parsed(graph, w=weight, large=np.float32(1e7)))
    monkeypatch.setattr(Session, "run", lambda _, *arguments: plain.run(*arguments))
    assert "once its optimiser is off" in compare(graph, w=weight, large=np.float32(1e7))[2]


def test_a_file_in_the_other_byte_order_agrees(compare):
    np.save("x.npy", np.array([[1, 2]], np.dtype(np.float32).newbyteorder()))
    assert compare(NEGATE, "x.npy --json")[1]["agree"]


def test_random_and_other_kinds_of_output_are_told_apart(compare):
    status, report, _ = compare("""(float[9] x) => (float[9] r, string[9] s, seq(float[9]) q) {
        r = RandomNormalLike (x)
        s = Cast <to = 8> (x)
        q = SequenceConstruct (x)
    }""")
    verdicts = {name: each["verdict"] for name, each in report["outputs"].items()}
    assert (status, verdicts) == (0, {"r": "random", "s": "agrees", "q.0": "agrees"})


def test_a_longer_sequence_is_tried_and_a_cache_starts_empty(compare):
    graph = """(float[B, T] x, float[2, K, 4] state, float[B, 2, past_length, 4] past)
        => (float[2, 256] y) { y = Reshape (x, to) }"""
    report = compare(graph, to=np.array([2, 256]))[1]
    assert shapes(report) == {"x": [1, 512], "state": [2, 1, 4], "past": [1, 2, 0, 4]}


def test_the_tolerance_follows_the_models_numbers(compare):
    graph = "(float[9] x) => (uint8[9] q, float s) { q, s, z = DynamicQuantizeLinear (x) }"
    outputs = compare(graph)[1]["outputs"]
    assert (outputs["q"]["tolerance"], outputs["s"]["tolerance"]) == (0, 0.15)
    graph = "(float16[9] x) => (float16[9] y) { y = Neg (x) }"
    assert compare(graph)[1]["outputs"]["y"]["tolerance"] == 0.02


def test_sizes_that_do_not_suit_get_advice(compare):
    graph = "(float[N] x) => (float[7] y) { y = Reshape (x, to) }"
    status, _, complaints = compare(graph, to=np.array([7]))
    assert status == 1
    assert "ONNX Runtime failed" in complaints
    assert "--shape NAME=SHAPE" in complaints


def test_a_models_options_are_refused_for_a_call(cli):
    assert "are for a model" in cli("compare Softmax --data 2x2 --tolerance 1")[2]
