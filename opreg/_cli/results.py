"""Writes a model's outputs for `opreg run`, to one .npz or .npy file."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from opreg._errors import OpregError, ParamError, brief
from opreg._problem import Array
from opreg._util.files import check_regular, replacing


def key_for(name: str) -> str:
    """Return a tensor's key in an archive: its name, unless unzipping that could do harm.

    "head/logits" is kept, and "../x" becomes "..%2Fx".
    """
    is_path = name.startswith("/") or ".." in name.split("/") or name[1:3] == ":/"
    is_plain = name.isprintable() and not {"\\", "%"} & set(name)
    return name if is_plain and not is_path else quote(name, safe="")


def plain_arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Turn an output into arrays that NumPy stores without a pickle.

    The items of a sequence or a map called "y" are called "y.0", "y.1" and so on.
    """
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from plain_arrays(f"{name}.{key}", item)
    elif value is not None:
        array = np.asarray(value)
        if array.dtype.hasobject:
            array = array.astype(str)
        elif array.dtype.isbuiltin == 2:  # bfloat16 and the like, which float32 holds exactly
            array = array.astype(np.float32)
        yield name, array


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise OpregError(f"cannot write {brief(str(path))}: {reason}") from None


def check_target(path: Path, sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, a file that should not or cannot be written."""
    if path.suffix not in (".npz", ".npy"):
        raise ParamError(f"--output takes a .npz or .npy file, got {brief(str(path))}")
    with _writing(path):
        check_regular(path)
        if not path.parent.is_dir():
            raise OSError("there is no such folder")
        if path.exists() and any(each.exists() and path.samefile(each) for each in sources):
            raise OSError("this run reads it; name another file with --output")


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    if path.suffix == ".npy" and len(arrays) != 1:
        raise ParamError(f"a .npy file holds one array, but there are {len(arrays)}: use .npz")
    with _writing(path), replacing(path) as file:
        if path.suffix == ".npy":
            np.lib.format.write_array(file, next(iter(arrays.values())), allow_pickle=False)
            return
        # `np.savez` would take an output called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def by_key(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """Return the arrays to store for a model's outputs."""
    arrays = {}
    for name, array in (pair for each in outputs.items() for pair in plain_arrays(*each)):
        if (key := key_for(name)) in arrays:
            raise OpregError(f"two outputs would be stored as {brief(key)}")
        arrays[key] = array
    return arrays
