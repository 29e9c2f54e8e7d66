import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers, run_explicit
from tegula import sparse


def product(
    m, n, k, dtype="float16", meta="int16", *, tile=(64, 64, 64), threads=128, turned="", **options
):
    """`turned` names the operands that are stored transposed."""
    sums = "int32" if "int" in dtype else "float32"
    factor, (rows, columns, depth) = sparse.get_e_factor(dtype, meta), tile
    a_space = options.pop("a_space", T.alloc_shared)

    def stored(name, first, second):
        return (second, first) if name in turned else (first, second)

    @T.prim_func
    def main(
        A: T.Tensor(stored("A", m, k // 2), dtype),
        E: T.Tensor(stored("E", m, k // factor), meta),
        B: T.Tensor(stored("B", k, n), dtype),
        C: T.Tensor((m, n), sums),
    ):
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=threads) as (x, y):
            a = a_space(stored("A", rows, depth // 2), dtype)
            e = T.alloc_shared(stored("E", rows, depth // factor), meta)
            b = T.alloc_shared(stored("B", depth, columns), dtype)
            c = T.alloc_fragment((rows, columns), sums)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=2):
                T.copy(A[stored("A", y * rows, step * depth // 2)], a)
                T.copy(E[stored("E", y * rows, step * depth // factor)], e)
                T.copy(B[stored("B", step * depth, x * columns)], b)
                T.gemm_sp(a, e, b, c, *(name in turned for name in "AEB"), **options)
            T.copy(c, C[y * rows, x * columns])

    return main


def check(target, m, n, k, dtype="float16", meta="int16", turned="", **options):
    dtype = target.multipliable(dtype)
    low = 0 if dtype == "uint8" else -4
    dense = sparse.randint_semi_sparse(m, k, low, 5, dtype)
    b = torch.randint(low, 5, (k, n)).to(dense.dtype)
    operands = dict(zip("AEB", (*sparse.compress(dense, meta), b), strict=True))
    run = target.compile(product(m, n, k, dtype, meta, turned=turned, **options), -1)
    given = [x.t().contiguous() if name in turned else x for name, x in operands.items()]
    assert_equal(run(*given), dense.double() @ b.double())
    return run.kernel


@pytest.mark.parametrize(
    ("dtype", "meta", "turned"),
    [
        ("float16", "int16", ""),
        ("float16", "uint8", "AEB"),
        ("bfloat16", "int32", "B"),
        ("int8", "int32", "B"),
        ("uint8", "int16", "E"),
        ("float8_e4m3fn", "int8", "B"),
    ],
)
def test_sparse_product(target, dtype, meta, turned):
    rows = 64 if target.name == "sm_75" else 128
    kernel = check(target, 128, 64, 256, dtype, meta, turned, tile=(rows, 64, 128))
    if target.has("mma_sync_deep") and (target.name, dtype) != ("sm_80", "float8_e4m3fn"):
        is_wgmma = target.name == "sm_90a" and dtype != "uint8"
        instruction = "wgmma" if is_wgmma else "mma.sync"
        assert has_remark(kernel, "gemm", instruction=instruction, sparsity="2:4")
    else:
        assert has_remark(kernel, "sparse-gemm-expanded")


@pytest.mark.parametrize(
    ("tile", "threads"), [((64, 64, 32), 256), ((32, 24, 64), 64), ((24, 16, 32), 128)]
)
def test_ragged_edges_and_odd_tiles(target, tile, threads):
    check(target, 70, 40, 112, tile=tile, threads=threads)


def test_a_can_be_in_registers(target):
    check(target, 64, 64, 128, a_space=T.alloc_fragment)


def test_a_tile_too_shallow_for_the_instruction_is_expanded(target):
    assert has_remark(check(target, 32, 32, 32, tile=(32, 32, 16)), "sparse-gemm-expanded")


def test_float32_is_sparse_where_tf32_is_allowed(target):
    kernel = check(target, 64, 64, 64, "float32", turned="B", tile=(64, 64, 32), precision="tf32")
    assert has_remark(kernel, "gemm", sparsity="2:4") == target.has("mma_sync_deep")


def test_float32_keeps_its_precision_by_default(target):
    dense, b = sparse.randn_semi_sparse(64, 64, "float32"), torch.randn(64, 64)
    run = target.compile(product(64, 64, 64, "float32", tile=(64, 64, 32)), -1)
    expected = (dense.double() @ b.double()).float()
    torch.testing.assert_close(run(*sparse.compress(dense), b), expected)


@pytest.mark.parametrize("accumulator", ["float32", "float16"])
def test_an_author_can_leave_it_in_flight(accumulator):
    @T.prim_func
    def main(
        A: T.Tensor((64, 32), "float16"),
        E: T.Tensor((64, 4), "int16"),
        B: T.Tensor((64, 64), "float16"),
        C: T.Tensor((64, 64), accumulator),
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared(A.shape, A.dtype), T.alloc_shared(B.shape, B.dtype)
            e, c = T.alloc_shared(E.shape, E.dtype), T.alloc_fragment(C.shape, C.dtype)
            for source, dest in [(A, a), (E, e), (B, b)]:
                T.copy(source, dest)
            T.wgmma_gemm_sp(a, e, b, c, clear_accum=True)
            T.wait_wgmma(0)
            T.copy(c, C)

    dense, b = sparse.randint_semi_sparse(64, 64, -4, 5, "float16"), integers(64, 64).half()
    actual = run_explicit("sm_90a", main, *sparse.compress(dense), b)
    assert_equal(actual, dense.double() @ b.double())


def test_the_metadata_lists_positions_from_its_lowest_bits_up():
    row = torch.tensor([[0, 5, 0, 6, 7, 8, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0]], dtype=torch.float16)
    kept, metadata = sparse.compress(row)
    assert kept.tolist() == [[5, 6, 7, 8, 0, 9, 0, 0]]
    assert metadata.tolist() == [[0b0100_1100_0100_1101]]
    kept, metadata = sparse.compress(torch.tensor([[0.0, 2.0, 3.0, 0.0]]), torch.uint8)
    assert (kept.tolist(), metadata.tolist()) == ([[2, 3]], [[0b0100_1110]])


def test_a_matrix_that_is_not_sparse_is_refused():
    dense = torch.zeros(2, 16, dtype=torch.float16)
    dense[1, 8:11] = 1
    with pytest.raises(ValueError, match=r"elements from \(1, 8\) have more than 2"):
        sparse.compress(dense)


def test_metadata_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"A stands for 64x64, and 'e' is 64x8"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 64), "float16")
                e = T.alloc_shared((64, 8), "int16")
                T.gemm_sp(a, e, b, T.alloc_fragment((64, 64), "float32"))


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a", "sm_100a"])
def test_the_assembler_has_no_complaint(chip):
    kernel = tegula.compile(product(256, 256, 512, tile=(128, 128, 64)), target=chip)
    assert "mma.sp" in kernel.asm["ptx"] or "mma_async.sp" in kernel.asm["ptx"]
    assert "serialized" not in kernel.explain()
