"""The stage count may change speed only: the plain serial loop defines every result."""

import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul
from support import assert_equal, has_remark, integers, remarks

stage_counts = pytest.mark.parametrize("stages", [1, 3])


@stage_counts
def test_a_tile_that_is_read_before_it_is_loaded(target, stages):
    @T.prim_func
    def main(
        A: T.Tensor((8, 32), "int32"), first: T.Tensor(32, "int32"), out: T.Tensor(32, "int32")
    ):
        with T.Kernel(1):
            row, total = T.alloc_shared(32, "int32"), T.alloc_fragment(32, "int32")
            T.copy(first, row)
            T.clear(total)
            for k in T.Pipelined(8, num_stages=stages):
                for i in T.Parallel(32):
                    total[i] += row[i]
                T.copy(A[k, :], row)
            T.copy(total, out)

    a, first = integers(8, 32, dtype=torch.int32, bound=999), integers(32, dtype=torch.int32)
    assert_equal(target.compile(main, -1)(a, first), first + a[:7].sum(0))


@stage_counts
def test_a_tile_that_is_read_after_the_loop(target, stages):
    @T.prim_func
    def main(A: T.Tensor((5, 64, 32)), out: T.Tensor((64, 32))):
        with T.Kernel(1):
            tile = T.alloc_shared((64, 32), "float32")
            for k in T.Pipelined(5, num_stages=stages):
                T.copy(A[k, :, :], tile)
            T.copy(tile, out)

    a = torch.randn(5, 64, 32)
    assert_equal(target.compile(main, -1)(a), a[4])


@stage_counts
def test_no_load_runs_ahead_of_the_write_that_it_reads(target, stages):
    @T.prim_func
    def main(A: T.Tensor((7, 64))):
        with T.Kernel(1):
            row = T.alloc_shared(64, "float32")
            for k in T.Pipelined(6, num_stages=stages):
                T.copy(A[k, :], row)
                for i in T.Parallel(64):
                    A[k + 1, i] += row[63 - i]

    a = integers(7, 64)
    expected = a.clone()
    for k in range(6):
        expected[k + 1] += expected[k].flip(0)
    target.compile(main)(a)
    assert_equal(a, expected)


@stage_counts
@pytest.mark.parametrize("length", [250, 251, 252])
def test_loads_of_mixed_engines(target, stages, length):
    @T.prim_func
    def main(
        A: T.Tensor((7, 256)),
        B: T.Tensor((7, length)),
        H: T.Tensor((7, 256), "float16"),
        out: T.Tensor(256),
    ):
        with T.Kernel(1):
            a, b, h = (T.alloc_shared(256, "float32") for _ in range(3))
            total = T.alloc_fragment(256, "float32")
            T.clear(total)
            for k in T.Pipelined(7, num_stages=stages):
                T.copy(A[k, 0], a)
                T.copy(B[k, 0], b)
                T.copy(H[k, 0], h)
                for i in T.Parallel(256):
                    total[i] += a[i] * b[255 - i] + h[i]
            T.copy(total, out)

    a, b, h = integers(7, 256), integers(7, length), integers(7, 256, dtype=torch.float16)
    padded = torch.nn.functional.pad(b, (0, 256 - length))
    assert_equal(target.compile(main, -1)(a, b, h), (a * padded.flip(1) + h).sum(0))


