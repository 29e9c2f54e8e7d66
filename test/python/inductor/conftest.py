import functools
import sys

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes.post_grad import view_to_reshape

from tegula._inductor import backend


def _without_code_generation(module, *_, **__):
    view_to_reshape(module)
    config.post_grad_custom_pre_pass(module.graph)
    module.graph.lint()
    module.recompile()
    return make_boxed_func(module.forward)


@pytest.fixture
def quick(monkeypatch, fresh_compiler):
    """What is left to Inductor runs eagerly, which saves compiling C++ for each graph."""
    inner = functools.partial(compile_fx, inner_compile=_without_code_generation)
    monkeypatch.setattr(backend, "compile_fx", inner)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


@pytest.fixture
def transformers(monkeypatch):
    # It would take test/python/kernels.py for a package of that name.
    monkeypatch.setitem(sys.modules, "kernels", None)
    return pytest.importorskip("transformers")
