"""What makes accesses wide and coalesced, each with its value."""

import re

import pytest
import torch

import tegula
import tegula.language as T
from compiler.ptx import access_bytes, ptx_of
from support import Target, assert_equal, has_remark, integers


@T.prim_func
def scatters(
    X: T.Tensor((1024,), "float16"),
    Rows: T.Tensor((6,), "int32"),
    Y: T.Tensor((8, 1024), "float16"),
):
    with T.Kernel(1):
        rows, x = T.alloc_local(6, "int32"), T.alloc_fragment(1024, "float16")
        T.copy(Rows, rows)
        T.copy(X, x)
        for k in T.serial(6):
            if rows[k] >= 0:
                for j in T.Parallel(1024):
                    Y[rows[k], j] = x[j] + k


def test_rows_from_a_private_array(target):
    x, y = integers(1024, dtype=torch.float16), torch.zeros(8, 1024).half()
    rows, expected = [5, -1, 2, 5, 9, 0], y.clone()
    expected[5], expected[2], expected[0] = x + 3, x + 2, x + 5
    target.compile(scatters)(x, torch.tensor(rows, dtype=torch.int32), y)
    assert_equal(y, expected)


def test_rows_from_a_private_array_need_no_narrow_store_barrier_or_local_memory():
    ptx = ptx_of(scatters)
    assert access_bytes(ptx, "st.global") == {16}
    assert ".local" not in ptx and "bar.sync" not in ptx


def at_addresses(dtype):
    @T.prim_func
    def main(Table: T.Tensor((2,), T.ptr), pitch: T.int32):
        with T.Kernel(1):
            source = T.make_tensor(Table[0], (4, 512), dtype, (pitch, 1))
            dest = T.make_tensor(Table[1], (4, pitch), dtype)
            tile, x = T.alloc_shared((4, 512), dtype), T.alloc_fragment((4, 512), dtype)
            T.copy(source, tile)
            T.copy(source, x)
            for i, j in T.Parallel(4, 512):
                dest[i, j] = x[i, j] + tile[3 - i, j]

    return main


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "first, second, pitch", [(0, 8, 512), (1, 8, 520), (8, 2, 520), (0, 0, 513)]
)
def test_tensors_at_addresses_aligned_or_not(target, dtype, first, second, pitch):
    memory = integers(3, 4200, dtype=getattr(torch, dtype))
    expected = memory.clone()
    x = expected[0, first:].as_strided((4, 512), (pitch, 1))
    expected[1, second:].as_strided((4, 512), (pitch, 1)).copy_(x + x.flip(0))
    memory = memory.to(target.device)
    table = torch.tensor([memory[0, first:].data_ptr(), memory[1, second:].data_ptr()])
    target.run_in_place(target.compile(at_addresses(dtype)).kernel, table.to(target.device), pitch)
    assert_equal(memory.cpu(), expected)


def test_tensors_at_addresses_have_wide_accesses():
    ptx = ptx_of(at_addresses("float16"))
    assert access_bytes(ptx, "ld.global") >= {2, 16} and access_bytes(ptx, "st.global") == {2, 16}


def at_offsets(assumes):
    @T.prim_func
    def main(
        X: T.Tensor((4096,), "float16"),
        Start: T.Tensor((1,), "int32"),
        shift: T.int32,
        Y: T.Tensor((4096,), "float16"),
    ):
        with T.Kernel(1):
            start, tx = Start[0], T.get_thread_binding()
            if assumes:
                T.assume(start % 8 == 0 and shift & 63 == 0)
            for j in T.Parallel(1024):
                Y[shift + j] = X[start + j]
            for j in T.vectorized(8):
                Y[shift + 2048 + 8 * tx + j] = 2 * X[start + 8 * tx + j]

    return main


@pytest.mark.parametrize("start, shift", [(16, 64), (3, 64), (16, 1), (3592, 0), (-8, 0)])
def test_an_assumption_need_not_hold(target, start, shift):
    x, y = integers(4096, dtype=torch.float16), torch.ones(4096).half()
    expected, read = y.clone(), torch.nn.functional.pad(x, (8, 1024))[8 + start :][:1024]
    expected[shift:][:1024], expected[shift + 2048 :][:1024] = read, 2 * read
    target.compile(at_offsets(True))(x, torch.tensor([start]).int(), shift, y)
    assert_equal(y, expected)


@pytest.mark.parametrize("assumes", [False, True])
def test_an_assumed_multiple_widens_accesses(assumes):
    kernel = tegula.compile(at_offsets(assumes), target="sm_90a")
    assert kernel.asm["ptx"].count("st.global.v4") == 2 * assumes
    assert has_remark(kernel, "alignment-tested") == assumes


