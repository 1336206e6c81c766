"""Finds which vector instructions the compiled code may use, without importing Numba."""

import importlib
import os
import sys

# Each x86 feature that a row needs: NumPy's name, LLVM's, and the others that it cannot do without.
_X86 = (
    ("FMA3", "fma", ("avx",)),
    ("AVX2", "avx2", ("avx",)),
    ("AVX512F", "avx512f", ("avx", "avx2", "fma")),
    ("AVX512VBMI", "avx512vbmi", ("avx", "avx2", "fma", "avx512f", "avx512bw")),
)


def _numba_setting(name: str) -> str | None:
    if settings := sys.modules.get("numba.core.config"):
        value = getattr(settings, name, None)
        return None if value is None else str(value)
    return os.getenv(f"NUMBA_{name}")


def _numba_flags() -> tuple[list[str], bool]:
    """Return Numba's flags for LLVM, such as "-avx", and whether they change this machine's set.

    Otherwise they stand alone, as what a named CPU adds to them is known only to LLVM.
    """
    name, flags = _numba_setting("CPU_NAME"), _numba_setting("CPU_FEATURES")
    if flags is not None or str(name).lower() == "generic":
        return (flags or "").split(","), name is None
    return ["-avx"] if str(_numba_setting("ENABLE_AVX")).strip() in ("0", "False") else [], True


def target_features() -> set[str]:
    """Return this machine's features by NumPy's names, less those that Numba is told to avoid."""
    # NumPy has already asked the processor; asking LLVM would load it for a mere `explain`.
    present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    features = {name for name, is_present in present.items() if is_present}
    flags, starts_from_host = _numba_flags()
    for feature, flag, needs in _X86:
        is_on = starts_from_host or f"+{flag}" in flags
        if not is_on or any(f"-{each}" in flags for each in (flag, *needs)):
            features.discard(feature)
    return features
