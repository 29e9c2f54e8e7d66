"""An author's layouts of shared tiles and global tensors decide where the elements lie."""

import pytest
import torch

import tegula
import tegula.language as T
from layouts import table
from support import Target, assert_equal, has_remark, integers, run_explicit
from tegula import layout

#: Where each element of a 16 by 64 tile lies, counted in elements.
OFFSETS = {
    "transposed": lambda i, j: j * 16 + i,
    "padded": lambda i, j: i * 72 + j,
    "padded oddly": lambda i, j: i * 65 + j,
    "tiled": lambda i, j: (j // 16 * 2 + i // 8) * 128 + i % 8 * 16 + j % 16,
    "swizzled by words": lambda i, j: i * 64 + (j ^ i % 8 * 2),
    "swizzled upwards": lambda i, j: (i ^ j % 16) * 64 + j,
    "across rows": lambda i, j: (i * 64 + j) // 96 * 104 + (i * 64 + j) % 96,
}


def products(given):
    @T.prim_func
    def main(
        A: T.Tensor((64, 48), "float16"),
        B: T.Tensor((48, 64), "float16"),
        C: T.Tensor((64, 64)),
        Last: T.Tensor(1024, "float16"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((16, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.annotate_layout({b: given(b)})
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 16], a)
                T.copy(B[k * 16, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C)
            T.copy(T.reshape(b, (1024,)), Last)

    return main


@pytest.mark.parametrize("name", OFFSETS)
def test_copies_gemms_and_views_follow_a_shared_layout(target, name):
    run = target.compile(products(lambda tile: OFFSETS[name]), [2, 3])
    a, b = integers(64, 48).half(), integers(48, 64).half()
    product, last = run(a, b)
    assert_equal(product, a.double() @ b.double())
    assert_equal(last, b[32:].flatten())
    assert not has_remark(run.kernel, "layout-ignored")


def runs_from_addresses(given):
    """Thread `n` copies 16 bytes to the address of the element `Starts[n]`, and on from there."""

    @T.prim_func
    def main(
        Source: T.Tensor((128, 8), "int16"),
        Starts: T.Tensor((128, 2), "int32"),
        Tile: T.Tensor((16, 64), "int16"),
    ):
        with T.Kernel(1, threads=128):
            tile, me = T.alloc_shared((16, 64), "int16"), T.get_thread_binding()
            T.annotate_layout({tile: given})  # here
            T.clear(tile)
            T.ptx_cp_async(
                T.access_ptr(tile[Starts[me, 0], Starts[me, 1]], "w", 8),
                T.access_ptr(Source[me, 0], "r", 8),
                8,
            )
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(tile, Tile)

    return main


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", ["transposed", "swizzled by words", "swizzled upwards"])
def test_a_run_of_bytes_lands_on_the_neighbours_in_memory(chip, name):
    offsets = table((16, 64), OFFSETS[name])
    starts = offsets.flatten().argsort()[::8]
    points = torch.stack([starts // 64, starts % 64], 1).int()
    memory = torch.randperm(1024).short()
    tile = run_explicit(chip, runs_from_addresses(OFFSETS[name]), memory.view(128, 8), points)
    assert_equal(tile, memory[offsets])


def test_a_layout_without_digits_is_ignored_unless_a_run_would_show_it():
    def skewed(unit):
        return runs_from_addresses(lambda i, j: i * 64 + (j + i * unit) % 64)

    assert has_remark(tegula.compile(skewed(8), target="sm_80"), "layout-ignored", buffer="tile")
    with pytest.raises(
        tegula.CompileError, match=r"(?s)layout of 'tile' cannot be honoured.*# here"
    ):
        tegula.compile(skewed(1), target="sm_80")


def transposing(given):
    @T.prim_func
    def main(A: T.Tensor((32, 32)), B: T.Tensor((32, 32))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((32, 32), "float32")
            T.annotate_layout({tile: given})
            T.copy(A, tile)
            T.copy(tile, B)

    return main


def test_padding_takes_shared_memory():
    def shared_bytes(pitch):
        kernel = tegula.compile(transposing(lambda i, j: i * pitch + j), target="sm_80")
        return kernel._program.compiled.launches[0]["shared_bytes"]

    assert shared_bytes(36) - shared_bytes(32) == 31 * 4 * 4


@pytest.mark.parametrize(
    ("make", "width"),
    [
        (layout.make_swizzled_layout, 128),
        (layout.make_half_bank_swizzled_layout, 64),
        (layout.make_quarter_bank_swizzled_layout, 32),
        (lambda tile: lambda i, j: [i, j ^ i % 8 * 8], 128),
    ],
)
def test_the_hardwares_swizzles_keep_tma_and_wgmma(make, width):
    a, b = integers(64, 48).half(), integers(48, 64).half()
    kernel = tegula.compile(products(make), [2, 3], target="sm_90a")
    product, last = Target("sm_90a").run(kernel, a, b)
    assert_equal(product, a.double() @ b.double())
    assert_equal(last, b[32:].flatten())
    assert has_remark(kernel, "transfer", dest="b", engine="TMA")
    assert has_remark(kernel, "gemm", instruction="wgmma")
    maps = [
        each["value"]
        for each in kernel._program.compiled.launches[0]["parameters"]
        if each["type"] == "tensor_map"
    ]
    assert [each["swizzle"] for each in maps if each["address"] == ["address", 1]] == [width]


def test_a_swizzle_that_is_given_to_a_view_is_aligned_for_tma():
    @T.prim_func
    def main(A: T.Tensor((16, 64), "float16"), B: T.Tensor(1024, "float16")):
        with T.Kernel(1, threads=64):
            first, flat = T.alloc_shared(2112, "float16"), T.alloc_shared(1024, "float16")
            tile = T.reshape(flat, A.shape)
            T.annotate_layout({tile: layout.make_swizzled_layout(tile)})
            T.fill(first, 1)
            T.copy(A, tile)
            for k in T.Parallel(1024):
                B[k] = flat[k] + first[k]

    a, run = integers(16, 64, bound=99).half(), Target("sm_90a").compile(main, 1)
    assert_equal(run(a), a.flatten() + 1)
    assert has_remark(run.kernel, "transfer", source="A", engine="TMA")


def test_a_swizzle_narrows_for_the_gemm_that_reads_it():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=256):
            a, c = T.alloc_shared(A.shape, "float16"), T.alloc_fragment(C.shape, "float32")
            T.annotate_layout({a: layout.make_swizzled_layout(a)})
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.copy(c, C)

    a, run = integers(64, 64).half(), Target("sm_90a").compile(main, 1)
    assert_equal(run(a), a.double() @ a.double())
    assert has_remark(run.kernel, "swizzle-narrowed", buffer="a", bytes=64)
    assert has_remark(run.kernel, "gemm", instruction="wgmma")


def by_lanes(row, column):
    """The order in which a warp holds an 8 by 8 tile of sums."""
    return [row // 8, column // 8, column % 2, row % 8 * 4 + column % 8 // 2]


def in_lanes(matrix):
    rows, columns = matrix.shape
    return (
        matrix.reshape(rows // 8, 8, columns // 8, 4, 2)
        .permute(0, 2, 4, 1, 3)
        .reshape(rows, columns)
    )


@pytest.mark.parametrize("rows", [24, T.dynamic("rows")], ids=["static", "dynamic"])
def test_a_layout_moves_the_elements_of_a_tensor(target, rows):
    """The tiles overhang on both sides, where places of other elements lie."""

    @T.prim_func
    def main(A: T.Tensor((rows, 40)), Stored: T.Tensor((rows, 40)), Back: T.Tensor((rows, 40))):
        with T.Kernel(T.ceildiv(rows, 16), threads=64) as bx:
            tile = T.alloc_shared((16, 48), "float32")
            T.copy(A[bx * 16, 0], tile)
            T.copy(tile, Stored[bx * 16, 0])
            for i, j in T.Parallel(16, 48):
                T.atomic_add(Stored[bx * 16 + i, j], j)
        with T.Kernel(rows, threads=64) as bx:
            T.annotate_layout({Stored: T.Layout(Stored.shape, by_lanes)})
            for j in T.Parallel(40):
                Back[bx, j] = Stored[bx, j] + Stored[bx, j - 1]

    a = integers(24, 40, bound=99)
    stored, back = target.compile(main, [1, 2])(a)
    sums = a + torch.arange(40)
    assert_equal(stored, in_lanes(sums))
    assert_equal(back, sums + torch.nn.functional.pad(sums, (1, -1)))


def test_permuted_dimensions_keep_whole_tiles(target):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n, 3, 32)), B: T.Tensor((n, 3, 32))):
        with T.Kernel(T.ceildiv(n, 16), 3, threads=64) as (bx, by):
            T.annotate_layout({A: lambda row, head, column: [head, row, column]})
            tile = T.alloc_shared((16, 32), "float32")
            T.copy(A[bx * 16 : bx * 16 + 16, by, :], tile)
            T.copy(tile, B[bx * 16 : bx * 16 + 16, by, :])

    a, run = torch.randn(20, 3, 32), target.compile(main, 1)
    assert_equal(run(a), a.view(3, 20, 32).transpose(0, 1))
    assert has_remark(run.kernel, "transfer", dest="tile", engine="TMA") == target.has_tma


def test_views_fills_and_copies_within_a_tensor_follow_its_layout(target):
    @T.prim_func
    def main(A: T.Tensor((8, 8)), Flat: T.Tensor(70)):
        with T.Kernel(1, threads=32):
            T.annotate_layout({A: lambda i, j: [j, i]})
            T.copy(A[0:7, :], A[1:8, :])
            T.fill(A[0, 2:5], 7)
            flat = T.reshape(A, (64,))
            for k in T.Parallel(70):
                Flat[k] = flat[k]

    memory = torch.randn(8, 8)
    expected = memory.T.clone()
    expected[1:] = memory.T[:7]
    expected[0, 2:5] = 7
    assert_equal(target.compile(main, 1)(memory), torch.cat([expected.flatten(), torch.zeros(6)]))
    assert_equal(memory, expected.T)


def test_an_asynchronous_copy_follows_the_layout_of_its_tensor():
    @T.prim_func
    def main(A: T.Tensor((16, 32)), B: T.Tensor((16, 32))):
        with T.Kernel(1, threads=64):
            T.annotate_layout({A: lambda i, j: [j // 4, i, j % 4]})
            tile = T.alloc_shared(A.shape, "float32")
            T.async_copy(A, tile)
            T.ptx_wait_group(0)
            T.copy(tile, B)

    a = torch.randn(16, 32)
    assert_equal(run_explicit("sm_80", main, a), a.view(8, 16, 4).transpose(0, 1).reshape(16, 32))


def reading(shape, given):
    @T.prim_func
    def main(A: T.Tensor(shape), B: T.Tensor(1)):
        with T.Kernel(1, threads=32) as bx:
            T.annotate_layout({A: given(bx)})
            B[0] = A[1, 1]

    return main


def test_a_layout_must_stay_within_its_tensor():
    with pytest.raises(ValueError, match="spans 128 places, but the tensor has 96"):
        reading((12, 8), lambda _: by_lanes)
    kernel = tegula.compile(reading((T.dynamic("n"), 8), lambda _: by_lanes), 1, target="cpu")
    with pytest.raises(ValueError, match="reaches outside"):
        kernel(torch.zeros(12, 8))


def test_the_layout_of_a_tensor_is_the_same_for_every_block():
    main = reading((8, 8), lambda bx: lambda i, j: [i, (j + bx) % 8])
    with pytest.raises(tegula.CompileError, match="can depend only on indices and arguments"):
        tegula.compile(main, target="cpu")
