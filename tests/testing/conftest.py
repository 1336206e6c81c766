from types import SimpleNamespace

import pytest

import opreg


@pytest.fixture
def install():
    """Register kernels, and perhaps operators, for one test."""
    plugins = []

    def add(*kernels, operators=()):
        plugins.append(
            SimpleNamespace(
                opreg_kernels=opreg.hookimpl(lambda: kernels),
                opreg_operators=opreg.hookimpl(lambda: operators),
            )
        )
        opreg.register(plugins[-1])

    yield add
    for plugin in reversed(plugins):
        opreg.unregister(plugin)
