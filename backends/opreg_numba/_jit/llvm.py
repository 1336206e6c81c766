"""All that opreg uses of LLVM's library: the optimiser, the code generator and the linker.

Loading that library takes 40 MB, so a process that finds its code in the cache may never import
this module.
"""

import functools
import threading
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi, newpassmanagers

from opreg_numba import _shelter
from opreg_numba._target.features import Target

_shelter.locks.append(ffi.lib._lock)
binding.initialize_native_target()
binding.initialize_native_asmprinter()

_this_thread = threading.local()
_idle_compilers: dict[Target, list[tuple[Any, Any]]] = {}  # each a context and a machine


class _LockUnlessApart:
    """Lets threads compile at once. LLVM allows that if each has its own context and machine."""

    def __enter__(self) -> None:
        if not getattr(_this_thread, "is_apart", False):
            ffi.lib._lock.__enter__()

    def __exit__(self, *error: object) -> None:
        if not getattr(_this_thread, "is_apart", False):
            ffi.lib._lock.__exit__(*error)


# llvmlite holds one lock in every call. These two take all the time.
for _name in ("LLVMPY_RunNewFunctionPassManager", "LLVMPY_TargetMachineEmitToMemory"):
    if hasattr(_call := getattr(ffi.lib, _name, None), "_lock"):
        _call._lock = _LockUnlessApart()  # type: ignore[union-attr]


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


@functools.cache
def _linker(target: Target) -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))


def optimise(module: Any, machine: Any, level: int) -> None:
    """Simplify a parsed module's functions. At level 0, only put their variables in registers.

    A routine is one function, whose loops are unrolled and vectorised already. So the rest of
    LLVM's pipeline would add two thirds to the time, and gain nothing.
    """
    # Before llvmlite 0.45 this class lacks the pass, and `binding` has another of the same name.
    is_plain = not level and hasattr(newpassmanagers.FunctionPassManager, "add_sroa_pass")
    options = binding.create_pipeline_tuning_options(max(level, 1))
    builder = binding.create_pass_builder(machine, options)
    for function in module.functions:
        if function.is_declaration:
            continue
        if is_plain:
            passes = binding.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
        else:
            passes = builder.getFunctionPassManager()
        passes.run(function, builder)


def check(text: str) -> None:
    """Raise whatever `build` would find wrong with a module of IR."""
    with binding.parse_assembly(text) as module:
        module.verify()


def build(target: Target, text: str, level: int) -> bytes:
    """Compile a module of IR, which is optimised at this level, if the target's is above 0."""
    if not level:  # the code generator's first level takes a fifth less time
        target = target._replace(level=min(target.level, 1))
    idle = _idle_compilers.setdefault(target, [])
    try:
        context, machine = idle.pop()
    except IndexError:
        context, machine = binding.create_context(), _machine(target)
    try:
        _this_thread.is_apart = True
        with binding.parse_assembly(text, context) as module:
            module.verify()
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            if target.level:
                optimise(module, machine, level)
            return bytes(machine.emit_object(module))
    finally:
        _this_thread.is_apart = False
        idle.append((context, machine))


def link(target: Target, symbol: str, code: bytes) -> int:
    """Load object code for good, and return the address of its function `symbol`."""
    with ffi.lib._lock:
        linker = _linker(target)
        linker.add_object_file(binding.ObjectFileRef.from_data(code))
        linker.finalize_object()
        address: int = linker.get_function_address(symbol)
    return address
