"""Persistent blocks, pairs that share loads, and stores that stay in flight."""

import pytest
import torch

import tegula
import tegula.language as T
from support import ORDERS, Target, assert_equal, can_launch, has_remark, integers, needs_gpu
from tegula._launch import plan

HOPPER = Target("sm_90a")
M, N, K = T.dynamic("M, N, K")


def compiled(program, **switches):
    configs = {f"tegula.disable_{name}": is_off for name, is_off in switches.items()}
    return tegula.compile(program, target="sm_90a", pass_configs=configs)


def check(kernel, inputs, start, expected):
    """The last argument, in every order of completion and then on a GPU."""
    for order in ORDERS:
        kernel.simulate(*inputs, out := start.clone(), order=order)
        assert_equal(out, expected)
    if can_launch("sm_90a"):
        HOPPER.run(kernel, *inputs, out := start.clone())
        assert_equal(out, expected)


def linear(bm=64, bn=128, stages=3, threads=128, sizes=(M, N, K), swizzle=None, finish=None):
    rows, columns, depth = sizes

    @T.prim_func
    def main(
        X: T.Tensor((rows, depth), "float16"),
        W: T.Tensor((columns, depth), "float16"),
        Y: T.Tensor((rows, columns), "float16"),
    ):
        with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), threads=threads) as (bx, by):
            x, w = T.alloc_shared((bm, 64), "float16"), T.alloc_shared((bn, 64), "float16")
            acc = T.alloc_fragment((bm, bn), "float32")
            if swizzle:
                T.use_swizzle(swizzle[0], order=swizzle[1])
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(depth, 64), num_stages=stages):
                T.copy(X[by * bm, k * 64], x)
                T.copy(W[bx * bn, k * 64], w)
                T.gemm(x, w, acc, transpose_B=True)
            if finish:
                finish(acc, Y, by * bm, bx * bn)
            else:
                T.copy(acc, Y[by * bm, bx * bn])

    return main


def operands(rows, columns, depth):
    x, w = (integers(count, depth, dtype=torch.float16, bound=2) for count in (rows, columns))
    return (x, w), integers(rows, columns, dtype=torch.float16), x.float() @ w.float().T


@pytest.mark.parametrize(
    "sizes",
    [(128, 384, 128), (190, 376, 264), (64, 128, 64), (40, 640, 8), (1100, 136, 64)],
    ids=["even", "odd rows and count", "one tile", "one row", "two raster groups"],
)
def test_pairs_share_loads_over_any_grid(sizes):
    kernel = compiled(linear())
    assert all(has_remark(kernel, name) for name in ("persistent", "multicast", "store-in-flight"))
    check(kernel, *operands(*sizes))


@pytest.mark.parametrize("swizzle", [(2, "row"), (3, "row"), (2, "column")], ids=str)
def test_the_authors_order_is_kept(swizzle):
    kernel = compiled(linear(bn=64, swizzle=swizzle))
    assert has_remark(kernel, "multicast") and not has_remark(kernel, "rasterized")
    check(kernel, *operands(256, 192, 72))


@pytest.mark.parametrize(
    ("bm", "bn", "threads", "subtiles"),
    [
        (128, 256, 256, {"subtiles": 4, "columns": 64, "in_flight": 2}),
        (256, 128, 512, {"subtiles": 2, "columns": 64, "in_flight": 1}),
        (192, 176, 384, {"subtiles": 11, "columns": 16}),
    ],
)
def test_a_result_leaves_through_the_memory_that_the_multi_buffers_spare(bm, bn, threads, subtiles):
    kernel = compiled(linear(bm, bn, 4, threads))
    assert has_remark(kernel, "epilogue-subtiles", **subtiles)
    assert has_remark(kernel, "pipelined", stages=4)
    check(kernel, *operands(2 * bm - 5, 2 * bn - 8, 64))


def test_a_deep_multi_buffer_gives_up_a_stage_for_persistence():
    kernel = compiled(linear(256, 64, 5, 256))
    assert has_remark(kernel, "persistent") and has_remark(kernel, "pipelined", stages=4)
    check(kernel, *operands(512, 128, 64))


def test_subtiles_see_their_own_columns():
    @T.macro
    def finish(acc, Y, row, column):
        peaks = T.alloc_fragment(acc.shape[0], "float32")
        T.reduce_max(acc, peaks, dim=1)
        for i, j in T.Parallel(*acc.shape):
            Y[row + i, column + j] = acc[i, j] - peaks[i] + j

    kernel = compiled(linear(finish=finish))
    assert has_remark(kernel, "epilogue-subtiles", subtiles=2)
    inputs, start, product = operands(192, 128, 64)
    check(kernel, inputs, start, product - product.amax(1, keepdim=True) + torch.arange(128))


