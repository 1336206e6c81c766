"""The table of CPUs. A port is one row, and any row runs anywhere: LLVM splits wide vectors."""

import functools
import importlib
from typing import NamedTuple

KIB = 1024


class Cpu(NamedTuple):
    """What the generators and the cost model know of a processor.

    Attributes:
        features: The flags, as NumPy names them, that select this row.
        gather_tiles: The (rows, vectors) of accumulators that the gather tile may take.
        l1, l2: The bytes of data cache that one core can count on.
    """

    name: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    gather_tiles: tuple[tuple[int, int], ...]
    l1: int
    l2: int


CPUS = (
    Cpu("avx512", ("AVX512F",), 64, 32, ((6, 4), (8, 3), (8, 2), (8, 1)), 32 * KIB, 1024 * KIB),
    Cpu("avx2", ("AVX2", "FMA3"), 32, 16, ((6, 2), (4, 3), (8, 1)), 32 * KIB, 512 * KIB),
    Cpu("neon", ("ASIMD",), 16, 32, ((5, 4), (6, 3), (8, 2), (8, 1)), 64 * KIB, 1024 * KIB),
    Cpu("default", (), 16, 16, ((5, 2), (8, 1)), 32 * KIB, 256 * KIB),
)


@functools.cache
def host() -> Cpu:
    """Return the first row whose features this machine has."""
    # NumPy has already asked the processor; asking LLVM would load it for a mere `explain`.
    present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__

    return next(cpu for cpu in CPUS if all(map(present.get, cpu.features)))
