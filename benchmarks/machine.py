"""Describes the hardware and the software of a run."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from llvmlite import binding

_DISTRIBUTIONS = ("opreg", "numpy", "llvmlite", "scipy", "torch", "onnxruntime", "openvino")


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def describe_cpu() -> str:
    return f"{_processor()} ({binding.get_host_cpu_name()})"


def describe_machine() -> str:
    versions = [f"Python {platform.python_version()}"]
    for name in _DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return f"{describe_cpu()}, {os.cpu_count()} CPUs, {platform.system()}; {', '.join(versions)}"
