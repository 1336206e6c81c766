"""The declaration of an operator."""

import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from propcache import cached_property

from opreg._declare.gradient import GradientContext
from opreg._declare.op import Op
from opreg._declare.params import Param
from opreg._errors import ParamError, PluginError, brief, suggestion
from opreg._problem import Array, Problem, TensorSpec
from opreg._sizes.templates import Sizeless
from opreg.cases import CaseGuide
from opreg.chunking import ChunkingRule

RESERVED_NAMES = frozenset({"out", "accumulate", "backend", "constants", "wrt"})
_MXNET_ANNOTATIONS = frozenset(
    {"ctx_group", "force_mirroring", "lr_mult", "mirror_stage", "profiler_scope", "wd_mult"}
)

GradientRule = Callable[[GradientContext], Mapping[str, Any]]


@dataclass(frozen=True)
class Input:
    """One array that an operator takes.

    Attributes:
        name: The keyword by which it can be passed, and its key in `Problem.inputs`.
        doc: What the array means.
        optional: Whether a call may leave it out. Optional inputs come last.
        opt_in: Give a call that has this input only to kernels with `when.NAME()` in `requires`.
            Set it on an optional input that is added after kernels were written.
        keeps_dtype: Give it to kernels in its own dtype, such as int8 weights or integer indices.
            Other inputs are cast to the output's dtype. `infer` may set another dtype in its
            spec, and it is then cast to that one.
        check: `check(name, array)` raises `ParamError` for values that are not allowed, such as a
            scale of 0. It runs before any kernel sees them, and only once for a constant.
    """

    name: str
    doc: str
    _: KW_ONLY
    optional: bool = False
    opt_in: bool = False
    keeps_dtype: bool = False
    check: Callable[[str, Array], None] | None = None

    def __post_init__(self) -> None:
        if self.opt_in and not self.optional:
            raise PluginError(f"input {brief(self.name)}: an opt-in one must be optional")


@dataclass(frozen=True)
class Rewrite:
    """A way to run a problem on a kernel that takes only a simpler one.

    For example, "pad explicitly" pads the data itself, and gives the kernel a problem with `pad=0`.

    Attributes:
        name: What `explain` calls it.
        restate: Returns the simpler problem, or None where the rewrite does not apply.
        wrap: Given the original problem, the simpler one and an `Op` for the simpler one,
            returns an `Op` for the original.
        lossless: Whether any kernel may use it in any call. Other rewrites serve a kernel that is
            forced or tuned, or that names them in `Kernel.rewrites`.
        compulsory: Whether it always runs where it applies, so that kernels see only one of several
            forms of an input. It must be lossless.
        target: The operator of the simpler problem, if it is another one.
    """

    name: str
    restate: Callable[[Problem], Problem | None]
    wrap: Callable[[Problem, Problem, Op], Op]
    _: KW_ONLY
    lossless: bool = False
    compulsory: bool = False
    target: str | None = None

    def __post_init__(self) -> None:
        if self.compulsory and not self.lossless:
            raise PluginError(f"rewrite {brief(self.name)}: a compulsory one must be lossless")


