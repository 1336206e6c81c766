"""One way to run nodes outside the registry."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg import OpregError, ParamError
from opreg.extend import naming, too_large
from opreg.interop.onnx._reading.protos import ModelError, one_line


class Unsupported(ModelError):
    """A runner cannot take these nodes. The message says why."""


class Invalid(Unsupported):
    """The nodes break the specification. A runner that checks less would only hide that."""


def quietly(compute: Callable[..., Any]) -> Callable[..., Any]:
    """Keep NumPy from warning of an overflow or a NaN, which to ONNX are results like any other."""
    return np.errstate(all="ignore")(compute)


def own_copy(content: Any) -> Any:
    if isinstance(content, list):
        return list(map(own_copy, content))
    return None if content is None else content.copy()


def failure(label: str, error: Exception) -> ModelError:
    return ModelError(f"{label} failed: {one_line(error)}")


class Runner(NamedTuple):
    """A function for some nodes, and what `explain` calls it.

    It takes their inputs, with None for one that is left out, and never writes to them. A sequence
    is a list, a map is a dict, and an optional is its content or None.

    Attributes:
        label: Names the nodes in an error.
        gives_new: Whether its results share memory with nothing.
    """

    label: str
    name: str
    compute: Callable[..., Any]
    outputs: Sequence[ir.Value]
    gives_new: bool = False

    def run(self, inputs: Sequence[Any], private: Container[ir.Value]) -> dict[ir.Value, Any]:
        """Return the outputs, of which the `private` share memory with nothing."""
        try:
            results = self.compute(*inputs)
        except OpregError:
            with naming(self.label):
                raise
        except MemoryError as error:
            raise too_large(self.label, error) from None
        except Exception as error:
            raise failure(self.label, error) from error
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < len(self.outputs):
            raise ParamError(f"{self.label} has {len(self.outputs)} outputs, got {len(results)}")
        made = {}
        for value, result in zip(self.outputs, results, strict=False):
            is_shared = not self.gives_new and value in private
            content = np.asarray(result) if isinstance(result, np.generic) else result
            made[value] = own_copy(content) if is_shared else content
        return made