def widens(source, dest):
    @T.prim_func
    def main(X: T.Tensor((64, 128), source), Y: T.Tensor((64, 128), dest)):
        with T.Kernel(1):
            x = T.alloc_fragment((64, 128), dest)
            T.copy(X, x)
            T.copy(x, Y)

    return main


@pytest.mark.parametrize("dest, loaded", [("bfloat16", 8), ("float32", 4)])
def test_stores_of_wider_elements_fill_their_sectors(target, dest, loaded):
    x, run = integers(64, 128, dtype=torch.int8), target.compile(widens("int8", dest), -1)
    assert_equal(run(x), x)
    if target.is_nvidia:
        assert access_bytes(run.kernel.asm["ptx"], "ld.global") == {loaded}
        assert not has_remark(run.kernel, "uncoalesced")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("width", [1000, 999, 130])
def test_padding_never_reaches_a_result(target, dtype, width):
    @T.prim_func
    def main(X: T.Tensor((3, 3, width), dtype), Y: T.Tensor((3, 3), dtype)):
        with T.Kernel(1):
            x, y = T.alloc_fragment((3, width), dtype), T.alloc_fragment(3, dtype)
            for k in T.serial(3):
                for i, j in T.Parallel(3, width):
                    x[i, j] = X[k, i, j] + 9
                for i, j in T.Parallel(3, width - 5):
                    x[i, j] = x[i, j] + 1
                T.reduce_min(x, y)
                T.copy(y, Y[k, :])

    x = (torch.rand(3, 3, width) * 50).round().to(getattr(torch, dtype)) + 3
    expected = (x + 9 + (torch.arange(width) < width - 5)).amin(2)
    assert_equal(target.compile(main, -1)(x), expected)


def adds_fours(by_thread):
    @T.prim_func
    def main(X: T.Tensor((128, 4)), Rows: T.Tensor((128,), "int32"), Y: T.Tensor((5, 8))):
        with T.Kernel(3):
            if by_thread:
                tx = T.get_thread_binding()
                T.atomic_addx4(Y[Rows[tx], 4], X[tx, 0])
            else:
                for i in T.Parallel(128):
                    T.atomic_addx4(Y[Rows[i], 4], X[i, 0])

    return main


@pytest.mark.parametrize("by_thread", [False, True])
def test_neighbouring_atomic_additions_are_one(target, by_thread):
    x, y, rows = integers(128, 4), integers(5, 8), torch.randint(6, (128,), dtype=torch.int32)
    expected = torch.cat([y, y[:1]])
    expected[:, 4:].index_add_(0, rows, 3 * x)
    run = target.compile(adds_fours(by_thread))
    run(x, rows, y)
    assert_equal(y, expected[:5])
    if target.has_tma:
        assert access_bytes(run.kernel.asm["ptx"], "red.relaxed") == {16}


def test_accumulators_reach_a_part_of_a_tile_by_matrix_stores(target):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), k: T.int32, C: T.Tensor((2, 104, 128), "float16")):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            tile = T.alloc_shared((2, 104, 128), "float16")
            T.copy(A, a)
            T.clear(tile)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, tile[1, 3 + (k & 31) : 67 + (k & 31), 40:104])
            T.copy(tile, C)

    a, expected = integers(64, 64, dtype=torch.float16), torch.zeros(2, 104, 128)
    expected[1, 8:72, 40:104] = a.float() @ a.float()
    run = target.compile(main, -1)
    assert_equal(run(a, 5), expected)
    if target.name == "sm_90a":
        assert has_remark(run.kernel, "matrix-access", buffer="tile")


