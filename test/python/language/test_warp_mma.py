"""The references place each element by the tables of NVIDIA's PTX manual."""

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, has_remark, integers
from tegula import sparse


@pytest.fixture(params=["sm_89", "sm_90a"])
def chip(request):
    return Target(request.param)


def emitted_gemm(dtype, sums, turned, tiles=(32, 32), layout=None, is_m_first=False):
    depth = 512 // T.dtype(dtype).bits
    emitter = T.TensorCoreIntrinEmitter(
        *(dtype, dtype, sums, "A" in turned, "B" in turned, 2, 2, *tiles, depth),
        is_m_first=is_m_first,
    )
    rows, columns = 2 * tiles[0], 2 * tiles[1]

    def stored(name, first, second):
        return (second, first) if name in turned else (first, second)

    @T.prim_func
    def main(
        A: T.Tensor(stored("A", 2 * rows, 3 * depth), dtype),
        B: T.Tensor(stored("B", 3 * depth, columns), dtype),
        C: T.Tensor((2 * rows, columns), sums),
    ):
        with T.Kernel(2, threads=emitter.threads) as y:
            a = T.alloc_shared(stored("A", rows, depth), dtype)
            b = T.alloc_shared(stored("B", depth, columns), dtype)
            if layout:
                T.annotate_layout({a: layout(a), b: layout(b)})
            left = T.alloc_local(emitter.warp_rows * emitter.local_size_a, dtype)
            right = T.alloc_local(emitter.warp_cols * emitter.local_size_b, dtype)
            c = T.alloc_local(emitter.warp_rows * emitter.warp_cols * emitter.local_size_out, sums)
            T.clear(c)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[stored("A", y * rows, step * depth)], a)
                T.copy(B[stored("B", step * depth, 0)], b)
                for k in T.serial(2):
                    emitter.ldmatrix_a(left, a, k)
                    emitter.ldmatrix_b(right, b, k)
                    emitter.mma(left, right, c)
            emitter.stmatrix(c, C, pid_m=y, pid_n=0)

    return main, (2 * rows, columns, 3 * depth)


def check_gemm(target, dtype, sums, turned, **options):
    func, (m, n, k) = emitted_gemm(dtype, sums, turned, **options)
    a, b = (integers(*shape, dtype=T.dtype(dtype).as_torch()) for shape in [(m, k), (k, n)])
    run = target.compile(func, -1)
    given = [
        x.t().contiguous() if name in turned else x for name, x in zip("AB", (a, b), strict=True)
    ]
    assert_equal(run(*given), a.double() @ b.double())
    return run.kernel


@pytest.mark.parametrize("turned", ["B", "A"])
@pytest.mark.parametrize(
    ("dtype", "sums"),
    [
        ("float16", "float16"),
        ("bfloat16", "float32"),
        ("float32", "float32"),
        ("float64", "float64"),
        ("int8", "int32"),
        ("float8_e5m2", "float32"),
    ],
)
def test_a_gemm_by_the_emitter(chip, dtype, sums, turned):
    kernel = check_gemm(chip, dtype, sums, turned)
    assert not has_remark(kernel, "matrix-load-shuffled")
    assert ".local" not in kernel.asm["ptx"]


@pytest.mark.parametrize("turned", ["", "B"])
def test_narrow_tiles_and_warps_in_the_other_order(chip, turned):
    check_gemm(chip, "float16", "float32", turned, tiles=(16, 24), is_m_first=True)


def test_an_authors_swizzle_keeps_ldmatrix(chip):
    kernel = check_gemm(chip, "float16", "float32", "B", layout=T.make_mma_swizzle_layout)
    assert not has_remark(kernel, "matrix-load-shuffled")


def test_the_cpu_simulates_it():
    check_gemm(Target("cpu"), "float16", "float32", "B")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("count", "column"), [(1, 8), (2, 0), (4, 8), (4, 3)])
def test_ldmatrix_deals_out_rows_or_columns(chip, transposed, count, column):
    @T.prim_func
    def main(A: T.Tensor((32, 16), "int16"), B: T.Tensor((32, 2 * count), "int16")):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            a, own = T.alloc_shared((32, 16), "int16"), T.alloc_local(2 * count, "int16")
            T.copy(A, a)
            T.ptx_ldmatrix(transposed, count, T.access_ptr(a[31 - lane, column]), T.access_ptr(own))
            for n in T.serial(2 * count):
                B[lane, n] = own[n]

    a, run = torch.arange(512, dtype=torch.int16).view(32, 16), chip.compile(main, -1)
    matrices = a.flip(0)[: 8 * count, column : column + 8].reshape(count, 8, 8)
    matrices = matrices.transpose(1, 2) if transposed else matrices
    assert_equal(run(a), matrices.reshape(count, 32, 2).transpose(0, 1).flatten(1))
    assert has_remark(run.kernel, "matrix-load-shuffled") == (column == 3)


