"""A test on the thread's number that cuts through a warp still gets its barriers."""

import pytest
import torch

import tegula.language as T
from support import assert_equal


@pytest.mark.parametrize(("threads", "active"), [(64, 48), (64, 20), (128, 96), (100, 99)])
def test_some_of_the_threads_exchange_values(target, threads, active):
    @T.prim_func
    def main(A: T.Tensor(active), B: T.Tensor(active)):
        with T.Kernel(1, threads=threads):
            t, slots = T.get_thread_binding(), T.alloc_shared(threads, "float32")
            if t < active:
                slots[t] = A[t]
                B[t] = slots[active - 1 - t]

    a = torch.randn(active)
    assert_equal(target.compile(main, -1)(a), a.flip(0))
