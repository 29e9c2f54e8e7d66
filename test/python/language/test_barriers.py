"""Mbarriers, and the copies and gemms that an author waits for."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, run_explicit

half = torch.float16


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("threads", "split"), [(256, 128), (100, 40), (64, 63)])
def test_two_sides_hand_a_tile_over(chip, threads, split):
    @T.prim_func
    def main(A: T.Tensor((5, 96)), B: T.Tensor((5, 96))):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_shared(96, "float32")
            full, empty = T.alloc_barrier(threads - split), T.alloc_barrier(split)
            if T.get_thread_binding() < split:
                for k in T.serial(5):
                    T.barrier_wait(full, k)
                    for i in T.Parallel(96):
                        B[k, i] = tile[95 - i]
                    T.barrier_arrive(empty)
            else:
                for k in T.serial(5):
                    T.barrier_wait(empty, k + 1)
                    for i in T.Parallel(96):
                        tile[i] = 2 * A[k, i]
                    T.barrier_arrive(full)

    if split % 32:
        with pytest.raises(tegula.CompileError, match="same warp"):
            tegula.compile(main, -1, target=chip)
        return
    a = integers(5, 96)
    assert_equal(run_explicit(chip, main, a), 2 * a.flip(1))


def specialized(form, stages=2, arrivals=128, start=1):
    """A product whose producer is picked in one of the ways that people write."""

    @T.prim_func
    def main(A: T.Tensor((128, 200), half), B: T.Tensor((200, 64), half), C: T.Tensor((128, 64))):
        with T.Kernel(2, threads=256) as bx:
            a = T.alloc_shared((stages, 64, 32), half)
            b = T.alloc_shared((stages, 32, 64), half)
            acc = T.alloc_fragment((64, 64), "float32")
            full = T.alloc_barrier([1 if form in ("elect", "thread") else 128] * stages)
            empty = T.alloc_barrier([arrivals] * stages)

            @T.macro
            def load(k):
                T.mbarrier_wait_parity(empty[k % stages], (k // stages) ^ start)
                T.tma_copy(A[bx * 64, k * 32], a[k % stages, :, :], barrier=full[k % stages])
                T.tma_copy(B[k * 32, 0], b[k % stages, :, :], barrier=full[k % stages])
                T.mbarrier_arrive(full[k % stages])

            @T.macro
            def multiply(k):
                T.mbarrier_wait_parity(full[k % stages], k // stages)
                T.gemm(a[k % stages, :, :], b[k % stages, :, :], acc)
                T.mbarrier_arrive(empty[k % stages])

            with T.ws(0):
                T.clear(acc)
            if form == "inside":
                for k in T.serial(7):
                    with T.ws(1):
                        load(k)
                    with T.ws(0):
                        multiply(k)
            else:
                with T.ws(0):
                    for k in T.serial(7):
                        multiply(k)
                tx = T.get_thread_binding()
                if tx == 130 if form == "thread" else tx >= 128:  # noqa: SIM102
                    if T.shuffle_elect(128) if form == "elect" else True:
                        for k in T.serial(7):
                            load(k)
            with T.ws(0):
                T.copy(acc, C[bx * 64, 0])

    return main


@pytest.mark.parametrize("form", ["warpgroup", "inside", "elect", "thread"])
def test_a_producer_feeds_a_gemm(form):
    a, b = integers(128, 200, dtype=half), integers(200, 64, dtype=half)
    assert_equal(run_explicit("sm_90a", specialized(form), a, b), a.float() @ b.float())


@pytest.mark.parametrize("mistake", [{"arrivals": 129}, {"arrivals": 64}, {"start": 0}])
def test_a_wrong_count_or_parity_is_reported(mistake):
    kernel = tegula.compile(specialized("warpgroup", **mistake), -1, target="sm_90a")
    with pytest.raises(tegula.SimulationError, match="'empty'"):
        kernel.simulate(integers(128, 200, dtype=half), integers(200, 64, dtype=half))


def test_the_cpu_target_simulates_such_a_kernel():
    a, b = integers(128, 200, dtype=half), integers(200, 64, dtype=half)
    kernel = tegula.compile(specialized("inside"), -1, target="cpu")
    assert_equal(kernel(a, b), a.float() @ b.float())


@pytest.mark.parametrize("scope", [None, 128])
def test_all_the_threads_load_compute_and_store_by_tma(scope):
    @T.prim_func
    def main(A: T.Tensor((90, 64)), B: T.Tensor((90, 64))):
        with T.Kernel(1, threads=128):
            loaded, result = (
                T.alloc_shared((16, 64), "float32"),
                T.alloc_shared((16, 64), "float32"),
            )
            landed = T.alloc_barrier(128)
            for k in T.serial(6):
                T.tma_copy(A[16 * k, 0], loaded, barrier=landed, leader_scope_threads=scope)
                T.barrier_arrive(landed)
                T.barrier_wait(landed, k)
                T.tma_store_wait(0)
                for i, j in T.Parallel(16, 64):
                    result[i, j] = loaded[i, 63 - j] + k
                T.tma_copy(result, B[16 * k, 0], eviction_policy="evict_first")

    a = integers(90, 64)
    expected = a.flip(1) + torch.arange(90)[:, None] // 16
    assert_equal(run_explicit("sm_90a", main, a), expected)


def announcing(first, second):
    @T.prim_func
    def main(A: T.Tensor(64), B: T.Tensor(64)):
        with T.Kernel(1, threads=32):
            tile, landed = T.alloc_shared(64, "float32"), T.alloc_barrier(1)
            if T.shuffle_elect(0):
                T.tma_copy(A, tile, barrier=landed)
                T.mbarrier_expect_tx(landed, first)
                T.mbarrier_arrive_expect_tx(landed, second)
            T.barrier_wait(landed, 0)
            T.fence_proxy_async()
            T.copy(tile, B)

    return main


def test_bytes_that_are_announced_and_never_land_hold_the_phase_open():
    a = integers(64)
    assert_equal(run_explicit("sm_90a", announcing(0, 0), a), a)
    for extra in ((16, 0), (0, 16)):
        with pytest.raises(tegula.SimulationError, match="'landed'"):
            tegula.compile(announcing(*extra), -1, target="sm_90a").simulate(a)


def test_gemms_stay_in_flight_until_their_wait():
    @T.prim_func
    def main(A: T.Tensor((64, 64), half), B: T.Tensor((2, 64, 64), half), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), half), T.alloc_shared((2, 64, 64), half)
            first, second = (T.alloc_fragment((64, 64), "float32") for _ in (0, 1))
            weights = T.alloc_fragment((64, 64), half)
            T.copy(A, a)
            T.copy(B, b)
            T.wgmma_gemm(a, b[0, :, :], first, clear_accum=True)
            T.wgmma_gemm(a, b[1, :, :], second, transpose_B=True, clear_accum=True)
            T.wait_wgmma(1)
            for i, j in T.Parallel(64, 64):
                weights[i, j] = T.clamp(first[i, j], -3, 3)
            T.wait_wgmma(0)
            T.fill(a, 1)
            T.wgmma_gemm(weights, a, second)
            T.wait_wgmma(0)
            T.copy(second, C)

    a, b = integers(64, 64, dtype=half), integers(2, 64, 64, dtype=half)
    first, second = a.float() @ b[0].float(), a.float() @ b[1].float().T
    assert_equal(run_explicit("sm_90a", main, a, b), second + first.clamp(-3, 3).sum(1, True))
    log = tegula.compile(main, -1, target="sm_90a").explain()
    assert "serializ" not in log


def test_a_gemm_that_is_read_before_its_wait_is_reported():
    @T.prim_func
    def main(A: T.Tensor((64, 64), half), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((64, 64), half), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.wgmma_gemm(a, a, acc, clear_accum=True)
            T.wait_wgmma(1)
            T.copy(acc, C)

    with pytest.raises(tegula.SimulationError, match="wait"):
        tegula.compile(main, -1, target="sm_90a").simulate(integers(64, 64, dtype=half))


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
def test_async_copies_are_double_buffered_by_hand(chip):
    @T.prim_func
    def main(A: T.Tensor((64, 152), half), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, acc = T.alloc_shared((2, 64, 32), half), T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            T.async_copy(A[0, 0], a[0, :, :])
            for k in T.serial(5):
                T.async_copy(A[0, 32 * k + 32], a[(k + 1) % 2, :, :])
                T.ptx_wait_group(1)
                T.gemm(a[k % 2, :, :], a[k % 2, :, :], acc, transpose_B=True)
            T.ptx_wait_group(0)
            T.copy(acc, C)

    a = integers(64, 152, dtype=half)
    assert_equal(run_explicit(chip, main, a), a.float() @ a.float().T)


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("width", "on_barrier"), [(1, False), (2, True), (4, False)])
def test_each_thread_copies_a_run_of_its_own(chip, width, on_barrier):
    @T.prim_func
    def main(A: T.Tensor((64, width)), B: T.Tensor((64, width))):
        with T.Kernel(1, threads=64):
            tile, landed = T.alloc_shared((64, width), "float32"), T.alloc_barrier(64)
            tx = T.get_thread_binding()
            source, dest = T.access_ptr(A[tx, 0], "r", width), T.access_ptr(tile[tx, 0], "w", width)
            T.ptx_cp_async(dest, source, width, tx % 3 != 0)
            if on_barrier:
                T.cp_async_barrier_noinc(landed)
                T.barrier_wait(landed, 0)
            else:
                T.ptx_commit_group()
                T.ptx_wait_group(0)
            for i, j in T.Parallel(64, width):
                B[i, j] = tile[63 - i, j]

    a = integers(64, width)
    expected = (a * (torch.arange(64)[:, None] % 3 != 0)).flip(0)
    assert_equal(run_explicit(chip, main, a), expected)


def budgeted(kept, taken):
    @T.prim_func
    def main(A: T.Tensor((256, 16), half), B: T.Tensor((16, 160), half), C: T.Tensor((256, 160))):
        with T.Kernel(1, threads=384):
            a, b = T.alloc_shared((256, 16), half), T.alloc_shared((16, 160), half)
            acc, full = T.alloc_fragment((256, 160), "float32"), T.alloc_barrier(128)
            if T.get_thread_binding() < 128:
                T.dec_max_nreg(kept)
                T.tma_copy(A, a, barrier=full)
                T.tma_copy(B, b, barrier=full)
                T.barrier_arrive(full)
            else:
                T.set_max_nreg(taken, 1)
                T.barrier_wait(full, 0)
                T.wgmma_gemm(a, b, acc, clear_accum=True)
                T.wait_wgmma(0)
                T.copy(acc, C)

    return main


def test_consumers_take_the_registers_that_a_producer_gives_up():
    a, b = integers(256, 16, dtype=half), integers(16, 160, dtype=half)
    assert_equal(run_explicit("sm_90a", budgeted(24, 240), a, b), a.float() @ b.float())
    ptx = tegula.compile(budgeted(24, 240), -1, target="sm_90a").asm["ptx"]
    assert "setmaxnreg.dec.sync.aligned.u32 24" in ptx
    assert "setmaxnreg.inc.sync.aligned.u32 240" in ptx


def test_budgets_that_would_hang_are_refused():
    with pytest.raises(tegula.CompileError, match=r"add up to 520.*would hang"):
        tegula.compile(budgeted(40, 240), -1, target="sm_90a")


def test_a_warpgroup_gemm_adds_into_16_bits():
    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 32), "float16")
            wide, narrow = (T.alloc_fragment((64, 64), kind) for kind in ("float32", "float16"))
            T.copy(A, a)
            T.fill(narrow, 1)
            T.wgmma_gemm(a, a, wide, transpose_B=True, clear_accum=True)
            T.wgmma_gemm(a, a, narrow, transpose_B=True)
            T.wait_wgmma(1)
            T.copy(wide, C)
            T.wait_wgmma(0)
            for i, j in T.Parallel(64, 64):
                C[i, j] += narrow[i, j]

    a = integers(64, 32, dtype=torch.float16)
    assert_equal(run_explicit("sm_90a", main, a), 2 * (a.float() @ a.float().T) + 1)
