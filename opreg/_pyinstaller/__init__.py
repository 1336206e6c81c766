"""Tells PyInstaller about the modules that opreg imports by name, which it cannot see."""

from pathlib import Path


def hook_dirs() -> list[str]:
    return [str(Path(__file__).parent)]
