"""Blocks that share the steps of a matrix product's last tiles."""

import pytest
import torch

import tegula
import tegula.language as T
from fuzz.families import simulate_and_launch
from support import ORDERS, assert_equal, has_remark, integers, needs_gpu

M, K = T.dynamic("M, K")
ALWAYS = {"tegula.always_stream_k": True}


def biased(rows, columns, depth, tile=(64, 64), dtype="float16", halves=False):
    """relu(bias + X Wᵀ). The bias must count once, and the maximum must see the whole sum."""
    (bm, bn), wide = tile, "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def main(
        X: T.Tensor((rows, depth), dtype),
        W: T.Tensor((columns, depth), dtype),
        Bias: T.Tensor(columns, wide),
        Y: T.Tensor((rows, columns), wide),
    ):
        with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), threads=2 * bm) as (bx, by):
            x, w = T.alloc_shared((bm, 64), dtype), T.alloc_shared((bn, 64), dtype)
            acc = T.alloc_fragment(tile, wide)
            for i, j in T.Parallel(*tile):
                acc[i, j] = Bias[bx * bn + j]
            for k in T.Pipelined(T.ceildiv(depth, 64), num_stages=3):
                T.copy(X[by * bm, k * 64], x)
                T.copy(W[bx * bn, k * 64], w)
                T.gemm(x, w, acc, transpose_B=True)
                if halves:
                    for i, j in T.Parallel(*tile):
                        acc[i, j] /= 2
            for i, j in T.Parallel(*tile):
                Y[by * bm + i, bx * bn + j] = T.max(acc[i, j], 0)

    return main


def check(kernel, rows, columns, depth, order="random", dtype=torch.float16):
    wide = torch.int32 if dtype == torch.int8 else torch.float32
    x, w = (integers(count, depth, dtype=dtype, bound=2) for count in (rows, columns))
    bias, y = integers(columns, dtype=wide, bound=50), integers(rows, columns, dtype=wide)
    simulate_and_launch(kernel, x, w, bias, y, order=order)
    assert_equal(y, (bias + x.double() @ w.double().T).relu())


# The simulator has 44 blocks.
@pytest.mark.parametrize(
    ("rows", "depth"),
    [
        (0, 64),
        (64, 0),
        (60, 8),
        (64, 64 * 171),
        (3 * 64, 64 * 30),
        (35 * 64, 64 * 25),
        (46 * 64, 520),
    ],
    ids=["no tile", "no step", "one step", "three levels", "equal", "unequal", "a whole round"],
)
def test_every_step_counts_once(rows, depth):
    kernel = tegula.compile(biased(M, 64, K), target="sm_90a", pass_configs=ALWAYS)
    assert has_remark(kernel, "stream-k") and has_remark(kernel, "warp-specialized")
    check(kernel, rows, 64, depth)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("chip", "dtype"), [("sm_90a", "int8"), ("sm_100a", "float16")])
def test_other_sums_and_chips(chip, dtype, order):
    kernel = tegula.compile(biased(M, 70, K, (128, 64), dtype), target=chip, pass_configs=ALWAYS)
    assert has_remark(kernel, "stream-k")
    check(kernel, 100, 70, 64 * 29, order, getattr(torch, dtype))


@pytest.mark.parametrize(
    ("sizes", "is_streamed"),
    [
        ((256, 256, 65536), True),
        ((1536, 1536, 16384), True),
        ((4096, 4096, 4096), False),
        ((256, 256, 512), False),
        ((512, 512, 4096), False),
        # Its 64 blocks already take all that memory can give.
        ((128, 8192, 8192), False),
        ((M, 256, 65536), False),
    ],
    ids=str,
)
def test_it_is_chosen_where_the_sizes_promise_a_gain(sizes, is_streamed):
    kernel = tegula.compile(biased(*sizes, (128, 128)), target="sm_90a")
    assert has_remark(kernel, "stream-k") == is_streamed


def test_the_timeline_goes_on_past_the_end_of_a_part():
    svg = tegula.compile(biased(256, 256, 65536), target="sm_90a").draw_timeline().svg
    assert "Y[by * bm + i, bx * bn + j]" in svg


def test_it_can_be_switched_off():
    program, off = biased(64, 64, 8192), {"tegula.disable_stream_k": True}
    assert has_remark(tegula.compile(program, target="sm_90a"), "stream-k")
    assert not has_remark(tegula.compile(program, target="sm_90a", pass_configs=off), "stream-k")


def test_a_loop_that_does_more_than_add_keeps_its_steps():
    kernel = tegula.compile(biased(M, 64, K, halves=True), target="sm_90a", pass_configs=ALWAYS)
    assert has_remark(kernel, "not-stream-k") and not has_remark(kernel, "stream-k")


def test_the_bits_do_not_depend_on_who_arrives_last():
    kernel = tegula.compile(biased(M, 64, K), -1, target="sm_90a", pass_configs=ALWAYS)
    inputs = *torch.randn(2, 64, 64 * 30).half(), torch.randn(64)
    first, *others = (kernel.simulate(*inputs, order="random", seed=seed) for seed in range(3))
    assert all(first.equal(other) for other in others)


def test_single_blocks_are_simulated_as_they_were_written():
    kernel = tegula.compile(biased(128, 64, 8192), target="sm_90a")
    x, w = (integers(count, 8192, dtype=torch.float16, bound=2) for count in (128, 64))
    kernel.simulate(x, w, torch.zeros(64), y := torch.zeros(128, 64), blocks=[(0, 1)])
    assert_equal(y, torch.cat([y.new_zeros(64, 64), (x[64:].float() @ w.float().T).relu()]))


@needs_gpu
@pytest.mark.parametrize("sizes", [(256, 256, 65536), (1536, 1536, 16384), (640, 1280, 30000)])
def test_the_bits_are_the_same_on_every_run_and_stream(sizes):
    rows, columns, depth = sizes
    kernel = tegula.compile(biased(*sizes, (128, 128)), -1)
    x, w = (torch.randn(count, depth, device="cuda").half() for count in (rows, columns))
    bias = torch.randn(columns, device="cuda")
    first, results = kernel(x, w, bias), []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream() for _ in range(3)] * 10:
        with torch.cuda.stream(stream):
            results.append(kernel(x, w, bias))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results.append(kernel(x, w, bias))
    graph.replay()
    graph.replay()
    torch.cuda.synchronize()
    assert all(first.equal(other) for other in results)
    exact = (bias + x.double() @ w.double().T).relu()
    torch.testing.assert_close(first.double(), exact, rtol=0, atol=1e-4 * exact.max().item())
