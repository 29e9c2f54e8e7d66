import itertools

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers
from tegula.language.copy import (
    buffer_load_to_tile_region,
    buffer_region_to_tile_region,
    buffer_to_tile_region,
    region,
)

ALLOCATORS = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}


@pytest.mark.parametrize("scopes", list(itertools.product(ALLOCATORS, repeat=2)), ids="-".join)
@pytest.mark.parametrize("middle", ["float32", "bfloat16"])
def test_between_any_two_scopes_with_conversion(target, scopes, middle):
    @T.prim_func
    def main(A: T.Tensor((24, 40)), B: T.Tensor((24, 40))):
        with T.Kernel(1, threads=100):
            first, second = (
                ALLOCATORS[scopes[0]]((24, 40), middle),
                ALLOCATORS[scopes[1]]((24, 40), "float32"),
            )
            T.copy(A, first)
            T.copy(first, second)
            T.copy(second, B)

    a = torch.randn(24, 40)
    assert_equal(target.compile(main, -1)(a), a.to(getattr(torch, middle)))


@pytest.mark.parametrize("scope", ALLOCATORS)
@pytest.mark.parametrize("border", [0, -99])
@pytest.mark.parametrize("columns", [60, 61])
def test_the_border_holds_the_safe_value(target, scope, border, columns):
    @T.prim_func
    def main(
        A: T.Tensor((60, columns), "int32"), B: T.Tensor((64, 64), "int32"), y: T.int32, x: T.int32
    ):
        with T.Kernel(1):
            T.annotate_safe_value({A: border})
            tile = ALLOCATORS[scope]((64, 64), "int32")
            T.copy(A[y, 4 * x], tile)
            T.copy(tile, B)

    a, run = integers(60, columns, dtype=torch.int32, bound=999), target.compile(main, 1)
    padded = torch.nn.functional.pad(a, (128,) * 4, value=border)
    for y, x in [(0, 0), (-3, -1), (59, 14), (70, 0), (0, -20)]:
        assert_equal(run(a, y, x), padded[128 + y : 192 + y, 128 + 4 * x : 192 + 4 * x])


@pytest.mark.parametrize("length", [100, 104, 512])
def test_every_element_of_an_odd_length_arrives_and_no_more(target, length):
    @T.prim_func
    def main(A: T.Tensor(length, "float16"), B: T.Tensor(600, "float16")):
        with T.Kernel(1):
            row = T.alloc_shared(length, "float16")
            T.copy(A, row)
            T.copy(row, B[8 : 8 + length])

    a, b = torch.randn(length).half(), torch.randn(600).half()
    expected = torch.cat([b[:8], a, b[8 + length :]])
    target.compile(main)(a, b)
    assert_equal(b, expected)


def test_a_store_that_overhangs_on_every_side(target):
    @T.prim_func
    def main(A: T.Tensor((32, 32)), B: T.Tensor((2, 20, 20)), plane: T.int32, shift: T.int32):
        with T.Kernel(1):
            tile = T.alloc_shared((32, 32), "float32")
            T.copy(A, tile)
            T.copy(tile, B[plane, shift, shift])

    run, a, b = target.compile(main), torch.randn(32, 32), torch.randn(2, 20, 20)
    expected = torch.stack([b[0], a[5:25, 5:25]])
    run(a, b, 1, -5)
    run(a, b, 2, 0)
    assert_equal(b, expected)


@pytest.mark.parametrize("scope", ALLOCATORS)
def test_slices_with_steps_and_unit_dimensions(target, scope):
    @T.prim_func
    def main(A: T.Tensor((2, 32, 3, 64)), even: T.Tensor((16, 32)), back: T.Tensor((16, 64))):
        with T.Kernel(1):
            tile = ALLOCATORS[scope]((16, 64), "float32")
            T.copy(A[1, 1::2, 2, :], tile)
            T.copy(tile[:, ::2], even)
            T.copy(tile[::-1, :], back)

    a = torch.randn(2, 32, 3, 64)
    even, back = target.compile(main, [1, 2])(a)
    assert_equal(even, a[1, 1::2, 2, ::2])
    assert_equal(back, a[1, 1::2, 2].flip(0))


