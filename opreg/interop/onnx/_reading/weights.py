"""Takes the large tensors out of a model, wherever they are stored, and turns them into arrays."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from opreg.extend import Array, brief
from opreg.interop.onnx._reading.limits import MAX_FOLDED_BYTES
from opreg.interop.onnx._reading.protos import ModelError, nodes_in, one_line
from opreg.interop.onnx._reading.shelf import Content, Part
from opreg.interop.onnx._reading.wire import TOKEN_BYTES, chunks_of

_MAX_INLINE = 1024  # elements; shape inference reads the values of small tensors
_LISTS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def _label(tensor: TensorProto) -> str:
    return f"the tensor {brief(tensor.name)}" if tensor.name else "a constant"


def _dtype(tensor: TensorProto) -> np.dtype[np.generic]:
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"{_label(tensor)} has the unknown data type {tensor.data_type}")
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)


def _bits(tensor: TensorProto) -> int:
    """Return the stored width of an element. INT4, for example, has two to a byte."""
    width = 8 * _dtype(tensor).itemsize
    digits = width == 8 and re.search(r"\d+", TensorProto.DataType.Name(tensor.data_type))
    return int(digits[0]) if digits else width


def _nbytes(tensor: TensorProto) -> int:
    return -(-math.prod(tensor.dims) * _bits(tensor) // 8)


def _data_file(location: str, model_path: Path | None) -> Path:
    """Find a data file. A model must not be able to read the user's other files.

    In a model hub's cache, the model and its data are both links into one other folder.
    """
    if model_path is None:
        raise ModelError("it can only be found if the model is given by its path")
    folders = (Path(os.path.realpath(model_path.parent)), Path(os.path.realpath(model_path)).parent)
    path = Path(os.path.realpath(folders[0] / location))
    if not any(map(path.is_relative_to, folders)):
        raise ModelError("it lies outside the model's folder")
    if not path.is_file():
        raise ModelError("there is no such file")
    return path


@contextmanager
def _blaming(data: str) -> Iterator[None]:
    try:
        yield
    except (ModelError, OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise ModelError(f"{data} cannot be read: {reason}") from None


def _external_part(tensor: TensorProto, model_path: Path | None) -> Part:
    entries = {each.key: each.value for each in tensor.external_data}
    location, nbytes = entries.get("location", ""), _nbytes(tensor)
    data = f"the external data {brief(location)} of {_label(tensor)}"
    with _blaming(data):
        path, offset = _data_file(location, model_path), int(entries.get("offset") or 0)
        if int(entries.get("length") or 0) not in (0, nbytes):
            raise ModelError(f"its length is {entries['length']}, but its shape needs {nbytes}")
        if offset < 0:
            raise ModelError(f"its offset is negative, {offset}")
        if offset + nbytes > (size := path.stat().st_size):
            raise ModelError(f"the file is truncated: it has {size} bytes of {offset + nbytes}")

    def chunks(most: int) -> Iterator[bytes]:
        with _blaming(data), path.open("rb") as file:
            yield from chunks_of(file, offset, nbytes, most)

    return Part(nbytes, chunks)


def _decoded(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except Exception as error:  # ONNX raises several unrelated types
        raise ModelError(f"{_label(tensor)} is damaged: {one_line(error)}") from None


def _take(tensor: TensorProto, model_path: Path | None, apart: Mapping[bytes, Part]) -> Part:
    """Remove the values from a tensor, and return them as raw data."""
    nbytes = _nbytes(tensor)
    if tensor.data_location == TensorProto.EXTERNAL:
        part = _external_part(tensor, model_path)
    else:
        content = tensor.raw_data or numpy_helper.from_array(_decoded(tensor)).raw_data
        part = (len(content) == TOKEN_BYTES and apart.get(content)) or Part.of(content)
    if part.nbytes != nbytes:
        raise ModelError(f"{_label(tensor)} has {part.nbytes} bytes, but needs {nbytes}")
    for field in ("raw_data", "external_data", "data_location", *_LISTS):
        tensor.ClearField(field)
    return part


def _dense(sparse: onnx.SparseTensorProto, model_path: Path | None) -> TensorProto:
    for part in (sparse.values, sparse.indices):
        if part.data_location == TensorProto.EXTERNAL:
            part.raw_data = bytes(_take(part, model_path, {}).whole())
    values, indices = _decoded(sparse.values), _decoded(sparse.indices)
    try:
        dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
        places = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        dense.reshape(-1)[places] = values
    except (IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{_label(sparse.values)} is damaged: {one_line(error)}") from None
    return numpy_helper.from_array(dense, sparse.values.name)


def _dense_tensors(model: onnx.ModelProto, model_path: Path | None) -> Iterator[TensorProto]:
    """Yield each tensor of a model, after making the sparse ones dense."""
    nodes = [node for body in (model.graph, *model.functions) for node in nodes_in(body)]
    attributes = [each for node in nodes for each in node.attribute[:]]
    graphs = [model.graph, *(each.g for each in attributes if each.HasField("g"))]
    attributes += (each for function in model.functions for each in function.attribute_proto)
    constants = [each for each in attributes if each.HasField("sparse_tensor")]
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    sparse += (each.sparse_tensor for each in constants)
    nbytes = sum(abs(math.prod(each.dims)) * _dtype(each.values).itemsize for each in sparse)
    if nbytes > MAX_FOLDED_BYTES:
        raise ModelError(
            f"its sparse tensors fill {nbytes:,} bytes, past the limit of {MAX_FOLDED_BYTES:,}"
        )
    for each in constants:
        each.t.CopyFrom(_dense(each.sparse_tensor, model_path))
        each.ClearField("sparse_tensor")
        each.name, each.type = each.name.removeprefix("sparse_"), each.TENSOR
    for graph in graphs:
        graph.initializer.extend(_dense(each, model_path) for each in graph.sparse_initializer)
        graph.ClearField("sparse_initializer")
        yield from graph.initializer
    yield from (each.t for each in attributes if each.HasField("t"))


def take_weights(
    model: onnx.ModelProto, model_path: Path | None, apart: Mapping[bytes, Part]
) -> dict[str, Part]:
    """Make each large tensor external, and each small one inline. Return the data by location.

    Args:
        apart: The raw data that was not parsed, by the token that stands in its place.
    """
    weights: dict[str, Part] = {}
    for tensor in _dense_tensors(model, model_path):
        dims = tensor.dims[:]
        if dims and min(dims) < 0:
            raise ModelError(f"{_label(tensor)} has the shape {brief(dims)}")
        if math.prod(dims) > _MAX_INLINE and tensor.data_type != TensorProto.STRING:
            location = str(len(weights))
            weights[location] = _take(tensor, model_path, apart)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=location)
        elif tensor.data_location == TensorProto.EXTERNAL or tensor.raw_data in apart:
            tensor.raw_data = bytes(_take(tensor, model_path, apart).whole())
    return weights


def restore_weights(model: onnx.ModelProto, weights: Mapping[str, Content]) -> None:
    """Undo `take_weights`."""
    for tensor in _dense_tensors(model, None):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = bytes(weights[tensor.external_data[0].value])
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def array_of(tensor: TensorProto, weights: Mapping[str, Content]) -> Array:
    """Return the values of a skeleton's tensor. A large one shares the memory of `weights`."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return _decoded(tensor)
    content, dtype = weights[tensor.external_data[0].value], _dtype(tensor)
    if _bits(tensor) < 8 or not np.little_endian:
        content = bytes(content)
        return _decoded(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content))
    return np.frombuffer(content, dtype).reshape(tensor.dims)
