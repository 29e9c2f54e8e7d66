"""Tensor memory and pairs of blocks. Each kernel is assembled for sm_100a, and simulated."""

import re
import runpy
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, run_explicit

EXAMPLES = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "blackwell.py"))
half = torch.float16


def ptx_of(program):
    return tegula.compile(program, -1, target="sm_100a").asm["ptx"]


@pytest.mark.parametrize("name", ["one_block", "two_blocks", "persistent"])
def test_the_example_gemms(name):
    x, w = (integers(rows, 264, dtype=torch.bfloat16) for rows in (300, 200))
    program = EXAMPLES[name](300, 200, 264)
    assert_equal(run_explicit("sm_100a", program, x, w), x.float() @ w.float().T)


def test_the_example_that_gathers_and_scatters():
    table, result = integers(50, 64, dtype=half), torch.zeros(50, 64, dtype=half)
    sources, targets = torch.randint(50, (12,)).int(), torch.randperm(50)[:12].int()
    expected = result.index_copy(0, targets.long(), table[sources])
    kernel = tegula.compile(EXAMPLES["move_rows"](50, 12, 64), target="sm_100a")
    kernel.simulate(table, sources, targets, result)
    assert_equal(result, expected)


def plain(dtype, bm, bn, bk, threads, transpose_a, transpose_b):
    M, N, K = bm + 8, bn, 2 * bk + 16
    sums = "int32" if dtype == torch.int8 else "float32"

    def stored(rows, columns, is_transposed):
        return (columns, rows) if is_transposed else (rows, columns)

    @T.prim_func
    def main(
        A: T.Tensor(stored(M, K, transpose_a), dtype),
        B: T.Tensor(stored(K, N, transpose_b), dtype),
        C: T.Tensor((M, N), sums),
    ):
        with T.Kernel(T.ceildiv(M, bm), threads=threads) as bx:
            a = T.alloc_shared(stored(bm, bk, transpose_a), dtype)
            b = T.alloc_shared(stored(bk, bn, transpose_b), dtype)
            acc = T.alloc_fragment((bm, bn), sums)
            T.fill(acc, 1)
            for k in T.Pipelined(T.ceildiv(K, bk), num_stages=2):
                T.copy(A[stored(bx * bm, k * bk, transpose_a)], a)
                T.copy(B[stored(k * bk, 0, transpose_b)], b)
                T.gemm(a, b, acc, transpose_a, transpose_b, precision="tf32")
            T.copy(acc, C[bx * bm, 0])

    a, b = integers(M, K), integers(K, N)
    inputs = [
        (x.T if is_transposed else x).contiguous().to(dtype)
        for x, is_transposed in ((a, transpose_a), (b, transpose_b))
    ]
    return main, inputs, a @ b + 1


@pytest.mark.parametrize(
    "form",
    [
        (half, 128, 128, 64, 128, False, True),
        (half, 128, 96, 32, 128, False, False),
        (torch.bfloat16, 256, 64, 16, 256, True, False),
        (half, 128, 320, 32, 256, True, True),
        (torch.float32, 128, 48, 32, 384, False, True),
        (torch.float8_e4m3fn, 128, 64, 64, 128, False, False),
        (torch.float8_e5m2, 128, 32, 128, 128, False, True),
        (torch.int8, 128, 64, 32, 128, False, True),
    ],
    ids=str,
)
def test_a_plain_gemm_uses_tensor_memory_by_itself(form):
    program, inputs, expected = plain(*form)
    assert_equal(run_explicit("sm_100a", program, *inputs), expected)
    assert "tcgen05.mma" in ptx_of(program)
    assert "mma.sync" not in ptx_of(program)


