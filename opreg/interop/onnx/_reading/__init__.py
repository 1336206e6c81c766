"""Reads a model, and refuses one that cannot be used.

`read_model` gives the model as its author wrote it, with the large weights held apart. `flattened`
then gives one sorted graph without functions.
"""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import onnx

from opreg import DTypeError
from opreg.extend import brief, registry
from opreg.interop.onnx._reading.functions import inline_functions
from opreg.interop.onnx._reading.graphs import DOMAIN
from opreg.interop.onnx._reading.limits import MAX_FILE_BYTES, MAX_NESTING, check_nesting
from opreg.interop.onnx._reading.order import sort_nodes
from opreg.interop.onnx._reading.protos import (
    ModelError,
    graphs_in,
    is_standard,
    label_of,
    nodes_in,
    opsets_of,
)
from opreg.interop.onnx._reading.restating import RESTATES_KEY
from opreg.interop.onnx._reading.shelf import Content, Part, put_back, shelved
from opreg.interop.onnx._reading.weights import restore_weights, take_weights
from opreg.interop.onnx._reading.wire import without_weights

Source = str | os.PathLike[str] | bytes | onnx.ModelProto

_NO_MODEL = "this is not an ONNX model, or it is truncated"


class StoredModel(NamedTuple):
    """A standard ONNX model with external data, which depends on none of the user's files.

    Attributes:
        skeleton: The model's file. It is small, so copying it is cheap and never meets the limit of
            2 GB that ONNX's own tools have.
        weights: The content of each data file, by its location. Each holds one tensor.
        is_from_file: Only then may weights go to a disk. The user may have decrypted the others.
    """

    skeleton: bytes
    weights: dict[str, Content]
    is_from_file: bool

    @classmethod
    def of(cls, skeleton: bytes, parts: Mapping[str, Part], is_from_file: bool) -> "StoredModel":
        contents = shelved([*parts.values()]) if is_from_file else map(Part.whole, parts.values())
        return cls(skeleton, dict(zip(parts, contents, strict=True)), is_from_file)

    def as_one_file(self) -> bytes | None:
        """Return the model with its weights inside, unless no file could hold that."""
        if len(self.skeleton) + sum(map(len, self.weights.values())) >= MAX_FILE_BYTES:
            return None
        restore_weights(model := _parse(self.skeleton), self.weights)
        put_back(self.weights.values())
        return bytes(model.SerializeToString())


def _parse(content: bytes) -> onnx.ModelProto:
    if not content:
        raise ModelError("the file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError("this is a Git LFS pointer, not the model: run `git lfs pull`")
    try:
        return onnx.load_model_from_string(content)
    except Exception as error:  # its type depends on protobuf's implementation
        if "depth" in str(error).lower():
            raise ModelError(f"it is nested deeper than the limit of {MAX_NESTING}") from None
        raise ModelError(_NO_MODEL) from None


def _check_model(model: onnx.ModelProto) -> None:
    if not (model.HasField("graph") and model.opset_import):
        raise ModelError(_NO_MODEL)
    check_nesting(model)


def _stored(model: onnx.ModelProto, path: Path | None, apart: Mapping[bytes, Part]) -> StoredModel:
    parts = take_weights(model, path, apart)
    return StoredModel.of(model.SerializeToString(), parts, is_from_file=path is not None)


def _read(file: BinaryIO, path: Path | None) -> StoredModel:
    rest, apart = without_weights(file)
    _check_model(model := _parse(rest))
    return _stored(model, path, apart)


def _read_path(path: Path) -> StoredModel:
    try:
        file = path.open("rb")
    except ValueError as error:  # a null in the path
        raise ModelError(f"cannot be read: {error}") from None
    with file:
        if not file.seekable():
            return _read(io.BytesIO(file.read()), path)
        before = os.fstat(file.fileno())
        if before.st_size >= MAX_FILE_BYTES:
            raise ModelError("an ONNX file holds less than 2 GB; larger weights are external data")
        stored, after = _read(file, path), os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise ModelError("the file changed while it was read")
    return stored


def read_model(source: Source) -> StoredModel:
    """Read a path, the bytes of a file or a ModelProto. The result shares nothing with it."""
    if isinstance(source, str | os.PathLike):
        try:
            return _read_path(Path(source))
        except OSError as error:
            raise ModelError(f"cannot be read: {error.strerror}") from None
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(io.BytesIO(bytes(source)), None)
    if not isinstance(source, onnx.ModelProto):
        raise DTypeError(f"a model is a path, bytes or a ModelProto, got {type(source).__name__}")
    _check_model(source)
    model = onnx.ModelProto()
    model.CopyFrom(source)
    return _stored(model, None, {})


def _check_opsets(model: onnx.ModelProto) -> None:
    newest = onnx.defs.onnx_opset_version()
    for owner in (model, *model.functions):
        if not 1 <= (version := opsets_of(owner).get("", 1)) <= newest:
            raise ModelError(
                f"opset {version} is unsupported: onnx {onnx.__version__} has 1 to {newest}"
            )


def _check_strides(node: onnx.NodeProto) -> None:
    """Inference in older onnx divides by a stride of 0, which kills the process."""
    for each in node.attribute[:]:
        if each.name == "strides" and 0 in each.ints:
            got = brief(list(each.ints))
            raise ModelError(f"{label_of(node)}: strides takes integers of 1 or more, got {got}")


def _settle_nodes(model: onnx.ModelProto) -> None:
    """Spell the standard domain one way, and import each domain in use."""
    opsets = opsets_of(model)
    for node in nodes_in(model.graph):
        op_type, domain = node.op_type, node.domain
        if not (isinstance(op_type, str) and isinstance(domain, str)):
            raise ModelError("a name in it is not UTF-8")
        if is_standard(node) or op_type == "QLinearAveragePool":
            _check_strides(node)
        if not is_standard(node):
            opsets.setdefault(domain, 1)
            continue
        if domain:
            node.domain = ""
        if "" not in opsets:
            raise ModelError("it names no opset for ONNX's own operators, or it is truncated")
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in opsets.items())


def _name_operators(body: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Turn each node that an operator has among its `onnx_nodes` into a call of that operator."""
    claimed = registry().onnx_nodes
    # The subgraph of a node that goes to ONNX Runtime must stay as it is.
    for node in (node for graph in graphs_in(body) for node in graph.node) if claimed else ():
        if operator := claimed.get(("" if is_standard(node) else node.domain, node.op_type)):
            node.metadata_props.add(key=RESTATES_KEY, value=node.op_type)
            node.domain, node.op_type = DOMAIN, operator


def flattened(stored: StoredModel) -> onnx.ModelProto:
    """Return a new copy of the skeleton, with its nodes sorted and its functions inlined."""
    model = _parse(stored.skeleton)
    _check_opsets(model)
    try:
        sort_nodes(model)
        for body in (model.graph, *model.functions):
            _name_operators(body)
        if model.functions:
            model = inline_functions(model)
        _settle_nodes(model)
    except UnicodeDecodeError:  # protobuf reads such a name, but will not copy it
        raise ModelError("a name in it is not UTF-8") from None
    return model
