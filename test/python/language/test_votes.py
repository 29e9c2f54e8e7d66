"""Masks, votes and matches of a warp, barriers that vote, and the launch's extents."""

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T


def per_thread(target, values, compute, count, threads=64):
    """The `count` results of `compute(value, thread)` in each thread, a list for each result."""

    @T.prim_func
    def main(A: T.Tensor(threads, values.dtype), Out: T.Tensor((count, threads), "int64")):
        with T.Kernel(1, threads=threads):
            tx = T.get_thread_binding()
            for row, result in enumerate(compute(A[tx], tx)):
                Out[row, tx] = result

    return target.compile(main, -1)(values).tolist()


def bits(flags):
    return sum(bool(flag) << lane for lane, flag in enumerate(flags))


def group(values, thread):
    return values[thread // 32 * 32 :][:32]


@pytest.mark.parametrize("is_static", [True, False])
def test_only_the_lanes_of_a_mask_vote(target, is_static):
    values = torch.randint(0, 2, (64,), dtype=torch.int32)
    values[[0, 1, 16, 31]], values[[32, 33, 48, 63]] = 1, 0

    def compute(x, tx):
        mask = 0x80010003 if is_static else T.uint32(0x80010003) | T.uint32(tx >> 8)
        votes = T.ballot_sync(x, mask), T.any_sync(x, mask=mask), T.all_sync(x, mask=mask)
        T.sync_warp(mask)
        return *votes, T.ballot_sync(x, 0xFFFFFFFF) == T.ballot(x), T.all_sync(x, T.ballot(x))

    expected = [[0x80010003] * 32 + [0] * 32, *[[1] * 32 + [0] * 32] * 2, *[[1] * 64] * 2]
    assert per_thread(target, values, compute, 5) == expected


def test_shuffles_take_tilelangs_and_tvms_arguments(target):
    def compute(x, tx):
        return (
            T.shfl_xor(x, delta=3, mask=0xFFFFFFFF),
            T.shfl_sync(x, srcLane=5, width=8, mask=-1),
            T.tvm_warp_shuffle(0xFFFFFFFF, x, 31 - tx % 32, 32, 32),
            T.tvm_warp_shuffle_up(T.tvm_warp_activemask(), x, 2, 16, 32),
            T.tvm_warp_shuffle_down(T.uint32(0xFFFFFFFF), x, 2, 16, 32),
        )

    values, n = torch.randint(1000, (64,)), np.arange(64)
    up, down = np.where(n % 16 < 2, n, n - 2), np.where(n % 16 > 13, n, n + 2)
    sources = np.stack([n ^ 3, n // 8 * 8 + 5, n ^ 31, up, down])
    assert per_thread(target, values, compute, 5) == values[sources].tolist()


def test_a_mask_may_stand_under_tests_that_the_compiler_can_follow(target):
    @T.prim_func
    def main(A: T.Tensor((2, 32), "int32"), Out: T.Tensor((2, 32), "int32"), rows: T.int32):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            if rows > 2:
                return
            for row in range(rows):
                if A[row, 0] >= 0:  # noqa: SIM102
                    if tx < 16:
                        other = T.shfl_xor(A[row, tx], 1, mask=0xFFFF)
                        Out[row, tx] = other + T.int32(T.activemask())

    a, out = torch.randint(99, (2, 32), dtype=torch.int32), torch.zeros(2, 32, dtype=torch.int32)
    target.compile(main)(a, out, 2)
    assert out[:, :16].equal(a[:, torch.arange(16) ^ 1] + 0xFFFF) and not out[:, 16:].any()


@pytest.mark.parametrize("place", ["data", "argument", "loop", "return"])
@pytest.mark.parametrize("call", [T.activemask, lambda: T.shfl_down(1, 1, mask=0xFF)])
def test_a_mask_is_refused_where_lanes_may_have_parted(place, call):
    with pytest.raises(tegula.CompileError, match="may have parted a warp's lanes"):

        @T.prim_func
        def main(A: T.Tensor(32, "int32"), n: T.int32):
            with T.Kernel(1, threads=32):
                tx = T.get_thread_binding()
                if place == "return":
                    if tx >= n:
                        return
                    call()
                elif place == "loop":
                    for _ in range(tx):
                        call()
                elif A[tx] > 0 if place == "data" else tx < n:
                    call()


@pytest.mark.parametrize("kind", [torch.int32, torch.int64, torch.float32])
def test_lanes_are_matched_by_their_bits(target, kind):
    keys = torch.cat([torch.randint(4, (32,)), torch.full((32,), 3)])
    table = [0.0, -0.0, 1.0, torch.nan] if kind.is_floating_point else [0, -1, 7, -(2**31)]

    def compute(x, tx):
        return T.match_any_sync(x), T.match_all_sync(x), T.match_all_sync(tx % 2, 0x55)

    found = per_thread(target, torch.tensor(table, dtype=kind)[keys], compute, 3)
    assert found[0] == [bits(group(keys, n) == keys[n]) for n in range(64)]
    assert found[1] == [0] * 32 + [2**32 - 1] * 32
    assert found[2][:8:2] == [0x55] * 4


def test_bitwise_reductions_of_a_warp(target):
    values = 1 << torch.randint(62, (64,))
    found = per_thread(
        target, values, lambda x, tx: (T.warp_reduce_bitor(x), T.warp_reduce_bitand(~x)), 2
    )
    expected = [int(np.bitwise_or.reduce(group(values.numpy(), n))) for n in range(64)]
    assert found == [expected, [~each for each in expected]]


@pytest.mark.parametrize("threads", [20, 96, 100])
def test_barriers_that_vote(target, threads):
    @T.prim_func
    def main(A: T.Tensor((4, threads), "int32"), Out: T.Tensor((4, 3, threads), "int32")):
        with T.Kernel(1, threads=threads):
            tx = T.get_thread_binding()
            for row in range(4):
                Out[row, 0, tx] = T.syncthreads_count(A[row, tx])
                Out[row, 1, tx] = T.syncthreads_and(A[row, tx])
                T.tvm_storage_sync("shared")
                Out[row, 2, tx] = T.syncthreads_or(A[row, tx])

    a = torch.randint(3, (4, threads), dtype=torch.int32)
    a[1], a[2], a[3, :-1], a[3, -1] = 2, 0, 0, 1
    expected = torch.stack([(a != 0).sum(1), a.all(1), a.any(1)], 1)
    assert target.compile(main, -1)(a).eq(expected[..., None]).all()


def test_a_barrier_votes_without_automatic_barriers_and_after_a_static_return(target):
    @T.prim_func
    def main(Out: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=128):
            tx = T.get_thread_binding()
            T.sync_threads(1, 128)
            if tx >= 64:
                return
            for i in range(3):
                Out[i, tx] = T.syncthreads_count(tx < 40 * i)

    run = target.compile(main, -1, pass_configs={"tl.disable_thread_storage_sync": True})
    assert run().tolist() == [[count] * 64 for count in (0, 40, 64)]


def test_a_barrier_that_votes_can_end_a_loop(target):
    @T.prim_func
    def main(A: T.Tensor(64, "int32"), Out: T.Tensor(64, "int32")):
        with T.Kernel(1, threads=64):
            tx, steps = T.get_thread_binding(), 0
            while T.syncthreads_or(A[tx] > steps):
                steps += 1
            Out[tx] = steps

    a = torch.randint(-200, 9, (64,), dtype=torch.int32)
    a[40] = 9
    assert target.compile(main, -1)(a).eq(9).all()


def test_a_barrier_cannot_vote_for_threads_that_data_has_sent_away():
    with pytest.raises(tegula.CompileError, match="put the test into the vote"):

        @T.prim_func
        def main(A: T.Tensor(64, "int32"), n: T.int32):
            with T.Kernel(1, threads=64):
                if T.get_thread_binding() >= n:
                    return
                A[0] = T.syncthreads_count(1)


def test_indices_for_warps_of_a_given_size(target):
    def compute(x, tx):
        given = T.get_lane_idx(8), T.get_warp_idx(warp_size=x), T.get_warp_group_idx(16, 3)
        return *given, T.get_warp_idx_sync(), T.get_warp_group_idx()

    n, lanes = np.arange(320), target.lanes
    found = per_thread(target, torch.full((320,), 24, dtype=torch.int32), compute, 5, threads=320)
    assert found == np.stack([n % 8, n // 24, n // 48, n // lanes, n // lanes // 4]).tolist()


def test_the_extents_of_a_launch(target):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor(n), Out: T.Tensor(9, "int32")):
        with T.Kernel(n, 3, threads=(16, 4), name="measure"):
            single = T.get_block_extent(1), T.get_thread_extent(), T.get_cluster_size()
            for at, extent in enumerate([*T.get_block_extents(), *T.get_thread_extents(), *single]):
                Out[at] = extent

    run = target.compile(main, -1)
    assert run(torch.zeros(1)).tolist() == [1, 3, 1, 16, 4, 1, 3, 16, 1]
    assert target.name == "cpu" or "measure" in run.kernel.get_kernel_source()


@pytest.mark.parametrize("target", ["cpu", "sm_90a"], indirect=True)
def test_a_plain_kernel_takes_clusters(target):
    @T.prim_func
    def main(Out: T.Tensor((4, 3, 3), "int32")):
        with T.Kernel(4, 3, threads=32, cluster_dims=2) as (bx, by):
            assert (T.get_cluster_dims(), T.get_cluster_extents()) == ([2, 1, 1], [2, 3, 1])
            T.cluster_arrive_relaxed()
            T.cluster_wait()
            for at, index in enumerate([*T.get_cluster_ids(), T.block_rank_in_cluster()]):
                Out[bx, by, at] = index

    expected = [[[x // 2, y, x % 2] for y in range(3)] for x in range(4)]
    assert target.compile(main, -1)().tolist() == expected
