"""Manual schedules: any that is accepted gives the serial loop's result."""

import itertools

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers

steps = T.dynamic("steps")


def chained(stage, order):
    """Loads two tiles, multiplies, rescales the product in registers, and accumulates it."""
    tiles = T.Tensor((steps, 64, 32), "float16")

    @T.prim_func
    def main(A: tiles, B: tiles, out: T.Tensor((64, 64))):
        with T.Kernel(1):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            product, total = (T.alloc_fragment((64, 64), "float32") for _ in range(2))
            T.clear(total)
            for k in T.Pipelined(steps, stage=stage, order=order):
                weight = k + 1
                T.copy(A[k, :, :], a)
                T.copy(B[k, :, :], b)
                T.gemm(a, b, product, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += product[i, j] * weight + a[i, 0]
            T.copy(total, out)

    return main


@pytest.mark.parametrize(
    ("stage", "order"),
    [
        ([0, 0, 2, 2], [0, 1, 2, 3]),
        ([0, 1, 2, 2], [3, 2, 0, 1]),
        ([0, 0, 1, 2], [0, 1, 2, 3]),
        ([0, 0, 1, 2], [2, 3, 1, 0]),
        ([1, 0, 1, 3], [0, 3, 1, 2]),
    ],
)
def test_a_schedule_keeps_the_result(target, stage, order):
    switches = {"tegula.disable_extra_stages": True}
    run = target.compile(chained(stage, order), -1, pass_configs=switches)
    for count in (0, 1, 2, 7):
        a, b = (integers(count, 64, 32, dtype=torch.float16) for _ in range(2))
        weights = torch.arange(1, count + 1).view(-1, 1, 1)
        assert_equal(run(a, b), (a.float() @ b.float().mT * weights + a[:, :, :1]).sum(0))
    if target.has("register_staging") and not target.has("async_copy"):
        assert has_remark(run.kernel, "prefetched-in-registers")
    elif target.name != "cpu":
        assert has_remark(run.kernel, "pipelined", stages=max(stage) + 1)


def test_every_small_schedule_is_right_or_refused():
    def program(stage, order):
        @T.prim_func
        def main(A: T.Tensor((5, 4), "int32"), out: T.Tensor((5, 4), "int32")):
            with T.Kernel(1):
                state = T.alloc_shared(4, "int32")
                T.clear(state)
                for k in T.Pipelined(5, stage=stage, order=order):
                    first = state[0]
                    for i in T.Parallel(4):
                        state[i] += A[k, i]
                    for i in T.Parallel(4):
                        out[k, i] = first * A[k, i]

        return main

    a = integers(5, 4, dtype=torch.int32, bound=99)
    expected = (a.cumsum(0) - a)[:, :1] * a
    accepted = 0
    for stage, order in itertools.product(
        itertools.product((0, 1), repeat=3), itertools.permutations(range(3))
    ):
        # The state's read and write must alternate, and the result must follow the read.
        read, write, use = zip(stage, order, strict=True)
        is_valid = read < write < (read[0] + 1, read[1]) and read < use
        if is_valid:
            assert_equal(tegula.compile(program(stage, order), -1, target="cpu")(a), expected)
            accepted += 1
        else:
            with pytest.raises(tegula.CompileError, match="the schedule runs this before line"):
                tegula.compile(program(stage, order), -1, target="cpu")
    assert accepted > 10


@pytest.mark.parametrize(
    ("stage", "order", "message"),
    [
        ([0, 0, 1], [0, 1, 2], "the loop has 4 statements"),
        ([0, 0, 1, 1], [0, 1, 2, 2], "no two statements can have the same order"),
        ([0, 2, 1, 1], [0, 1, 2, 3], "for the sake of 'b'"),
    ],
)
def test_a_wrong_schedule_is_refused(stage, order, message):
    with pytest.raises(tegula.CompileError, match=rf"test_schedule.py:\d+: .*{message}"):
        tegula.compile(chained(stage, order), -1, target="sm_90a")
