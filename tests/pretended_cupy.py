"""Stands in for CuPy on two GPUs, so that opreg's code for it can run with none.

As in CuPy, an array is made on the current device, and mixes with no NumPy array and no array of
another device. Importing this module installs it, so do that in a process of its own.
"""

import sys
import threading
from types import ModuleType, SimpleNamespace

import numpy as np
from scipy import special

waits = []  # an entry for each time that the host has waited for a device


class _State(threading.local):
    def __init__(self):
        self.current = [0]


_state = _State()


class Device:
    def __init__(self, number=None):
        self.id = _state.current[-1] if number is None else int(number)

    def __int__(self):
        return self.id

    def __enter__(self):
        _state.current.append(self.id)

    def __exit__(self, *exception):
        _state.current.pop()

    def synchronize(self):
        waits.append(self.id)


def _values(argument):
    if isinstance(argument, tuple | list):
        return type(argument)(map(_values, argument))
    if isinstance(argument, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if not isinstance(argument, ndarray):
        return argument
    if argument.device.id != Device().id:
        raise ValueError(f"the array is on device {argument.device.id}, not on the current one")
    return argument._values


def _lifted(function):
    def call(*arguments, **keywords):
        result = function(*_values(arguments), **{n: _values(v) for n, v in keywords.items()})
        return ndarray(result) if isinstance(result, np.ndarray | np.generic) else result

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values):
        self._values, self.device = np.asarray(values), Device()
        for name in ("shape", "dtype", "ndim", "size", "flags"):
            setattr(self, name, getattr(self._values, name))

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def get(self):
        waits.append(self.device.id)
        return self._values.copy()

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, index):
        with self.device:  # a view needs no kernel
            return ndarray(self._values[_values(index)])

    def reshape(self, shape):
        if np.may_share_memory(self._values.reshape(shape), self._values):
            with self.device:
                return ndarray(self._values.reshape(shape))
        return _lifted(np.reshape)(self, shape)


_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
_OTHERS = ["setitem", "neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]
for _name in (*(way + each for each in _ARITHMETIC for way in ("", "r", "i")), *_OTHERS):
    setattr(ndarray, f"__{_name}__", _lifted(getattr(np.ndarray, f"__{_name}__")))
ndarray.astype, ndarray.copy = _lifted(np.ndarray.astype), _lifted(np.ndarray.copy)


def _install(name, source=None, **members):
    module = sys.modules[name] = ModuleType(name)
    for each in getattr(source, "__all__", ()):
        member = getattr(source, each)
        is_function = callable(member) and not isinstance(member, type)
        setattr(module, each, _lifted(member) if is_function else member)
    vars(module).update(members)
    return module


_runtime = SimpleNamespace(
    is_hip=False,
    getDevice=lambda: Device().id,
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda number: {"name": b"Pretended GPU"},
)
_install("cupy.cuda.device", Device=Device)
_install("cupyx.scipy.special", special)
_install(
    "cupy",
    np,
    ndarray=ndarray,
    array=lambda values, **options: ndarray(np.array(values, **options)),
    reshape=ndarray.reshape,
    may_share_memory=lambda first, second: np.may_share_memory(first._values, second._values),
    cuda=_install("cupy.cuda", Device=Device, runtime=_runtime),
    linalg=_install("cupy.linalg", np.linalg),
    fft=_install("cupy.fft", np.fft),
)
