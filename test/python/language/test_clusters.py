"""Blocks that reach each other's shared memory."""

import runpy
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, run_explicit

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_ranks_count_along_x_first():
    @T.prim_func
    def main(Ranks: T.Tensor((4, 6), "int32")):
        with T.ClusterKernel(6, 4, cluster_dims=(3, 2), threads=32) as (bx, by):
            Ranks[by, bx] = T.block_rank_in_cluster()

    expected = torch.arange(6) % 3 + 3 * (torch.arange(4)[:, None] % 2)
    assert_equal(run_explicit("sm_90a", main), expected)


def test_a_cluster_barrier_publishes_global_writes():
    @T.prim_func
    def main(A: T.Tensor((4, 50)), B: T.Tensor((2, 4, 50))):
        with T.ClusterKernel(4, cluster_dims=2, threads=64) as bx:
            T.copy(A[bx, :], B[0, bx, :])
            T.cluster_arrive()
            own = A[bx, 0]
            T.cluster_wait()
            for i in T.Parallel(50):
                B[1, bx, i] = B[0, bx ^ 1, 49 - i] + own

    a = integers(4, 50)
    expected = torch.stack([a, a[[1, 0, 3, 2]].flip(1) + a[:, :1]])
    assert_equal(run_explicit("sm_90a", main, a), expected)


@pytest.mark.parametrize("waits_itself", [False, True])
@pytest.mark.parametrize(("mask", "sources"), [(0b1111, [0, 0, 0, 0]), (0b1010, [0, 1, 2, 1])])
def test_the_lowest_rank_of_a_mask_loads_for_its_members(waits_itself, mask, sources):
    @T.prim_func
    def main(A: T.Tensor((3, 8, 16, 32)), B: T.Tensor((3, 8, 16, 32))):
        with T.ClusterKernel(8, cluster_dims=4, threads=64) as bx:
            tile, landed = T.alloc_shared((16, 32), "float32"), T.alloc_cluster_barrier(64)
            for k in T.serial(3):
                if waits_itself:
                    T.copy_cluster(A[k, bx, :, :], tile, cluster_mask=mask)
                else:
                    T.cluster_sync()
                    T.tma_copy(A[k, bx, :, :], tile, barrier=landed, cluster_mask=mask)
                    T.barrier_arrive(landed)
                    T.barrier_wait(landed, k)
                for i, j in T.Parallel(16, 32):
                    B[k, bx, i, j] = tile[15 - i, j]

    a = integers(3, 8, 16, 32)
    expected = a[:, sources + [4 + rank for rank in sources]].flip(2)
    assert_equal(run_explicit("sm_90a", main, a), expected)


@pytest.mark.parametrize("has_barrier", [False, True])
def test_a_pushed_tile_is_multiplied_by_its_receiver(has_barrier):
    @T.prim_func
    def main(A: T.Tensor((3, 64, 64), "float16"), C: T.Tensor((3, 64, 64))):
        with T.ClusterKernel(3, cluster_dims=3, threads=128) as bx:
            own, pushed = (T.alloc_shared((64, 64), "float16") for _ in (0, 1))
            acc, landed = T.alloc_fragment((64, 64), "float32"), T.alloc_cluster_barrier(1)
            T.copy(A[bx, :, :], own)
            T.cluster_sync()
            peer = (T.block_rank_in_cluster() + 1) % 3
            if has_barrier:
                T.copy_cluster(own, pushed, dst_block=peer, remote_barrier=landed)
                T.barrier_wait(landed, 0)
            else:
                T.copy_cluster(own, pushed, dst_block=peer)
                T.cluster_sync()
            T.gemm(own, pushed, acc, clear_accum=True)
            T.copy(acc, C[bx, :, :])

    a = integers(3, 64, 64, dtype=torch.float16)
    assert_equal(run_explicit("sm_90a", main, a), a.float() @ a.float().roll(1, 0))


