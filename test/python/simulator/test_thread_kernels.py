"""What `kernel.simulate` says about compiled kernels that use threads, atomics and pointers."""

import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import blames
from support import assert_equal, integers

NO_BARRIERS = {"tl.disable_thread_storage_sync": True}


def compiled(program, out_idx=None, **options):
    return tegula.compile(program, out_idx, target="sm_90a", **options)


def handshake(store_order, load_order, awaited=1):
    @T.prim_func
    def main(Flag: T.Tensor(1, "int32"), Data: T.Tensor(1, "int32"), Out: T.Tensor(32, "int32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            if tx < 32:
                while T.atomic_load(Flag[0], load_order) != awaited:
                    pass
                Out[tx] = Data[0]  # here
            if tx == 40:
                Data[0] = 7
                T.atomic_store(Flag[0], 1, store_order)

    return main


def run_handshake(*args):
    flag, data = torch.zeros(2, 1, dtype=torch.int32)
    return compiled(handshake(*args), -1, pass_configs=NO_BARRIERS).simulate(flag, data)


@pytest.mark.parametrize("orders", [("release", "acquire"), ("seq_cst", "seq_cst")])
def test_release_and_acquire_hand_data_to_another_warp(orders):
    assert run_handshake(*orders).tolist() == [7] * 32


@pytest.mark.parametrize("orders", [("relaxed", "acquire"), ("release", "relaxed")])
def test_a_relaxed_flag_does_not(orders):
    with blames(handshake, tegula.SimulationError, r"race: thread 0 reads 'Data' .* thread 40"):
        run_handshake(*orders)


def test_a_flag_that_never_comes_is_a_deadlock_at_its_loop():
    message = r"(?s)^deadlock: .*warp 0: waiting for memory to change.*\n +while T.atomic_load"
    with pytest.raises(tegula.SimulationError, match=message):
        run_handshake("release", "acquire", 2)


def test_blocks_can_take_their_turns_in_reverse():
    @T.prim_func
    def main(Turn: T.Tensor(1, "int32"), Digits: T.Tensor(64, "int32")):
        with T.Kernel(5, threads=64) as bx:
            tx = T.get_thread_binding()
            if tx == 0:
                while T.atomic_load(Turn[0], "acquire") != 4 - bx:
                    pass
            T.sync_threads()
            Digits[tx] = 10 * Digits[tx] + bx
            T.sync_threads()
            if tx == 0:
                T.atomic_add(Turn[0], 1, "release")

    digits = torch.zeros(64, dtype=torch.int32)
    compiled(main).simulate(torch.zeros(1, dtype=torch.int32), digits)
    assert digits.tolist() == [43210] * 64


def test_a_grid_barrier_needs_every_block():
    @T.prim_func
    def main(A: T.Tensor((6, 128)), Out: T.Tensor((6, 128))):
        Doubled = T.alloc_global((6, 128), "float32")
        with T.Kernel(6) as bx:
            for i in T.Parallel(128):
                Doubled[bx, i] = 2 * A[bx, i]
            T.sync_grid()
            for i in T.Parallel(128):
                Out[bx, i] = Doubled[5 - bx, 127 - i]

    kernel, a = compiled(main, -1), integers(6, 128)
    assert_equal(kernel.simulate(a), 2 * a.flip(0, 1))
    with pytest.raises(tegula.SimulationError, match=r"deadlock: .* 5 are left out"):
        kernel.simulate(a, blocks=[0])


def test_a_barrier_that_some_threads_never_reach():
    def build():
        @T.prim_func
        def main(Counts: T.Tensor(64, "int32")):
            with T.Kernel(1, threads=64):
                for _ in T.serial(Counts[T.get_thread_binding()]):
                    T.sync_threads(1, 64)  # here

        return main

    kernel, counts = compiled(build()), torch.full((64,), 2, dtype=torch.int32)
    kernel.simulate(counts)
    counts[32:] = 1
    message = r"(?s)exit of warp 1.*warp 0: waiting for barrier \d+, with 32 of 64.*# here"
    with pytest.raises(tegula.SimulationError, match=message):
        kernel.simulate(counts)


def test_atomics_on_an_output_that_nothing_clears():
    @T.prim_func
    def main(A: T.Tensor(128), Sums: T.Tensor(128)):
        with T.Kernel(2):
            T.atomic_add(Sums, A)

    with pytest.raises(tegula.SimulationError, match="'Sums' is read here before it is written"):
        compiled(main, -1).simulate(torch.ones(128))


def test_a_table_of_pointers_and_a_null_entry():
    def build():
        @T.prim_func
        def main(Table: T.Tensor(3, T.ptr), Out: T.Tensor((3, 64))):
            with T.Kernel(3, threads=64) as bx:
                Row = T.make_tensor(Table[bx], 64, "float32")
                for i in T.Parallel(64):
                    Out[bx, i] = Row[i]  # here

        return main

    kernel, rows = compiled(build(), -1), [integers(64) for _ in range(3)]
    table = torch.tensor([row.data_ptr() for row in rows])
    assert_equal(kernel.simulate(table), torch.stack(rows))
    table[2] = 0
    with blames(build, tegula.SimulationError, "out-of-range access: .* is in no buffer"):
        kernel.simulate(table)


def test_printing_and_a_failed_assertion(capsys):
    def build():
        @T.prim_func
        def main(A: T.Tensor((2, 32), "int32")):
            with T.Kernel(2, threads=32) as bx:
                tx = T.get_thread_binding()
                if A[bx, tx] < 0:
                    T.print(A[bx, tx], "negative")
                T.device_assert(A[bx, tx] >= 0, "100% wrong")  # here

        return main

    a = torch.zeros(2, 32, dtype=torch.int32)
    a[1, 9] = -12345
    with blames(build, tegula.SimulationError, "T.device_assert failed: 100% wrong"):
        compiled(build()).simulate(a)
    assert "-12345" in capsys.readouterr().out
