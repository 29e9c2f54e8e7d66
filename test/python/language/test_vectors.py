"""Vector types, against torch on their lanes."""

import re

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, integers


def lanes(*shape, dtype, bound=9):
    """The torch tensor for a tensor of vectors of this shape."""
    kind = T.dtype(dtype)
    values = integers(*shape[:-1], shape[-1] * kind.lanes, bound=bound)
    return (values.abs() if kind.kind == "uint" else values).to(kind.as_torch())


def test_every_type_has_tilelangs_vectors():
    assert T.uint16x8 is T.dtype("uint16x8") and T.float8_e4m3x4 == "float8_e4m3fnx4"
    assert (T.bfloat16x2.bits, T.bfloat16x2.lanes, T.float32x4.bytes) == (16, 2, 16)
    assert T.float4_e2m1fnx2.as_torch() == torch.float4_e2m1fn_x2
    assert not hasattr(T, "float16x3")


@pytest.mark.parametrize(
    ("dtype", "scope"),
    [
        ("float16x2", "shared"),
        ("bfloat16x2", "local.fragment"),
        ("float32x4", "local.fragment"),
        ("int8x4", "local"),
        ("uint16x8", "shared"),
    ],
)
def test_copies_and_arithmetic_in_every_memory(target, dtype, scope):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((3, n), dtype), B: T.Tensor((3, n), dtype), C: T.Tensor((3, n), dtype)):
        with T.Kernel(T.ceildiv(n, 8), threads=32) as bx:
            tile = T.alloc_buffer((3, 8), dtype, scope)
            T.copy(A[0, bx * 8], tile)
            for i, j in T.Parallel(3, 8):
                C[i, bx * 8 + j] = T.max(tile[i, j] * B[i, bx * 8 + j], tile[2 - i, j]) + j

    a, b = lanes(3, 21, dtype=dtype), lanes(3, 21, dtype=dtype)
    column = torch.arange(21).repeat_interleave(T.dtype(dtype).lanes) % 8
    expected = torch.maximum(a.float() * b.float(), a.float().flip(0)) + column
    assert_equal(target.compile(main, 2)(a, b).float(), expected)


def test_copies_convert_lane_by_lane(target):
    @T.prim_func
    def main(
        A: T.Tensor((6, 20), "float32x4"),
        B: T.Tensor((8, 20), "float16x4"),
        C: T.Tensor((4, 6), "int8x4"),
    ):
        with T.Kernel(1, threads=64):
            T.annotate_safe_value({A: -3})
            tile = T.alloc_fragment((8, 20), "bfloat16x4")
            T.copy(A[0, 0], tile)
            T.copy(tile, B)
            T.copy(A[:, 7], C[0, :])
            T.copy(A[1, 0:18:3], C[1, :])
            T.fill(C[2, :], T.int8x4(1, 2, 3, 4))
            T.fill(C[3, :], 5)

    a = torch.randn(6, 80) * 20
    b, c = target.compile(main, [1, 2])(a)
    assert_equal(b, torch.cat([a, torch.full((2, 80), -3)]).bfloat16().half())
    whole = a.view(6, 20, 4).to(torch.int8)
    rows = whole[:, 7], whole[1, 0:18:3], torch.arange(1, 5).repeat(6), torch.full((24,), 5)
    assert_equal(c, torch.stack([row.flatten() for row in rows]))


