"""The cache of compiled code, in every state that a machine can leave it in."""

import os
import platform
import shutil
import signal
from pathlib import Path

import pytest
from processes import assert_quiet_success, finish, run, start

import opreg_numba

CALL = """
import numpy as np, opreg
result = opreg.invoke("Convolution", np.ones((1, 1, 40)), np.ones((1, 1, 4)), backend="numba.rows")
assert (result == 4).all()
"""
FORBID_COMPILING = """
import llvmlite.binding
llvmlite.binding.TargetMachine.emit_object = lambda *_: 1 / 0
"""
WITHOUT_OUR_LOADER = "from opreg_numba._jit import elf; elf.load = lambda code: None\n"
AT_EACH_WRITE = """
import errno, io, os, pathlib, signal
class Halving(io.FileIO):
    def write(self, content):
        super().write(content[: len(content) // 2])
        {}
def opened(path, mode="r", *rest, usual=pathlib.Path.open, **options):
    return Halving(path, mode) if mode == "xb" else usual(path, mode, *rest, **options)
pathlib.Path.open = opened
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that three processes filled at once."""
    folder = tmp_path_factory.mktemp("cache")
    for process in [start(CALL, OPREG_CACHE_DIR=folder) for _ in range(3)]:
        assert_quiet_success(finish(process))
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def routines(folder):
    return {file for file in folder.rglob("*.bin") if not file.name.startswith("host_")}


def assert_is_warm(folder):
    assert_quiet_success(run(FORBID_COMPILING + CALL, OPREG_CACHE_DIR=folder))


def test_a_second_process_compiles_nothing(filled, tmp_path):
    assert "ZeroDivisionError" in run(FORBID_COMPILING + CALL, OPREG_CACHE_DIR=tmp_path).stderr
    assert_is_warm(filled)


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="needs LLVM's linker"
)
def test_a_second_process_does_not_even_load_llvm(filled):
    hidden = "import sys; sys.modules['llvmlite.binding'] = None\n"
    assert_quiet_success(run(hidden + CALL, OPREG_CACHE_DIR=filled))


def test_where_only_llvm_can_load_code_it_loads_the_same_files(filled):
    assert_quiet_success(run(WITHOUT_OUR_LOADER + FORBID_COMPILING + CALL, OPREG_CACHE_DIR=filled))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("prelude", ["", WITHOUT_OUR_LOADER], ids=["usual", "linked by LLVM"])
def test_a_call_and_a_fork_wait_for_code_that_other_threads_compile(tmp_path, prelude):
    script = """
import os, signal, threading, time, llvmlite.binding, numpy as np, opreg
emit, compilers = llvmlite.binding.TargetMachine.emit_object, set()
def emit_late(*arguments):
    if threading.current_thread() is not threading.main_thread():
        compilers.add(threading.current_thread())
        time.sleep(0.1)
    return emit(*arguments)
llvmlite.binding.TargetMachine.emit_object = emit_late

def relu():
    assert opreg.invoke("Activation", np.float32([-1, 2]), act_type="relu").tolist() == [0, 2]

problem = opreg.infer("Activation", np.float32([-1, 2]), act_type="relu")
opreg.extend.make_plan(problem, opreg.extend.current_settings())
if not os.fork():
    signal.alarm(200)
    relu()
    os._exit(0)
assert os.wait()[1] == 0 and compilers
"""
    settings = {"OPREG_CACHE_DIR": tmp_path, "OPREG_NUM_THREADS": 3}
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}
    assert_quiet_success(run(prelude + script + CALL, **settings, **quiet))
    assert_quiet_success(run(FORBID_COMPILING + CALL, **settings))


def test_a_terminal_is_told_of_a_long_compile_in_one_line_that_is_erased(tmp_path):
    slow_terminal = """
import itertools, sys, time
time.monotonic, sys.stderr.isatty = itertools.count().__next__, lambda: True
"""
    process = start(slow_terminal + CALL, OPREG_CACHE_DIR=tmp_path, OPREG_NUM_THREADS=1)
    process.stderr.reconfigure(newline="")
    *lines, rest = process.stderr.read().split("\r")
    assert (finish(process).returncode, rest) == (0, "")
    assert lines[0].startswith("opreg: compiling routine 2, ")
    assert lines[1::2] == [" " * len(line) for line in lines[::2]]