def stores_in_a_loop(column):
    @T.prim_func
    def main(Y: T.Tensor((T.dynamic("rows"), 1024), "int32"), steps: T.int32):
        with T.Kernel(2) as bx:
            tx = T.get_thread_binding()
            for step in T.serial(steps):
                for k in T.serial(4):
                    Y[step // 2, 512 * bx + column(tx, k, step)] = 1000 * step + 4 * tx + k

    return main


@pytest.mark.parametrize(
    "column, is_ordered",
    [
        (lambda tx, k, step: 4 * tx + k, False),
        (lambda tx, k, step: 128 * k + (tx ^ k), False),
        (lambda tx, k, step: (tx + k) % 128, True),
        (lambda tx, k, step: 4 * tx + k ^ 4 * (step % 2), True),
    ],
    ids=["a run", "swizzled", "a neighbour's", "changing with the step"],
)
def test_global_stores_need_a_barrier_only_where_threads_meet(target, column, is_ordered):
    y, expected = torch.zeros(2, 2, 1024, dtype=torch.int32)
    tx = torch.arange(128, dtype=torch.int32)
    for step in range(4):
        for k in range(4):
            for block in range(2):
                expected[step // 2, 512 * block + column(tx, k, step)] = 1000 * step + 4 * tx + k
    run = target.compile(stores_in_a_loop(column))
    run(y, 4)
    assert_equal(y, expected)
    if target.is_nvidia:
        assert ("bar.sync" in run.kernel.asm["ptx"]) == is_ordered


def test_parallel_loops_that_give_an_element_to_other_threads_are_ordered(target):
    @T.prim_func
    def main(Y: T.Tensor((1024,), "int32"), Z: T.Tensor((1024,), "int32")):
        with T.Kernel(1):
            for j in T.Parallel(1024):
                Y[j] = j
            for j in T.Parallel(1024):
                Z[j] = Y[1023 - j]
            for j in T.Parallel(1024):
                Z[j] += 1
            for j in T.Parallel(1023):
                Y[j] = Z[j + 1]

    y, z = target.compile(main, [0, 1])()
    assert_equal(z, torch.arange(1024, 0, -1))
    assert_equal(y[:-1], z[1:])


def loads_a_tile(rows, columns):
    @T.prim_func
    def main(X: T.Tensor((40, 2, 512)), Y: T.Tensor((rows, columns))):
        with T.Kernel(1):
            x = T.alloc_shared((rows, columns), "float32")
            T.copy(X[0:rows, 1, 0:columns], x)
            for i, j in T.Parallel(rows, columns):
                Y[i, j] = 2 * x[i, j]

    return main


@pytest.mark.parametrize(
    "rows, columns, engine", [(2, 64, "cp.async"), (32, 64, "TMA"), (20, 512, "cp.async")]
)
def test_tma_is_not_taken_for_a_tiny_tile_or_for_many_small_boxes(target, rows, columns, engine):
    x, run = torch.randn(40, 2, 512), target.compile(loads_a_tile(rows, columns), -1)
    assert_equal(run(x), 2 * x[:rows, 1, :columns])
    if target.has_tma:
        assert has_remark(run.kernel, "transfer", source="X", engine=engine)


@pytest.mark.parametrize("size", [2**31 - 1, 2**31, 2**31 + 5])
def test_a_tensor_may_be_longer_than_a_tensor_map(size):
    @T.prim_func
    def main(X: T.Tensor((T.dynamic("n", "int64"),), "int8"), Y: T.Tensor((4096,), "int8")):
        with T.Kernel(1):
            tile = T.alloc_shared(4096, "int8")
            T.copy(X[0], tile)
            T.copy(tile, Y)

    target, start = Target("sm_90a"), integers(4096, dtype=torch.int8)
    x, run = torch.empty(size, dtype=torch.int8, device=target.device), target.compile(main, 1)
    x[:4096] = start
    assert has_remark(run.kernel, "transfer", source="X", engine="TMA")
    assert_equal(target.run_in_place(run.kernel, x).cpu(), start)


def through_a_transposed_tile(kind):
    @T.prim_func
    def main(A: T.Tensor((64, 64), kind), k: T.int32, C: T.Tensor((2, 80, 96), kind)):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), kind), T.alloc_fragment((64, 32), "float32")
            tile = T.alloc_shared((80, 96), kind)
            T.copy(A, a)
            T.clear(tile)
            T.gemm(a, a[:, 0:32], c, clear_accum=True)
            for i, j in T.Parallel(64, 32):
                c[i, j] += a[j + 5, i]
            for i, j in T.Parallel(64, 32):
                tile[j + (k & 31), i + 24] = c[i, j]
            T.copy(tile, C[0, 0, 0])
            for i, j in T.Parallel(64, 32):
                c[i, j] = a[i, j + 8]
            T.copy(c, tile[0:64, 0:32])
            T.copy(tile, C[1, 0, 0])

    return main


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_accumulators_meet_a_transposed_tile_by_matrix_accesses(target, kind):
    a, expected = integers(64, 64, dtype=kind), torch.zeros(2, 80, 96, dtype=kind)
    expected[:, 7:39, 24:88] = (a.float() @ a[:, :32].float()).T + a[5:37]
    expected[1, :64, :32] = a[:, 8:40]
    run = target.compile(through_a_transposed_tile(kind), -1)
    assert_equal(run(a, 7), expected)
    if target.name == "sm_90a":
        ptx = run.kernel.asm["ptx"]
        assert "ld.shared" not in ptx and len(re.findall(r"(ld|st)matrix\S*\.trans", ptx)) == 4
        # What only passes through the fragment is not rounded.
        assert len(re.findall(r"cvt\.rn\.b?f16x2", ptx)) == 8
