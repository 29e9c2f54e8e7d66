"""Random graphs around matrix products, for the back end of `torch.compile`.

python -m fuzz.graphs FIRST LAST [CHIP]
"""

import random
import sys

import torch
from torch.nn import functional

from inductor.graphs import assert_as_good, left_in, recipes_in, rewritten, widened
from ops.harness import run
from support import Target

_UNARY = [
    *(
        torch.relu,
        torch.sigmoid,
        torch.tanh,
        torch.neg,
        torch.abs,
        functional.gelu,
        functional.silu,
    ),
    lambda x: x * 0.5 + 1,
    lambda x: x**2 / 4,
    lambda x: (x.abs() + 1).log(),
    lambda x: (x * x + 1).rsqrt(),
    lambda x: functional.leaky_relu(x, 0.1),
    lambda x: x.clamp(-1, 1),
    lambda x: x - x.mean(-1, keepdim=True),
    lambda x: x - x.amax(-1, keepdim=True),
    lambda x: x / (x.var(-1, keepdim=True, correction=0) + 1),
    lambda x: x.cumsum(-1) / 4,
    lambda x: torch.cat(x.chunk(2, -1)[::-1], -1),
    lambda x: torch.cat([x[..., 1:], -x[..., :1]], -1),
    lambda x: x.flip(-1),
]
_BINARY = [
    *(torch.add, torch.mul, torch.maximum),
    lambda x, y: torch.sub(x, y, alpha=2),
    lambda x, y: x / (y.abs() + 1),
]


class Graph:
    """A function that makes the same random choices each time that it is called."""

    def __init__(self, seed):
        self._seed, choose = seed, random.Random(seed).choice
        self.dtype = choose([torch.float32, torch.float32, torch.bfloat16, torch.float16])
        self.is_dynamic = seed % 5 == 0
        self.inputs, self._given = [], None
        self()

    def _input(self, *shape, dtype=None):
        if self._given:
            return next(self._given)
        scale = shape[-1] ** -0.25 if shape else 1
        self.inputs.append((torch.randn(shape) * scale).to(dtype or self.dtype))
        if dtype == torch.bool:
            self.inputs[-1] = torch.rand(shape) < 0.5
        return self.inputs[-1]

    def __call__(self, *args):
        self._given, self._random = args and iter(args), random.Random(self._seed + 1)
        choose = self._random.choice
        shape = choose([1, 1, 2, 3]), choose([1, 1, 2, 6, 35]), choose([8, 12, 40, 72])
        x = self._input(*shape)
        for _ in range(choose([0, 0, 1, 3])):
            x = self._step(x, [], keeps_shape=True)
        width = choose([8, 16, 24, 48, 70])
        values = [self._product(x, choose([width, width, 32])) for _ in range(choose([1, 1, 2, 3]))]
        for _ in range(self._random.randint(1, 8)):
            values.append(self._step(choose(values[-3:]), values))
        results = {id(x): x for x in (values[-1], *self._random.sample(values, choose([0, 1, 2])))}
        return list(results.values())

    def _product(self, x, width):
        depth, choose = int(x.shape[-1]), self._random.choice
        weight = choose([lambda: self._input(width, depth), lambda: self._input(depth, width).T])()
        return functional.linear(x, weight, self._input(width) if choose([0, 1]) else None)

    def _operand(self, x, dtype=None):
        """One that broadcasts to `x`, and may be a view."""
        choose = self._random.choice
        shape = [choose([n, n, 1]) for n in x.shape][choose([0, 0, 1, x.dim() - 1]) :]
        kind = choose(["plain", "plain", "sliced", "transposed"]) if len(shape) > 1 else "plain"
        if kind == "sliced":
            return self._input(*shape[:-1], 2 * shape[-1] + 1, dtype=dtype)[..., 1::2]
        if kind == "transposed":
            return self._input(*shape[:-2], shape[-1], shape[-2], dtype=dtype).mT
        return self._input(*shape, dtype=dtype)

    def _step(self, x, values, keeps_shape=False):
        choose = self._random.choice
        kind = choose(
            ["unary", "unary", "input", "mask", *["pair", "view", "view"] * (not keeps_shape)]
        )
        if kind == "unary":
            return choose(_UNARY)(x)
        if kind == "mask":
            return torch.where(self._operand(x, torch.bool), x, choose([0.0, -2.0]))
        if kind == "view":
            return self._view(x)
        alike = [y for y in values if y.shape == x.shape] if kind == "pair" else []
        return choose(_BINARY)(x, choose(alike) if alike else self._operand(x))

    def _view(self, x):
        choose, width = self._random.choice, int(x.shape[-1])
        run = choose([n for n in (1, 2, 4, 8, 12, 16) if width % n == 0])
        views = [
            lambda: x.unflatten(-1, (-1, run)),
            lambda: x.transpose(choose(range(x.dim())), choose([-1, -2, -2]) if x.dim() > 1 else 0),
            lambda: x.flatten(-2) if x.dim() > 2 else x,
            lambda: x.flatten(0, 1) if x.dim() > 2 else x[None],
            lambda: choose(x.chunk(2, -1)),
            lambda: x[..., choose([0, 1]) * (width > 1) :: choose([1, 2])],
            lambda: x[:, -1:] if x.dim() > 1 else x,
            x.contiguous,
        ]
        return choose(views)()


def check(seed, chip="cpu"):
    torch.manual_seed(seed)
    graph = Graph(seed)
    module = rewritten(lambda *args: graph(*args), *graph.inputs, dynamic=graph.is_dynamic)
    # Inductor has already made sums of the smallest products.
    assert recipes_in(module) or not left_in(module) & {"mm", "addmm"} or graph.is_dynamic
    actual = run(Target(chip), module, *graph.inputs)
    assert_as_good(actual, graph(*graph.inputs), graph(*widened(graph.inputs)))


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:3])):
        try:
            check(number, *sys.argv[3:])
        except Exception as error:
            print(f"seed {number}: {type(error).__name__}: {str(error)[:200]}", flush=True)
