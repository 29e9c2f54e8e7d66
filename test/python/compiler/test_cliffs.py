"""Forms that are common in other people's kernels, each with its value and what keeps it fast."""

import re

import pytest
import torch

import tegula
import tegula.language as T
from compiler.ptx import access_bytes, ptx_of
from support import Target, assert_equal, has_remark, integers


def neighbours(size):
    @T.prim_func
    def main(X: T.Tensor((size,)), Y: T.Tensor((size,))):
        with T.Kernel(T.ceildiv(size, 512)) as block:
            for i in T.Parallel(128):
                for c in T.unroll(4):
                    at = 512 * block + 4 * i + c
                    Y[at] = X[at] * (c + 1)

    return main


@pytest.mark.parametrize("size", [1024, 1021, 3])
def test_neighbours_of_one_iteration(target, size):
    x = torch.randn(size)
    assert_equal(target.compile(neighbours(size), -1)(x), x * (torch.arange(size) % 4 + 1))


def test_neighbours_of_one_iteration_are_one_access():
    ptx = ptx_of(neighbours(1024))
    assert access_bytes(ptx, "ld.global") == access_bytes(ptx, "st.global") == {16}


def test_a_load_is_not_moved_over_a_store_that_it_reads(target):
    @T.prim_func
    def main(X: T.Tensor((512,)), Y: T.Tensor((512,))):
        with T.Kernel(1):
            for i in T.Parallel(128):
                for c in T.unroll(3):
                    Y[4 * i + c + 1] = X[4 * i + c] + 1

    x = integers(512)
    expected = (x[::4, None] + torch.arange(4)).flatten()
    target.compile(main)(x, x)
    assert_equal(x, expected)


def test_a_store_is_not_moved_over_a_load_that_reads_it(target):
    @T.prim_func
    def main(X: T.Tensor((512,))):
        with T.Kernel(1):
            for i in T.Parallel(128):
                X[4 * i] = 1
                for c in T.unroll(3):
                    X[4 * i + c + 1] += X[4 * i + c]

    x = integers(128, 4)
    expected = torch.cat([torch.ones(128, 1), x[:, 1:]], 1).cumsum(1)
    target.compile(main)(x.view(-1))
    assert_equal(x, expected)