@pytest.mark.parametrize("form", ["slice", "clamped slice", "conditional", "branches"])
@pytest.mark.parametrize("bound_is_loaded", [False, True])
def test_every_spelling_of_a_bounded_load_is_pipelined(target, form, bound_is_loaded):
    @T.prim_func
    def main(
        A: T.Tensor((96, 64), "float16"),
        bounds: T.Tensor(1, "int32"),
        given: T.int32,
        B: T.Tensor((96, 64), "float16"),
    ):
        with T.Kernel(1):
            tile = T.alloc_shared((32, 64), "float16")
            rows = bounds[0] if bound_is_loaded else given
            for k in T.Pipelined(3, num_stages=2):
                start = k * 32
                if form == "slice":
                    T.copy(A[start:rows, :], tile)
                elif form == "clamped slice":
                    T.copy(A[start : T.min(start + 32, rows), :], tile)
                elif form == "conditional":
                    for i, j in T.Parallel(32, 64):
                        tile[i, j] = T.if_then_else(start + i < rows, A[start + i, j], 0)
                else:
                    for i, j in T.Parallel(32, 64):
                        if start + i < rows:
                            tile[i, j] = A[start + i, j]
                        else:
                            tile[i, j] = 0.0
                T.copy(tile, B[start, 0])

    a, run = torch.randn(96, 64).half(), target.compile(main, -1)
    for rows in (0, 1, 45, 200):
        expected = a.clone()
        expected[rows:] = 0
        assert_equal(run(a, torch.tensor([rows], dtype=torch.int32), rows), expected)
    if target.is_nvidia and target.has("async_copy"):
        is_tma = target.has_tma and not bound_is_loaded
        engine = {"engine": "TMA"} if is_tma else {"engine": "cp.async", "bytes": 16}
        assert has_remark(run.kernel, "transfer", source="A", dest="tile", **engine)
    target.assert_pipelined(run.kernel, 2, "tile")


@pytest.mark.parametrize("scope", ALLOCATORS)
def test_a_slice_ends_a_store_and_a_row(target, scope):
    @T.prim_func
    def main(
        A: T.Tensor((16, 64), "float16"),
        B: T.Tensor((16, 64), "float16"),
        rows: T.int32,
        columns: T.int32,
    ):
        with T.Kernel(1):
            tile = ALLOCATORS[scope]((16, 64), "float16")
            T.copy(A[:, 0:columns], tile)
            T.copy(tile, B[0:rows, :])

    a, run = torch.randn(16, 64).half(), target.compile(main)
    for rows, columns in [(5, 13), (16, 0), (0, 64)]:
        b = torch.randn(16, 64).half()
        expected = b.clone()
        expected[:rows] = a[:rows] * (torch.arange(64) < columns)
        run(a, b, rows, columns)
        assert_equal(b, expected)


def test_points_convert_and_can_use_an_index_that_was_just_copied(target):
    @T.prim_func
    def main(
        A: T.Tensor((8, 64), "int64"), picks: T.Tensor(4, "int32"), B: T.Tensor((4, 64), "int32")
    ):
        with T.Kernel(4) as block:
            pick = T.alloc_local(1, "int32")
            T.copy(picks[block], pick[0])
            for j in T.Parallel(64):
                T.copy(A[pick[0], j], B[block, j])

    a, picks = integers(8, 64, dtype=torch.int64, bound=9999), torch.tensor([7, 0, 3, 3])
    assert_equal(target.compile(main, -1)(a, picks.int()), a[picks])


def test_a_loop_of_point_copies_is_vectorised():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "bfloat16"), B: T.Tensor((64, 64), "bfloat16")):
        with T.Kernel(1):
            for i, j in T.Parallel(64, 64):
                T.copy(A[i, j], B[i, j])

    ptx = tegula.compile(main, -1, target="sm_90a").asm["ptx"]
    assert ptx.count("ld.global") == ptx.count("st.global") == 64 * 64 * 2 // (128 * 16)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_transpose_through_a_shared_tile(target, dtype):
    @T.prim_func
    def main(A: T.Tensor((72, 136), dtype), B: T.Tensor((136, 72), dtype)):
        with T.Kernel(3, 2) as (bx, by):
            tile = T.alloc_shared((64, 64), dtype)
            T.copy(A[by * 64, bx * 64], tile)
            for i, j in T.Parallel(64, 64):
                B[bx * 64 + i, by * 64 + j] = tile[j, i]

    a = torch.randn(72, 136).to(getattr(torch, dtype))
    assert_equal(target.compile(main, -1)(a), a.T)


def test_overlapping_sides_are_read_before_they_are_written(target):
    @T.prim_func
    def main(A: T.Tensor(1024)):
        with T.Kernel(1):
            T.copy(A[0:1000], A[7:1007])

    a = torch.randn(1024)
    expected = torch.cat([a[:7], a[:1000], a[1007:]])
    target.compile(main)(a)
    assert_equal(a, expected)


def test_a_block_reads_back_its_own_global_writes(target):
    square = T.Tensor((32, 32))

    @T.prim_func
    def main(A: square, scratch: square, B: square):
        with T.Kernel(1):
            tile = T.alloc_shared((32, 32), "float32")
            for i, j in T.Parallel(32, 32):
                scratch[i, j] = 2 * A[j, i]
            T.copy(scratch, tile)
            T.copy(tile[::-1, :], B)
            T.copy(B, tile)
            T.copy(tile, scratch)
            for i, j in T.Parallel(32, 32):
                B[i, j] = scratch[i, 31 - j]

    a = torch.randn(32, 32)
    assert_equal(target.compile(main, -1)(a, torch.zeros(32, 32)), 2 * a.T.flip(0, 1))