def test_subtiles_of_a_tile_that_threads_must_store():
    @T.macro
    def finish(acc, Y, row, column):
        T.copy(acc, Y[row - 8, column])

    kernel = compiled(linear(finish=finish))
    assert has_remark(kernel, "epilogue-subtiles", subtiles=2)
    inputs, start, product = operands(128, 256, 64)
    check(kernel, inputs, start, torch.cat([product[8:], start[-8:].float()]))


def test_a_result_that_is_added_to_its_tensor():
    @T.macro
    def finish(acc, Y, row, column):
        for i, j in T.Parallel(*acc.shape):
            Y[row + i, column + j] += acc[i, j]

    kernel = compiled(linear(finish=finish))
    assert has_remark(kernel, "persistent")
    inputs, start, product = operands(128, 384, 64)
    check(kernel, inputs, start, product + start)


def test_a_static_depth_needs_no_clear_and_one_round_no_pairs():
    kernel = compiled(linear(sizes=(192, 256, 128)))
    assert has_remark(kernel, "persistent") and not has_remark(kernel, "multicast")
    assert has_remark(kernel, "clear-folded", buffer="acc")
    check(kernel, *operands(192, 256, 128))


@pytest.mark.parametrize("loads_first", [False, True])
def test_a_grid_of_three_dimensions_with_a_load_outside_the_loop(loads_first):
    layers = T.dynamic("layers")

    @T.prim_func
    def main(
        Q: T.Tensor((layers, M, 64), "float16"),
        Keys: T.Tensor((layers, 2, 128, 64), "float16"),
        Out: T.Tensor((layers, 2, M, 64), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, 64), 2, layers) as (bx, by, bz):
            q, keys = (T.alloc_shared((64, 64), "float16") for _ in range(2))
            acc = T.alloc_fragment((64, 64), "float32")
            if loads_first:
                T.copy(Q[bz, bx * 64, 0], q)
            T.clear(acc)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(Keys[bz, by, step * 64, 0], keys)
                T.gemm(q if loads_first else keys, keys, acc, transpose_B=True)
            if not loads_first:
                T.copy(Q[bz, bx * 64, 0], q)
                T.gemm(q, q, acc)
            T.copy(acc, Out[bz, by, bx * 64, 0])

    kernel = compiled(main)
    assert has_remark(kernel, "persistent") and has_remark(kernel, "multicast")
    q, keys = integers(3, 3, 64, 64), integers(3, 2, 2, 64, 64)
    if loads_first:
        expected = q[:, None] @ keys.sum(2, keepdim=True).mT
    else:
        expected = (q @ q)[:, None] + (keys @ keys.mT).sum(2, keepdim=True)
    inputs = q.view(3, 192, 64).half(), keys.view(3, 2, 128, 64).half()
    check(kernel, inputs, torch.zeros(3, 2, 192, 64), expected.reshape(3, 2, 192, 64))


def test_a_first_load_into_a_tile_that_is_written_again_stays_with_the_consumers():
    @T.prim_func
    def main(
        Q: T.Tensor((M, 64), "float16"),
        Keys: T.Tensor((128, 64), "float16"),
        Out: T.Tensor((M, 64), "float16"),
    ):
        with T.Kernel(T.ceildiv(M, 64)) as bx:
            q, keys = (T.alloc_shared((64, 64), "float16") for _ in range(2))
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(Q[bx * 64, 0], q)
            T.clear(acc)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(Keys[step * 64, 0], keys)
                T.gemm(q, keys, acc, transpose_B=True)
            T.copy(acc, q)
            T.copy(q, Out[bx * 64, 0])

    kernel, q, keys = compiled(main), integers(256, 64, bound=2), integers(2, 64, 64, bound=2)
    assert has_remark(kernel, "not-persistent", cause="unpipelined-load")
    check(
        kernel,
        (q.half(), keys.view(128, 64).half()),
        torch.zeros(256, 64).half(),
        q @ keys.sum(0).T,
    )


@pytest.mark.parametrize(
    ("switch", "gone"),
    [
        ("persistence", "persistent"),
        ("multicast", "multicast"),
        ("async_stores", "store-in-flight"),
        ("async_gemms", "gemm-overlaps-next"),
    ],
)
def test_each_schedule_can_be_switched_off(switch, gone):
    kernel = compiled(linear(), **{switch: True})
    assert has_remark(compiled(linear()), gone) and not has_remark(kernel, gone)
    assert has_remark(kernel, "persistent") == (switch != "persistence")
    check(kernel, *operands(128, 384, 128))


