"""All that opreg uses of Numba: its code generator, which turns IR into loaded machine code.

These classes are private to Numba, so a later release may change them. Whatever they raise
becomes an ImportError, on which opreg warns once and runs its other backends.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite
import numba
from llvmlite import binding
from llvmlite.binding import ffi
from numba.core import config
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock

from opreg_numba import _shelter

_shelter.locks += [global_compiler_lock, ffi.lib._lock]


class Loaded(NamedTuple):
    """A function's machine code, which stays at `address` as long as `library` lives."""

    address: int
    library: Any


@contextmanager
def _using_numba() -> Iterator[None]:
    with _shelter.sheltered(), global_compiler_lock:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise ImportError(
                f"the code generator of Numba {numba.__version__} does not work as opreg expects "
                f"({type(error).__name__}: {error}); upgrade opreg, or install an earlier Numba"
            ) from error


@functools.cache
def _generator() -> Any:
    return JITCPUCodegen("opreg")


@functools.cache
def describe() -> str:
    """Name all that decides which machine code comes of given IR."""
    with _using_numba():
        options = config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE
        return repr((numba.__version__, llvmlite.__version__, _generator().magic_tuple(), options))


@functools.cache
def features() -> frozenset[str]:
    """Return the CPU's features that compiled code may use, by LLVM's names."""
    with _using_numba():
        _, _, flags = _generator().magic_tuple()
    return frozenset(flag[1:] for flag in flags.split(",") if flag.startswith("+"))


def _optimize_lightly(module: Any) -> None:
    options = binding.create_pipeline_tuning_options(speed_level=min(config.OPT, 1))
    passes = binding.create_pass_builder(_generator()._tm, options)
    passes.getModulePassManager().run(module, passes)


def build(symbol: str, module: Any, is_light: bool) -> tuple[Loaded, bytes]:
    """Compile a module of IR. Return its function `symbol`, and the object code for `load`."""
    with _using_numba():
        library = _generator().create_library(symbol)
        library.enable_object_caching()
        # Numba would optimise each function, and then all of them again as a module.
        library._optimize_functions = lambda _: None
        if is_light:
            library._optimize_final_module = lambda: _optimize_lightly(library._final_module)
        module.data_layout = _generator()._data_layout
        library.add_ir_module(module)
        library.finalize()
        code = library._get_compiled_object()
        return Loaded(library.get_pointer_to_function(symbol), library), code


def load(symbol: str, code: bytes) -> Loaded:
    with _using_numba():
        # Numba wants the IR too, but reads only the names from it.
        names = binding.parse_assembly(f"define void @{symbol}() {{ ret void }}").as_bitcode()
        library = _generator().unserialize_library((symbol, "object", (code, names)))
        return Loaded(library.get_pointer_to_function(symbol), library)