@pytest.mark.parametrize("pushes_last", [False, True])
def test_a_block_waits_for_its_peers_only_where_it_must(pushes_last):
    @T.prim_func
    def main(A: T.Tensor((2, 64)), B: T.Tensor((2, 64))):
        with T.ClusterKernel(2, cluster_dims=2, threads=32) as bx:
            own, pushed, spare = (T.alloc_shared(64, "float32") for _ in "abc")
            for j in T.Parallel(64):
                own[j] = 2 * A[bx, j]
            T.copy_cluster(own, pushed, dst_block=1 - bx)
            T.cluster_sync()
            T.copy(pushed, B[bx, :])
            if pushes_last:
                T.copy_cluster(own, spare, dst_block=1 - bx)

    a, ptx = integers(2, 64), tegula.compile(main, target="sm_90a").asm["ptx"]
    assert_equal(run_explicit("sm_90a", main, a), 2 * a.flip(0))
    assert ptx.index("ld.global") < ptx.index("barrier.cluster.wait")
    assert ptx.count("barrier.cluster.wait") == 2 + pushes_last


def test_a_push_that_nobody_waits_for_is_reported():
    @T.prim_func
    def main(A: T.Tensor((2, 64)), B: T.Tensor((2, 64))):
        with T.ClusterKernel(2, cluster_dims=2, threads=32) as bx:
            own, pushed = T.alloc_shared(64, "float32"), T.alloc_shared(64, "float32")
            T.copy(A[bx, :], own)
            T.copy_cluster(own, pushed, dst_block=1 - bx)
            T.copy(pushed, B[bx, :])

    with pytest.raises(tegula.SimulationError, match="'pushed'"):
        tegula.compile(main, -1, target="sm_90a").simulate(integers(2, 64))


def test_a_dynamic_grid_must_be_whole_clusters():
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor(n), B: T.Tensor(n)):
        with T.ClusterKernel(n, cluster_dims=2, threads=32) as bx:
            B[bx] = A[bx ^ 1]

    a = integers(4)
    assert_equal(run_explicit("sm_90a", main, a), a[[1, 0, 3, 2]])
    with pytest.raises(ValueError, match="cluster"):
        tegula.compile(main, -1, target="sm_90a").simulate(integers(3))


@pytest.mark.parametrize(("M", "N", "K", "blocks"), [(300, 520, 200, 2), (128, 256, 64, 4)])
def test_the_hand_written_gemm(M, N, K, blocks):
    program = runpy.run_path(str(EXAMPLES / "hopper_gemm.py"))["linear"](M, N, K, blocks)
    x, w = (integers(rows, K, dtype=torch.bfloat16) for rows in (M, N))
    assert_equal(run_explicit("sm_90a", program, x, w), x.float() @ w.float().T)
    kernel = tegula.compile(program, -1, target="sm_90a")
    assert ".multicast::cluster" in kernel.asm["ptx"]
    assert " 0 bytes spill stores" in kernel._program.compiled.assembler_log
    assert "serialized" not in kernel._program.compiled.assembler_log


def test_a_cluster_copy_takes_the_options_of_a_copy():
    @T.prim_func
    def main(A: T.Tensor((2, 64)), B: T.Tensor((2, 64))):
        with T.ClusterKernel(2, cluster_dims=2, threads=64) as bx:
            first, own, pushed = (T.alloc_shared(64, "float32") for _ in (0, 1, 2))
            backwards = T.Fragment((64,), forward_thread_fn=lambda i: 63 - i)
            T.copy_cluster(A[0, :], first, cluster_mask=0b11, eviction_policy="evict_first")
            T.copy_cluster(A[bx, :], own, coalesced_width=1)
            T.cluster_sync()
            T.copy_cluster(own, pushed, dst_block=1 - bx, loop_layout=backwards)
            T.cluster_sync()
            for i in T.Parallel(64):
                B[bx, i] = first[i] + 10 * pushed[i]

    a = integers(2, 64)
    assert_equal(run_explicit("sm_90a", main, a), a[0] + 10 * a.flip(0))
    assert "L2::cache_hint" in tegula.compile(main, target="sm_90a").asm["ptx"]
