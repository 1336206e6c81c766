"""Measures one core's peak in float32, with a loop of multiply-adds that touches no memory."""

import ctypes
import functools
import itertools
import timeit

from llvmlite import binding, ir

_STEPS = 200_000
_TRIALS = 30

# A chain is a running sum in one vector. With too few, each step waits for the one before. With too
# many, or too wide, they no longer fit the registers. So every pair is tried, and the best counts.
_LANES = (4, 8, 16)
_CHAINS = (12, 24)


def _loop(lanes: int, chains: int) -> ir.Module:
    module, real, count = ir.Module(), ir.FloatType(), ir.IntType(32)
    vector = ir.VectorType(real, lanes)
    multiply_add = ir.Function(
        module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
    )
    total = ir.GlobalVariable(module, vector, "total")
    total.initializer = vector(None)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "spin")
    entry, body, end = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    builder.branch(body)

    builder.position_at_end(body)
    step, sums = builder.phi(count), [builder.phi(vector) for _ in range(chains)]
    half = vector([0.5] * lanes)
    updated = [builder.call(multiply_add, [chain, half, half]) for chain in sums]
    for number, (chain, value) in enumerate(zip(sums, updated, strict=True)):
        chain.add_incoming(vector([float(number * lanes + n) for n in range(lanes)]), entry)
        chain.add_incoming(value, body)
    following = builder.add(step, count(1))
    step.add_incoming(count(0), entry)
    step.add_incoming(following, body)
    builder.cbranch(builder.icmp_signed("<", following, count(_STEPS)), body, end)

    builder.position_at_end(end)
    builder.store(functools.reduce(builder.fadd, updated), total)
    builder.ret_void()
    return module


def _gflops(lanes: int, chains: int) -> float:
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    module = binding.parse_assembly(str(_loop(lanes, chains)))
    with binding.create_mcjit_compiler(module, machine) as engine:
        engine.finalize_object()
        spin = ctypes.CFUNCTYPE(None)(engine.get_function_address("spin"))
        seconds = min(timeit.repeat(spin, number=1, repeat=_TRIALS))
    return 2 * lanes * chains * _STEPS / seconds / 1e9


def peak_gflops() -> float:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return max(itertools.starmap(_gflops, itertools.product(_LANES, _CHAINS)))
