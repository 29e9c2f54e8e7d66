import re

import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul
from support import assert_equal, has_remark, integers


def operands(M, N, K, dtype, transpose_a=False, transpose_b=False):
    a, b = integers(M, K), integers(K, N)
    if "uint" in dtype:
        a, b = a.abs(), b.abs()
    stored = [x.T.contiguous() if flip else x for x, flip in ((a, transpose_a), (b, transpose_b))]
    return [x.to(getattr(torch, dtype)) for x in stored], a.double() @ b.double()


def check(
    target, M, N, K, dtype="float16", transpose_a=False, transpose_b=False, configs=None, **options
):
    func = matmul(M, N, K, dtype=dtype, transpose_a=transpose_a, transpose_b=transpose_b, **options)
    run = target.compile(func, -1, pass_configs=configs)
    inputs, expected = operands(M, N, K, dtype, transpose_a, transpose_b)
    assert_equal(run(*inputs), expected)
    return run.kernel


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_transposes(target, dtype, transpose_a, transpose_b):
    check(target, 128, 256, 256, dtype, transpose_a, transpose_b, tile=(128, 128, 64))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_random_data_stays_within_the_rounding_bound(gpu_target, dtype):
    M, N, K = 128, 256, 320
    kind = getattr(torch, dtype)
    a, b = torch.randn(M, K).to(kind), torch.randn(K, N).to(kind)
    func = matmul(M, N, K, (128, 256, 64), threads=256, dtype=dtype, out_dtype=dtype)
    actual = gpu_target.compile(func, -1)(a, b).double()
    exact, magnitude = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    # One rounding to the output's type, and at worst one truncation to float32 per term.
    bound = exact.abs() * torch.finfo(kind).eps / 2 + magnitude * K * 2**-23
    assert ((actual - exact).abs() <= bound).all()


@pytest.mark.parametrize("shape", [(136, 72, 200), (1, 8, 8), (130, 70, 34), (65, 67, 33)])
@pytest.mark.parametrize("transposed", [False, True])
def test_ragged_sizes(target, shape, transposed):
    check(
        target, *shape, "bfloat16", transposed, transposed, tile=(64, 64, 32), out_dtype="bfloat16"
    )


def test_one_kernel_serves_dynamic_sizes(target):
    run = target.compile(matmul(*T.dynamic("M, N, K"), tile=(64, 64, 32), out_dtype="float16"), -1)
    for shape in [(64, 64, 64), (200, 72, 40), (65, 67, 33), (3, 8, 0), (0, 8, 8)]:
        inputs, expected = operands(*shape, "float16")
        assert_equal(run(*inputs), expected)


def test_misaligned_pointers_take_the_general_variant(target):
    run = target.compile(matmul(64, 64, 96, tile=(64, 64, 32)), -1)
    (a, b), expected = operands(64, 64, 96, "float16")
    shifted = torch.empty(a.numel() + 1, dtype=a.dtype)[1:].view(a.shape).copy_(a)
    assert_equal(run(shifted, b), expected)
    assert_equal(run(a, b), expected)


@pytest.mark.parametrize("stages", [0, 1, 2, 4])
def test_loops_shorter_and_longer_than_the_pipeline(gpu_target, stages):
    run = gpu_target.compile(matmul(64, 64, T.dynamic("K"), (64, 64, 32), stages), -1)
    for steps in sorted({1, max(stages - 1, 1), stages + 1, 2 * stages + 1}):
        inputs, expected = operands(64, 64, 32 * steps, "float16")
        assert_equal(run(*inputs), expected)