def hinted(columns=64, **hints):
    @T.prim_func
    def main(A: T.Tensor((32, columns), "float16"), B: T.Tensor((32, columns), "float16")):
        with T.Kernel(1):
            tile = T.alloc_shared((32, columns), "float16")
            T.copy(A, tile, **hints)
            T.copy(tile, B, disable_tma=True)

    return main


@pytest.mark.parametrize(
    ("hints", "instruction"),
    [
        ({}, "cp.async.bulk.tensor"),
        ({"disable_tma": True}, "cp.async.cg"),
        ({"disable_tma": False, "annotations": {"disable_tma": True}}, "cp.async.cg"),
        ({"prefer_instruction": "cp_async", "coalesced_width": 4}, "cp.async.ca"),
        ({"prefer_instruction": "sync"}, "ld.global"),
        ({"eviction_policy": "evict_first"}, "complete_tx::bytes.L2::cache_hint"),
        ({"eviction_policy": "evict_last", "disable_tma": True}, "global.L2::cache_hint"),
        ({"eviction_policy": "evict_last", "prefer_instruction": "sync"}, "nc.L2::cache_hint"),
    ],
)
def test_hints_change_the_instruction_and_not_the_result(target, hints, instruction):
    if target.has("register_staging") and hints.get("prefer_instruction") == "cp_async":
        with pytest.raises(tegula.CompileError, match="drop prefer_instruction"):
            target.compile(hinted(**hints), -1)
        return
    a, run = torch.randn(32, 64).half(), target.compile(hinted(**hints), -1)
    assert_equal(run(a), a)
    if target.has_tma:
        assert instruction in run.kernel.asm["ptx"]
        assert hints.get("eviction_policy", "") in run.kernel.asm["ptx"]


@pytest.mark.parametrize(
    ("chip", "columns", "wanted", "reason"),
    [
        ("sm_80", 64, "tma", "sm_80 has none"),
        ("sm_90a", 36, "tma", "not known to be 16-byte aligned"),
        ("sm_90a", 33, "cp_async", "no run of 4 bytes"),
    ],
)
def test_an_impossible_instruction_is_refused(chip, columns, wanted, reason):
    with pytest.raises(tegula.CompileError, match=rf"test_copy.py:\d+: .*'A' to 'tile'.*{reason}"):
        tegula.compile(hinted(columns, prefer_instruction=wanted), target=chip)


def test_tile_operations_take_region_descriptors(target):
    @T.prim_func
    def main(A: T.Tensor((2, 64, 32), "float16"), out: T.Tensor((2, 32))):
        with T.Kernel(1):
            a, acc = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((32, 32), "float32")
            sums = T.alloc_fragment(32, "float32")
            T.copy(region(A[1, 0, 0], "r", 64, 32), buffer_to_tile_region(a, "w"))
            T.fill(buffer_to_tile_region(acc, "w"), 1)
            top, bottom = (buffer_load_to_tile_region(a[row, 0], "r", [32, 32]) for row in (0, 32))
            T.gemm(top, bottom, buffer_to_tile_region(acc, "rw"))
            T.reduce_sum(buffer_to_tile_region(acc, "r"), buffer_to_tile_region(sums, "w"))
            T.copy(sums, buffer_region_to_tile_region(out[1, :], "w"))
            T.clear(T.copy.region(out[0, 0], "w", 32))

    a = integers(2, 64, 32, dtype=torch.float16)
    sums = (a[1, :32].float() @ a[1, 32:].float() + 1).sum(1)
    assert_equal(target.compile(main, -1)(a), torch.stack([torch.zeros(32), sums]))


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        (
            lambda A, s: T.copy(A, buffer_to_tile_region(s, "r")),
            ValueError,
            "read-only region of 's'",
        ),
        (lambda A, s: T.clear(region(s[0, 0], "r", 4)), ValueError, "read-only region of 's'"),
        (lambda A, s: region(A[0, 0], "x", 4), ValueError, "access_type is"),
        (lambda A, s: T.copy(1.0, s), TypeError, "must be a buffer or a slice"),
        (lambda A, s: T.copy(T.alloc_shared(8, "float32")[0], s), TypeError, "too few to take"),
        (lambda A, s: T.copy(A[0, :], s), ValueError, "cannot pair"),
        (lambda A, s: T.copy(A, s[0:4, :]), ValueError, "cannot fit"),
        (
            lambda A, s: T.copy(A, s, eviction_policy="never"),
            ValueError,
            "eviction_policy is one of",
        ),
    ],
)
def test_malformed_copies_are_refused_at_their_line(statement, error, message):
    with pytest.raises(error, match=rf"test_copy.py:\d+: .*{message}"):

        @T.prim_func
        def main(A: T.Tensor((8, 8))):
            with T.Kernel(1):
                s = T.alloc_shared((8, 8), "float32")
                statement(A, s)
