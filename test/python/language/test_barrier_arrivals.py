import pytest

import tegula
import tegula.language as T
from support import Target, assert_equal, integers


def handover(writes_first=True):
    """Each half of the block passes rows to the other, and waits only when it must."""

    @T.prim_func
    def main(A: T.Tensor((4, 128)), B: T.Tensor((4, 128))):
        with T.Kernel(1, threads=256):
            thread, slots = T.get_thread_binding(), T.alloc_shared((2, 128), "float32")
            if thread < 128:
                for k in T.serial(4):
                    if k >= 2:
                        T.sync_threads(3 + k % 2, 256)
                    if not writes_first:
                        T.named_barrier_arrive(1 + k % 2, 256)
                    slots[k % 2, thread] = A[k, thread]
                    if writes_first:
                        T.named_barrier_arrive(1 + k % 2, 256)
            else:
                for k in T.serial(4):
                    T.sync_threads(1 + k % 2, 256)
                    B[k, thread - 128] = slots[k % 2, 255 - thread]
                    if k < 2:
                        T.named_barrier_arrive(3 + k % 2, 256)

    return main


def test_one_side_of_a_named_barrier_can_go_on(target):
    a = integers(4, 128, bound=100)
    assert_equal(target.compile(handover(), -1)(a), a.flip(1))


def test_the_simulator_sees_a_write_after_the_arrival():
    with pytest.raises(tegula.SimulationError, match=r"race|uninitialised"):
        Target("sm_90a").compile(handover(False), -1).kernel.simulate(integers(4, 128))
