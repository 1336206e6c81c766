"""Runs a whole ONNX model on the registry's kernels."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir

from opreg import OpregError, ParamError
from opreg.extend import (
    ForkSafeLock,
    PlanCache,
    Settings,
    brief,
    current_settings,
    fewer_collections,
    local_settings,
    printable,
    registry,
    suggestion,
)
from opreg.interop.onnx._engine.exploring import parts_of
from opreg.interop.onnx._engine.handovers import check_runnable
from opreg.interop.onnx._engine.host import Host
from opreg.interop.onnx._engine.profile import profiling
from opreg.interop.onnx._engine.program import Program
from opreg.interop.onnx._engine.report import Report
from opreg.interop.onnx._engine.schedule import Schedule
from opreg.interop.onnx._passes import optimise
from opreg.interop.onnx._passes.shelve_constants import shelve_constants
from opreg.interop.onnx._reading import Source, StoredModel, read_model
from opreg.interop.onnx._reading.freeing import dismantle
from opreg.interop.onnx._reading.loading import load
from opreg.interop.onnx._reading.protos import ModelError
from opreg.interop.onnx._reading.shelf import Part, put_back
from opreg.interop.onnx._reading.signature import Argument

_PICKLE_VERSION = 1
_MAX_VARIANTS = 4  # programs kept for other inputs or outputs; each packs its own weights


@contextmanager
def _under(settings: Settings) -> Iterator[None]:
    token = local_settings.set(settings)
    try:
        yield
    finally:
        local_settings.reset(token)


class Session:
    """An ONNX model that is ready to run, at any size that the model allows.

    All its runs use the settings from when it was made, so make it inside `with opreg.config(...)`
    to change them. Threads may share one, and it can be pickled.

    Args:
        model: A path, the bytes of a file, or a `ModelProto`, which is not changed.
    """

    def __init__(self, model: Source | StoredModel) -> None:
        try:
            with fewer_collections():
                stored = model if isinstance(model, StoredModel) else read_model(model)
                self._open(stored, current_settings())
        except ModelError as error:
            where = f"{model}" if isinstance(model, str | os.PathLike) else "the model"
            raise ModelError(printable(f"{where}: {error}")) from None

    def _open(self, stored: StoredModel, settings: Settings) -> None:
        registry().check_backend("Session", settings.backend)
        self._stored, self._settings = stored, settings
        model, self._signature = load(stored)
        self._names = [each.name for each in self._signature.outputs]
        self._program = self._prepared(model)
        self._variants: PlanCache[Program] = PlanCache(_MAX_VARIANTS)
        self._lock = ForkSafeLock()

    def _prepared(self, model: ir.Model) -> Program:
        """Return a program, which owns the model from now on. Refuse one that nothing can run."""
        opsets, settings = model.opset_imports, self._settings
        try:
            with _under(settings):
                optimise(model)
                if self._stored.is_from_file:
                    shelve_constants(model)
                host = Host(opsets, settings.num_threads)
                program = Program(Schedule(model.graph, opsets.get("", 0), settings, host))
            check_runnable(program.refusals)
        except BaseException:
            dismantle(model.graph)
            raise
        put_back(self._stored.weights.values())
        weakref.finalize(program, dismantle, model.graph).atexit = False
        return program

    def _program_and_feeds(
        self, feeds: Mapping[str, Any], shown: tuple[str, ...] = ()
    ) -> tuple[Program, dict[ir.Value, Any]]:
        """Check the feeds. Return the program for them, and each by its value in that program."""
        checked, program = self._signature.checked(feeds), self._program
        # An initializer is folded and packed, and an inner value may be fused away. So to feed the
        # one or to show the other takes another program.
        if shown or len(checked) > len(program.inputs):
            overridden = self._signature.overridable.intersection(checked)
            with self._lock:
                known = self._variants.get((overridden, shown))
                program = known or self._prepared(load(self._stored, overridden, shown)[0])
                self._variants.put((overridden, shown), program, 0)
        arrays = {}
        for name, value in program.named_inputs:
            arrays[value] = checked[name]
        return program, arrays

    def get_inputs(self) -> list[Argument]:
        """Return the `name`, `shape` and `type` of each input that has no initializer."""
        return [each._replace(shape=list(each.shape)) for each in self._signature.inputs]

    def get_outputs(self) -> list[Argument]:
        """Return the `name`, `shape` and `type` of each output."""
        return [each._replace(shape=list(each.shape)) for each in self._signature.outputs]

    def _positions(
        self, output_names: Sequence[str]
    ) -> tuple[Sequence[int] | None, tuple[str, ...]]:
        """Return where the named values are among the outputs, and the inner ones to add."""
        if type(output_names) is list and output_names == self._names:
            return None, ()
        if not isinstance(output_names, list | tuple):
            raise ParamError(f"output_names is a list of names or None, got {brief(output_names)}")
        if not output_names:
            return None, ()
        known = self._names
        for name in output_names:
            if not (name in known or (isinstance(name, str) and name in self._signature.inner)):
                raise ParamError(
                    f"the model has no output {brief(name)}; {suggestion(name, known)}"
                )
        shown = tuple(sorted(set(output_names).difference(known)))
        return list(map([*known, *shown].index, output_names)), shown

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Return the named values, or all outputs for None, as new arrays.

        A name may be that of any inner value of the main graph. A sequence is a list, a map is a
        dict, and an empty optional is None. The feeds are never written. One may override an
        initializer that the model lists among its inputs.
        """
        positions, shown = (None, ()) if output_names is None else self._positions(output_names)
        program, feeds = self._program_and_feeds(input_feed, shown)
        token = local_settings.set(self._settings)  # `_under` would slow a small model
        try:
            return program.run(feeds, positions)
        finally:
            local_settings.reset(token)

    def explain(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> Report:
        """Return the steps of a run: the nodes of each, what was fused, and its kernel.

        Give a shape or an array for each input whose size is not fixed, as `x=(1, 3, 224, 224)` or
        in a dict. A shape stands for an array of ones. The sizes after a node that runs outside the
        registry, and the branch that an If takes, are found by running the model that far, on
        NumPy's kernels. If that takes a tensor of over 256 MB, the list ends there and says so.
        """
        if not isinstance(inputs, Mapping | None):
            raise ParamError(f"give the inputs by name, as x=SHAPE, got {brief(inputs)}")
        program, feeds = self._program_and_feeds(
            self._signature.examples({**(inputs or {}), **named})
        )
        with _under(self._settings):
            return Report(parts_of(program, feeds), self._settings)

    def profile(self, input_feed: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Run the model once, and return a dict for each step, the costliest first.

        It has the step's `nodes`, `operator`, `kernel`, `calls` and `seconds`.
        """
        with profiling() as timings:
            self.run(None, input_feed)
        return [timing.fields() for timing in timings.costliest_first()]

    def __getstate__(self) -> dict[str, Any]:
        """Hold the user's own model, and nothing that depends on this release or on this CPU."""
        weights = {name: bytes(content) for name, content in self._stored.weights.items()}
        put_back(self._stored.weights.values())
        return {
            "version": _PICKLE_VERSION,
            "model": self._stored.skeleton,
            "external_data": weights,
            "is_from_file": self._stored.is_from_file,
            "settings": self._settings._asdict(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise OpregError(
                f"this Session was pickled in format {brief(state['version'])}, and this release "
                f"of opreg reads format {_PICKLE_VERSION}: upgrade opreg"
            )
        parts = {name: Part.of(content) for name, content in state["external_data"].items()}
        stored = StoredModel.of(state["model"], parts, state.get("is_from_file", False))
        self._open(stored, Settings(**state["settings"]))

    def __repr__(self) -> str:
        parts = self._signature.inputs, self._signature.outputs
        inputs, outputs = (brief([each.name for each in part]) for part in parts)
        return f"<Session from {inputs} to {outputs}>"