def by_lane(matrix, per_word):
    """Lane l has word l % 4 of line l // 4, going down the blocks of 8 lines and then along K."""
    blocks = matrix.unflatten(0, (-1, 8)).unflatten(2, (-1, 4, per_word))
    return blocks.permute(1, 3, 2, 0, 4).reshape(32, -1)


def one_instruction(shape, formats, a, b, c, metadata=None, selector=0, saturate=False):
    @T.prim_func
    def main(
        A: T.Tensor(a.shape, a.dtype),
        B: T.Tensor(b.shape, b.dtype),
        E: T.Tensor((32, 1), "int32"),
        C: T.Tensor(c.shape, c.dtype),
    ):
        with T.Kernel(1, threads=32):
            lane, arrays = T.get_thread_binding(), []
            for tensor in (A, B, C, E):
                arrays.append(T.alloc_local(tensor.shape[1], tensor.dtype))
                T.copy(tensor[lane, :], arrays[-1])
            operands = [each for array in arrays for each in (array.data, 0)]
            if metadata is None:
                T.ptx_mma(c.dtype, shape, "row", "col", *formats, *operands[:6], saturate)
            else:
                T.ptx_mma_sp(c.dtype, shape, "row", "col", *formats, *operands, selector, saturate)
            T.copy(arrays[2], C[lane, :])

    return main, (a, b, torch.zeros(32, 1, dtype=torch.int32) if metadata is None else metadata, c)


def run_instruction(chip, *arguments, **options):
    func, tensors = one_instruction(*arguments, **options)
    chip.compile(func)(*tensors)
    return tensors[-1]


def test_the_shallow_instruction(chip):
    a, b, c = integers(16, 8).half(), integers(8, 8).half(), integers(16, 8)
    operands = by_lane(a, 2), by_lane(b, 2), by_lane(c, 2)
    actual = run_instruction(chip, "m16n8k8", ("fp16", "fp16", "fp32"), *operands)
    assert_equal(actual, by_lane(c + a.float() @ b.float().T, 2))


def test_four_bit_operands_of_both_signs_can_saturate(chip):
    a, b = torch.randint(-8, 8, (16, 64)), torch.randint(0, 16, (8, 64))
    c = torch.full((16, 8), -(2**31) + 200, dtype=torch.int32)
    packed = [by_lane((x[:, ::2] & 15 | x[:, 1::2] << 4).to(torch.uint8), 4) for x in (a, b)]
    formats = "int4", "uint4", "int32"
    actual = run_instruction(chip, "m16n8k64", formats, *packed, by_lane(c, 2), saturate=True)
    assert_equal(actual, by_lane((c + a @ b.T).clamp(min=-(2**31)), 2))


@pytest.mark.parametrize("selector", [0, 1])
def test_the_sparse_instruction(chip, selector):
    dense, b = sparse.randint_semi_sparse(16, 32, -4, 5, "float16"), integers(8, 32).half()
    kept, halves = sparse.compress(dense)
    metadata = torch.zeros(8, 4, dtype=torch.int32)
    pairs = halves.view(2, 8, 2).permute(1, 2, 0).contiguous().view(torch.int32)
    metadata[:, 2 * selector : 2 * selector + 2] = pairs[..., 0]
    operands = by_lane(kept, 2), by_lane(b, 2), torch.zeros(32, 4), metadata.view(32, 1), selector
    actual = run_instruction(chip, "m16n8k32", ("fp16", "fp16", "fp32"), *operands)
    assert_equal(actual, by_lane(dense.float() @ b.float().T, 2))


def test_an_instruction_that_does_not_exist_is_refused():
    a, b, c = (
        torch.zeros(32, 8).bfloat16(),
        torch.zeros(32, 4).bfloat16(),
        torch.zeros(32, 4).half(),
    )
    with pytest.raises(
        ValueError, match="has no instruction that multiplies bf16 by bf16 into f16"
    ):
        one_instruction("m16n8k16", ("bf16", "bf16", "fp16"), a, b, c)


@pytest.mark.parametrize(
    ("chip", "dtype", "message"),
    [("gfx942", "float16", "mma.sync and ldmatrix"), ("sm_80", "float8_e5m2", "mma.sync on fp8")],
)
def test_a_chip_that_lacks_it_says_so(chip, dtype, message):
    with pytest.raises(tegula.CompileError, match=f"this needs {message}, which {chip} does not"):
        tegula.compile(emitted_gemm(dtype, "float32", "B")[0], target=chip)
