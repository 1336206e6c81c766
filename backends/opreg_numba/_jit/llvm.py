"""All that opreg uses of LLVM's library: the optimiser, the code generator and the linker.

Loading that library takes 40 MB, so a process that finds its code in the cache may never import
this module.
"""

import functools
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi

from opreg_numba import _shelter
from opreg_numba._target.features import Target

_shelter.locks.append(ffi.lib._lock)
binding.initialize_native_target()
binding.initialize_native_asmprinter()


def host() -> tuple[str, str]:
    """Return the name of this machine's CPU, and its features, such as "+avx,-avx512f"."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system
        features = ""
    return binding.get_host_cpu_name(), features


def _machine(target: Target) -> Any:
    kind = binding.Target.from_triple(binding.get_process_triple())
    relocation = {"x86": "static", "ppc": "pic"}.get(kind.name[:3], "default")
    return kind.create_target_machine(
        target.cpu, target.features, target.level, relocation, "jitdefault", jit=True
    )


_compiler = functools.cache(_machine)


@functools.cache
def _linker(target: Target) -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))


def optimise(module: Any, machine: Any, level: int) -> None:
    """Simplify a parsed module's functions.

    A routine is one function, whose loops are unrolled and vectorised already. So the rest of
    LLVM's pipeline would add two thirds to the time, and gain nothing.
    """
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(level))
    for function in module.functions:
        if not function.is_declaration:
            passes.getFunctionPassManager().run(function, passes)


def build(target: Target, text: str, is_light: bool) -> bytes:
    """Compile the text of a module of IR into object code."""
    machine = _compiler(target)
    with binding.parse_assembly(text) as module:
        module.verify()
        if target.level:
            optimise(module, machine, 1 if is_light else target.level)
        code: bytes = machine.emit_object(module)
    return code


def link(target: Target, symbol: str, code: bytes) -> int:
    """Load object code for good, and return the address of its function `symbol`."""
    linker = _linker(target)
    linker.add_object_file(binding.ObjectFileRef.from_data(code))
    linker.finalize_object()
    address: int = linker.get_function_address(symbol)
    return address
