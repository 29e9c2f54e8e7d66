"""Loads and stores of a fixed width, vectors as indices, and pointers into buffers."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, run_explicit


@pytest.mark.parametrize("kind", [torch.uint8, torch.float16, torch.float32])
@pytest.mark.parametrize("bits", [32, 64, 128, 256])
def test_global_words_move_where_their_predicates_hold(target, bits, kind):
    count, load, store = (
        bits // 8 // kind.itemsize,
        *(getattr(T, f"{x}{bits}") for x in ("ldg", "stg")),
    )

    @T.prim_func
    def main(
        A: T.Tensor((32, count), kind),
        B: T.Tensor(32 * count, kind),
        Words: T.Tensor((32, bits // 32), "int32"),
    ):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            words = load(A[tx, 0], pred=tx % 3 > 0)
            Words[tx, T.Ramp(0, 1, bits // 32)] = words
            store(B[tx * count : (tx + 1) * count], words, pred=tx < 20)

    a, b = (torch.rand(32, count) * 200).to(kind), torch.ones(32 * count, dtype=kind)
    words = target.compile(main, -1)(a, b)
    a[::3] = 0
    assert_equal(words, a.view(torch.int32))
    a[20:] = 1
    assert_equal(b, a.flatten())


@pytest.mark.parametrize("bits", [32, 64, 128])
def test_shared_words_meet_plain_accesses_and_cross_rows(target, bits):
    count, load, store = bits // 16, *(getattr(T, f"{x}{bits}") for x in ("lds", "sts"))

    @T.prim_func
    def main(A: T.Tensor((32, 3), "float16"), B: T.Tensor((32, 3), "float16")):
        with T.Kernel(1, threads=96 // count):
            first, second = (T.alloc_shared((32, 3), "float16") for _ in [0, 1])
            T.copy(A, first)
            at = T.get_thread_binding() * count
            to = 96 - count - at
            store(second[to // 3, to % 3], load(first[at // 3, at % 3]))
            T.copy(second, B)

    a = torch.randn(32, 3).half()
    assert_equal(target.compile(main, -1)(a), a.view(-1, count).flip(0).reshape(32, 3))


def test_aligned_words_take_one_instruction():
    @T.prim_func
    def main(A: T.Tensor(512), B: T.Tensor(512)):
        with T.Kernel(1, threads=128):
            at = T.get_thread_binding() * 4
            T.stg128(B[at], T.ldg128(A[at]))

    ptx = tegula.compile(main, target="sm_90a").get_kernel_source()
    assert (ptx.count("ld.global"), ptx.count("st.global"), ptx.count(".local")) == (1, 1, 0)


def test_vectors_index_and_fill_slices(target):
    @T.prim_func
    def main(A: T.Tensor(40), B: T.Tensor((3, 8, 4))):
        with T.Kernel(8, threads=32) as bx:
            B[0, bx, T.Ramp(3, -1, 4)] = A[T.Ramp(bx - 2, 2, 4)]
            run = T.reinterpret(T.ldg128(A[bx * 4]), T.float32x4)
            low, high = T.vectorlow("float32x2", run), T.vectorhigh("float32x2", run)
            B[1, bx, :] = T.vectorcombine("float32x4", high, low)
            B[2, bx, T.ramp(0, 1, 4)] = A[T.Ramp(0, 1, 4) + bx] + T.__ldg(A[39]) + T.__ldg(A, 1)

    a, rows, lanes = integers(40, bound=99), torch.arange(8)[:, None], torch.arange(4)
    expected = a[rows - 2 + 2 * lanes].flip(1), a[rows * 4 + (lanes ^ 2)], a[rows + lanes]
    found = target.compile(main, -1)(a)
    assert_equal(found, torch.stack([*expected[:2], expected[2] + a[39] + a[1]]))


def test_atomic_runs_give_their_old_values(target):
    @T.prim_func
    def main(Sum: T.Tensor(8), A: T.Tensor(8), Old: T.Tensor(8)):
        with T.Kernel(1, threads=1):
            Old[0:4] = T.atomic_addx4(Sum[0:4], A[0], return_prev=True)
            Old[4:6] = T.atomic_addx2(Sum[T.Ramp(4, 1, 2)], A[T.Ramp(4, 1, 2)], return_prev=True)
            Old[6:8] = T.atomic_addx2(Sum[6], T.float32x2(A[6], A[7]), return_prev=True)

    before, a = integers(2, 8, bound=99)
    total = before.clone()
    assert_equal(target.compile(main, -1)(total, a), before)
    assert_equal(total, before + a)


def test_each_way_to_make_a_pointer():
    @T.prim_func
    def main(A: T.Tensor(256), B: T.Tensor((32, 8))):
        with T.Kernel(1, threads=32):
            tile, tx = T.alloc_shared((32, 8), "float32"), T.get_thread_binding()
            source = T.access_ptr(A, 1, offset=tx * 8 + 4, extent=4)
            T.ptx_cp_async(T.access_ptr(tile[tx, 5], "w", ignore_last_ndim=1), source, 4)
            dest = T.tvm_access_ptr(T.type_annotation("float32"), tile.data, tx * 8 + 4, 4, 2)
            T.ptx_cp_async(dest, T.address_of(A[tx * 8]), 4)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.sync_threads()
            T.copy(tile, B)

    a = torch.randn(256)
    assert_equal(run_explicit("sm_90a", main, a), a.view(32, 8).roll(4, 1))


def test_tensors_at_handles(target):
    @T.prim_func
    def main(a: T.handle, absent: T.handle, B: T.Tensor(8)):
        A = T.match_buffer(a, (16,), "float32", align=16)
        with T.Kernel(1):
            rest = T.make_tensor_from_addr(T.handle_add_byte_offset(a, 32), 8)
            for i in T.Parallel(8):
                B[i] = A[i] * rest[i] + T.isnullptr(absent) + 2 * T.isnullptr(a)

    a = integers(16)
    assert_equal(target.compile(main, -1)(a, None), a[:8] * a[8:] + 1)


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        (lambda A: T.lds64(A[0, 0]), "in shared memory"),
        (lambda A: T.ldg32(A[0, 0]), "at most 32 bits"),
        (lambda A: T.stg128(A[0, 0], A[0, 1]), "widths differ"),
        (lambda A: A[0:2, T.Ramp(0, 1, 2)], "after plain indices"),
        (lambda A: T.buffer_store(A, T.float64x2(0), [0, slice(4)]), "cannot assign to a slice"),
    ],
)
def test_refusals(statement, text):
    with pytest.raises(TypeError, match=text):

        @T.prim_func
        def main(A: T.Tensor((4, 4), "float64")):
            with T.Kernel(1):
                statement(A)