def test_lanes_are_built_taken_out_and_reinterpreted(target):
    @T.prim_func
    def main(A: T.Tensor(80, "float16"), Words: T.Tensor((3, 40), "int32"), B: T.Tensor((2, 40))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(40):
                pair = T.float16x2(A[2 * i], A[2 * i + 1])
                octets = T.reinterpret(pair, T.int8x4)
                Words[0, i] = T.reinterpret(pair, T.int32)
                Words[1, i] = T.reinterpret(T.Shuffle([octets], [3, 2, 1, 0]), T.int32)
                Words[2, i] = T.reinterpret(T.Broadcast(A[i], 2), T.int32)
                B[0, i] = T.extract_lane(T.reinterpret(Words[0, i], T.float16x2), 1)
                B[1, i] = T.extract_lane(octets, 2)

    a = torch.randn(80).half()
    words, b = target.compile(main, [1, 2])(a)
    octets = a.view(torch.int8).view(40, 4)
    rows = a, octets.flip(1), a[:40].repeat_interleave(2)
    assert_equal(words, torch.stack([row.flatten().view(torch.int32) for row in rows]))
    assert_equal(b, torch.stack([a[1::2].float(), octets[:, 2].float()]))


@pytest.mark.parametrize("dtype", ["float16x2", "bfloat16x2", "float32x2"])
def test_functions_of_pairs(target, dtype):
    @T.prim_func
    def main(A: T.Tensor(40, dtype), B: T.Tensor(40, dtype), C: T.Tensor((9, 40), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(40):
                x, y = A[i], B[i]
                results = [f(x, y) for f in (T.add2, T.sub2, T.mul2, T.max2, T.min2)]
                results += [T.fma2(x, y, x), T.abs2(x), T.Select(x < y, -x, 1), T.sqrt(x * x)]
                for row, result in enumerate(results):
                    C[row, i] = result

    a, b = lanes(40, dtype=dtype), lanes(40, dtype=dtype)
    expected = [a + b, a - b, a * b, a.maximum(b), a.minimum(b), a * b + a, a.abs()]
    expected += [torch.where(a < b, -a, 1), a.abs()]
    assert_equal(target.compile(main, 2)(a, b), torch.stack(expected))


def test_integer_lanes_wrap_round_by_themselves(target):
    @T.prim_func
    def main(A: T.Tensor(32, "int8x4"), B: T.Tensor(32, "int8x4"), C: T.Tensor((7, 32), "int32x4")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                x, y = A[i], B[i]
                for row, z in enumerate([x * y, x + 200, x // 7, x % 7, x >> 2, ~x, T.popcount(x)]):
                    C[row, i] = z

    a, b = lanes(32, dtype="int8x4", bound=127), lanes(32, dtype="int8x4", bound=127)
    ones = sum((a.int() >> bit) & 1 for bit in range(8))
    expected = [a * b, a.int() + 200, a // 7, a % 7, a >> 2, ~a, ones]
    assert_equal(target.compile(main, 2)(a, b), torch.stack([x.int() for x in expected]))


def test_loops_and_branches_carry_vectors(target):
    @T.prim_func
    def main(A: T.Tensor((5, 24), "float32x4"), B: T.Tensor(24, "float32x4"), n: T.int32):
        with T.Kernel(1, threads=32):
            for j in T.Parallel(24):
                total = T.float32x4(0)
                for k in range(n):
                    total = total + A[k, j] if k % 2 else total - A[k, j]
                left = T.alloc_var(T.int32, init=j % 3)
                while left > 0:
                    total *= 2
                    left -= 1
                B[j] = total

    a = lanes(5, 24, dtype="float32x4")
    doublings = 2 ** (torch.arange(24).repeat_interleave(4) % 3)
    assert_equal(target.compile(main, 1)(a, 4), (a[1] + a[3] - a[0] - a[2]) * doublings)


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
def test_views_between_vectors_and_scalars(target, scope):
    @T.prim_func
    def main(A: T.Tensor((4, 40), "bfloat16"), B: T.Tensor((4, 40), "bfloat16")):
        with T.Kernel(1, threads=64):
            pairs = T.alloc_buffer((4, 20), T.bfloat16x2, scope)
            quads = T.view(A, 40, T.bfloat16x4)
            wide = T.view(pairs, 40, T.bfloat16x4)
            for i in T.Parallel(40):
                wide[i] = T.Shuffle([quads[i]], [1, 2, 3, 0])
            T.copy(T.view(pairs, (4, 40), T.bfloat16), B)

    a = torch.randn(4, 40).bfloat16()
    assert_equal(target.compile(main, 1)(a), a.view(40, 4).roll(-1, 1).view(4, 40))


def test_iterations_add_into_one_vector(target):
    @T.prim_func
    def main(A: T.Tensor((6, 40), "int32x2"), B: T.Tensor((2, 6), "int32x2")):
        with T.Kernel(1, threads=64):
            sums = T.alloc_fragment(6, "int32x2")
            for i, j in T.Parallel(6, 40):
                sums[i] += A[i, j]
            T.copy(sums, B[0, :])
            for i, j in T.Parallel(6, 40):
                T.atomic_add(B[1, i], A[i, j])

    a, b = lanes(6, 40, dtype="int32x2"), torch.zeros(2, 12, dtype=torch.int32)
    target.compile(main)(a, b)
    assert_equal(b, a.view(6, 40, 2).sum(1).flatten().expand(2, 12))


def test_an_index_that_wraps_when_counted_in_lanes_stays_outside(target):
    @T.prim_func
    def main(A: T.Tensor(8, "int32x4"), At: T.Tensor(4, "int32"), B: T.Tensor(4, "int32x4")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                B[i] = A[At[i]]

    a, at = torch.arange(1, 33).int(), torch.tensor([2**30, 7, -(2**30), 8]).int()
    expected = torch.zeros(16)
    expected[4:8] = a[28:]
    assert_equal(target.compile(main, 2)(a, at), expected)


def test_lanes_of_four_bits_are_stored_as_whole_bytes(target):
    @T.prim_func
    def main(A: T.Tensor(48, "int32x2"), Q: T.Tensor(48, "uint4x2"), B: T.Tensor(48, "float32x2")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(48):
                Q[i] = A[i]
            T.copy(Q, B)

    a = lanes(48, dtype="int32x2", bound=99)
    run = target.compile(main, [1, 2])
    q, b = run(a)
    assert_equal(q, (a[::2] & 15) + 16 * (a[1::2] & 15))
    assert_equal(b, a & 15)
    assert target.is_shader or "atomicrmw and" not in run.kernel.asm["llvm"]


def test_strided_and_unaligned_tensors(target):
    n, pitch = T.dynamic("n pitch")

    @T.prim_func
    def main(A: T.StridedTensor((3, n), (pitch, 1), "float32x4"), B: T.Tensor((3, n), "float32x4")):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(3, n):
                B[i, j] = A[i, j] + n

    a, run = lanes(3, 12, dtype="float32x4"), target.compile(main, 1)
    for start in (4, 1):
        assert_equal(run(a[:, start : start + 40]), a[:, start : start + 40] + 10)
    with pytest.raises(ValueError, match="in lanes"):
        run(a[:, :41])


@pytest.mark.parametrize("dtype", ["float16x2", "int8x2", "float32x4"])
def test_threads_exchange_vectors(gpu_target, dtype):
    @T.prim_func
    def main(A: T.Tensor(64, dtype), B: T.Tensor(64, dtype)):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            B[thread] = T.shfl_xor(A[thread], 1)

    a = lanes(64, dtype=dtype)
    assert_equal(gpu_target.compile(main, 1)(a), a.view(32, 2, -1).flip(1).flatten())


@pytest.mark.parametrize("dtype", ["float16x2", "int32x4"])
def test_a_scan_runs_in_each_lane(target, dtype):
    @T.prim_func
    def main(A: T.Tensor((3, 40), dtype), B: T.Tensor((3, 40), dtype)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((3, 40), dtype)
            T.copy(A, tile)
            T.cumsum(tile, dim=1)
            T.copy(tile, B)

    a = lanes(3, 40, dtype=dtype)
    assert_equal(target.compile(main, 1)(a), a.view(3, 40, -1).double().cumsum(1).flatten(1))


def test_a_manual_schedule_counts_statements_as_they_were_written(target):
    @T.prim_func
    def main(
        A: T.Tensor(5, "int32x2"),
        W: T.Tensor((5, 64, 32), "int4"),
        B: T.Tensor(5, "int32x2"),
        C: T.Tensor((64, 64), "int32"),
    ):
        with T.Kernel(1, threads=128):
            w, flat = T.alloc_shared((64, 32), "int4"), T.alloc_fragment(64 * 64, "int32")
            for k in T.Pipelined(5, stage=[0, 1, 1], order=[0, 2, 1]):
                T.copy(W[k, :, :], w)
                T.gemm(w, w, T.reshape(flat, (64, 64)), transpose_B=True)
                B[k] = A[k] * 3
            T.copy(T.reshape(flat, (64, 64)), C)

    a, w = lanes(5, dtype="int32x2"), integers(5, 64, 32, bound=7).to(torch.int8)
    b, c = target.compile(main, [2, 3])(a, w[..., ::2] & 15 | w[..., 1::2] << 4)
    assert_equal(b, a * 3)
    assert_equal(c, (w.double() @ w.double().mT).sum(0))


def test_a_vector_prints_as_its_lanes(capfd):
    @T.prim_func
    def main(A: T.Tensor(1, "float16x2")):
        with T.Kernel(1):
            T.print(A)

    Target("cpu").compile(main)(torch.tensor([1.5, -2]).half())
    assert capfd.readouterr().out == "A[0] = (1.5, -2)\n"


def test_a_vector_moves_in_one_instruction():
    @T.prim_func
    def main(A: T.Tensor(128, "float32x4"), B: T.Tensor(128, "float16x4")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(128):
                B[i] = A[i]

    ptx = Target("sm_90a").compile(main, 1).kernel.get_kernel_source()
    accesses = re.findall(r"\b(ld|st)\.global\S*?\.v(\d)\.[bfu](\d+)", ptx)
    assert [(kind, int(count) * int(bits)) for kind, count, bits in accesses] == [
        ("ld", 128),
        ("st", 64),
    ]
    assert len(re.findall(r"\b(ld|st)\.global", ptx)) == 2


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: x + T.float32x4(1), TypeError, "different numbers of lanes"),
        (lambda x: T.float32(x), TypeError, "T.extract_lane"),
        (lambda x: T.float16x2(1, 2, 3), TypeError, "one for each lane"),
        (lambda x: T.extract_lane(x, 2), IndexError, "out of bounds"),
        (lambda x: T.reinterpret(x, T.int8x2), TypeError, "widths differ"),
        (lambda x: T.add2(x, T.float32x2(1)), TypeError, "all one of"),
        (lambda x: T.Shuffle([x], [0, 1, 1]), ValueError, "power of two"),
        (lambda x: T.reduce_sum(*[T.alloc_fragment(1, x.dtype)] * 2), TypeError, "T.view"),
    ],
)
def test_misuse_is_refused(misuse, error, message):
    @tegula.jit
    def main(A: T.Tensor(4, "float16x2")):
        with T.Kernel(1):
            misuse(A[0])

    with pytest.raises(error, match=message):
        main.get_tir()