@stage_counts
@pytest.mark.parametrize("use_is_guarded", [False, True])
@pytest.mark.parametrize("specialized", [False, True])
def test_guarded_and_indirect_loads(target, stages, use_is_guarded, specialized):
    @T.prim_func
    def main(A: T.Tensor((9, 128)), rows: T.Tensor(9, "int32"), out: T.Tensor(128)):
        with T.Kernel(1):
            row, always = T.alloc_shared(128, "float32"), T.alloc_shared(128, "float32")
            total = T.alloc_fragment(128, "float32")
            T.clear(total)
            for k in T.Pipelined(9, num_stages=stages):
                T.copy(A[k, :], always)
                if rows[k] >= 0:
                    T.copy(A[rows[k], :], row)
                    if use_is_guarded:
                        for i in T.Parallel(128):
                            total[i] += row[127 - i]
                for i in T.Parallel(128):
                    total[i] += always[127 - i] * 2
                    if not use_is_guarded:
                        total[i] += row[127 - i]
            T.copy(total, out)

    a, rows = integers(9, 128, bound=99), [3, -1, -1, 8, 0, -1, 5, 5, -1]
    used = [3, 8, 0, 5, 5] if use_is_guarded else [3, 3, 3, 8, 0, 0, 5, 5, 5]
    run = target.compile(main, -1, pass_configs={"tl.disable_warp_specialized": not specialized})
    actual = run(a, torch.tensor(rows, dtype=torch.int32))
    assert_equal(actual, (a[used].sum(0) + 2 * a.sum(0)).flip(0))


@pytest.mark.parametrize("threads", [128, 100])
@pytest.mark.parametrize("form", ["for", "while"])
def test_a_persistent_block_keeps_its_multi_buffers_in_step(target, form, threads):
    tiles, steps = T.dynamic("tiles"), 5

    @T.macro
    def product(A, B, C, tile):
        a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
        c = T.alloc_fragment((64, 64), "float32")
        T.clear(c)
        for k in T.Pipelined(tile % (steps + 1), num_stages=2):
            T.copy(A[tile, 0, k * 32], a)
            T.copy(B[k * 32, 0], b)
            T.gemm(a, b, c)
        T.copy(c, C[tile, :, :])

    @T.prim_func
    def main(
        A: T.Tensor((tiles, 64, 32 * steps), "float16"),
        B: T.Tensor((32 * steps, 64), "float16"),
        C: T.Tensor((tiles, 64, 64)),
    ):
        with T.Kernel(1, threads=threads):
            if form == "for":
                for tile in range(tiles):
                    product(A, B, C, tile)
            else:
                tile = tiles - 1
                while tile >= 0:
                    product(A, B, C, tile)
                    tile -= 1

    a, b = integers(8, 64, 160, dtype=torch.float16), integers(160, 64, dtype=torch.float16)
    depths = [32 * (tile % 6) for tile in range(8)]
    expected = torch.stack([a[t, :, :k].double() @ b[:k].double() for t, k in enumerate(depths)])
    run = target.compile(main, -1)
    assert_equal(run(a, b), expected)
    assert has_remark(run.kernel, "warp-specialized") == target.has_tma


@stage_counts
def test_two_loops_share_a_tile_and_update_it_in_place(target, stages):
    @T.prim_func
    def main(A: T.Tensor((8, 16, 64)), out: T.Tensor((16, 64))):
        with T.Kernel(1):
            tile, total = T.alloc_shared((16, 64), "float32"), T.alloc_fragment((16, 64), "float32")
            T.clear(total)
            for start, scale in [(0, 2), (4, 3)]:
                for k in T.Pipelined(start, start + 4, num_stages=stages):
                    T.copy(A[k, :, :], tile)
                    for i, j in T.Parallel(16, 64):
                        tile[i, j] *= scale
                    for i, j in T.Parallel(16, 64):
                        total[i, j] += tile[15 - i, j]
            T.copy(total, tile)
            T.copy(tile, out)

    a = integers(8, 16, 64, bound=99)
    assert_equal(target.compile(main, -1)(a), (2 * a[:4].sum(0) + 3 * a[4:].sum(0)).flip(0))


@pytest.mark.parametrize(("chip", "fitting"), [("sm_89", 3), ("sm_80", 5), ("sm_90a", 7)])
def test_num_stages_is_a_ceiling(chip, fitting):
    kernel = tegula.compile(matmul(1024, 1024, 1024, (128, 128, 64), stages=12), -1, target=chip)
    (pipelined,) = remarks(kernel, "pipelined", limit="shared memory")
    assert (pipelined.fields["stages"], pipelined.fields["buffers"]) == (
        fitting,
        ["A_tile", "B_tile"],
    )
