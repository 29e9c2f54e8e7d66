"""Tensors that overlap: within a block, the result is that of one statement after another."""

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, has_remark, integers

HOPPER = Target("sm_90a")
M, N = T.dynamic("M, N")


def shifted(size, shift):
    """Memory, and a source and a destination in it that are `shift` elements apart."""
    memory = torch.randn(size + abs(shift))
    return memory, memory[max(-shift, 0) :][:size], memory[max(shift, 0) :][:size]


@pytest.mark.parametrize("extent", [1000, 40_000, N], ids=["tile", "large", "dynamic"])
def test_a_copy_reads_all_before_it_writes(target, extent):
    @T.prim_func
    def main(A: T.Tensor(extent, "float32"), B: T.Tensor(extent, "float32")):
        with T.Kernel(1):
            T.annotate_restrict_buffers(A, B)
            T.copy(A, B)

    run = target.compile(main)
    for shift in (4, -4):
        memory, source, dest = shifted(9000 if extent is N else extent, shift)
        expected = memory.clone()
        expected[dest.storage_offset() :][: len(dest)] = source
        run(source, dest)
        assert_equal(memory, expected)


@pytest.mark.parametrize("widens", [False, True])
def test_a_copy_converts_in_place(target, widens):
    types = ("float16", "float32") if widens else ("float32", "float16")

    @T.prim_func
    def main(A: T.Tensor((M, 96), types[0]), B: T.Tensor((M, 96), types[1])):
        with T.Kernel(1):
            T.annotate_restrict_buffers(A, B)
            T.copy(A, B)

    memory = torch.zeros(100 * 96)
    a, b = (memory.view(getattr(torch, name))[: len(memory)].view(100, 96) for name in types)
    a.copy_(values := integers(100, 96, bound=1000))
    target.compile(main)(a, b)
    assert_equal(b, values)


def test_a_copy_of_any_length_moves_up_within_one_tensor(target):
    @T.prim_func
    def main(A: T.Tensor(N, "float32")):
        with T.Kernel(1):
            T.copy(A[0 : N - 3], A[3:N])

    a = torch.randn(9000)
    expected = torch.cat([a[:3], a[:-3]])
    target.compile(main)(a)
    assert_equal(a, expected)


def test_a_parallel_loop_reads_before_it_writes(target):
    @T.prim_func
    def main(
        A: T.Tensor(600, "float32"),
        Order: T.Tensor(600, "int32"),
        B: T.Tensor(600, "float32"),
        count: T.int32,
    ):
        with T.Kernel(1):
            T.annotate_restrict_buffers(A, B)
            for i in T.Parallel(600):
                if i < count:
                    B[i] = 2 * A[Order[i]]
                else:
                    B[i] = A[i - count]

    a, order = torch.randn(600), torch.randperm(600).int()
    expected = torch.cat([2 * a[order[:500]], a[:100]])
    target.compile(main)(a, order, a, 500)
    assert_equal(a, expected)


def test_threads_that_share_an_iteration_update_it_once(target):
    @T.prim_func
    def main(X: T.Tensor((4, 256)), A: T.Tensor(4), B: T.Tensor(4), Y: T.Tensor((4, 256))):
        with T.Kernel(1):
            T.annotate_restrict_buffers(A, B)
            x, scale = T.alloc_fragment((4, 256), "float32"), T.alloc_fragment(4, "float32")
            T.copy(X, x)
            for i in T.Parallel(4):
                B[i] = A[i] + 1
                scale[i] = A[i]
            for i, j in T.Parallel(4, 256):
                Y[i, j] = x[i, j] * scale[i]

    x, a = integers(4, 256), integers(4)
    expected = a + 1
    assert_equal(target.compile(main, -1)(x, a, a), x * expected[:, None])
    assert_equal(a, expected)


@pytest.mark.parametrize(
    "schedule", [{"num_stages": 3}, {"stage": [0, 2], "order": [0, 1]}], ids=["stages", "manual"]
)
def test_a_load_does_not_run_ahead_of_the_store_that_feeds_it(target, schedule):
    @T.prim_func
    def main(A: T.Tensor((M, 64), "float32"), B: T.Tensor((M, 64), "float32")):
        with T.Kernel(1):
            T.annotate_restrict_buffers(A, B)
            row = T.alloc_shared(64, "float32")
            for k in T.Pipelined(1, M, **schedule):
                T.copy(A[k - 1, :], row)
                for j in T.Parallel(64):
                    B[k, j] += row[j]

    a = integers(6, 64)
    expected = a.cumsum(0)
    target.compile(main)(a, a)
    assert_equal(a, expected)


@T.macro
def square(A, acc):
    a = T.alloc_shared((64, 64), "float16")
    T.copy(A, a)
    T.gemm(a, a, acc, clear_accum=True)


@pytest.mark.parametrize("reads_back", [False, True])
def test_an_accumulators_stores_keep_their_order(target, reads_back):
    matrix = T.Tensor((64, 64), "float16")

    @T.prim_func
    def main(A: matrix, C: matrix, D: matrix):
        with T.Kernel(1):
            T.annotate_restrict_buffers(C, D)
            acc = T.alloc_fragment((64, 64), "float32")
            square(A, acc)
            for i, j in T.Parallel(64, 64):
                C[i, j] = acc[i, j]
                D[i, j] = 2 * D[i, j] if reads_back else -acc[i, j]

    a, c = (integers(64, 64, dtype=torch.float16, bound=2) for _ in range(2))
    target.compile(main)(a, c, c)
    assert_equal(c, a.float() @ a.float() * (2 if reads_back else -1))