def test_a_product_feeds_the_next_through_tensor_memory():
    @T.prim_func
    def main(Q: T.Tensor((128, 32), half), K: T.Tensor((192, 32), half), Out: T.Tensor((128, 32))):
        with T.Kernel(1, threads=128):
            q, k = T.alloc_shared((128, 32), half), T.alloc_shared((64, 32), half)
            scores, peak = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment(128, "float32")
            weights, out = T.alloc_fragment((128, 64), half), T.alloc_fragment((128, 32), "float32")
            T.copy(Q, q)
            T.clear(out)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(K[64 * step, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                T.reduce_max(scores, peak, dim=1)
                for i, j in T.Parallel(128, 64):
                    weights[i, j] = scores[i, j] - peak[i]
                for i, j in T.Parallel(128, 32):
                    out[i, j] *= 2
                T.gemm(weights, k, out)
            T.copy(out, Out)

    q, keys = integers(128, 32, dtype=half), integers(192, 32, dtype=half)
    expected = torch.zeros(128, 32)
    for k in keys.float().split(64):
        scores = q.float() @ k.T
        expected = 2 * expected + (scores - scores.amax(1, True)) @ k
    assert_equal(run_explicit("sm_100a", main, q, keys), expected)
    assert "mma.sync" not in ptx_of(main)


@pytest.mark.parametrize(
    ("shape", "dtype", "threads"),
    [
        ((128, 44), torch.float32, 128),
        ((256, 16), half, 256),
        ((64, 24), torch.int8, 128),
        ((128, 7), torch.int32, 256),
        ((384, 8), torch.float32, 256),
    ],
)
def test_a_matrix_goes_through_a_stage_of_tensor_memory(shape, dtype, threads):
    @T.prim_func
    def main(A: T.Tensor((2, *shape), dtype), B: T.Tensor((2, *shape), dtype)):
        with T.Kernel(1, threads=threads):
            stages, tile = T.alloc_tmem((2, *shape), dtype), T.alloc_fragment(shape, dtype)
            for k in T.serial(2):
                T.copy(A[k, :, :], tile)
                T.copy(tile, stages[k, :, :])
            T.tcgen05_before_thread_sync()
            T.sync_threads()
            T.tcgen05_after_thread_sync()
            for k in T.serial(2):
                T.copy(stages[1 - k, :, :], B[k, :, :])
            T.deallocate_tmem(stages)

    a = integers(2, *shape, dtype=dtype)
    assert_equal(run_explicit("sm_100a", main, a), a.flip(0))


@pytest.mark.parametrize("rows", [64, 128])
def test_a_gemm_into_tensor_memory_is_read_in_slices(rows):
    @T.prim_func
    def main(A: T.Tensor((rows, 96), half), B: T.Tensor((64, 96), half), C: T.Tensor((rows, 64))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((rows, 32), half), T.alloc_shared((64, 32), half)
            sums, done = T.alloc_tmem((rows, 64), "float32"), T.alloc_barrier(1)
            part = T.alloc_fragment((rows, 16), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, 32 * k], a)
                T.copy(B[0, 32 * k], b)
                T.tcgen05_gemm(a, b, sums, transpose_B=True, clear_accum=k == 0, mbar=done)
                T.mbarrier_wait_parity(done, k % 2)
            for n in T.serial(4):
                T.copy(sums[0, 16 * n], part)
                T.copy(part, C[0, 16 * n])

    a, b = integers(rows, 96, dtype=half), integers(64, 96, dtype=half)
    assert_equal(run_explicit("sm_100a", main, a, b), a.float() @ b.float().T)
    assert_equal(tegula.compile(main, -1, target="cpu")(a, b), a.float() @ b.float().T)


def test_sums_that_are_read_before_their_barrier_are_reported():
    @T.prim_func
    def main(A: T.Tensor((128, 32), half), C: T.Tensor((128, 128))):
        with T.Kernel(1, threads=128):
            a, sums = T.alloc_shared((128, 32), half), T.alloc_tmem((128, 128), "float32")
            done = T.alloc_barrier(1)
            T.copy(A, a)
            T.tcgen05_gemm(a, a, sums, transpose_B=True, clear_accum=True, mbar=done)
            T.mbarrier_wait_parity(done, 1)
            T.copy(sums, C)

    with pytest.raises(tegula.SimulationError, match="'sums'"):
        tegula.compile(main, -1, target="sm_100a").simulate(integers(128, 32, dtype=half))


FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.mark.parametrize(
    ("dtype", "granularity", "blocks"),
    [("float8_e4m3fn", 32, 1), ("float8_e4m3fn", 128, 2), ("float4_e2m1fn", 32, 1)],
)
def test_scales_multiply_each_run_of_k(dtype, granularity, blocks):
    M, N, K, per_word = 128 * blocks, 256, 512, 4 * granularity

    @T.prim_func
    def main(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((N, K), dtype),
        SA: T.Tensor((K // per_word, M), "uint32"),
        SB: T.Tensor((K // per_word, N), "uint32"),
        C: T.Tensor((M, N)),
    ):
        with T.ClusterKernel(blocks, cluster_dims=blocks, threads=128) as bx:
            a, b = T.alloc_shared((128, 128), dtype), T.alloc_shared((N // blocks, 128), dtype)
            sa, sb = T.alloc_shared(128, "uint32"), T.alloc_shared(N, "uint32")
            ta, tb = T.alloc_tmem((128, 4), "uint32"), T.alloc_tmem((128, N // 32), "uint32")
            sums, done = T.alloc_tmem((128, N), "float32"), T.alloc_cluster_barrier(1)
            for k in T.serial(K // 128):
                T.copy(A[128 * bx, 128 * k], a)
                T.copy(B[N // blocks * bx, 128 * k], b)
                T.copy(SA[128 * k // per_word, 128 * bx], sa)
                T.copy(SB[128 * k // per_word, 0], sb)
                T.tcgen05_sf_warp_transpose(sa)
                T.tcgen05_sf_warp_transpose(sb)
                T.cluster_sync()
                T.tcgen05_cp_warpx4(sa, ta, use_2cta=blocks == 2)
                if granularity == 32:
                    T.tcgen05_cp_warpx4(sb, tb, use_2cta=blocks == 2)
                else:
                    for half in (0, 1):
                        words = sb[128 * half : 128 * half + 128]
                        T.tcgen05_cp_warpx4(words, tb, 4 * half, use_2cta=blocks == 2)
                T.tcgen05_gemm_blockscaled(
                    *(a, b, sums, ta, tb),
                    transpose_B=True,
                    clear_accum=k == 0,
                    mbar=done,
                    k_start=128 * k,
                    sf_a_granularity_k=granularity,
                    sf_b_granularity_k=granularity,
                    use_2cta=blocks == 2,
                )
                T.barrier_wait(done, k)
            T.copy(sums, C[128 * bx, 0])

    def operand(rows):
        powers = torch.randint(-1, 2, (rows, K // granularity))
        words = (powers + 127).to(torch.uint8).view(torch.uint32).T.contiguous()
        if dtype == "float4_e2m1fn":
            codes = torch.randint(16, (rows, K))
            stored, values = (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8), FP4[codes]
        else:
            values = integers(rows, K)
            stored = values.to(torch.float8_e4m3fn)
        return stored, words, values.double() * 2.0 ** powers.repeat_interleave(granularity, 1)

    (a, sa, exact_a), (b, sb, exact_b) = operand(M), operand(N)
    assert_equal(run_explicit("sm_100a", main, a, b, sa, sb), exact_a @ exact_b.T)


def test_only_the_kernel_that_asks_for_a_pair_gets_one():
    @T.macro
    def square(A, C, row, blocks):
        a, b = T.alloc_shared((128, 32), half), T.alloc_shared((64 // blocks, 32), half)
        sums = T.alloc_tmem((128, 64), "float32")
        full, done = T.alloc_cluster_barrier(128), T.alloc_cluster_barrier(1)
        rank = T.block_rank_in_cluster()
        T.tma_copy(A[row, 0], a, barrier=full)
        T.tma_copy(A[rank * 32 * (blocks - 1), 0], b, barrier=full)
        if rank == 0 or blocks == 1:
            T.barrier_arrive(full)
            T.barrier_wait(full, 0)
            T.tcgen05_gemm(
                a, b, sums, False, True, clear_accum=True, mbar=done, use_2cta=blocks > 1
            )
        T.barrier_wait(done, 0)
        T.copy(sums, C[blocks - 1, row, 0])

    @T.prim_func
    def main(A: T.Tensor((256, 32), half), C: T.Tensor((2, 256, 64))):
        for blocks in (1, 2):
            with T.ClusterKernel(2, cluster_dims=2, threads=128) as bx:
                square(A, C, 128 * bx, blocks)

    a = integers(256, 32, dtype=half)
    assert_equal(run_explicit("sm_100a", main, a), (a.float() @ a[:64].float().T).expand(2, -1, -1))
    _, first, second = ptx_of(main).split(".entry")
    assert set(re.findall(r"cta_group::(\d)", first)) == {"1"}
    assert set(re.findall(r"cta_group::(\d)", second)) == {"2"}
    assert "bytes.cta_group::2" in second


def test_the_qualifiers_of_a_pair_s_loads_come_in_the_order_of_the_isa():
    @T.prim_func
    def main(A: T.Tensor((16, 64), half), B: T.Tensor((2, 8, 64), half)):
        with T.ClusterKernel(2, cluster_dims=2, threads=32) as bx:
            tile, four = T.alloc_shared((4, 64), half), T.alloc_shared((4, 64), half)
            full = T.alloc_cluster_barrier(1)
            options = {"barrier": full, "barrier_rank": 0, "eviction_policy": "evict_last"}
            T.tma_copy(A[4 * bx, 0], tile, **options)
            T.tma_gather4(A, four, 0, [9, bx, 15, 16], **options)
            if bx == 0:
                if T.shuffle_elect(0):
                    T.mbarrier_arrive_expect_tx(full, 2 * T.tma_gather4_bytes(64, half))
                T.barrier_wait(full, 0)
            T.cluster_sync()
            T.copy(tile, B[bx, 0:4, :])
            T.copy(four, B[bx, 4:8, :])

    a = integers(16, 64, dtype=half)
    rows = torch.tensor([[0, 1, 2, 3, 9, 0, 15, 16], [4, 5, 6, 7, 9, 1, 15, 16]])
    assert_equal(run_explicit("sm_100a", main, a), torch.cat([a, a.new_zeros(1, 64)])[rows])
    order = ".mbarrier::complete_tx::bytes.cta_group::2.L2::cache_hint "
    assert f".global{order}" in ptx_of(main)
    assert f".global.tile::gather4{order}" in ptx_of(main)


@pytest.mark.parametrize("column_major", [False, True])
@pytest.mark.parametrize(("swizzle", "cluster"), [(1, 1), (2, 1), (3, 2)])
def test_the_scheduler_hands_out_each_tile_once(target, column_major, swizzle, cluster):
    rows = -(-5 // cluster)

    @T.prim_func
    def main(Order: T.Tensor((rows, 7), "int32")):
        with T.Kernel(4, threads=32) as bx:
            tiles = T.PersistentTileScheduler(5, 7, 4, swizzle, column_major, cluster)
            tiles.init(bx)
            while tiles.valid():
                Order[tiles.m_idx, tiles.n_idx] = 4 * tiles.current_iter + bx
                tiles.next_tile()

    tiles = [(m, n) for m in range(rows) for n in range(7)]
    tiles.sort(key=lambda t: (t[1] // swizzle, *t) if column_major else (t[0] // swizzle, *t[::-1]))
    expected = torch.tensor([[tiles.index((m, n)) for n in range(7)] for m in range(rows)])
    assert_equal(target.compile(main, -1)(), expected)
