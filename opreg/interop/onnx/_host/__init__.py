"""Runs one node outside the registry: on NumPy if the table has it, or on ONNX's reference code.

`arithmetic`, `indexing`, `making` and `recurrent` fill the table, with the nodes that are common or
that the reference code runs slowly or wrongly. `control` has the nodes that run a subgraph.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opreg._errors import OpregError, naming, too_large
from opreg.interop.onnx._graphs import label
from opreg.interop.onnx._host import arithmetic, indexing, making, recurrent
from opreg.interop.onnx._host.reference import on_reference_code
from opreg.interop.onnx._host.table import on_numpy
from opreg.interop.onnx._model import ModelError, one_line

__all__ = ["Host", "Runner", "arithmetic", "indexing", "making", "recurrent"]


class Runner(NamedTuple):
    """A function for one node, and what `explain` calls it.

    It takes the node's inputs, with None for one that is left out, and never writes to them. A
    sequence is a list, and an optional is its content or None.
    """

    node: ir.Node
    name: str
    compute: Callable[..., Any]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the node's outputs. Whatever goes wrong names the node."""
        try:
            with np.errstate(all="ignore"):
                results = self.compute(*inputs)
        except OpregError:
            with naming(label(self.node)):
                raise
        except MemoryError as error:
            raise too_large(label(self.node), error) from None
        except Exception as error:
            raise ModelError(f"{label(self.node)} failed: {one_line(error)}") from error
        return [
            np.asarray(each) if isinstance(each, np.generic) else each
            for each in (results if isinstance(results, tuple) else (results,))
        ]


class Host:
    """Finds the runner of each node of a model, once."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._quick: dict[ir.Node, Runner | None] = {}
        self._slow: dict[ir.Node, Runner] = {}

    def quick_runner(self, node: ir.Node) -> Runner | None:
        if node not in self._quick:
            compute = on_numpy(node, node.version or self._opsets.get("", 0))
            self._quick[node] = None if compute is None else Runner(node, "NumPy", compute)
        return self._quick[node]

    def runner(self, node: ir.Node) -> Runner:
        """Raise `ModelError` if nothing can run the node."""
        runner = self.quick_runner(node) or self._slow.get(node)
        if runner is None:
            compute = on_reference_code(node, self._opsets)
            runner = self._slow[node] = Runner(node, "ONNX's reference code", compute)
        return runner