@dataclass(frozen=True, eq=False)
class Operator(Sizeless):
    """The declaration of an operator: its inputs, parameters, shapes and gradient.

    Attributes:
        name: The name that callers use.
        doc: A summary line, a blank line, and the details.
        inputs: The arrays, in the order of a call.
        params: The parameters.
        infer: `infer(inputs, params)` returns the output's `TensorSpec`, or raises `ShapeError`,
            `DTypeError` or `ParamError`. It is given two dicts, the specs of the inputs that were
            passed and the parsed parameters, and completes both in place. For several outputs it
            returns a tuple of specs, and then kernels, the reference and calls give tuples too.
        gradient: `gradient(context)` is the rule behind `opreg.backward`: see `GradientContext`.
        reference: `reference(*arrays, **params)` computes the result plainly, for tests.
        facts: Functions of a problem that `when.NAME` can test, beside the parameters.
        rewrites: The ways to fit a problem to a kernel, in the order in which they may be chained.
        ignored: Keywords that are accepted and dropped.
        surrogate_gradient: Says that the rule is not the derivative, on purpose, as with a
            straight-through estimator. The conformance kit then does not compare the two.
        case_guide: Given this operator, makes the `CaseGuide` that tells the conformance kit which
            calls to try. Without one, the kit draws calls from the declaration alone.
        chunking: Splits a call on Dask arrays into small calls: see `ChunkPlan`. Without it, or
            with several outputs, such a call is one task.
        onnx_nodes: The types of node that a Session runs by this operator, as "com.acme.Rot", or
            as "LRN" in ONNX's own domain. A node's attributes are the parameters.
        helper: Says that it serves other operators' gradient rules. Where a forced backend cannot
            run it, another does. A name that starts with "_" says the same, and is not listed.
        resizable: The inputs whose sizes may vary under one plan, and any parameters that hold
            such sizes. `infer`, the facts and the rewrites then get them open: see `opreg.sizes`.
        typical: Given a problem with open sizes, returns one of plain sizes that stands for it and
            for those near it. Resizable kernels are chosen by that one.
    """

    name: str
    doc: str
    inputs: Sequence[Input]
    params: Sequence[Param]
    infer: Callable[[dict[str, TensorSpec], dict[str, Any]], TensorSpec | Sequence[TensorSpec]]
    gradient: GradientRule | None = None
    reference: Callable[..., Array] | None = None
    _: KW_ONLY
    facts: Mapping[str, Callable[[Problem], Any]] = field(default_factory=dict)
    rewrites: Sequence[Rewrite] = ()
    ignored: Sequence[str] = ()
    surrogate_gradient: bool = False
    case_guide: Callable[["Operator"], CaseGuide] | None = None
    chunking: ChunkingRule | None = None
    onnx_nodes: Sequence[str] = ()
    helper: bool = False
    resizable: Sequence[str] = ()
    typical: Callable[[Problem], Problem] | None = None

    def __post_init__(self) -> None:
        names = [*self._input_names]
        names += [name for param in self.params for name in (param.name, *param.aliases)]
        for name in (self.name, *names):
            if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
                raise PluginError(f"operator {brief(self.name)}: {brief(name)} is not a valid name")
        for name in names:
            if name in RESERVED_NAMES:
                raise PluginError(f"operator {self.name}: the name {name!r} is reserved")
            if names.count(name) > 1:
                raise PluginError(f"operator {self.name}: the name {name!r} is declared twice")
        parts: list[Operator | Input | Param] = [self, *self.inputs, *self.params]
        for part in parts:
            if not isinstance(part.doc, str) or not part.doc.strip():
                raise PluginError(f"operator {self.name}: {part.name} needs a doc")
        optional = [declared.optional for declared in self.inputs]
        if optional != sorted(optional):
            raise PluginError(f"operator {self.name}: optional inputs must come last")
        if isinstance(self.resizable, str) or not set(self.resizable) <= set(names):
            raise PluginError(
                f"operator {self.name}: resizable is a list of its inputs and parameters, "
                f"got {brief(self.resizable)}"
            )
        nodes = self.onnx_nodes
        is_list = isinstance(nodes, list | tuple)
        if not is_list or not all(isinstance(n, str) and n.rpartition(".")[2] for n in nodes):
            raise PluginError(
                f"operator {self.name}: onnx_nodes is a list such as ['com.acme.Rot'], "
                f"got {brief(nodes)}"
            )

    @cached_property
    def _input_names(self) -> tuple[str, ...]:
        return tuple(declared.name for declared in self.inputs)

    @cached_property
    def _own_dtype_inputs(self) -> frozenset[str]:
        return frozenset(declared.name for declared in self.inputs if declared.keeps_dtype)

    @cached_property
    def _value_checks(self) -> Mapping[str, Callable[[str, Array], None]]:
        return {declared.name: declared.check for declared in self.inputs if declared.check}

    @cached_property
    def _guide(self) -> CaseGuide | None:
        return self.case_guide(self) if self.case_guide else None

    @property
    def _is_helper(self) -> bool:
        return self.helper or self.name.startswith("_")

    @cached_property
    def _later_defaults(self) -> dict[str, Any]:
        """The default of each parameter that was added after the operator's first release."""
        return {param.name: param.default for param in self.params if param.added_later}

    def _argument_names(self, present: Iterable[str]) -> tuple[str, ...]:
        """Return the inputs' names, up to the last that is present."""
        return self._input_names[: max(map(self._input_names.index, present), default=-1) + 1]

    @cached_property
    def _lossless_targets(self) -> tuple[str, ...]:
        """The other operators whose kernels serve this one in every dispatch."""
        return tuple(dict.fromkeys(r.target for r in self.rewrites if r.lossless and r.target))

    @cached_property
    def _param_by_spelling(self) -> dict[str, Param]:
        return {name: param for param in self.params for name in (param.name, *param.aliases)}


def split_arguments(
    operator: Operator, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sort a call's arguments into the inputs that are present, in order, and the parameters."""
    names = operator._input_names
    if len(positional) > len(names):
        raise ParamError(
            f"takes at most {len(names)} inputs ({', '.join(names)}), got {len(positional)}; "
            "parameters go by keyword"
        )
    given, params = dict(zip(names, positional, strict=False)), {}
    for name, value in keywords.items():
        if name not in names:
            params[name] = value
        elif name in given:
            raise ParamError(f"got the input {name} twice")
        else:
            given[name] = value
    return {name: given[name] for name in names if given.get(name) is not None}, params


def _is_annotation(operator: Operator, name: str) -> bool:
    """Say whether a keyword is a note that MXNet's symbol files keep among the attributes.

    Those are spelt `__lr_mult__`, or in older files `lr_mult` or `weight_lr_mult`.
    """
    if name.startswith("__") and name.endswith("__"):
        return True
    bare = (name.removeprefix(f"{each}_") for each in operator._input_names)
    return name not in operator._param_by_spelling and not _MXNET_ANNOTATIONS.isdisjoint(bare)


def parse_params(operator: Operator, given: Mapping[str, Any]) -> dict[str, Any]:
    """Resolve aliases, parse values and fill in defaults."""
    parsed = {param.name: param.default for param in operator.params}
    spelt_as: dict[str, str] = {}
    for name, value in given.items():
        if name in operator.ignored or _is_annotation(operator, name):
            continue
        param = operator._param_by_spelling.get(name)
        if param is None:
            known = [*operator._param_by_spelling, *operator._input_names]
            raise ParamError(f"has no parameter {brief(name)}; {suggestion(name, known)}")
        if param.name in spelt_as:
            raise ParamError(f"got both {spelt_as[param.name]} and {name}, which mean the same")
        spelt_as[param.name] = name
        parsed[param.name] = param.parse(value)
    return parsed
