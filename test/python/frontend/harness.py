"""Helpers for the tests of the language: small kernels around a macro, and checks of errors."""

import contextlib
import inspect
import re

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal


def apply(target, function, inputs, out_dtypes, **options):
    """Runs `function` on the elements of one to three vectors. It returns one value per dtype."""
    body = function if function.__name__ == "<lambda>" else T.macro(function)
    n = len(inputs[0])
    a, b, c = (*inputs, *inputs, *inputs)[:3]
    kinds = list(dict.fromkeys(out_dtypes))

    @tegula.jit
    def each(A: T.Tensor(n, a.dtype), B: T.Tensor(n, b.dtype), C: T.Tensor(n, c.dtype)):
        outputs = [T.empty((len(out_dtypes), n), kind) for kind in kinds]
        with T.Kernel(T.ceildiv(n, 64), threads=32) as bx:
            for j in T.Parallel(64):
                i = bx * 64 + j
                results = body(*(A[i], B[i], C[i])[: len(inputs)])
                for row, (kind, result) in enumerate(zip(out_dtypes, results, strict=True)):
                    outputs[kinds.index(kind)][row, i] = result
        return outputs

    outputs = target.compile(each.get_tir(), **options)(a, b, c)
    outputs = outputs if len(kinds) > 1 else [outputs]
    return [outputs[kinds.index(kind)][row] for row, kind in enumerate(out_dtypes)]


def check_like_python(target, function, dtype=torch.int32):
    """`function(a, b)` gives the same in a kernel as in Python, for all small a and b."""
    pairs = torch.cartesian_prod(torch.arange(-3, 8), torch.arange(-3, 8)).int()
    expected = torch.tensor([function(a, b) for a, b in pairs.tolist()], dtype=dtype)
    body = T.macro(function)
    n = len(pairs)

    @T.prim_func
    def each(Pairs: T.Tensor((n, 2), "int32"), Out: T.Tensor(n, dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                Out[i] = body(Pairs[i, 0], Pairs[i, 1])

    assert_equal(target.compile(each, -1)(pairs), expected)


@contextlib.contextmanager
def blames(function, error, message):
    """Expects an error at the line of `function` that is marked `# here`."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = [k for k, line in enumerate(lines) if line.rstrip().endswith("# here")]
    with pytest.raises(error) as caught:
        yield
    position, _, rest = str(caught.value).partition(": ")
    assert position == f"{inspect.getsourcefile(function)}:{first + offset}", caught.value
    assert re.search(message, rest.splitlines()[0]), caught.value
    assert lines[offset].strip() in rest


class Cases:
    """Collects functions for a parametrised test, under their own names."""

    def __init__(self):
        self.params = []

    def __call__(self, function):
        self.params.append(pytest.param(function, id=function.__name__))
        return function

    def raising(self, error, message):
        def add(function):
            self.params.append(pytest.param(function, error, message, id=function.__name__))
            return function

        return add
