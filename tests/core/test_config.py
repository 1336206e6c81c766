"""Settings nest, stay within a thread or a task, and have defaults in the environment."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import opreg


def in_force():
    problem = opreg.infer("Convolution", (1, 1, 3), (1, 1, 3))
    return problem.accuracy, problem.num_threads


def test_blocks_nest_and_unwind_after_an_error():
    before = in_force()
    with opreg.config(accuracy="strict", num_threads=3):
        with pytest.raises(KeyError), opreg.config(num_threads=5):
            raise KeyError
        assert in_force() == ("strict", 3)
        with opreg.config(num_threads=5):
            assert in_force() == ("strict", 5)
    assert in_force() == before


def test_a_calls_own_backend_comes_before_the_blocks(offer):
    offer("first.plain", priority=2)
    offer("second.plain")
    with opreg.config(backend="second"):
        assert opreg.explain("Affine", (2,), (2,)).chosen == "second.plain"
        assert opreg.explain("Affine", (2,), (2,), backend="first").chosen == "first.plain"


def test_other_threads_are_not_affected():
    with ThreadPoolExecutor(1) as pool:
        before = pool.submit(in_force).result()
        with opreg.config(accuracy="strict"):
            assert pool.submit(in_force).result() == before


def test_tasks_keep_their_own_settings():
    async def task(threads):
        with opreg.config(num_threads=threads):
            await asyncio.sleep(0)
            return in_force()[1]

    async def both():
        return await asyncio.gather(task(3), task(5))

    assert asyncio.run(both()) == [3, 5]


@pytest.mark.parametrize(
    ("name", "value"),
    [("accuracy", "fast"), ("num_threads", 0), ("num_threads", 1.5), ("backend", 3)],
)
def test_a_bad_setting_is_refused(name, value):
    with pytest.raises(opreg.ParamError, match=name), opreg.config(**{name: value}):
        pass


def test_the_environment_gives_defaults(run_python, tmp_path):
    script = """
import opreg
e = opreg.explain("Convolution", (1, 2, 8), (2, 2, 3))
print(e.chosen.split(".")[0], e.problem.accuracy, e.problem.num_threads, opreg.cache_dir())
"""
    variables = {
        "OPREG_BACKEND": "numpy",
        "OPREG_ACCURACY": "strict",
        "OPREG_CACHE_DIR": str(tmp_path),
    }
    done = run_python(script, OPREG_NUM_THREADS="7", **variables)
    assert done.stdout == f"numpy strict 7 {tmp_path}\n"
    assert "ParamError: OPREG_NUM_THREADS" in run_python(script, OPREG_NUM_THREADS="many").stderr
