"""A model's inputs and outputs, and the checks on what is fed to it."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from opreg import DTypeError, ParamError, ShapeError
from opreg.extend import Array, as_array, brief, naming, suggestion

Size = int | str | None


class Argument(NamedTuple):
    """An input or an output of a model, as ONNX Runtime describes it.

    Attributes:
        shape: For each axis its size, its name, or None. It is empty if the rank is unknown.
        type: For example "tensor(float)" or "seq(tensor(int64))".
    """

    name: str
    shape: list[Size]
    type: str


def _type_name(kind: onnx.TypeProto) -> str:
    def element(code: int) -> str:
        return str(onnx.TensorProto.DataType.Name(code)).lower()

    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(kind.map_type.key_type)},{_type_name(kind.map_type.value_type)})"
    return f"tensor({element(kind.tensor_type.elem_type)})"


def _sizes(kind: onnx.TypeProto) -> list[Size] | None:
    if kind.HasField("optional_type"):
        return _sizes(kind.optional_type.elem_type)
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.tensor_type.shape.dim
    ]


def argument_of(value: onnx.ValueInfoProto) -> Argument:
    return Argument(value.name, _sizes(value.type) or [], _type_name(value.type))


def _merged(declared: Size, inferred: Size) -> Size:
    if isinstance(inferred, int):
        return None if isinstance(declared, int) and declared != inferred else inferred
    is_made_up = inferred is not None and inferred.startswith("unk__")  # by ONNX's inference
    return inferred if declared is None and not is_made_up else declared


def _output(declared: onnx.ValueInfoProto, inferred: onnx.TypeProto) -> Argument:
    stated, found = _sizes(declared.type), _sizes(inferred)
    if stated is not None and found is not None and len(stated) != len(found):
        stated = found = None
    sizes = itertools.starmap(_merged, itertools.zip_longest(stated or (), found or ()))
    is_inferred = "undefined" not in _type_name(inferred)
    return Argument(
        declared.name, list(sizes), _type_name(inferred if is_inferred else declared.type)
    )


def _text(array: Array) -> Array:
    """Return strings as ONNX Runtime does: an array of `str` objects."""
    if array.dtype.kind == "U" or set(map(type, array.ravel().tolist())) <= {str}:
        return array.astype(object, copy=False)
    try:
        items = [x.decode() if isinstance(x, bytes) else x for x in array.ravel().tolist()]
    except UnicodeDecodeError as error:
        raise DTypeError(f"needs strings, got bytes that are not UTF-8: {error}") from None
    if not all(isinstance(each, str) for each in items):
        raise DTypeError(f"needs strings, got {array.dtype}")
    return np.array(items, object).reshape(array.shape)


class _Input:
    """What may be fed to one input, or to one element of a sequence."""

    def __init__(self, kind: onnx.TypeProto) -> None:
        self.is_optional = kind.HasField("optional_type")
        kind = kind.optional_type.elem_type if self.is_optional else kind
        self._is_map, self.sizes = kind.HasField("map_type"), _sizes(kind)
        fixed = {at: size for at, size in enumerate(self.sizes or ()) if isinstance(size, int)}
        self._axes, self._fixed = list(fixed), list(fixed.values())
        self._element = None
        if kind.HasField("sequence_type"):
            self._element = _Input(kind.sequence_type.elem_type)
            self._element.sizes = None  # ONNX Runtime does not hold a sequence to them either
        code = kind.tensor_type.elem_type
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(code) if code else None
        self._passed: tuple[Any, ...] = ()  # the dtype and shape of an array that was just right

    def checked(self, given: Any) -> Any:
        """Return a feed in the form that the engine takes. It may share the feed's memory."""
        is_array = type(given) is np.ndarray
        if is_array and (given.dtype, given.shape) == self._passed and given.flags.aligned:
            return given
        if given is None and self.is_optional:
            return None
        if self._element is None and not self._is_map and given is not None:
            array = self._array(given)
            self._check_shape(array.shape)
            if array is given and array.dtype.kind != "O":
                self._passed = array.dtype, array.shape
            return array
        if self._element is not None and isinstance(given, list | tuple):
            return list(map(self._element.checked, given))
        if self._is_map and isinstance(given, Mapping):
            return dict(given)
        wanted = "a list of arrays" if self._element else "a dict" if self._is_map else "an array"
        raise DTypeError(f"needs {wanted}, got {type(given).__name__}")

    def _array(self, given: Any) -> Array:
        array, dtype = as_array("the feed", given), self._dtype
        if array.dtype is dtype and dtype.kind != "O" and array.flags.aligned:
            return array
        if array.dtype.kind in "OSU" and (dtype is None or dtype.kind == "O"):
            return _text(array)
        if not (array.dtype.isnative and array.flags.aligned):
            array = array.astype(array.dtype.newbyteorder("="))
        if dtype is None:
            return array
        if type(given) in (list, tuple, int, float) and array.dtype.kind in "iuf":
            # Python's numbers have no dtype of their own, so any that holds them will do.
            with np.errstate(all="ignore"):
                cast = array.astype(dtype)
            if dtype.kind == "f" or (dtype.kind in "biu" and np.array_equal(cast, array)):
                return cast
        if array.dtype != dtype:
            raise DTypeError(
                f"needs {'strings' if dtype.kind == 'O' else dtype}, got {array.dtype}"
            )
        return array

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self.sizes is None:
            return
        if len(shape) != len(self.sizes) or [shape[at] for at in self._axes] != self._fixed:
            axes = f"{len(self.sizes)} axes, of " * (len(shape) != len(self.sizes))
            raise ShapeError(f"needs {axes}shape {brief(tuple(self.sizes))}, got {shape}")

    def example(self, given: Any) -> Any:
        """Return ones for a shape, or for nothing if every size is fixed. Keep any other value.

        The ones take no memory, whatever their shape.
        """
        if self._element or self._is_map or (given is None and self.is_optional):
            return given
        if given is None:
            if self.sizes is None or not all(isinstance(size, int) for size in self.sizes):
                sizes = "unknown" if self.sizes is None else brief(tuple(self.sizes))
                raise ParamError(f"its shape is {sizes}, so give a shape or an array for it")
            given = self.sizes
        is_shape = isinstance(given, tuple | list)
        if not (is_shape and all(isinstance(size, int | np.integer) for size in given)):
            return given
        shape = tuple(map(int, given))
        self._check_shape(shape)
        dtype = np.dtype(np.float32) if self._dtype is None else self._dtype
        try:
            return np.broadcast_to(np.array("1" if dtype.kind == "O" else 1, dtype), shape)
        except ValueError:
            raise ShapeError(f"no array has the shape {brief(shape)}") from None


