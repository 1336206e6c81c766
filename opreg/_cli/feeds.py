"""Gets a model's inputs from the command line: from files, or as shapes to draw arrays for."""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opreg._cli.call import read_shape
from opreg._cli.results import key_for
from opreg._errors import OpregError, ParamError, ShapeError, brief, suggestion
from opreg._problem import Array
from opreg._util.files import check_regular

Guess = Callable[[Any, int], int]

_TOKENS = ("ids", "input_ids", "decoder_input_ids", "tokens")
_RATES = ("sr", "sample_rate", "sampling_rate")


def split_file_word(word: str) -> tuple[str | None, Path]:
    """Read "x.npy" or "name=x.npy". A file whose own name has an equals sign is taken whole."""
    for cut in (-1, *(place for place, char in enumerate(word) if char == "=")):
        if Path(word[cut + 1 :]).is_file():
            break
    else:
        cut = word.find("=")
    return word[:cut] if cut > 0 else None, Path(word[cut + 1 :])


def _read(path: Path) -> Array | dict[str, Array]:
    try:
        check_regular(path)
        with path.open("rb") as file:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)
            if not zipfile.is_zipfile(file):
                raise ValueError("it is no .npy or .npz file, or it is truncated")
            with zipfile.ZipFile(file) as archive:
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                    for name in archive.namelist()
                }
    except Exception as error:  # a damaged header or archive raises many unrelated types
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise OpregError(f"cannot read {brief(str(path))}: {reason}") from None


def _only_input(names: Sequence[str], advice: str) -> str:
    if len(names) != 1:
        raise ParamError(f"the model's inputs are {brief(list(names))}, so write {advice}")
    return names[0]


def _arrays_in(word: str, names: Sequence[str]) -> Iterator[tuple[str, Array]]:
    name, path = split_file_word(word)
    content = _read(path)
    if isinstance(content, np.ndarray):
        yield name or _only_input(names, "NAME=FILE"), content
    elif name is not None:
        raise ParamError(f"{brief(str(path))} names its own arrays: give it without NAME=")
    else:
        by_key = {key_for(each): each for each in names}
        yield from ((by_key.get(key, key), array) for key, array in content.items())


def _dtype(argument: Any) -> np.dtype[Any] | None:
    """Return the dtype of a type such as "tensor(float)", or None if it is no tensor."""
    from onnx_ir import DataType

    code = DataType.__members__.get(argument.type.removeprefix("tensor(").removesuffix(")").upper())
    return code.numpy() if code else None


def _usual_size(length: int, side: int, argument: Any, axis: int) -> int:
    """Guess the size of an open axis, from its name and its place."""
    shape, name = argument.shape, str(argument.shape[axis]).lower()
    if name.startswith("past") and "+" not in name:  # a decoder's cache starts empty
        return 0
    if any(word in name for word in ("seq", "len", "time", "frame", "sample")):
        return length
    is_state = len(shape) == 3 and axis == 1 and isinstance(shape[0], int) and shape[0] > 1
    if "batch" in name or axis == 0 or is_state:
        return 1
    if len(shape) == 4:
        return 3 if axis == 1 and shape[3] not in (1, 3, 4) else side
    return length


# A model may need a longer sequence, or an image that halves more often.
GUESSES = [partial(_usual_size, *each) for each in ((128, 224), (512, 256), (16_000, 640))]


def _shape(argument: Any, axes: dict[str, int], guess: Guess | None) -> tuple[int, ...]:
    """Return an input's declared shape, with the size of each named axis that another input has."""
    sizes = [axes.get(size, size) for size in argument.shape]
    for axis, size in enumerate(sizes):
        if guess and not isinstance(size, int):
            sizes[axis] = axes.get(size, guess(argument, axis))
            if isinstance(size, str) and size.isidentifier():
                axes[size] = sizes[axis]
    if not all(isinstance(size, int) and size >= 0 for size in sizes):
        raise ShapeError(
            f"the input {brief(argument.name)} has the open shape {brief(argument.shape)}: "
            f"give a file, or its size with --shape {argument.name}=SHAPE"
        )
    return tuple(sizes)


