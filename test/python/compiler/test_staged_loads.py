"""The small plain loads of a pipelined loop go through shared memory."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers

NO_PRODUCERS = {"tl.disable_warp_specialized": True}


def weighted_rows(rows, columns, place, weights):
    """The sum over each row of A, times the weights at `place(row, column)`."""

    @T.prim_func
    def main(A: T.Tensor((rows, columns)), W: T.Tensor(weights), Y: T.Tensor(rows)):
        with T.Kernel(T.ceildiv(rows, 16), threads=128) as bx:
            a, terms = T.alloc_shared((16, 64), "float32"), T.alloc_fragment((16, 64), "float32")
            sums = T.alloc_fragment(16, "float32")
            T.clear(terms)
            for k in T.Pipelined(T.ceildiv(columns, 64), num_stages=3):
                T.copy(A[bx * 16, k * 64], a)
                for i, j in T.Parallel(16, 64):
                    terms[i, j] += a[i, j] * W[place(bx * 16 + i, k * 64 + j)]
            T.reduce_sum(terms, sums)
            T.copy(sums, Y[bx * 16])

    return main


def expected(a, w, place):
    """A weight that does not exist counts as zero."""
    indices = torch.broadcast_tensors(
        *place(torch.arange(len(a))[:, None], torch.arange(a.size(1)))
    )
    inside = torch.stack([(x >= 0) & (x < n) for x, n in zip(indices, w.shape, strict=True)]).all(0)
    return (a * w[tuple(x * inside for x in indices)] * inside).sum(1)


PLACES = {
    "a vector": (lambda r, c: (c,), (448,)),
    "a vector that ends early": (lambda r, c: (c,), (300,)),
    "a vector that starts late": (lambda r, c: (c - 40,), (448,)),
    "an odd start": (lambda r, c: (c + 3,), (452,)),
    "backwards": (lambda r, c: (447 - c,), (448,)),
    "groups": (lambda r, c: (r, c // 16), (40, 28)),
    "groups of rows": (lambda r, c: (r // 8, c // 16), (5, 28)),
    "one row of several": (lambda r, c: (r * 0 + 2, c), (3, 448)),
    "a ring": (lambda r, c: (c % 96,), (96,)),
}


@pytest.mark.parametrize("configs", [{}, NO_PRODUCERS], ids=["producers", "none"])
@pytest.mark.parametrize("name", PLACES)
def test_staged_weights_are_the_ones_that_were_named(gpu_target, name, configs):
    place, shape = PLACES[name]
    a, w = integers(40, 440), integers(*shape)
    run = gpu_target.compile(weighted_rows(40, 440, place, shape), -1, pass_configs=configs)
    assert_equal(run(a, w), expected(a, w, place))


def test_a_vector_of_any_length_is_staged_step_by_step(gpu_target):
    place, n = PLACES["a vector"][0], T.dynamic("n")
    program = weighted_rows(20, n, place, (n,))
    run = gpu_target.compile(program, -1, pass_configs=NO_PRODUCERS)
    for length in (4, 64, 388, 389):
        a, w = integers(20, length), integers(length)
        assert_equal(run(a, w), expected(a, w, place))


@pytest.mark.parametrize(
    "columns, chip, configs, when",
    [
        (448, "sm_90a", {}, "before the loop"),
        (448, "sm_80", {}, "before the loop"),
        (8192, "sm_80", {}, "for each iteration"),
        (8192, "sm_90a", NO_PRODUCERS, "for each iteration"),
        (8192, "sm_90a", {}, None),
        (448, "sm_75", {}, None),
        (448, "sm_90a", {"tegula.disable_load_staging": True}, None),
    ],
)
def test_where_a_vector_is_staged(columns, chip, configs, when):
    program = weighted_rows(32, columns, PLACES["a vector"][0], (columns,))
    kernel = tegula.compile(program, target=chip, pass_configs=configs)
    assert has_remark(kernel, "load-staged") == bool(when)
    assert not when or has_remark(kernel, "load-staged", buffer="W", when=when)
    assert not when or "ld.global" not in kernel.asm["ptx"]


def test_a_tensor_that_the_kernel_writes_is_read_where_it_lies(gpu_target):
    @T.prim_func
    def main(A: T.Tensor((8, 128)), W: T.Tensor(9 * 128)):
        with T.Kernel(1, threads=128):
            a, x = T.alloc_shared(128, "float32"), T.alloc_fragment(128, "float32")
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[k, 0], a)
                for j in T.Parallel(128):
                    x[j] = W[k * 128 + j] + a[j]
                T.copy(x, W[k * 128 + 128])

    a, w = integers(8, 128), integers(9 * 128)
    sums = torch.cat([w[None, :128], a]).cumsum(0).flatten()
    gpu_target.compile(main)(a, w)
    assert_equal(w, sums)