def nibbles(count):
    @T.prim_func
    def main(W: T.Tensor((8, (count + 1) // 2), "uint8"), Y: T.Tensor((8, count), "float16")):
        with T.Kernel(1):
            for i, j in T.Parallel(8, count):
                Y[i, j] = (W[i, j // 2] >> (4 * (j % 2))) & 15

    return main


@pytest.mark.parametrize("count", [256, 250, 7])
def test_packed_bytes(target, count):
    w = torch.randint(256, (8, (count + 1) // 2), dtype=torch.uint8)
    expected = torch.stack([w & 15, w >> 4], -1).flatten(1)[:, :count]
    assert_equal(target.compile(nibbles(count), -1)(w), expected)


def test_packed_bytes_are_loaded_as_vectors():
    assert min(access_bytes(ptx_of(nibbles(256)), "ld.global")) >= 4


def converts(source, dest):
    @T.prim_func
    def main(X: T.Tensor((1024,), source), Y: T.Tensor((1024,), dest)):
        with T.Kernel(1):
            T.copy(X, Y)

    return main


@pytest.mark.parametrize("wide", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("fp8", ["float8_e4m3fn", "float8_e5m2"])
def test_every_fp8_value_is_widened_and_comes_back(target, fp8, wide):
    x = (torch.randperm(1024) % 256).to(torch.uint8).view(getattr(torch, fp8))
    widened = target.compile(converts(fp8, wide), -1)(x)
    assert_equal(widened, x.double())
    finite = widened.nan_to_num(0, 0, 0)
    assert_equal(target.compile(converts(wide, fp8), -1)(finite).double(), finite)


def test_each_pair_of_fp8_takes_the_detour_that_ptxas_needs():
    assert ptx_of(converts("float8_e5m2", "float32")).count("cvt.u16.u32 pair, word") == 4


def test_fp8_is_converted_in_pairs():
    assert ptx_of(converts("float8_e4m3fn", "float32")).count("cvt.rn.f16x2.e4m3x2") == 4
    assert ptx_of(converts("float32", "float8_e4m3fn")).count("cvt.rn.satfinite.e4m3x2") == 4


@T.prim_func
def picks(X: T.Tensor((128, 4)), K: T.Tensor((128, 2), "int32"), Y: T.Tensor((128, 5))):
    with T.Kernel(1):
        tx, own = T.get_thread_binding(), T.alloc_local(4, "float32")
        for c in T.unroll(4):
            own[c] = X[tx, c]
        Y[tx, 4] = own[K[tx, 0]]
        own[K[tx, 1]] = 9
        for c in T.unroll(4):
            Y[tx, c] = own[c]


def test_a_private_array_at_indices_from_data_some_outside_it(target):
    x, k = torch.randn(128, 4), torch.randint(-1, 6, (128, 2), dtype=torch.int32)
    read, written = (k[:, n, None] == torch.arange(4) for n in range(2))
    expected = torch.cat([x.where(~written, 9), (x * read).sum(1, keepdim=True)], 1)
    assert_equal(target.compile(picks, -1)(x, k), expected)


def test_a_small_private_array_stays_in_registers():
    assert ".local" not in ptx_of(picks)


@T.prim_func
def mixes_rows(A: T.Tensor((4, 4)), B: T.Tensor((4, 512), "bfloat16"), X: T.Tensor((4, 512))):
    with T.Kernel(1):
        a, b, x = (T.alloc_fragment(each.shape, "float32") for each in (A, B, X))
        T.copy(A, a)
        T.copy(B, b)
        for i, j in T.Parallel(4, 512):
            x[i, j] = 0
            for k in T.serial(4):
                x[i, j] += a[i, k] * b[k, j]
        T.copy(x, X)


@T.prim_func
def folds_an_operand(A: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 8)), C: T.Tensor((64, 64))):
    with T.Kernel(1):
        a, b = T.alloc_fragment((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
        y, c = T.alloc_fragment((64, 8), "float32"), T.alloc_fragment((64, 64), "float32")
        T.copy(A, a)
        T.copy(A, b)
        T.clear(y)
        for k in T.serial(8):
            for i, j in T.Parallel(64, 8):
                y[i, j] += a[i, 8 * k + j]
        T.gemm(a, b, c, clear_accum=True)
        T.copy(y, Y)
        T.copy(c, C)


def test_short_serial_loops_over_fragments(target):
    a, b, c = integers(4, 4), integers(4, 512, dtype=torch.bfloat16), integers(64, 64)
    assert_equal(target.compile(mixes_rows, -1)(a, b), a @ b.float())
    folded, product = target.compile(folds_an_operand, [1, 2])(c.half())
    assert_equal(folded, c.view(64, 8, 8).sum(1))
    assert_equal(product, c @ c)


@pytest.mark.parametrize("func", [mixes_rows, folds_an_operand], ids=lambda func: func.name)
def test_short_serial_loops_over_fragments_need_no_shared_memory(func):
    assert not has_remark(tegula.compile(func, target="sm_90a"), "through-shared-memory")


def paged(parts):
    """With fewer than four parts, the last rows of the tile keep what they held."""

    @T.prim_func
    def main(
        Q: T.Tensor((64, 64), "float16"),
        Pages: T.Tensor((24, 16, 64), "float16"),
        Table: T.Tensor((5, 4), "int32"),
        Y: T.Tensor((64, 64)),
    ):
        with T.Kernel(1):
            q, keys = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            y = T.alloc_fragment((64, 64), "float32")
            T.copy(Q, q)
            T.copy(Q, keys)
            T.clear(y)
            for k in T.Pipelined(5, num_stages=2):
                for page in T.serial(parts):
                    T.copy(Pages[Table[k, page], :, :], keys[16 * page : 16 * page + 16, :])
                T.gemm(q, keys, y, transpose_B=True)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize("parts", [4, 3])
def test_a_tile_that_is_loaded_page_by_page(target, parts):
    q, pages = integers(64, 64, dtype=torch.float16), integers(24, 16, 64, dtype=torch.float16)
    table, run = torch.randint(24, (5, 4), dtype=torch.int32), target.compile(paged(parts), -1)
    keys = pages[table].flatten(1, 2).float()
    keys[:, 16 * parts :] = q[16 * parts :]
    assert_equal(run(q, pages, table), q.float() @ keys.sum(0).T)
    if target.has_tma:
        assert has_remark(run.kernel, "pipelined") == (parts == 4)


def transposes(second_row):
    """Each thread stores two rows of a swizzled tile, in a loop."""

    @T.prim_func
    def main(X: T.Tensor((256, 8)), Y: T.Tensor((8, 256))):
        with T.Kernel(1):
            tx, tile = T.get_thread_binding(), T.alloc_shared((8, 256), "float32")
            for c in T.serial(8):
                tile[c, (tx + c) % 128] = X[(tx + c) % 128, c]
            for c in T.serial(8):
                tile[c, second_row(tx, c)] = 2 * X[second_row(tx, c), c]
            T.copy(tile, Y)

    return main


@pytest.mark.parametrize(
    "second_row, first_doubled, is_ordered",
    [
        (lambda tx, c: 128 + (tx ^ c), 128, False),
        (lambda tx, c: (tx + c) % 128, 0, False),
        (lambda tx, c: (tx + c + 1) % 128, 0, True),
        (lambda tx, c: 127 + tx, 127, True),
    ],
    ids=["others", "its own", "a neighbour's", "one in common"],
)
def test_stores_by_thread_need_a_barrier_only_where_threads_meet(
    target, second_row, first_doubled, is_ordered
):
    x, run = torch.randn(256, 8), target.compile(transposes(second_row), -1)
    factors = (torch.arange(256) < 128).float()
    factors[first_doubled : first_doubled + 128] = 2
    assert_equal(run(x), x.T * factors)
    if target.is_nvidia:
        ptx = run.kernel.asm["ptx"]
        last_store = ptx.rindex("st.shared")
        assert ("bar.sync" in ptx[ptx.index("ld.global") : last_store]) == is_ordered


def test_fast_math_takes_the_approximate_tanh(target):
    @T.prim_func
    def main(X: T.Tensor((512,)), Y: T.Tensor((512,))):
        with T.Kernel(1):
            for i in T.Parallel(512):
                Y[i] = T.tanh(X[i])

    x = 3 * torch.randn(512)
    run = target.compile(main, -1, pass_configs={"tl.enable_fast_math": True})
    # The bound that the PTX manual gives for the instruction.
    torch.testing.assert_close(run(x), x.double().tanh().float(), rtol=2**-11, atol=0)
    if target.is_nvidia:
        assert "tanh.approx" in run.kernel.asm["ptx"]


def odd_pitch():
    @T.prim_func
    def main(X: T.Tensor((64, 65), "float16"), Y: T.Tensor((64, 64), "float16")):
        with T.Kernel(1):
            x = T.alloc_shared((64, 64), "float16")
            T.copy(X[0, 0], x)
            T.copy(x, Y)

    return main


def test_rows_of_an_odd_pitch(target):
    x = torch.randn(64, 65).half()
    assert_equal(target.compile(odd_pitch(), -1)(x), x[:, :64])


def test_lanes_read_neighbours_where_no_vector_is_aligned():
    report = tegula.compile(odd_pitch(), -1, target="sm_90a").explain_accesses(
        torch.ones(64, 65).half()
    )
    sectors = re.search(r"(\d+) sectors where (\d+) would do", report)
    # A row that starts within a sector takes one more than an aligned one.
    assert int(sectors[1]) <= 1.5 * int(sectors[2])


def scalar_product(m, n, threads):
    @T.prim_func
    def main(A: T.Tensor((m, 32)), B: T.Tensor((32, n)), C: T.Tensor((m, n))):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((m, 16), "float32"), T.alloc_shared((16, n), "float32")
            sums = T.alloc_fragment((m, n), "float32")
            T.clear(sums)
            for k in range(2):
                T.copy(A[0, 16 * k], a)
                T.copy(B[16 * k, 0], b)
                T.gemm(a, b, sums)
            T.copy(sums, C)

    return main


@pytest.mark.parametrize("chip", ["sm_75", "webgpu"])
@pytest.mark.parametrize("m, n, threads", [(64, 128, 128), (24, 96, 96), (4, 32, 32), (20, 40, 64)])
def test_a_product_without_a_matrix_instruction(chip, m, n, threads):
    a, b = integers(m, 32), integers(32, n)
    assert_equal(Target(chip).compile(scalar_product(m, n, threads), -1)(a, b), a @ b)


def test_a_thread_of_such_a_product_loads_8_rows_and_8_columns_as_vectors():
    code = tegula.compile(scalar_product(64, 128, 128), target="webgpu").asm["wgsl"]
    shared = re.search(r"var<workgroup> (\w+)", code)[1]
    assert len(re.findall(rf"= {shared}\[", code)) == (8 + 8) * 16 // 4


def long_runs(run, columns, stored):
    """Its author gives each thread runs of so many elements."""
    runs = T.Fragment((4, 64 * run), lambda i, j: (j // run, j % run + i * run))

    @T.prim_func
    def main(X: T.Tensor((7, columns)), Y: T.Tensor((7, columns), stored)):
        with T.Kernel(2, threads=64) as bx:
            x = T.alloc_fragment((4, 64 * run), "float32")
            T.annotate_layout({x: runs})
            T.copy(X[bx * 4, 0], x)
            T.copy(x, Y[bx * 4, 0])

    return main


@pytest.mark.parametrize(
    "run, columns, stored, trades",
    [
        (8, 292, "float32", True),
        (24, 1536, "float32", True),
        (16, 1000, "float16", True),
        (8, 512, "float16", False),
        (8, 291, "float32", False),
    ],
)
def test_lanes_trade_halves_to_store_whole_sectors(gpu_target, run, columns, stored, trades):
    x, copy = integers(7, columns), gpu_target.compile(long_runs(run, columns, stored), -1)
    assert_equal(copy(x), x)
    assert has_remark(copy.kernel, "sectors-filled") == (trades and gpu_target.is_nvidia)