def _drawn(
    argument: Any, shape: tuple[int, ...], length: int, generator: "np.random.Generator"
) -> Array:
    """Draw values that nearly any model takes: 1 is a valid index, length, count and mask."""
    dtype = _dtype(argument)
    if dtype is None or dtype.hasobject:
        raise ParamError(f"cannot draw the input {brief(argument.name)}, a {argument.type}")
    try:
        if dtype.name in ("int8", "uint8"):
            limits = np.iinfo(dtype)
            return np.asarray(generator.integers(limits.min, limits.max + 1, shape, dtype))
        if "int" in dtype.name and argument.name in _TOKENS:  # equal ones would hide a mix-up
            return np.asarray(generator.integers(1, 100, shape), dtype)
        if "int" in dtype.name and argument.name.endswith("lengths"):
            return np.full(shape, length, dtype)
        if argument.name in _RATES and math.prod(shape) == 1:
            return np.full(shape, 16_000, dtype)
        if "int" in dtype.name or dtype.kind == "b":
            return np.ones(shape, dtype)
        return np.asarray(generator.random(shape, np.float32), dtype)
    except (MemoryError, ValueError):
        raise ShapeError(f"the input {brief(argument.name)} is too large: {shape}") from None


def draw(
    inputs: Sequence[Any], shapes: Mapping[str, tuple[int, ...]], seed: int
) -> dict[str, Array]:
    generator = np.random.default_rng(seed)
    drawn = (each for each in inputs if each.name in shapes)
    length = min((shape[1] for shape in shapes.values() if len(shape) == 2), default=1)
    return {each.name: _drawn(each, shapes[each.name], length, generator) for each in drawn}


def read_inputs(
    inputs: Sequence[Any],
    files: Sequence[str],
    shape_words: Sequence[str],
    guess: Guess | None = None,
) -> tuple[dict[str, Array], dict[str, tuple[int, ...]]]:
    """Return the arrays in the files, and a shape for each other one of a Session's inputs.

    Args:
        guess: Gives a size for an open axis that has none. Without it, that is an error.
    """
    names = [each.name for each in inputs]
    arrays: dict[str, Array] = {}
    sizes: dict[str, tuple[int, ...]] = {}

    def note(name: str, shape: tuple[int, ...]) -> None:
        if name in sizes:
            raise ParamError(f"got the input {brief(name)} twice")
        sizes[name] = shape

    for name, array in (pair for word in files for pair in _arrays_in(word, names)):
        note(name, array.shape)
        is_native = array.dtype.isnative  # ONNX Runtime would misread any other
        arrays[name] = array if is_native else array.astype(array.dtype.newbyteorder("="))
    for key, _, text in (word.rpartition("=") for word in shape_words):
        if key and key not in names:
            raise ParamError(f"the model has no input {brief(key)}; {suggestion(key, names)}")
        note(key or _only_input(names, "--shape NAME=SHAPE"), read_shape("--shape", text))
    axes = {
        axis: size
        for each in inputs
        for axis, size in zip(each.shape, sizes.get(each.name, ()), strict=False)
        if isinstance(axis, str) and axis.isidentifier()
    }
    missing = [name for name in names if name not in arrays]
    if missing and (unknown := [name for name in arrays if name not in names]):
        hint = suggestion(unknown[0], missing)
        raise ParamError(f"the model needs no input {brief(unknown[0])}; {hint}")
    shapes = {}
    for each in inputs:
        if each.name not in arrays:
            shapes[each.name] = (
                sizes[each.name] if each.name in sizes else _shape(each, axes, guess)
            )
        elif (dtype := _dtype(each)) is not None and (dtype.hasobject or dtype.isbuiltin == 2):
            arrays[each.name] = _cast(each.name, arrays[each.name], dtype)
    return arrays, shapes


def _cast(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Convert to a dtype that a .npy file cannot name, such as bfloat16."""
    if array.dtype.kind not in ("U" if dtype.hasobject else "iuf"):
        wanted = "text" if dtype.hasobject else "numbers"
        raise ParamError(f"the input {brief(name)} needs {wanted}, got {array.dtype}")
    return array.astype(dtype)
