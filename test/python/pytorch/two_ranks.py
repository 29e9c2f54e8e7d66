"""Run by torchrun on gloo. Each rank compares what is sharded with a whole copy of its own."""

import copy
import itertools

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils._pytree import tree_leaves, tree_map_only

from pytorch.calls import DIFFERENTIABLE, call_of
from tegula import ops


def whole(tree):
    return tree_map_only(DTensor, DTensor.full_tensor, tree)


def with_gradients(call):
    result = tree_leaves(call())[0]
    inputs = [x for x in call.tensors if x.requires_grad]
    return whole(
        [result, *(torch.autograd.grad(result.float().sin().sum(), inputs) if inputs else ())]
    )


def every_operation(mesh):
    """With each even dimension of the first tensor sharded, and then each of the second."""
    for name in ops.__all__:
        call = call_of(name)
        if name not in ("int4_linear", "mla_decode", "gathered_attention"):
            call = call.map(lambda x: x.float() if x.dtype == torch.float16 else x)
        call = call.map(
            lambda x, name=name: x.requires_grad_(x.is_floating_point() and name in DIFFERENTIABLE)
        )
        expected = with_gradients(call)
        for chosen in call.tensors[:2]:
            for dim in [
                n for n, size in enumerate(chosen.shape) if size % 2 == 0 and chosen.itemsize > 1
            ]:

                def spread(x, chosen=chosen, dim=dim):
                    placement = Shard(dim) if x is chosen else Replicate()
                    return distribute_tensor(
                        x.detach(), mesh, [placement], src_data_rank=None
                    ).requires_grad_(x.requires_grad)

                if name == "blockwise_quantize":
                    assert torch.equal(whole(call.map(spread)()[1]), call()[1])
                    continue
                actual = with_gradients(call.map(spread))
                tolerance = 1e-3 if expected[0].dtype == torch.float32 else 1e-2
                torch.testing.assert_close(
                    actual,
                    expected,
                    rtol=tolerance,
                    atol=tolerance,
                    msg=lambda m, name=name, dim=dim: f"{name}, {dim}: {m}",
                )


def options_are_told_apart(mesh):
    q, k, v = (distribute_tensor(torch.randn(2, 4, 9, 8), mesh, [Shard(1)]) for _ in range(3))
    with CommDebugMode() as traffic:
        results = [
            ops.attention(q, k, v, causal, scale=scale)
            for causal in (False, True)
            for scale in (1, 2)
        ]
        dropped = ops.attention(q * 0, k, v * 0 + 1, dropout=0.5)
    assert traffic.get_total_counts() == 0 and all(x.placements == (Shard(1),) for x in results)
    for result, (causal, scale) in zip(
        results, itertools.product((False, True), (1, 2)), strict=True
    ):
        torch.testing.assert_close(
            whole(result), ops.attention(*whole([q, k, v]), causal, scale=scale)
        )
    assert not torch.equal(*whole(dropped).chunk(2, 1))
    a, b = torch.randn(2, 8, 8)
    parts = distribute_tensor(a, mesh, [Shard(1)]), distribute_tensor(b, mesh, [Shard(0)])
    for activation in (None, "relu"):
        actual = whole(ops.matmul(*parts, activation=activation))
        torch.testing.assert_close(actual, ops.matmul(a, b, activation=activation))


class Linear(nn.Linear):
    def forward(self, x):
        return ops.matmul(x, self.weight.T, bias=self.bias)


class Block(nn.Module):
    def __init__(self, linear, norm, attend):
        super().__init__()
        self.q, self.k, self.v, self.out = (linear(32, 32) for _ in range(4))
        self.scale, self.norm, self.attend = nn.Parameter(torch.ones(32)), norm, attend

    def forward(self, x):
        y = self.norm(x, [32], self.scale)
        q, k, v = (f(y).unflatten(-1, (-1, 8)).transpose(1, 2) for f in (self.q, self.k, self.v))
        return x + self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))


def train(model, batch, forward=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    for _ in range(2):
        optimizer.zero_grad()
        (forward or model)(batch).square().mean().backward()
        optimizer.step()
    return whole(list(model.parameters()))


def in_parallel(mesh):
    batch, options = torch.randn(4, 9, 32), {"tegula.force": True}
    of_torch = nn.Linear, nn.functional.rms_norm, nn.functional.scaled_dot_product_attention
    for parts in (Linear, ops.rms_norm, ops.attention), of_torch:
        model = Block(*parts)
        expected = train(copy.deepcopy(model), batch)
        plan = {**{name: ColwiseParallel() for name in "qkv"}, "out": RowwiseParallel()}
        by_tensor = parallelize_module(copy.deepcopy(model), mesh, plan)
        by_data = copy.deepcopy(model)
        if parts is of_torch:
            for each in by_tensor, by_data:
                each.compile(backend="tegula", options=options)
        fully_shard(by_data, mesh=mesh)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            torch.testing.assert_close(train(by_tensor, batch), expected, rtol=1e-4, atol=1e-5)
        assert any(event.name.startswith("tegula::") for event in profile.events())
        own = batch.chunk(2)[distributed.get_rank()]
        torch.testing.assert_close(train(by_data, own), expected, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    for check in every_operation, options_are_told_apart, in_parallel:
        check(init_device_mesh("cpu", (2,)))
    distributed.destroy_process_group()
    print("all right")
