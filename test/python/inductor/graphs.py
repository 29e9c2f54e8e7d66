"""Runs the pass on products without Dynamo, and compares a model with its eager self."""

import contextlib
import io

import torch
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

from ops.harness import assert_within
from tegula._inductor import operators, recipes
from tegula._inductor.choices import Chooser, Settings
from tegula._inductor.products import replace_products

FORCED = {"tegula.force": True, "tegula.explain": True}


def rewritten(function, *args, dynamic=False):
    mode = "symbolic" if dynamic else "fake"
    module = make_fx(torch.func.functionalize(function), select_decomp_table(), mode)(*args)
    module.graph.eliminate_dead_code()
    view_to_reshape(module)
    replace_products(module.graph, Chooser(Settings(force=True)))
    module.graph.lint()
    module.recompile()
    return module


def recipes_in(module):
    calls = module.graph.find_nodes(op="call_function", target=operators.products)
    return [recipes.parse(call.args[2]) for call in calls]


def left_in(module):
    """The names of the operators that still compute something."""
    names = {getattr(node.target, "_opname", None) for node in module.graph.nodes}
    return names - {
        None,
        "products",
        "reshape",
        "permute",
        "sym_size",
        "expand",
        "unsqueeze",
        "slice",
    }


def widened(tree):
    return tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, tree)


def assert_as_good(actual, eager, exact):
    """No element is further from float64 than twice eager's furthest, and a rounding."""
    for ours, theirs, value in zip(*map(tree_leaves, (actual, eager, exact)), strict=True):
        assert ours.dtype == theirs.dtype
        if not ours.is_floating_point():
            assert torch.equal(ours, theirs)
            continue
        value, floor = value.detach().cpu(), 2**-19 * value.abs().max().item()
        error = 2 * (theirs.detach().cpu() - value).abs().max() + floor
        assert_within(ours.detach().cpu(), value.double(), error)


@contextlib.contextmanager
def explained():
    """Gives a list, which at the end has the lines that the back end printed."""
    lines, text = [], io.StringIO()
    with contextlib.redirect_stderr(text):
        yield lines
    lines += [line for line in text.getvalue().splitlines() if line.startswith("tegula: ")]


def taken(lines, what):
    counts = [x.rpartition(" (")[2].split()[0] if x.endswith(" times)") else 1 for x in lines]
    return sum(int(count) for x, count in zip(lines, counts, strict=True) if f"took {what}" in x)
