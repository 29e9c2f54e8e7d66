"""What the pass on products fuses, and that the generated kernels compute it."""

import pytest
import torch
from torch.nn import functional

from inductor.graphs import assert_as_good, left_in, recipes_in, rewritten, widened
from ops.harness import kernels_of, run
from pytorch.calls import at_odd_address
from support import Target, has_remark

CPU = Target("cpu")


def random(*shapes, dtype=torch.bfloat16):
    return [(torch.randn(shape) / shape[-1] ** 0.25).to(dtype) for shape in shapes]


def check(target, function, *args, **options):
    module = rewritten(function, *args, **options)
    assert_as_good(run(target, module, *args), function(*args), function(*widened(args)))
    return module


def half_turn(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def rms_norm(x, scale):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return scale * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def queries_keys_and_values(x, wq, wk, wv, cos, sin):
    q, k, v = ((x @ w.T).unflatten(-1, (-1, 32)).transpose(1, 2) for w in (wq, wk, wv))
    return q * cos + half_turn(q) * sin, k * cos + half_turn(k) * sin, v


def gated(x, gate, up):
    return functional.silu(x @ gate.T) * (x @ up.T)


def test_a_bias_an_activation_and_a_residual(target):
    def layer(x, w, bias, residual):
        return residual + functional.gelu(functional.linear(x, w, bias), approximate="tanh")

    module = check(target, layer, *random((2, 35, 72), (136, 72), (136,), (2, 35, 136)))
    assert not left_in(module)


def test_two_products_meet_in_one_epilogue(target):
    module = check(target, gated, *random((70, 64), (72, 64), (72, 64)))
    ((panel,),) = [recipe.panels for recipe in recipes_in(module)]
    assert len(panel.weights) == 2 and not left_in(module)


@pytest.mark.parametrize("batch, length", [(2, 19), (1, 1)])
def test_siblings_with_a_rotary_embedding_are_one_kernel(target, batch, length):
    shapes = (batch, length, 48), (96, 48), (32, 48), (32, 48), (length, 32), (length, 32)
    module = check(target, queries_keys_and_values, *random(*shapes))
    (recipe,) = recipes_in(module)
    assert sorted(x.segments for x in recipe.panels) == [1, 2, 2] and not left_in(module)


@pytest.mark.parametrize("rows, depth", [(1, 2600), (2, 200)])
def test_a_norm_runs_before_a_product_of_few_rows(target, rows, depth):
    def layer(x, scale, gate, up):
        return gated(rms_norm(x, scale), gate, up)

    tensors = random((rows, depth), (depth,), (10, depth), (10, depth))
    assert not left_in(check(target, layer, *tensors))


@pytest.mark.parametrize("rows", [1, 70])
def test_a_layer_norm_before_a_narrow_product_whose_weight_is_not_transposed(target, rows):
    def layer(x, scale, shift, w):
        return functional.layer_norm(x, [100], scale, shift) @ w

    x, *rest = random((rows, 100), (100,), (100,), (100, 40), dtype=torch.float32)
    assert not left_in(check(target, layer, x + 3, *rest))


def test_a_wide_product_of_many_rows_leaves_its_prologue():
    module = check(CPU, lambda x, w: x.sigmoid() @ w, *random((9, 16), (16, 300)))
    assert left_in(module) == {"sigmoid"}


def test_the_halves_of_one_product_are_two_weights():
    def layer(x, w):
        gate, up = (x @ w.T).chunk(2, -1)
        return functional.silu(gate) * up

    module = check(CPU, layer, *random((9, 16), (48, 16)))
    ((panel,),) = [recipe.panels for recipe in recipes_in(module)]
    assert (panel.columns, len(panel.weights)) == (24, 2) and not left_in(module)


def test_no_column_is_computed_twice():
    def layer(x, w):
        gate, up = (both := x @ w.T).chunk(2, -1)
        return both, gate * up

    (recipe,) = recipes_in(check(CPU, layer, *random((9, 16), (48, 16))))
    assert [(x.columns, len(x.weights)) for x in recipe.panels] == [(48, 1)]


def interleaved(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def in_part(x, cos, sin):
    return torch.cat([x[..., :16] * cos + half_turn(x[..., :16]) * sin, x[..., 16:]], -1)


@pytest.mark.parametrize("turn, table", [(interleaved, 24), (in_part, 16)])
def test_other_rotary_embeddings(target, turn, table):
    def layer(x, w, cos, sin):
        return turn((x @ w.T).unflatten(-1, (-1, 48)), cos[:, None], sin[:, None])

    tensors = random((2, 9, 16), (96, 16), (9, table), (9, table))
    assert not left_in(check(target, layer, *tensors))


def test_what_a_reduction_reads_is_stored_once_and_narrow():
    def layer(x, w, residual, scale):
        total = x @ w + residual
        return rms_norm(total, scale)

    (recipe,) = recipes_in(check(CPU, layer, *random((9, 16), (16, 24), (9, 24), (24,))))
    assert [x.dtype for x in recipe.panels[0].results] == ["bfloat16"]
    assert "add" in [step.name for step in recipe.panels[0].epilogue.steps]


def test_padding_is_neither_read_nor_written(target):
    def layer(x, w):
        return (x @ functional.pad(w.T, (0, 5)))[:, :-5]

    module = check(target, layer, *random((9, 16), (43, 16)))
    assert recipes_in(module)[0].panels[0].columns == 43 and not left_in(module)


def test_a_comparison_sees_the_rounded_product():
    def layer(x, w):
        y = x @ w
        return y, y >= 1.0, torch.where(y > 1.0, y, -y)

    x, w = torch.ones(9, 16).bfloat16(), torch.zeros(16, 24).bfloat16()
    w[0], w[1] = 1, torch.linspace(-0.004, 0.004, 24)
    torch.testing.assert_close(rewritten(layer, x, w)(x, w), layer(x, w), rtol=0, atol=0)


def test_nan_passes_through_maxima_as_in_torch(target):
    def layer(x, w, other):
        y = x @ w
        return y.relu(), torch.maximum(y, other), y.clamp(-0.5, 0.5)

    x, w, other = random((9, 16), (16, 24), (9, 24))
    x[2, 3] = other[4, 5] = torch.nan
    results = zip(
        run(target, rewritten(layer, x, w, other), x, w, other), layer(x, w, other), strict=True
    )
    assert all(torch.equal(actual.isnan(), eager.isnan()) for actual, eager in results)


def test_no_read_is_moved_across_a_write():
    def layer(x, w, state):
        y = x @ w
        state.add_(1)
        return y * state

    x, w, state = random((9, 16), (16, 24), (9, 24), dtype=torch.float32)
    mine, theirs = state.clone(), state.clone()
    torch.testing.assert_close(rewritten(layer, x, w, state)(x, w, mine), layer(x, w, theirs))
    assert torch.equal(mine, theirs)


def test_one_recipe_serves_every_batch_and_length():
    def tensors(batch, length):
        return random((batch, length, 48), (96, 48), (32, 48), (64, 48), (length, 32), (length, 32))

    def layer(*args):
        # As Dynamo has them, a layer's own sizes are static.
        for size in (*[x.shape[0] for x in args[1:4]], *[x.shape[1] for x in args[4:]]):
            int(size)
        return queries_keys_and_values(*args)

    module = rewritten(layer, *tensors(3, 19), dynamic=True)
    assert not left_in(module)
    for args in tensors(2, 70), tensors(5, 2):
        assert_as_good(module(*args), layer(*args), layer(*widened(args)))
    first, second = (kernels_of("sm_90a", module, *tensors(4, n)) for n in (30, 41))
    assert first == second


def test_operands_may_lie_otherwise_than_they_were_traced():
    def layer(x, w, residual):
        return x @ w + residual.flatten(0, 1)

    args = random((12, 16), (16, 24), (3, 4, 24))
    module, others = rewritten(layer, *args), [x.mT.contiguous().mT for x in args]
    others[1] = others[1][:1].expand(16, 24)
    assert_as_good(module(*others), layer(*others), layer(*widened(others)))


@pytest.mark.parametrize(
    "function, shapes",
    [
        (gated, [(8192, 512), (2048, 512), (2048, 512)]),
        (queries_keys_and_values, [(4, 2048, 512), *[(2048, 512)] * 3, *[(2048, 32)] * 2]),
        (lambda x, w, residual: x @ w.T + residual, [(8192, 512), (2048, 512), (8192, 2048)]),
    ],
)
def test_hopper_keeps_epilogues_in_registers_and_blocks_persistent(function, shapes):
    args = [torch.empty(shape, dtype=torch.bfloat16) for shape in shapes]
    kernel, *_ = kernels_of("sm_90a", rewritten(function, *args), *args)
    assert has_remark(kernel, "persistent") and not has_remark(kernel, "through-shared-memory")
    assert " 0 bytes spilled" in kernel.explain()


def test_a_product_of_few_rows_starts_before_the_last_kernel_ends():
    args = random((1, 2048), (2048, 2048), (2048, 2048))
    (kernel,) = kernels_of("sm_90a", rewritten(gated, *args), *args)
    ptx = kernel.asm["ptx"]
    steps = (
        "griddepcontrol.launch_dependents",
        "prefetch.global.L2",
        "griddepcontrol.wait",
        "ld.global",
    )
    assert sorted(steps, key=ptx.index) == list(steps)


def test_tensors_at_odd_addresses():
    args = [at_odd_address(each) for each in random((20, 32), (32, 24), (24,))]
    assert len(recipes_in(check(CPU, lambda x, w, bias: (x @ w + bias).relu(), *args))) == 1


@pytest.mark.parametrize("rows", [1, 40])
def test_a_residual_stream_is_not_rounded_at_each_step(target, rows):
    def layers(x, w):
        for _ in range(8):
            x = x + x.sign() @ w
        return x

    # Each term is too small to change the sum by itself.
    x, w = torch.randint(128, 200, (rows, 32)).bfloat16(), (torch.eye(32) / 4).bfloat16()
    assert torch.equal(layers(x, w), x)
    module = rewritten(layers, x, w)
    assert [each.panels[0].results[0].dtype for each in recipes_in(module)][:-1] == ["float32"] * 7
    assert torch.equal(run(target, module, x, w), x + 2)