def test_blocks_of_unequal_work_are_left_to_the_hardware():
    @T.prim_func
    def main(X: T.Tensor((192, 64), "float16"), Y: T.Tensor((192, 64), "float32")):
        with T.Kernel(3) as block:
            x, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(block + 1, num_stages=2):
                T.copy(X[k * 64, 0], x)
                T.gemm(x, x, acc)
            T.copy(acc, Y[block * 64, 0])

    kernel = compiled(main)
    assert has_remark(kernel, "not-persistent", cause="uneven-loads")
    x = integers(3, 64, 64)
    check(kernel, (x.view(192, 64).half(),), torch.zeros(192, 64), (x @ x).cumsum(0).view(192, 64))


def test_chosen_blocks_are_those_of_the_program_as_written():
    inputs, start, product = operands(128, 384, 64)
    expected = start.float()
    expected[64:, 256:] = product[64:, 256:]
    compiled(linear()).simulate(*inputs, start, blocks=[(2, 1)])
    assert_equal(start, expected)


@pytest.mark.parametrize(
    ("tiles", "cluster", "blocks"), [(512, 2, 128), (6, 2, 6), (133, 1, 67), (264, 1, 132)]
)
def test_no_more_blocks_are_launched_than_the_rounds_need(tiles, cluster, blocks):
    assert (
        plan.persistent_grid({"cluster": [cluster, 1, 1], "grid": [0] * 3}, tiles, 132)[0] == blocks
    )


@needs_gpu
@pytest.mark.parametrize("sizes", [(4096, 4096, 256), (4000, 4104, 200), (2100, 8400, 64)], ids=str)
def test_many_rounds_on_a_gpu(sizes):
    (x, w), y, _ = operands(*sizes)
    x, w, y = x.cuda(), w.cuda(), y.cuda()
    tegula.compile(linear(128, 256, 4 if can_launch("sm_90a") else 2, 256))(x, w, y)
    assert_equal(y, x.double() @ w.double().T)


def outer_products(dtype, adds):
    """Each step sends a tile of a product to rows that other steps, or blocks, use too."""

    @T.prim_func
    def main(X: T.Tensor((M, 64), "float16"), end: T.int32, Y: T.Tensor((N, 64), dtype)):
        with T.Kernel(2 if adds else 1):
            x, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for k in T.Pipelined(T.ceildiv(M, 64), num_stages=2):
                T.copy(X[k * 64, 0], x)
                T.gemm(x, x, acc, clear_accum=True)
                rows = slice(k * 40 - 8, T.min(k * 40 + 56, end))
                if adds:
                    T.atomic_add(Y[rows, :], acc)
                else:
                    T.copy(acc, Y[rows, :])

    return main


@pytest.mark.parametrize(
    ("dtype", "adds"),
    [*((name, True) for name in ("float32", "float16", "bfloat16", "int32")), ("float16", False)],
)
@pytest.mark.parametrize("end", [1000, 150])
def test_results_in_a_loop_leave_by_tma(dtype, adds, end):
    kernel = compiled(outer_products(dtype, adds))
    assert has_remark(kernel, "store-in-flight")
    operation = "add" if adds else "copy"
    assert has_remark(kernel, "transfer", operation=operation, source="Y (staged)", engine="TMA")
    x, start = integers(5, 64, 64, bound=1), integers(200, 64, dtype=getattr(torch, dtype))
    padded = torch.nn.functional.pad(start.float(), (0, 0, 8, 64))
    for k, product in enumerate(x @ x):
        rows = padded[k * 40 : min(k * 40 + 64, end + 8)]
        rows.copy_((rows + 2 * product[: len(rows)]) if adds else product[: len(rows)])
    check(kernel, (x.view(-1, 64).half(), end), start, padded[8:208])


def test_additions_that_the_kernel_reads_back_stay_with_the_threads():
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((128, 64), "float32")):
        with T.Kernel(1):
            x, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, x)
            T.gemm(x, x, acc, clear_accum=True)
            T.atomic_add(Y[0, 0], acc)
            T.copy(Y[0:64, :], Y[64:128, :])

    kernel = compiled(main)
    assert not has_remark(kernel, "transfer", operation="add", source="Y (staged)")
    x, start = integers(64, 64), integers(128, 64)
    check(kernel, (x.half(),), start, (start[:64] + x @ x).repeat(2, 1))