def test_damaged_files_are_compiled_again(cache):
    files = sorted(cache.rglob("*.bin"))
    contents = [file.read_bytes() for file in files]
    flipped = contents[2][:200] + bytes([contents[2][200] ^ 1]) + contents[2][201:]
    for file, damaged in zip(files, [contents[1], b"", flipped, contents[0][:100]], strict=False):
        file.write_bytes(damaged)
    assert_quiet_success(run(CALL, OPREG_CACHE_DIR=cache))
    assert_is_warm(cache)


def test_a_process_killed_while_writing_leaves_a_cache_that_works(tmp_path):
    kill = AT_EACH_WRITE.format("os.kill(os.getpid(), signal.SIGKILL)")
    assert run(kill + CALL, OPREG_CACHE_DIR=tmp_path).returncode == -signal.SIGKILL
    assert_quiet_success(run(CALL, OPREG_CACHE_DIR=tmp_path))


# Permissions do not stop root, so these errors are raised in the place of the system's.
@pytest.mark.parametrize("code", ["ENOSPC", "EROFS"])
def test_a_full_or_read_only_folder_gives_one_warning_and_keeps_no_scraps(tmp_path, code):
    fail = AT_EACH_WRITE.format(f"raise OSError(errno.{code}, os.strerror(errno.{code}))")
    process = run(fail + CALL, OPREG_CACHE_DIR=tmp_path, PYTHONWARNINGS="always")
    assert process.returncode == 0
    assert process.stderr.count("cannot store compiled code") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    process = run(CALL, OPREG_CACHE_DIR=tmp_path / "file" / "cache")
    assert process.returncode == 0
    assert process.stderr.count("cannot store compiled code") == 1


@pytest.mark.parametrize(
    ("prelude", "variables"),
    [
        pytest.param(
            "",
            {"NUMBA_CPU_FEATURES": "-sse4a"},
            marks=pytest.mark.skipif(platform.machine() != "x86_64", reason="an x86 feature"),
        ),
        ("", {"NUMBA_OPT": 1}),
        ("import importlib.machinery as m; m.EXTENSION_SUFFIXES = ['.cpython-399t.so']", {}),
    ],
    ids=["cpu", "optimisation", "python"],
)
def test_code_for_another_target_is_not_loaded(cache, prelude, variables):
    before = routines(cache)
    assert_quiet_success(run(prelude + CALL, OPREG_CACHE_DIR=cache, **variables))
    assert len(routines(cache)) == 2 * len(before)


def test_a_frozen_app_reuses_code_until_what_it_emits_changes(tmp_path):
    frozen = "import sys; sys.frozen = True\n"
    changed = "from opreg_numba._runtime import launch; launch.MAILBOX_WORDS *= 2"
    assert_quiet_success(run(frozen + CALL, OPREG_CACHE_DIR=tmp_path))
    assert_quiet_success(run(frozen + FORBID_COMPILING + CALL, OPREG_CACHE_DIR=tmp_path))
    before = set(tmp_path.rglob("*.bin"))
    assert_quiet_success(run(frozen + changed + CALL, OPREG_CACHE_DIR=tmp_path))
    assert [new.name.split("_")[0] for new in set(tmp_path.rglob("*.bin")) - before] == ["lead"]


def test_a_file_that_a_rival_has_stored_and_holds_open_brings_no_warning(tmp_path):
    as_on_windows = """
import os, shutil
def refuse(source, target):
    shutil.copy(source, target)
    raise PermissionError(13, "Access is denied")
os.replace = refuse
"""
    assert_quiet_success(run(as_on_windows + CALL, OPREG_CACHE_DIR=tmp_path))
    assert_is_warm(tmp_path)


def test_nothing_is_written_into_the_install_and_a_changed_generator_recompiles(cache, tmp_path):
    site, ignored = tmp_path / "site", shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(
        Path(opreg_numba.__file__).parent, site / "opreg_numba", ignore=ignored
    )
    with (package / "_conv" / "rows" / "tile.py").open("a") as file:
        file.write("# changed\n")
    installed, stored = set(site.rglob("*")), routines(cache)
    assert_quiet_success(
        run(CALL, OPREG_CACHE_DIR=cache, PYTHONPATH=site, PYTHONDONTWRITEBYTECODE=1)
    )
    assert set(site.rglob("*")) == installed
    assert len(routines(cache)) == 2 * len(stored)
