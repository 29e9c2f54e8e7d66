"""`torch.compile(backend="tegula")` as users meet it."""

import copy

import pytest
import torch
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from inductor.graphs import FORCED, assert_as_good, explained, taken
from pytorch.calls import on_each_device
from support import needs_gpu, run_script
from tegula._inductor import choices


def llama(transformers):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 101}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    return transformers.LlamaForCausalLM(config)


def train(model, forward, tokens):
    model.zero_grad()
    result = forward(tokens, labels=tokens, use_cache=False)
    result.loss.backward()
    return result.logits, [each.grad for each in model.parameters()]


def check_training(model, tokens, compiled, context=torch.enable_grad):
    wide = copy.deepcopy(model).double()
    with context():
        actual, eager = train(model, compiled, tokens), train(model, model, tokens)
    assert_as_good(actual, eager, train(wide, wide, tokens))


@on_each_device
def test_llama_trains_under_autocast_and_checkpointing(transformers, quick, device):
    model = llama(transformers).to(device).train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    compiled = torch.compile(model, backend="tegula", options=FORCED)
    with explained() as lines:
        tokens = torch.randint(101, (2, 40), device=device)
        check_training(model, tokens, compiled, lambda: torch.autocast(device, torch.bfloat16))
    assert taken(lines, "attention of bfloat16[2, 4, 40, 16] to") == 1
    assert taken(lines, "product bfloat16") >= 20 and not taken(lines, "product float32[80")


def test_llama_trains_on_every_length_with_one_graph(transformers, quick):
    model = llama(transformers)
    compiled = torch.compile(model, backend="tegula", options=FORCED)
    for length in (41, 70):
        tokens = torch.randint(101, (3, length))
        torch._dynamo.mark_dynamic(tokens, 1)
        with torch.compiler.set_stance("default" if length == 41 else "fail_on_recompile"):
            check_training(model, tokens, compiled)


@on_each_device
@torch.no_grad()
def test_llama_decodes_with_five_kernels_in_a_layer(transformers, quick, device):
    model, tokens = llama(transformers).to(device), torch.randint(101, (1, 12), device=device)
    compiled = torch.compile(model, backend="tegula", options=FORCED)
    cache = transformers.StaticCache(config=model.config, max_cache_len=32)
    model(tokens[:, :9], past_key_values=cache)
    with explained() as lines:
        steps = [
            compiled(x.clone(), past_key_values=cache).logits for x in tokens[:, 9:].split(1, 1)
        ]
    torch.testing.assert_close(
        torch.cat(steps, 1), model(tokens).logits[:, 9:], rtol=1e-4, atol=1e-5
    )
    assert (taken(lines, "attention"), taken(lines, "product float32[1, ")) == (1, 5)


def layer(x, w):
    return functional.gelu(x @ w)


def test_nothing_is_taken_on_the_cpu_unless_it_is_forced(quick):
    x, w = torch.randn(2, 16, 16)
    with explained() as lines:
        actual = torch.compile(layer, backend="tegula", options={"tegula.explain": True})(x, w)
    torch.testing.assert_close(actual, layer(x, w))
    (line,) = lines
    assert (
        line.startswith("tegula: test_backend.py:") and "left product: it runs on the CPU" in line
    )


@pytest.mark.parametrize("ours, verb", [(1e-6, "took"), (3e-6, "left")])
def test_the_faster_one_is_kept(quick, monkeypatch, ours, verb):
    def run_both(contest):
        generator = torch.Generator()
        tensors = [choices._Layout.of(node).sample(generator) for node in contest.inputs]
        contest.ours(*tensors), contest.theirs(*tensors)
        return ours, 2e-6

    def function(x, w):
        y = layer(x, w).view(1, 2, 8, 16)
        return functional.scaled_dot_product_attention(y, y, y, x[:8, :8] > 0)

    monkeypatch.setattr(
        choices, "_measured", torch.utils._python_dispatch._disable_current_modes()(run_both)
    )
    monkeypatch.setattr(choices.Chooser, "refusal", lambda *_: None)
    x, w = torch.randn(16, 16), torch.randn(16, 16, requires_grad=True)
    with explained() as lines:
        actual = torch.compile(function, backend="tegula", options={"tegula.explain": True})(x, w)
    torch.testing.assert_close(actual, function(x, w), rtol=1e-4, atol=1e-4)
    assert len(lines) == 2 and all(f" {verb} " in x and "µs against 2.0" in x for x in lines)


def test_a_checkpointed_product_is_computed_again(quick):
    x, w = (torch.randn(16, 16, requires_grad=True) for _ in range(2))
    saved = []
    function = torch.compile(
        lambda x, w: checkpoint(layer, x, w, use_reentrant=False), backend="tegula", options=FORCED
    )
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.data_ptr()) or x, lambda x: x
    ):
        y = function(x, w)
    assert set(saved) == {x.data_ptr(), w.data_ptr()}
    expected = torch.autograd.grad(layer(x, w).sum(), (x, w))
    torch.testing.assert_close(torch.autograd.grad(y.sum(), (x, w)), expected, rtol=1e-4, atol=1e-4)


def test_the_users_own_pass_still_runs(quick):
    class Count(CustomGraphPass):
        calls = 0

        def __call__(self, graph):
            Count.calls += 1

        def uuid(self):
            return "count"

    options = {"tegula.force": True, "post_grad_custom_pre_pass": Count()}
    torch.compile(layer, backend="tegula", options=options)(*torch.randn(2, 16, 16))
    assert Count.calls == 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"tegula.forced": True}, "did you mean 'tegula.force'"),
        ({"tegula.force": "no"}, "is True or False"),
        ({"max_autotunes": True}, "Unexpected optimization option"),
    ],
)
def test_a_bad_option(quick, options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(layer, backend="tegula", options=options)(*torch.randn(2, 4, 4))


SCRIPT = """
import torch
from torch._dynamo.utils import counters

def layer(x, w):
    return (x @ w).relu().cumsum(0)

x, w = torch.randn(2, 16, 16)
compiled = torch.compile(layer, backend="tegula", options={"tegula.force": True})
torch.testing.assert_close(compiled(x, w), layer(x, w), rtol=1e-4, atol=1e-4)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    compiled(x, w)
names = [event.name for event in profile.events()]
hits = counters["inductor"]["fxgraph_cache_hit"]
print(names.count("tegula::products"), names.count("aten::mm"), hits)
"""


def test_it_needs_no_import_and_a_later_process_takes_it_from_the_cache(tmp_path, fresh_compiler):
    for hits in (0, 1):
        result = run_script(tmp_path, SCRIPT)
        assert result.stdout.split() == ["1", "0", str(hits)], result.stderr


@needs_gpu
def test_with_trials_and_cuda_graphs(transformers, fresh_compiler):
    model = llama(transformers).cuda().bfloat16()
    compiled = torch.compile(model, backend="tegula", mode="reduce-overhead")
    state = torch.cuda.get_rng_state()
    for _ in range(3):
        check_training(model, torch.randint(101, (4, 200)).cuda(), compiled)
    assert torch.equal(torch.cuda.get_rng_state(), state)
