"""Turns IR into object code, and that into a function, loading LLVM only when it is needed.

Whatever LLVM raises becomes an ImportError, on which opreg warns once and runs its other backends.
"""

import functools
import hashlib
import itertools
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite

from opreg_numba._jit import elf, store
from opreg_numba._shelter import sheltered
from opreg_numba._target.features import Target, present_features, target_for

_CPU_FIELDS = ("vendor_id", "cpu family", "model", "stepping", "flags")


@contextmanager
def _llvm() -> Iterator[Any]:
    with sheltered():
        try:
            from opreg_numba._jit import llvm

            yield llvm
        except MemoryError:
            raise
        except Exception as error:
            raise ImportError(
                f"llvmlite {llvmlite.__version__} does not work as opreg expects "
                f"({type(error).__name__}: {error}); upgrade opreg, or install an earlier llvmlite"
            ) from error


def _name_of_host() -> str | None:
    """Return a name that no other kind of x86 CPU has, if the system tells enough for one."""
    try:
        with open("/proc/cpuinfo") as lines:
            first_core = itertools.takewhile(str.strip, lines)
            facts = [line for line in first_core if line.partition(":")[0].strip() in _CPU_FIELDS]
    except OSError:
        return None
    # Under an emulator that file describes the real CPU, but NumPy has asked the emulated one.
    identity = repr((facts, sorted(present_features()), llvmlite.__version__))
    is_complete = len(facts) == len(_CPU_FIELDS)
    return f"host_{hashlib.sha256(identity.encode()).hexdigest()[:32]}" if is_complete else None


@functools.cache
def _target() -> Target:
    name = _name_of_host()
    answer = store.load(name) if name else None
    if answer is None:
        with _llvm() as llvm:
            answer = " ".join(llvm.host()).encode()
        if name:
            store.save(name, answer, warn=False)
    return target_for(*answer.decode().split(" "))


@functools.cache
def describe() -> str:
    """Name all that decides which machine code comes of given IR."""
    return repr((llvmlite.__version__, sys.platform, platform.machine(), _target()))


@functools.cache
def features() -> frozenset[str]:
    """Return the CPU's features that compiled code may use, by LLVM's names."""
    return frozenset(flag[1:] for flag in _target().features.split(",") if flag.startswith("+"))


def build(text: str, is_light: bool) -> bytes:
    """Compile the text of a module of IR into object code."""
    target = _target()
    with _llvm() as llvm:
        code: bytes = llvm.build(target, text, is_light)
    return code


def load(symbol: str, code: bytes) -> int:
    """Load object code for good, and return the address of its function `symbol`."""
    if address := elf.load(code):
        return address
    target = _target()
    with _llvm() as llvm:
        return int(llvm.link(target, symbol, code))
