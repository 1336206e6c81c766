"""The command line, on a pipe and on a terminal."""

import json
import sys

import pytest

import opreg
from opreg import when

LAYER = "explain Convolution --data 1x64x56x56 --weight 64x64x3x3"
AWKWARD = "[bold]x[/nothing]\x1b[2J"
ESCAPED = r"[bold]x[/nothing]\x1b[2J"


def test_list_shows_every_operator_and_kernel(cli, offer):
    offer("mine.square", priority=7, requires=[when.power(2)])
    status, output, _ = cli("list")
    rows = [" ".join(line.split()) for line in output.splitlines()]
    assert status == 0
    assert "Affine Scale and shift the last axis." in rows
    assert "mine mine.square Affine 7 power 2" in rows
    listed = json.loads(cli("list --json")[1])
    assert [each["name"] for each in listed["operators"]] == opreg.operators()
    names = [kernel["name"] for backend in listed["backends"] for kernel in backend["kernels"]]
    assert sorted(names) == sorted(kernel.name for kernel in opreg.kernels())


def test_describe(cli):
    assert cli("describe Convolution") == (0, f"{opreg.describe('Convolution')}\n", "")
    declared = json.loads(cli("describe Convolution --json")[1])
    assert [each["optional"] for each in declared["inputs"]] == [False, False, True, True]
    (dilate,) = (param for param in declared["params"] if param["name"] == "dilate")
    assert (dilate["default"], dilate["aliases"], dilate["minimum"]) == (1, ["dilation"], 1)


def test_explain_prints_what_the_library_does(cli):
    expected = opreg.explain("Convolution", (1, 64, 56, 56), (64, 64, 3, 3), dilate=2)
    assert cli(f"{LAYER} dilate=2") == (0, f"{expected}\n", "")


def test_explain_takes_options_and_gives_json(cli):
    options = "--dtype float64 --backend numpy --accuracy strict --threads 3 --bound --json"
    report = json.loads(cli(f"{LAYER} --bias=64 stride=(2,1) pad=same {options}")[1])
    assert report["output"] == {"shape": [1, 64, 28, 56], "dtype": "float64"}
    assert report["params"]["pad"] == [[0, 1], [1, 1]]
    assert report["chosen"].startswith("numpy.")
    assert (report["accuracy"], report["num_threads"]) == ("strict", 3)
    assert report["constants"] == ["weight", "bias"]


def test_a_strangers_inputs_are_flags(cli, offer):
    offer("mine.plain")
    report = json.loads(cli("explain --gain 2 Affine --data 3,2 --constants gain --json")[1])
    assert (report["chosen"], report["constants"]) == ("mine.plain", ["gain"])


def test_explain_fails_if_the_call_would(cli, offer):
    offer("mine.square", requires=[when.power(2)])
    status, output, _ = cli("explain Affine --data 2 --gain 2")
    assert status == 1
    assert "needs power 2, got 1" in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("describe Convolutoin", "did you mean 'Convolution'"),
        ("explain Convolution", "give the shape of data"),
        ("explain --data 1x1x3", "name an operator"),
        ("explain Convolution --data", "--data takes a shape"),
        ("explain Convolution --data 1x-3x8", "--data takes a shape"),
        ("explain Convolution --data 1x3x8x8", "takes every size"),
        ("explain Convolution --data 1x3x8x8 --wieght 4x3x3x3", "did you mean '--weight'"),
        ("explain Convolution --data 1x3x8x8 --weight 4x5x3x3", "input channels"),
        (f"{LAYER} dilat=2", "did you mean 'dilate'"),
        (f"{LAYER} --stride 2", "write stride=2"),
        (f"{LAYER} stride 2", "got 'stride'"),
        (f"{LAYER} stride=1 stride=2", "twice"),
        (f"{LAYER} constants=weight", "not a parameter"),
        (f"{LAYER} --dtype real", "'real' is not a dtype"),
        (f"{LAYER} --backend nunpy", "did you mean 'numpy'"),
        (f"{LAYER} --threads 0", "at least 1"),
    ],
)
def test_a_refusal_is_one_line(cli, line, message):
    status, output, complaints = cli(line)
    assert (status, output) == (1, "")
    (complaint,) = complaints.splitlines()
    assert complaint.startswith("error: ")
    assert message in complaint


@pytest.mark.parametrize("line", ["list", "explain Affine --data 2 --gain 2"])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_plugins_text_stays_text(cli, offer, monkeypatch, line, is_terminal):
    offer(f"mine.{AWKWARD}", requires=[when.that(AWKWARD, lambda problem: False)])
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "500")
    output = cli(line)[1]
    assert output.count(ESCAPED) == 2
    assert "\x1b[2J" not in output
    assert ("\x1b[" in output) == is_terminal


def test_a_failed_plugin_is_listed(install, run_python):
    install(broken_plugin=f"raise RuntimeError({AWKWARD!r})")
    done = run_python(["-m", "opreg", "list"])
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("broken_plugin")
    assert f"RuntimeError: {ESCAPED} (at " in done.stdout
    assert done.stdout.endswith(".py:1)\n")
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("warning: opreg skipped the plugin broken_plugin")
    assert f"{ESCAPED} (at " in warning
