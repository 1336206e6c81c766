"""Plugins are found by entry point, each on its own, and nothing heavy is imported."""

import pytest

KERNEL_PLUGIN = """
import opreg

@opreg.hookimpl
def opreg_kernels():
    return [opreg.Kernel("{name}.direct", "{operator}", lambda problem: lambda data: -data)]
"""
OPERATOR_PLUGIN = """
import opreg

assert "Convolution" in opreg.operators()  # a plugin may use opreg while it is being loaded

@opreg.hookimpl
def opreg_operators():
    inputs = [opreg.Input("data", "The values.")]
    return [opreg.Operator("Negate", "Negates.", inputs, [], lambda inputs, _: inputs["data"])]
"""
NEGATE_TWICE = """
import opreg, warnings
warnings.simplefilter("always")
print(opreg.invoke("Negate", [1, 2]), opreg.nd.Negate([3]))
"""


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import absent_library", "absent_library"),
        ("raise SystemExit('giving up')", "giving up"),
        ("def broken(", "SyntaxError"),
        ("", "hookimpl"),
        (KERNEL_PLUGIN.format(name="bad", operator="Negat"), "did you mean 'Negate'"),
    ],
    ids=["import", "exit", "syntax", "no hooks", "unknown operator"],
)
def test_a_broken_plugin_gets_one_warning_and_stops_nothing(install, run_python, source, reason):
    # The kernel's plugin sorts before that of its operator, and so has to wait for it.
    install(a_kernel=KERNEL_PLUGIN.format(name="good", operator="Negate"))
    install(broken_plugin=source, z_operator=OPERATOR_PLUGIN)
    done = run_python(NEGATE_TWICE)
    assert done.stdout == "[-1 -2] [-3]\n"
    (warning,) = [line for line in done.stderr.splitlines() if "Warning:" in line]
    assert "broken_plugin" in warning
    assert reason in warning


def test_importing_opreg_loads_no_plugin(install, run_python):
    install(noisy="print('loaded')")
    done = run_python("import opreg; print('imported'); opreg.operators()")
    assert done.stdout.split() == ["imported", "loaded"]


def test_questions_import_nothing_heavy(run_python):
    done = run_python("""
import sys, opreg
opreg.explain("Convolution", (1, 64, 56, 56), (64, 64, 3, 3), dilate=2)
opreg.explain("Convolution", (1, 1, 100000), (1, 1, 4096))
opreg.describe("Convolution")
print(sorted({"numba", "llvmlite", "scipy.signal", "typer", "rich"} & set(sys.modules)))
""")
    assert (done.stdout, done.stderr) == ("[]\n", "")
