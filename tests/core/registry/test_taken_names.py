"""A plugin keeps an operator's name when a later opreg has a built-in operator of that name."""

import processes
import pytest

import opreg

DECLARATION = """
import opreg
from opreg._registry.names import builtin_name

@opreg.hookimpl
def opreg_operators():
    def declare(name, gradient=None):
        inputs, params = [opreg.Input("data", "Any.")], [opreg.Param("{param}", int, "Unused.")]
        return opreg.Operator(name, "Scale.", inputs, params, lambda i, p: i["data"], gradient)

    gradient = lambda context: dict(data=context.call({helper}, context.grad))
    return [declare("Scale", gradient), declare("_ScaleBackward")]

@opreg.hookimpl
def opreg_kernels():
    scale = lambda problem: lambda data: data * {factor}
    return [opreg.Kernel("{backend}.scale", name, scale) for name in ("Scale", "_ScaleBackward")]
"""
BUILT_IN = DECLARATION.format(
    param="new", helper='builtin_name("_ScaleBackward")', factor=2, backend="numpy"
)
PLUGIN = DECLARATION.format(param="old", helper='"_ScaleBackward"', factor=3, backend="theirs")
KERNEL = """
import opreg

@opreg.hookimpl
def opreg_kernels():
    return [opreg.Kernel("{0}.scale", "Scale", print, priority=-1, requires=[opreg.when.{0}()])]
"""
REPORT = """
import opreg
from opreg._registry.discovery import BUILTIN_PLUGINS
from opreg._registry.names import builtin_name

BUILTIN_PLUGINS["scale"] = "built_in"

def report():
    for name in ("Scale", builtin_name("Scale")):
        result, gradient = opreg.invoke(name, 1.0), opreg.backward(name, 1.0, 1.0)["data"]
        print(result, gradient, *(kernel.name for kernel in opreg.kernels(name)))
"""


@pytest.fixture
def run_later_opreg(tmp_path, run_python):
    """Run a script under an opreg that has also gained the built-in operator Scale."""
    (tmp_path / "built_in.py").write_text(BUILT_IN)

    def run(script):
        process = run_python(REPORT + script)
        processes.assert_quiet_success(process)
        return process.stdout.splitlines()

    return run


def test_each_operator_keeps_its_own_kernels_and_helpers(install, run_later_opreg):
    install(a_new=KERNEL.format("new"), a_old=KERNEL.format("old"), theirs=PLUGIN)
    assert run_later_opreg("report(); print([n for n in opreg.operators() if 'Scale' in n])") == [
        "3.0 3.0 theirs.scale old.scale",
        "2.0 2.0 numpy.scale new.scale",
        "['Scale']",
    ]


def test_the_name_goes_back_when_the_plugin_leaves(tmp_path, run_later_opreg):
    (tmp_path / "theirs.py").write_text(PLUGIN)
    script = """
import theirs
bound = opreg.bind(builtin_name("Scale"))
opreg.register(theirs)
print(opreg.nd.Scale(1.0), bound(1.0))
opreg.unregister(theirs)
report()
"""
    assert run_later_opreg(script) == ["3.0 2.0", *["2.0 2.0 numpy.scale"] * 2]


def test_a_name_of_the_first_release_cannot_be_taken(plug):
    mine = opreg.Operator("Convolution", "Mine.", [], [], lambda inputs, params: None)
    with pytest.raises(opreg.PluginError, match="repeats the operator Convolution"):
        plug(mine)
