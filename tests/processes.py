"""Runs Python in another process, for what one process cannot show or survive."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def start(script, *arguments, cwd=None, **variables):
    """Start a string of code, a file, or a list of Python's own arguments.

    It can import the tests' shared modules. Other keywords are environment variables.
    """
    paths = [variables.pop("PYTHONPATH", ""), Path(__file__).parent, os.getenv("PYTHONPATH", "")]
    variables["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    if isinstance(script, str):
        script = ["-c", textwrap.dedent(script)]
    source = [script] if isinstance(script, Path) else script
    return subprocess.Popen(
        [sys.executable, *map(str, (*source, *arguments))],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Wait for a process. The timeout turns a deadlock into a failure."""
    try:
        output, errors = process.communicate(timeout=280)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(script, *arguments, **variables):
    return finish(start(script, *arguments, **variables))


def assert_quiet_success(process):
    assert (process.returncode, process.stderr) == (0, "")


def make_cache(folder):
    """Make a cache folder that has tunings of its own, but the compiled code of the whole run."""
    compiled = Path(os.environ["OPREG_TEST_CACHE_DIR"], "numba").resolve()
    compiled.mkdir(parents=True, exist_ok=True)
    folder.mkdir()
    (folder / "numba").symlink_to(compiled, target_is_directory=True)
    return folder


def publish_entry_points(folder, name, modules):
    """Write what pip would, so that a process in this folder finds the modules as plugins."""
    info = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    entries = (f"{entry} = {module}" for entry, module in modules.items())
    (info / "entry_points.txt").write_text("\n".join(["[opreg]", *entries]))
