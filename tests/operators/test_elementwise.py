import pickle

import numpy as np
import pytest

import opreg
from opreg._operators.elementwise.functions import FUNCTIONS, ON_FLOATS
from opreg._operators.elementwise.reference import elementwise
from opreg.elementwise import INPUTS, spell
from opreg.testing import check

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "numba"])


def run(program, *arrays, **options):
    return opreg.invoke("Elementwise", *arrays, program=program, **options)


def hard_values(dtype):
    """Return values of every size, the ends of the range, ties, and multiples of pi / 2."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    ends = [0, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    sizes = np.ldexp(random.uniform(1, 2, 500), random.integers(limits.minexp - 9, 127, 500))
    spread = [random.uniform(0, top, 300) for top in (1, 10, 110, 750, 1e5, 1e8)]
    positive = np.concatenate([ends, sizes, *spread, np.arange(9) / 2, np.arange(99) * np.pi / 2])
    return np.concatenate([positive, -positive]).astype(dtype)


@BACKENDS
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ON_FLOATS)
def test_a_function_is_right_over_the_whole_range(name, dtype, backend):
    values, arity, limits = hard_values(dtype), FUNCTIONS[name].arity, np.finfo(dtype)
    arrays = [values] if arity == 1 else [values[:, None], values[::59], values[:7, None, None]]
    if arity > 1:
        arrays[1] = np.concatenate([values[:7], arrays[1]])
    program = spell([(name, INPUTS[:arity])])
    with np.errstate(all="ignore"):
        expected = elementwise(*arrays[:arity], program=program).astype(dtype)
    # These are promised an error relative to max(1, abs(value)), and the others to the value.
    has_floor = name.startswith(("gelu", "hard", "si")) and name not in ("sin", "sign")
    floor = 4 * limits.eps if has_floor else 100 * limits.smallest_subnormal
    found = run(program, *arrays[:arity], backend=backend)
    np.testing.assert_allclose(found, expected, rtol=16 * limits.eps, atol=floor)


@BACKENDS
def test_numbers_steps_and_inputs_mix(backend):
    x, scale = np.float32([[-2, 0, 4]]), np.float32([[1], [10]])
    program = "v0 = mul(x0, 5e-1); v1 = less(v0, 0); v2 = where(v1, -inf, v0); v3 = mul(v2, x1)"
    found = run(program, x, scale, backend=backend)
    assert found.tolist() == [[-np.inf, 0, 2], [-np.inf, 0, 20]]
    assert run("v0 = add(1, 2.5)", x, backend=backend).tolist() == [[3.5] * 3]


@BACKENDS
@pytest.mark.parametrize("to", ["int8", "uint8"])
def test_bytes_are_rounded_to_even_and_saturated(to, backend):
    x = np.concatenate([hard_values("float32"), np.arange(-600, 600, dtype="float32") / 2])
    found = run("v0 = neg(x0)", x, to=to, backend=backend)
    np.testing.assert_array_equal(found, elementwise(x, program="v0 = neg(x0)", to=to), strict=True)


@BACKENDS
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_booleans_are_read_and_written(dtype, backend):
    x = np.array([0, -0.0, np.finfo(dtype).smallest_subnormal, np.nan, -3] * 9, dtype)
    mask = np.array([[True], [False]])
    found = run("v0 = where(x1, x0, 0)", x, mask, to="bool", backend=backend)
    np.testing.assert_array_equal(found, mask & (x != 0), strict=True)


@BACKENDS
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_rounded_only_at_the_end(dtype, backend):
    x = np.arange(3).astype(opreg.TensorSpec((), dtype).dtype)
    found = run("v0 = add(x0, 100000); v1 = sub(v0, 100000)", x, backend=backend)
    assert found.dtype == x.dtype
    assert found.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        (None, "needs a program"),
        ("", "needs 'v0 = "),
        ("v1 = abs(x0)", "needs 'v0 = "),
        ("v0 = abs(x0);", "needs 'v1 = "),
        ("v0 = abs(neg(x0))", "needs 'v0 = "),
        ("v0 = sqr(x0)", "did you mean 'sqrt'"),
        ("v0 = add(x0)", "gives add 1 arguments, not 2"),
        ("v0 = add(x0, v0)", "reads 'v0' in v0"),
        ("v0 = add(x0, 1_0)", "reads '1_0'"),
        ("v0 = add(x0, x8)", "reads 'x8'"),
        ("v0 = add(x0, x1)", "call for x1, but none was passed"),
        (spell([("abs", ["x0"])] * 129), "may have 128 steps"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_program_is_refused(program, complaint):
    with pytest.raises(opreg.ParamError, match=complaint):
        run(program, np.ones(2))


def test_wrong_inputs_are_refused():
    with pytest.raises(opreg.ShapeError, match="do not broadcast together: x0 2 float64, x1 3"):
        run("v0 = add(x0, x1)", np.ones(2), np.ones(3))
    with pytest.raises(opreg.DTypeError, match="x1 2 float32"):
        run("v0 = add(x0, x1)", np.ones(2), np.ones(2, "float32"))
    with pytest.raises(opreg.DTypeError, match="x0 2 uint64"):
        run("v0 = abs(x0)", np.ones(2, "uint64"))
    with pytest.raises(opreg.DTypeError, match="int8 is computed from float32"):
        run("v0 = abs(x0)", np.ones(2), to="int8")
    with pytest.raises(opreg.ParamError, match="call for x1, but none was passed"):
        run("v0 = add(x0, x2)", np.ones(2), None, np.ones(2))


@pytest.mark.parametrize(("name", "expected"), [("x0", 3), ("x1", -3)])
def test_any_input_may_be_bound(name, expected):
    assert opreg.bind("Elementwise", program="v0 = sub(x0, x1)", **{name: 5.0})(2.0) == expected


def test_unknown_sizes_broadcast_and_the_problem_pickles():
    problem = opreg.infer("Elementwise", (None, None, 1), (4, 1, 3, 5), program="v0 = neg(x1)")
    assert problem.output.shape == (4, None, 3, 5)
    copy = pickle.loads(pickle.dumps(problem))
    assert copy == problem
    assert copy.params.program.formula == problem.params.program.formula


@BACKENDS
@pytest.mark.parametrize("operator", ["Elementwise", "Activation"])
def test_the_kernels_conform(operator, backend):
    check(backend, operator=operator, cases=25)
