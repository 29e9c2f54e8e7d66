"""The arrays of other frameworks. CuPy and JAX get processes of their own, as they keep memory."""

import importlib.util

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, needs_gpu, run_script
from tegula import ops

PRELUDE = """
import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import numpy as np
import pytest

import tegula
import tegula.language as T
from tegula import ops


def double(X, Y):
    N = T.const("N")
    X: T.Tensor(N)
    Y: T.Tensor(N)
    with T.Kernel(T.ceildiv(N, 128)) as block:
        for i in T.Parallel(128):
            Y[block * 128 + i] = 2 * X[block * 128 + i]


@T.prim_func
def negate(X: T.Tensor(1000), Y: T.Tensor(1000)):
    with T.Kernel(8) as block:
        for i in T.Parallel(128):
            Y[block * 128 + i] = -X[block * 128 + i]


random = np.random.default_rng(0)
x, a, b = (random.integers(-4, 5, n).astype("float32") for n in (1000, (20, 32), (32, 24)))
"""

JAX = """
import jax

device = jax.devices({platform!r})[0]
X, A, B = (jax.device_put(each, device) for each in (x, a, b))
results = {{
    "kernel": (tegula.compile(negate, -1, target={target!r})(X + 1), -x - 1),
    "matmul": (ops.matmul(A, B), a @ b),
    "bfloat16": (ops.matmul(A.astype("bfloat16"), B.astype("bfloat16")), a @ b),
    "topk": (ops.topk(A, 3).values, -np.sort(-a)[:, :3]),
}}
for name, (actual, expected) in results.items():
    assert isinstance(actual, jax.Array) and actual.devices() == {{device}}, name
    np.testing.assert_array_equal(np.asarray(actual).astype("float32"), expected, name)
with pytest.raises(ValueError, match="writes to 'Y', but that array is read-only"):
    tegula.jit(double, target={target!r})(X, X + 1)
"""

CUPY = """
import cupy
import torch

X, A, B = map(cupy.asarray, (x, a, b))
negated = tegula.compile(negate, -1)(X)
product = ops.matmul(B.T, A.T)
assert isinstance(negated, cupy.ndarray) and isinstance(product, cupy.ndarray)
np.testing.assert_array_equal(negated.get(), -x)
np.testing.assert_array_equal(product.get(), (a @ b).T)

kernel, Y = tegula.jit(double), X.copy()
kernel(X, Y)
stream = cupy.cuda.Stream(non_blocking=True)
with stream:
    # The kernel must wait for this stream, and the stream for the kernel.
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(100_000_000)
    X.data.copy_from_device_async(negated.data, X.nbytes, stream)
    kernel(X, Y)
    np.testing.assert_array_equal(Y.get(), -2 * x)
with pytest.raises(ValueError, match="negative stride"):
    kernel(X[::-1], Y)
"""


def run_with(module, directory, text):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"needs {module}")
    result = run_script(directory, PRELUDE + text)
    if "Unknown backend" in result.stderr:
        pytest.skip("needs JAX's support for this device")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "platform, target", [("cpu", "cpu"), pytest.param("gpu", "cuda", marks=needs_gpu)]
)
def test_jax(platform, target, tmp_path):
    run_with("jax", tmp_path, JAX.format(platform=platform, target=target))


@needs_gpu
def test_cupy(tmp_path):
    run_with("cupy", tmp_path, CUPY)


class Exporter:
    """An array of a framework that can export, and no more."""

    def __init__(self, tensor):
        self.__dlpack_device__, self._tensor = tensor.__dlpack_device__, tensor

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)


@tegula.jit(target="cpu")
def add_into(X, Y):
    N = T.const("N")
    X: T.Tensor(N)
    Y: T.Tensor(N)
    Old = T.empty(N, T.float32)
    with T.Kernel(N) as i:
        Old[i] = Y[i]
        Y[i] += X[i]
    return Old


def test_any_exporter_lends_its_memory():
    x, y = integers(2, 9)
    before = y.clone()
    assert_equal(add_into(x, Exporter(y)), before)
    assert_equal(y, before + x)


def test_the_usual_checks_apply():
    x = Exporter(integers(9))
    with pytest.raises(TypeError, match=r"parameter 'Y' takes float32, but got torch\.float64"):
        add_into(x, Exporter(integers(9).double()))
    with pytest.raises(TypeError, match="takes 2 arguments"):
        add_into.compile(N=9)(x)


def test_an_operation_takes_numpy_arrays():
    a, b = integers(2, 8, 8).numpy()
    actual = ops.matmul(a.T, b, bias=torch.ones(8))
    assert isinstance(actual, np.ndarray)
    np.testing.assert_array_equal(actual, a.T @ b + 1)
    with pytest.raises(ValueError, match="the array for 'a' has a negative stride"):
        ops.matmul(a[::-1], b)