def test_a_store_stays_before_the_flag_that_publishes_it():
    def program(order):
        @T.prim_func
        def main(
            A: T.Tensor((64, 64), "float16"),
            C: T.Tensor((64, 64), "float16"),
            Ready: T.Tensor((64, 64), "int32"),
        ):
            with T.Kernel(1):
                acc = T.alloc_fragment((64, 64), "float32")
                square(A, acc)
                for i, j in T.Parallel(64, 64):
                    C[i, j] = acc[i, j]
                    T.atomic_store(Ready[i, j], 1, order)

        return tegula.compile(main, target="sm_90a")

    assert has_remark(program("relaxed"), "transfer", source="C (staged)")
    assert not has_remark(program("release"), "transfer", source="C (staged)")


@pytest.mark.parametrize("side", ["read by the writer", "written by the writer", "two loops"])
def test_a_result_in_subtiles_keeps_its_dependences(side):
    result = T.Tensor((M, 128), "float16")

    @T.prim_func
    def main(
        A: T.Tensor((M, 64), "float16"),
        B: T.Tensor((64, 128), "float16"),
        C: result,
        Y: result,
        Z: result,
        is_plain: T.int32,
    ):
        with T.Kernel(T.ceildiv(M, 64)) as block:
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 128), "float16")
            acc, out = T.alloc_fragment((64, 128), "float32"), T.alloc_shared((64, 128), "float16")
            top = block * 64
            T.clear(acc)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[top, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, acc)
            for i, j in T.Parallel(64, 128):
                out[i, j] = acc[i, j] + (Z[top + i, 127 - j] if side.startswith("read") else 0)
                if side.startswith("written"):
                    Y[top + i, j] = acc[i, j]
            if is_plain:
                T.copy(out, C[top, 0])
            else:
                if side == "two loops":
                    for i, j in T.Parallel(64, 128):
                        Y[top + i, j] = out[i, j]
                for i, j in T.Parallel(64, 128):
                    Z[top + i, j] = out[i, j] + Y[top + i, 127 - j]

    shapes = (128, 64), (64, 128), (128, 128), (128, 128), (128, 128)
    a, b, c, y, z = (integers(*shape, dtype=torch.float16, bound=2) for shape in shapes)
    product = a.float() @ b.float()
    expected = product + ((y + z) if side.startswith("read") else product).flip(1)
    HOPPER.compile(main)(a, b, c, y, z, 0)
    assert_equal(z, expected)


def test_a_tensor_at_an_address_may_be_an_argument(target):
    @T.prim_func
    def main(A: T.Tensor((6, 64), "float32"), Address: T.Tensor(1, "int64")):
        with T.Kernel(1):
            B = T.make_tensor(Address[0], (6, 64), "float32")
            row = T.alloc_shared(64, "float32")
            for k in T.Pipelined(1, 6, num_stages=3):
                T.copy(A[k - 1, :], row)
                for j in T.Parallel(64):
                    B[k, j] += row[j]

    a = integers(6, 64)
    expected = a.cumsum(0)
    kernel = tegula.compile(main, target=target.name)
    (kernel if target.name == "cpu" else kernel.simulate)(a, torch.tensor([a.data_ptr()]))
    assert_equal(a, expected)


def test_loads_stay_behind_a_wait_for_another_kernel():
    def program(order):
        @T.prim_func
        def main(
            Ready: T.Tensor(1, "int32"), A: T.Tensor((M, 64)), Bias: T.Tensor(N), B: T.Tensor(64)
        ):
            with T.Kernel(1):
                row, total = T.alloc_shared(64, "float32"), T.alloc_fragment(64, "float32")
                while T.atomic_load(Ready[0], order) == 0:
                    pass
                T.copy(Bias[0], total)
                for k in T.Pipelined(M, num_stages=2):
                    T.copy(A[k, :], row)
                    for j in T.Parallel(64):
                        total[j] += row[j]
                T.copy(total, B)

        return HOPPER.compile(main, -1)

    unordered, ordered = program("relaxed"), program("acquire")
    assert has_remark(unordered.kernel, "warp-specialized")
    assert "ld.global.nc" in unordered.kernel.asm["ptx"]
    assert has_remark(ordered.kernel, "not-warp-specialized")
    assert "ld.global.nc" not in ordered.kernel.asm["ptx"]
    a, bias = integers(5, 64), integers(64)
    assert_equal(ordered(torch.ones(1, dtype=torch.int32), a, bias), a.sum(0) + bias)


def test_a_loop_that_writes_several_tensors(target):
    @T.prim_func
    def main(Log: T.Tensor((2, 500), "float32"), A: T.Tensor(500), B: T.Tensor(500)):
        with T.Kernel(1):
            for i in T.Parallel(500):
                x = A[i]
                Log[0, i], Log[1, i] = x, -x
                B[i] = 2 * x

    log, (memory, source, dest) = torch.zeros(2, 500), shifted(500, 3)
    before = source.clone()
    target.compile(main)(log, source, dest)
    assert_equal(log, torch.stack([before, -before]))
    assert_equal(memory[3:], 2 * before)