class Signature:
    """The inputs and outputs of a model.

    Attributes:
        inputs: Those that have no initializer.
        overridable: The names of the others.
        inner: The names of all that the main graph's nodes make.
    """

    def __init__(
        self, declared: onnx.GraphProto, inferred: onnx.GraphProto, inner: Collection[str]
    ) -> None:
        self.inner = inner
        self.inputs = list(map(argument_of, inferred.input))
        pairs = zip(declared.output, inferred.output, strict=True)
        self.outputs = [_output(stated, found.type) for stated, found in pairs]
        self._accepted = {each.name: _Input(each.type) for each in declared.input}
        self._needed = {each.name for each in self.inputs}
        self.overridable = frozenset(self._accepted) - self._needed

    def _check_names(self, names: Collection[Any]) -> None:
        for name in names:
            if name not in self._accepted:
                known = suggestion(name, [each.name for each in self.inputs])
                raise ParamError(f"the model has no input {brief(name)}; {known}")

    def _left_out(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Check the names, and return None for each optional input that is not fed."""
        if not isinstance(feeds, Mapping):
            raise DTypeError(f"the feeds are a dict of arrays by name, got {type(feeds).__name__}")
        self._check_names(feeds)
        missing = [each for each in self.inputs if each.name not in feeds]
        for name, shape, kind in missing:
            if not self._accepted[name].is_optional:
                raise ParamError(
                    f"the input {brief(name)} is missing: it needs a {kind} of shape "
                    f"{brief(tuple(shape))}, and the feeds are {brief(list(feeds))}"
                )
        return {each.name: None for each in missing}

    def checked(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Return a value for each input, and for each initializer that is overridden."""
        is_complete = type(feeds) is dict and feeds.keys() == self._needed
        checked = {} if is_complete else self._left_out(feeds)
        for name, given in feeds.items():
            try:
                checked[name] = self._accepted[name].checked(given)
            except Exception:
                with naming(f"the input {name!r}"):
                    raise
        return checked

    def examples(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return feeds for the shapes or arrays given, and for the inputs of fixed size."""
        self._check_names(given)
        feeds = {}
        for name in dict.fromkeys([*(each.name for each in self.inputs), *given]):
            with naming(f"the input {name!r}"):
                feeds[name] = self._accepted[name].example(given.get(name))
        return feeds
