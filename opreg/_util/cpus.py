"""The processors that this process may really use: how many, and of what model."""

import functools
import itertools
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """Return the smaller of the CPU affinity and the cgroup quota, rounded up."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([affinity or 1, *map(math.ceil, _quotas(root))]))


def default_threads() -> int:
    """Return `usable_cpus`, held to the limits that clusters and joblib set for other libraries."""
    # OpenMP takes a list, such as "4,2", whose first number is for the outermost level.
    names = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
    limits = (os.getenv(name, "").partition(",")[0].strip() for name in names)
    return min([usable_cpus(), *(int(n) for n in limits if n.isdecimal() and int(n))])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except (OSError, UnicodeError):
        return []


def _quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in CPUs, of this process's cgroup and of each one above it."""
    groups = {
        Path(line.split(":", 2)[-1].lstrip("/")) for line in _words(root / "proc/self/cgroup")
    }
    above = {parent for group in groups for parent in group.parents}
    for group in {Path(), *groups, *above}:
        version2, version1 = root / "sys/fs/cgroup" / group, root / "sys/fs/cgroup/cpu" / group
        for words in (
            _words(version2 / "cpu.max"),
            _words(version1 / "cpu.cfs_quota_us") + _words(version1 / "cpu.cfs_period_us"),
        ):
            # No limit is written "max" or "-1".
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield int(words[0]) / int(words[1])


@functools.cache
def cpu_model() -> str:
    """Name the processor, alike on all machines that have the same one."""
    import platform

    fields = {}
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in itertools.takewhile(str.strip, lines):  # the first core
            name, _, value = line.partition(":")
            fields[name.strip()] = " ".join(value.split())
    # Virtual machines give several generations one name, so the numbers count too.
    numbers = ("cpu family", "model", "CPU implementer", "CPU part")
    parts = [fields.get("model name"), "/".join(filter(None, map(fields.get, numbers)))]
    if sys.platform == "darwin":
        import subprocess

        with suppress(OSError, subprocess.CalledProcessError):
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            parts = [subprocess.check_output(command, text=True).strip()]
    return f"{' '.join(filter(None, parts)) or platform.processor()} {platform.machine()}".strip()
