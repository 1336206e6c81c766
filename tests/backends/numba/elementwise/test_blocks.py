import numpy as np
import pytest

import opreg
from opreg.elementwise import spell
from opreg_numba._elementwise.routines import sweep

PROGRAM = "v0 = mul(x0, x1); v1 = sub(v0, x2); v2 = add(v1, {})"


def assert_exact(shapes, dtype, threads=1, number=0.5):
    random = np.random.default_rng(0)
    a, b, c = (np.array(random.integers(-999, 999, shape), dtype) for shape in shapes)
    with opreg.config(backend="row", num_threads=threads):
        found = opreg.invoke("Elementwise", a, b, c, program=PROGRAM.format(number))
    np.testing.assert_array_equal(found, a * b - c + number, err_msg=str(shapes), strict=True)


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(4097,), (4097,), ()],
        [(2, 70, 71, 3), (3,), (3,)],
        [(2, 24, 57, 57), (24, 1, 1), (24, 1, 1)],
        [(3, 29, 29, 40), (3, 1, 1, 40), (3, 29, 29, 1)],
        [(2, 4, 77, 77), (2, 1, 1, 77), (77, 77)],
        [(683, 1), (1, 3), (683, 3)],
        [(5, 2049), (2049,), (5, 1)],
    ],
    ids=str,
)
def test_the_broadcasts_of_networks(cpu, dtype, shapes):
    assert_exact(shapes, dtype, threads=2)


def test_any_broadcast(cpu, dtype):
    random = np.random.default_rng(1)
    for _ in range(60):
        shape = random.choice([2, 3, 5, 17, 64, 333, 1025], random.integers(1, 6))
        while shape.prod() > 60_000:
            shape[random.integers(shape.size)] = 2
        shapes = [np.where(random.random(shape.size) < 0.6, shape, 1) for _ in range(3)]
        assert_exact(shapes, dtype, threads=int(random.integers(1, 4)))


@pytest.mark.parametrize("to", [None, "int8"])
def test_integers_of_each_dtype_broadcast(cpu, to):
    random = np.random.default_rng(2)
    for _ in range(20):
        shape = random.choice([2, 3, 17, 33], random.integers(1, 4))
        a, b, c = (
            random.integers(-128, 128, np.where(random.random(shape.size) < 0.6, shape, 1)).astype(
                t
            )
            for t in ("uint8", "int8", "int32")
        )
        program = "v0 = sub(x0, x1); v1 = add(v0, x2)"
        found = opreg.invoke("Elementwise", a, b, c, program=program, to=to, backend="row")
        exact = a.astype("float32") - b + c.astype("float32")
        np.testing.assert_array_equal(found, exact.clip(-128, 127) if to else exact)


@pytest.mark.parametrize("byte", ["int8", "uint8"])
def test_a_long_program_from_byte_to_byte(cpu, byte):
    program = spell([("mul", ["x0", -1.5]), *(("add", [f"v{n}", 4]) for n in range(9))])
    for size in (1, 17, 63, 64, 5001):
        x = np.random.default_rng(size).integers(0, 256, size).astype(byte)
        found = opreg.invoke("Elementwise", x, program=program, to="int8", backend="row")
        np.testing.assert_array_equal(found, np.rint(36 - 1.5 * x).clip(-128, 127))


def test_new_sizes_and_numbers_need_no_new_code(cpu):
    assert_exact([(9,), (9,), (9,)], "float32")
    compiled = len(sweep._compiled)
    assert_exact([(40, 9), (40, 1), ()], "float32", number=-3)
    assert len(sweep._compiled) == compiled
