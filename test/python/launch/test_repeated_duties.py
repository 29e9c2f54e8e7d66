"""A call that the native launcher repeats takes the same care as one that Python makes."""

from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import tegula
import tegula.language as T
from launch.test_shortcuts import address_in, compiled, repeated
from tegula._launch import torch_calls


def test_a_small_tensor_map_keeps_bit_85_clear_on_blackwell(cuda):
    cuda.generation.value, rows = 10, T.dynamic("rows")

    @T.prim_func
    def main(A: T.StridedTensor((rows, 32), (64, 1)), B: T.Tensor(1)):
        with T.Kernel(1):
            tile = T.alloc_shared((8, 32), "float32")
            T.copy(A[0, 0], tile, prefer_instruction="tma")
            B[0] = tile[7, 31]

    kernel = tegula.compile(main, target="sm_100a")
    cuda.log_parameters_of(kernel._program.compiled.launches[0])
    for count, bit in (512, 0), (513, 1):
        kernel(torch.empty(count, 64)[:, :32], torch.empty(1))
        ((_, _, *parameters),) = repeated(
            cuda, kernel, torch.empty(count, 64)[:, :32], torch.empty(1)
        )
        assert int.from_bytes(max(parameters, key=len), "little") >> 85 & 1 == bit


def copy(cuda):
    @T.prim_func
    def main(A: T.Tensor(64), b: T.ptr):
        B = T.make_tensor(b, (64,), "float32")
        with T.Kernel(1, threads=64):
            T.copy(A, B)

    kernel = compiled(cuda, main)
    kernel(torch.empty(64), torch.empty(64))
    return kernel


@pytest.mark.parametrize("passed", [lambda tensor: tensor, torch.Tensor.data_ptr])
def test_tensors_that_overlap_are_recorded_apart(cuda, passed):
    kernel, memory = copy(cuda), torch.empty(256)
    dest = passed(memory[64:128])
    kernel(memory[192:], dest)
    for start, overlaps in (0, False), (128, False), (4, True), (64, True), (124, True), (0, False):
        args = memory[start : start + 64], dest
        assert (kernel._table.repeat(args) is NotImplemented) == overlaps
        kernel(*args)
        repeated(cuda, kernel, *args)
    assert len(kernel._launcher.loaded) == 2


def test_a_repeated_call_raises_the_versions_of_what_it_writes(cuda):
    kernel, a, b = copy(cuda), torch.empty(64), torch.empty(64)
    kernel(a, b)
    assert (cuda.checks, a._version, b._version) == (1, 0, 1)


def test_a_gradient_is_forbidden_and_the_launch_still_repeated(cuda):
    kernel, a, b = copy(cuda), torch.empty(64, requires_grad=True), torch.empty(64)
    assert kernel._table.repeat((a, b)) is None
    assert (cuda.checks, len(cuda.launches())) == (1, 2)
    with pytest.raises(NotImplementedError, match="no derivative"):
        b.sum().backward()


@pytest.mark.parametrize("wrap", [torch.vmap, torch.compile(backend="eager")])
def test_a_gradient_under_a_transform_or_dynamo_is_not_cut(cuda, monkeypatch, wrap):
    kernel, a, b = copy(cuda), torch.empty(64, requires_grad=True), torch.empty(64)
    intercept = mock.Mock(wraps=torch_calls.intercept)
    monkeypatch.setattr(torch_calls, "intercept", intercept)

    def step(x):
        kernel(a, b)
        return x + 1

    wrap(step)(torch.ones(2))
    # Dynamo breaks its graph, and the call is then a plain one.
    assert intercept.call_count == (wrap is torch.vmap)
    with pytest.raises(NotImplementedError, match="no derivative"):
        b.sum().backward()


@pytest.mark.filterwarnings("ignore")
def test_tracers_tangents_and_tensors_without_memory_are_left_to_python(cuda):
    kernel, a, b = copy(cuda), torch.empty(64), torch.empty(64)
    cuda.launches()
    for trace in (lambda f, x: make_fx(f, pre_dispatch=True)(x)), torch.jit.trace:
        with pytest.raises(RuntimeError, match="would leave out"):
            trace(lambda x: kernel(x, b) or b, a)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="tangent"):
        kernel(forward_ad.make_dual(a, a), b)
    freed = torch.empty(128)[64:]
    freed.untyped_storage().resize_(0)
    for tensor in freed, torch._efficientzerotensor(128)[64:]:
        with pytest.raises(ValueError, match=r"freed|zero tensors"):
            kernel(a, tensor)
    assert not cuda.launches()


def test_a_long_grid_is_repeated_in_its_parts(cuda):
    @T.prim_func
    def main(A: T.Tensor(8), blocks: T.int32):
        with T.Kernel(2, blocks) as (x, y):
            A[x] = y

    kernel = tegula.compile(main, target="sm_90a")
    kernel(torch.empty(8), 70000)
    cuda.log_sizes([8, 8])
    launches = repeated(cuda, kernel, torch.empty(8), 70000)
    assert [(x[0].split(",")[:2], *map(address_in, x[2:])) for x in launches] == [
        (["2", "65535"], 0, 0),
        (["2", "4465"], 0, 65535),
    ]
