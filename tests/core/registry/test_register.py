"""What `register` takes as a plugin, and what it refuses."""

import numpy as np
import pytest

import opreg


def test_a_refused_plugin_changes_nothing(offer, plug):
    offer("mine.plain")
    with pytest.raises(opreg.PluginError, match=r"repeats the kernel name mine\.plain"):
        plug(opreg.Kernel("mine.new", "Affine", print), opreg.Kernel("mine.plain", "Affine", print))
    assert [kernel.name for kernel in opreg.kernels("Affine")] == ["mine.plain"]


def test_a_numpy_number_is_a_priority(offer):
    offer("low.k", priority=1)
    offer("top.k", priority=np.int64(2))
    assert [(k.name, k.priority) for k in opreg.kernels("Affine")] == [("top.k", 2), ("low.k", 1)]


def test_a_class_is_a_plugin_whether_or_not_its_hooks_take_self(offer):
    class Namespace:
        @opreg.hookimpl
        def opreg_kernels():
            return [opreg.Kernel("namespace.k", "Affine", print)]

    class Methods:
        @opreg.hookimpl
        def opreg_kernels(self):
            return [opreg.Kernel("methods.k", "Affine", print)]

    for plugin in (Namespace, Methods):
        opreg.register(plugin)
        names = [kernel.name for kernel in opreg.kernels("Affine")]
        opreg.unregister(plugin)
        assert names == [f"{plugin.__name__.lower()}.k"]