@pytest.mark.parametrize(
    ("tile", "threads"),
    [
        ((16, 104, 32), 384),
        ((64, 64, 24), 128),
        ((192, 176, 32), 384),
        ((64, 512, 16), 256),
        ((128, 80, 48), 256),
        ((256, 96, 32), 256),
        ((20, 12, 10), 100),
        ((7, 5, 3), 32),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_any_tile_works_with_any_thread_count(target, tile, threads, transposed):
    M, N, K = tile[0], tile[1], 3 * tile[2]
    check(target, M, N, K, "float16", transposed, transposed, tile=tile, threads=threads)


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [
        ("float32", "float32"),
        ("float64", "float64"),
        ("int8", "int32"),
        ("uint8", "int32"),
        ("float8_e4m3fn", "float32"),
        ("float8_e5m2", "float32"),
    ],
)
@pytest.mark.parametrize("transpose_b", [False, True])
def test_other_operand_types(gpu_target, dtype, out_dtype, transpose_b):
    dtype = gpu_target.multipliable(dtype)
    check(
        gpu_target, 64, 32, 128, dtype, False, transpose_b, tile=(64, 32, 64), out_dtype=out_dtype
    )


def test_ieee_precision_keeps_every_bit_of_float32(target):
    a, b = torch.randn(32, 32), torch.eye(32)
    run = target.compile(matmul(32, 32, 32, (32, 32, 32), dtype="float32", precision="ieee"), -1)
    assert_equal(run(a, b), a)


@pytest.mark.parametrize(
    "key", ["tl.disable_warp_specialized", "tl.disable_tma_lower", "tl.disable_wgmma"]
)
def test_switching_a_hopper_feature_off_changes_only_the_code(target, key):
    kernel = check(target, 128, 128, 288, tile=(128, 128, 32), configs={key: True})
    is_used = {
        "tl.disable_warp_specialized": has_remark(kernel, "warp-specialized"),
        "tl.disable_tma_lower": has_remark(kernel, "transfer", engine="TMA"),
        "tl.disable_wgmma": has_remark(kernel, "gemm", instruction="wgmma"),
    }
    if target.name == "sm_90a":
        assert {name for name in is_used if not is_used[name]} == {key}


@pytest.mark.parametrize("accum", ["float32", "float16"])
def test_clear_accum_at_run_time_with_sliced_operands(target, accum):
    @T.prim_func
    def main(
        A: T.Tensor((64, 128), "float16"),
        B: T.Tensor((2, 64, 64), "float16"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1):
            a = T.alloc_shared((64, 128), "float16")
            b = T.alloc_shared((2, 64, 64), "float16")
            c = T.alloc_fragment((64, 64), accum)
            T.copy(A, a)
            T.copy(B, b)
            for k in range(2):
                T.gemm(a[:, k * 64 : (k + 1) * 64], b[k, :, :], c, clear_accum=k == 0)
            T.copy(c, C)

    (a, b), expected = operands(64, 64, 128, "float16")
    assert_equal(target.compile(main, -1)(a, b.view(2, 64, 64)), expected)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("depth", [32, 24])
def test_fragment_operands(target, transposed, depth):
    a_shape, b_shape = (64, depth), (depth, 48)
    if transposed:
        a_shape, b_shape = a_shape[::-1], b_shape[::-1]

    @T.prim_func
    def main(
        A: T.Tensor(a_shape, "float16"), B: T.Tensor(b_shape, "float16"), C: T.Tensor((64, 48))
    ):
        with T.Kernel(1):
            a, b = T.alloc_fragment(a_shape, "float16"), T.alloc_fragment(b_shape, "float16")
            c = T.alloc_fragment((64, 48), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transposed, transposed, clear_accum=True)
            T.copy(c, C)

    inputs, expected = operands(64, 48, depth, "float16", transposed, transposed)
    assert_equal(target.compile(main, -1)(*inputs), expected)


@pytest.mark.parametrize(("threads", "stays_in_registers"), [(128, True), (256, False)])
def test_a_result_feeds_the_next_gemm(target, threads, stays_in_registers):
    square = T.Tensor((64, 64), "float16")

    @T.prim_func
    def main(Q: square, K: square, V: square, out: T.Tensor((64, 64))):
        with T.Kernel(1, threads=threads):
            q, k, v = (T.alloc_shared((64, 64), "float16") for _ in range(3))
            scores, result = (T.alloc_fragment((64, 64), "float32") for _ in range(2))
            narrow = T.alloc_fragment((64, 64), "float16")
            T.copy(Q, q)
            T.copy(K, k)
            T.copy(V, v)
            T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
            T.copy(scores, narrow)
            T.gemm(narrow, v, result, clear_accum=True)
            T.copy(result, out)

    q, k, v = (integers(64, 64, dtype=torch.float16) for _ in range(3))
    run = target.compile(main, -1)
    assert_equal(run(q, k, v), q.double() @ k.double().T @ v.double())
    if stays_in_registers and not target.is_shader:
        assert not has_remark(run.kernel, "through-shared-memory")


@pytest.mark.parametrize(
    ("chip", "tile", "threads", "instructions"),
    [
        ("sm_80", (128, 128, 32), 128, ["cp.async.cg", "ldmatrix", "mma.sync"]),
        ("sm_89", (128, 128, 32), 128, ["cp.async.cg", "ldmatrix", "mma.sync"]),
        ("sm_90a", (128, 128, 64), 128, ["cp.async.bulk.tensor", "wgmma", "stmatrix"]),
        ("sm_90a", (128, 256, 64), 256, ["cp.async.bulk.tensor", "wgmma", "setmaxnreg"]),
        ("sm_100a", (128, 128, 64), 256, ["cp.async.bulk.tensor", "tcgen05.mma"]),
    ],
)
@pytest.mark.parametrize("size", [4096, T.dynamic("n")], ids=["static", "dynamic"])
def test_the_flagship_kernels_assemble_cleanly(chip, tile, threads, instructions, size):
    func = matmul(size, size, size, tile, 4, threads, "bfloat16", "bfloat16", transpose_b=True)
    kernel = tegula.compile(func, -1, target=chip)
    assert all(instruction in kernel.asm["ptx"] for instruction in instructions)
    assert "alloca" not in kernel.asm["llvm"]
    assert " 0 bytes spilled" in kernel.explain()
    # ptxas's notes on serialized wgmma and ignored setmaxnreg.
    assert not re.search(r"C75\d\d", kernel.explain())
    assert kernel.asm["cubin"].startswith(b"\x7fELF")


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("tile", [(64, 32, 16), (24, 20, 12)], ids=str)
def test_float64_keeps_its_precision_on_the_tensor_cores(target, tile, transpose_a, transpose_b):
    M, N, K = 70, 45, 52
    options = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    run = target.compile(matmul(M, N, K, tile, dtype="float64", out_dtype="float64", **options), -1)
    a, b = torch.randn(M, K, dtype=torch.float64), torch.randn(K, N, dtype=torch.float64)
    stored = [x.T.contiguous() if flip else x for x, flip in ((a, transpose_a), (b, transpose_b))]
    assert ((run(*stored) - a @ b).abs() <= a.abs() @ b.abs() * K * 2**-52).all()
    assert has_remark(run.kernel, "gemm", instruction="mma.sync") == target.has_tma
