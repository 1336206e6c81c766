"""A deep-learning framework's convolutions for NumPy arrays, behind an operator registry."""

from opreg import nd, tunings, when
from opreg._backward import backward
from opreg._bound import Bound, bind
from opreg._conditions import Condition
from opreg._config import cache_dir, config
from opreg._describe import describe
from opreg._errors import (
    DTypeError,
    NoKernelError,
    OpregError,
    ParamError,
    PluginError,
    ShapeError,
    UnknownOperatorError,
)
from opreg._explain import Explanation, explain
from opreg._foreign import ArrayHandler, ForeignCall
from opreg._gradient import GradientContext
from opreg._hooks import hookimpl
from opreg._inference import infer, restate
from opreg._invoke import invoke
from opreg._kernel import Kernel, Op
from opreg._operator import Input, Operator, Rewrite
from opreg._params import Param
from opreg._problem import Problem, TensorSpec
from opreg._registry import kernels, operators, register, unregister
from opreg._trace import trace
from opreg._tuning.comparison import compare
from opreg._tuning.tuner import tune

__all__ = [
    "ArrayHandler",
    "Bound",
    "Condition",
    "DTypeError",
    "Explanation",
    "ForeignCall",
    "GradientContext",
    "Input",
    "Kernel",
    "NoKernelError",
    "Op",
    "Operator",
    "OpregError",
    "Param",
    "ParamError",
    "PluginError",
    "Problem",
    "Rewrite",
    "ShapeError",
    "TensorSpec",
    "UnknownOperatorError",
    "backward",
    "bind",
    "cache_dir",
    "compare",
    "config",
    "describe",
    "explain",
    "hookimpl",
    "infer",
    "invoke",
    "kernels",
    "nd",
    "operators",
    "register",
    "restate",
    "trace",
    "tune",
    "tunings",
    "unregister",
    "when",
]
