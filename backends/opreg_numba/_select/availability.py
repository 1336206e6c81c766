"""Says whether code can be compiled, and imports the compiler once it is needed."""

import functools
import importlib.util
import os
import sys

from opreg_numba._shelter import sheltered


@functools.cache
def _is_installed() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


def why_unavailable() -> str | None:
    """Return what keeps this backend from compiling, if anything does."""
    if (sys.modules["llvmlite"] is None) if "llvmlite" in sys.modules else not _is_installed():
        return "no llvmlite package: it is not installed (pip install llvmlite)"
    if settings := sys.modules.get("numba.core.config"):
        is_disabled = getattr(settings, "DISABLE_JIT", False)
    else:
        is_disabled = os.getenv("NUMBA_DISABLE_JIT", "").strip().strip("0")
    return "its JIT disabled by NUMBA_DISABLE_JIT" if is_disabled else None


def compiler_flags() -> frozenset[str]:
    """Return the CPU's features by LLVM's names.

    NumPy does not report every dot instruction. If LLVM is broken, making the Op will say so.
    """
    try:
        import_compiler()
        flags: frozenset[str] = sys.modules["opreg_numba._jit.codegen"].features()
    except ImportError:
        return frozenset()
    return flags


@functools.cache
def import_compiler() -> None:
    """Import the compiler. Any failure is an ImportError, on which opreg dispatches again."""
    with sheltered():
        try:
            __import__("opreg_numba._jit.routine")
        except ImportError:
            raise
        except Exception as error:
            raise ImportError(f"llvmlite raised {type(error).__name__}: {error}") from error
