"""Tensors of one call may share memory. Within a block, the result is the sequential one."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tegula
import tegula.language as T
from support import _to_gpu, assert_equal, can_launch, integers
from tegula._launch import arrays, overlap

ROWS, WIDTH = 6, 64


@T.macro
def carry(source, dest):
    """Each row of `dest` follows from the row before in `source`, which a pipeline reads early."""
    row = T.alloc_shared(WIDTH, "float32")
    for k in T.Pipelined(1, ROWS, num_stages=3):
        T.copy(source[(k - 1) * WIDTH], row)
        for i in T.Parallel(WIDTH):
            dest[k * WIDTH + i] = row[WIDTH - 1 - i] + 1


@T.prim_func
def of_tensors(A: T.Tensor(ROWS * WIDTH), B: T.Tensor(ROWS * WIDTH)):
    with T.Kernel(1, threads=64):
        carry(A, B)


@T.prim_func
def of_pointers(a: T.ptr, b: T.ptr):
    A, B = (T.make_tensor(each, (ROWS * WIDTH,), "float32") for each in (a, b))
    with T.Kernel(1, threads=64):
        carry(A, B)


@T.prim_func
def of_a_computed_address(A: T.Tensor(ROWS * WIDTH), b: T.ptr):
    with T.Kernel(1, threads=64) as block:
        carry(A, T.make_tensor(b + 4 * block, (ROWS * WIDTH,), "float32"))


def sequentially(a, b):
    for k in range(1, ROWS):
        b[k * WIDTH : (k + 1) * WIDTH] = a[(k - 1) * WIDTH : k * WIDTH].flip(0) + 1


@pytest.mark.parametrize(
    "func", [of_tensors, of_pointers, of_a_computed_address], ids=lambda f: f.name
)
def test_a_block_reads_what_it_wrote_through_another_argument(target, func):
    kernel, size = tegula.compile(func, target=target.name), ROWS * WIDTH
    on_gpu = target.name != "cpu" and can_launch(target.name)
    call = kernel if on_gpu or target.name == "cpu" else kernel.simulate
    # The second round is repeated natively, and the first call records tensors that lie apart.
    for distance in (size, 0, 8, WIDTH, size - 4) * (1 + on_gpu):
        expected = integers(2 * size, bound=100)
        memory = _to_gpu(expected) if on_gpu else expected.clone()
        call(memory[:size], memory[distance : distance + size])
        sequentially(expected[:size], expected[distance : distance + size])
        assert_equal(memory.cpu(), expected)


def test_only_shared_bytes_of_a_written_tensor_ask_for_the_variant():
    @T.prim_func
    def add(
        A: T.StridedTensor((4, 8), (16, 1)),
        B: T.StridedTensor((4, 8), (16, 1)),
        C: T.StridedTensor((4, 8), (16, 1)),
    ):
        with T.Kernel(1):
            for i, j in T.Parallel(4, 8):
                C[i, j] = A[i, j] + B[i, j]

    kernel, memory = tegula.compile(add, target="cpu"), np.zeros((4, 16), np.float32)
    left, middle, right = memory[:, :8], memory[:, 7:15], memory[:, 8:]
    for args, aliased in [
        ((left, left, right), ()),
        ((left, right, right), (1, 2)),
        ((left, right, middle), (0, 1, 2)),
    ]:
        assert kernel._launcher.bind(args)[1].aliased == aliased


@st.composite
def views(draw):
    dimensions = draw(st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), max_size=3))
    kind = np.dtype(draw(st.sampled_from(["int8", "int16", "int64"])))
    shape, strides = (tuple(each[n] for each in dimensions) for n in (0, 1))
    return arrays.Array(0, shape, strides, kind, arrays.HOST)


def bytes_of(view, start):
    size = view.dtype.itemsize
    indices = itertools.product(*map(range, view.shape))
    return {start + size * int(np.dot(x, view.strides)) + n for x in indices for n in range(size)}


@settings(max_examples=300, deadline=None, derandomize=True)
@given(views(), views(), st.integers(-40, 40))
def test_overlap_is_what_listing_the_bytes_gives(first, second, distance):
    ((_, _, low, high),) = overlap.neighbours_among({0: first, 1: second}, frozenset([0]))
    found = low < distance < high and overlap.share_bytes(first, second, distance)
    assert found == bool(bytes_of(first, distance) & bytes_of(second, 0))


def test_an_array_and_a_tensor_on_its_memory_overlap():
    expected = integers(ROWS * WIDTH)
    memory = expected.clone()
    tegula.compile(of_tensors, target="cpu")(memory.numpy(), torch.as_tensor(memory))
    sequentially(expected, expected)
    assert_equal(memory, expected)
