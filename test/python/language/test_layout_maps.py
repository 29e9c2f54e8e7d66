"""`T.Layout`, `T.Fragment` and the makers give the maps that they give in TileLang."""

import itertools

import pytest
import torch

import tegula.language as T
from support import assert_equal
from tegula import layout

#: A maker, a buffer and keywords; and the output shape and two places that TileLang 0.1.16 gives.
# fmt: off
MAKERS = [
    ("swizzled", (16, 128), "float16", {},
     [2, 2, 512], {(15, 97): [1, 1, 473], (0, 114): [1, 0, 50]}),
    ("swizzled", (2, 8, 32), "float16", {},
     [2, 1, 1, 256], {(0, 7, 1): [0, 0, 0, 249], (0, 0, 0): [0, 0, 0, 0]}),
    ("swizzled", (16, 48), "float16", {},
     [3, 2, 128], {(14, 30): [1, 1, 102], (13, 38): [2, 1, 94]}),
    ("swizzled", (8, 40), "float16", {},
     [320], {(7, 30): [310], (6, 38): [278]}),
    ("swizzled", (4, 64), "float16", {},
     [1, 1, 256], {(3, 48): [0, 0, 232], (0, 57): [0, 0, 57]}),
    ("swizzled", (16, 64), "int8", {"k_major": False},
     [1264], {(15, 48): [1248], (0, 57): [57]}),
    ("swizzled", (8, 32), "float64", {},
     [2, 2, 64], {(7, 24): [1, 1, 59], (0, 28): [1, 0, 12]}),
    ("swizzled", (8, 32), "float64", {"k_major": False},
     [2, 2, 64], {(7, 24): [1, 1, 52], (0, 28): [1, 0, 12]}),
    ("swizzled", (12, 32), "float32", {"allow_pad": False},
     [384], {(7, 24): [248], (9, 0): [288]}),
    ("wgmma_swizzled", (8, 24), "float64", {},
     [6, 1, 32], {(7, 15): [3, 0, 29], (6, 19): [4, 0, 25]}),
    ("tcgen05mma_swizzled", (32, 96), "float16", {},
     [3, 4, 256], {(28, 60): [1, 3, 140], (27, 77): [2, 3, 101]}),
    ("full_bank_swizzled", (32, 64), "float16", {},
     [1, 4, 512], {(30, 48): [0, 3, 384], (0, 57): [0, 0, 57]}),
    ("half_bank_swizzled", (32, 64), "float16", {},
     [2, 4, 256], {(30, 48): [1, 3, 200], (0, 57): [1, 0, 25]}),
    ("quarter_bank_swizzled", (32, 64), "float16", {},
     [4, 4, 128], {(30, 48): [3, 3, 104], (0, 57): [3, 0, 9]}),
    ("linear", (2, 8, 32), "float16", {},
     [512], {(0, 7, 1): [225], (0, 0, 0): [0]}),
    ("volta_swizzled", (32, 96), "float16", {},
     [3072], {(28, 60): [1992], (27, 77): [2549]}),
    ("volta_swizzled", (16, 128), "float16", {"k_inner": False},
     [2048], {(15, 97): [1865], (0, 114): [474]}),
    ("volta_swizzled", (16, 128), "float16", {"k_inner": False, "is_a": False},
     [2048], {(15, 97): [1657], (0, 114): [370]}),
    ("ascend_nz", (16, 128), "float16", {},
     [8, 1, 16, 16], {(15, 97): [6, 0, 15, 1], (0, 114): [7, 0, 0, 2]}),
    ("ascend_compact_nz", (16, 128), "float16", {},
     [8, 16, 16], {(15, 97): [6, 15, 1], (0, 114): [7, 0, 2]}),
    ("ascend_major_k", (16, 128), "float16", {},
     [8, 1, 16, 16], {(15, 97): [6, 0, 15, 1], (0, 114): [7, 0, 0, 2]}),
    ("ascend_major_mn", (16, 128), "float16", {},
     [1, 8, 16, 16], {(15, 97): [0, 6, 1, 15], (0, 114): [0, 7, 2, 0]}),
    ("ascend_l0c", (16, 128), "float16", {},
     [8, 1, 16, 16], {(15, 97): [6, 0, 15, 1], (0, 114): [7, 0, 0, 2]}),
    ("ascend_sf", (16, 64), "int8", {},
     [1, 32, 16, 2], {(15, 48): [0, 24, 15, 0], (0, 57): [0, 28, 0, 1]}),
    ("cutlass_metadata", (128, 32), "uint8", {"arch": "9.0", "block_k": 128},
     [4096], {(120, 24): [3850], (0, 28): [2060]}),
    ("cutlass_metadata", (128, 32), "uint8", {"mma_dtype": "int8", "block_k": 64},
     [4096], {(120, 24): [4032], (0, 28): [3076]}),
    ("cutlass_metadata", (64, 8), "int16", {"arch": "8.0"},
     [64, 8], {(60, 6): [60, 5], (0, 7): [48, 2]}),
]
# fmt: on


def points(shape):
    return itertools.product(*map(range, shape))


def made(maker, shape, dtype, **keywords):
    layouts = []

    @T.prim_func
    def main(A: T.Tensor(shape, dtype)):
        layouts.append(maker(A, **keywords))

    return layouts[0]


@pytest.mark.parametrize(("name", "shape", "dtype", "keywords", "extents", "places"), MAKERS)
def test_makers(name, shape, dtype, keywords, extents, places):
    given = made(getattr(layout, f"make_{name}_layout"), shape, dtype, **keywords)
    assert given.get_output_shape() == extents
    assert {point: given(*point) for point in places} == places


def test_the_swizzles_of_the_intrinsics():
    for_mma = made(layout.make_mma_swizzle_layout, (16, 128), "float16")
    assert (for_mma(0, 9), for_mma(13, 75)) == ([0, 0, 9], [1, 13, 35])
    assert made(layout.make_mma_swizzle_layout, (16, 32), "float16")(6, 9) == [0, 6, 17]
    assert made(layout.make_mma_swizzle_layout, (16, 48), "float16")(6, 9) == [6, 9]
    assert made(layout.make_mfma_swizzle_layout, (16, 32), "float16")(6, 9) == [6, 17]
    assert made(layout.make_mfma_swizzle_layout, (16, 128), "float16", vecSize=4)(13, 6) == [13, 50]


def test_a_layout_repeats_expands_and_reshapes():
    base = T.Layout((4, 6), lambda i, j: [j // 2, i, j % 2])
    assert base.get_output_shape() == [3, 4, 2]
    for i, j in points((4, 6)):
        assert base.repeat(-1, 3)(i, 12 + j) == [2, j // 2, i, j % 2]
        assert base.expand([5])(4, i, j) == [4, j // 2, i, j % 2]
        assert base.reshape((24,))(i * 6 + j) == [j // 2, i, j % 2]
        assert base.reshape((4, 12), 32, 16)(i, 2 * j + 1) == [j // 2, i, j % 2 * 2 + 1]
        assert base.reshape((4, 3), 16, 32)(i, j // 2) == [j // 2, i, 0]
        assert base.inverse()(j // 2, i, j % 2) == [i, j]
        assert base.map_linearized_forward_index([i, j]) == j // 2 * 8 + i * 2 + j % 2
    assert base.is_equal(T.Layout((4, 6), lambda i, j: [j >> 1, i, j & 1]))
    assert not base.is_equal(T.Layout((4, 6), lambda i, j: [j // 2, 3 - i, j % 2]))
    with pytest.raises(ValueError, match="has no inverse"):
        T.Layout((4, 6), lambda i, j: i * 8 + j).inverse()


def test_a_fragment_repeats_and_replicates():
    base = layout.make_gemm_fragment_8x8()
    for i, j, down, across in [(0, 0, 0, 0), (5, 3, 1, 0), (2, 6, 0, 2), (7, 7, 1, 1)]:
        lane, at = i * 4 + j // 2, [down * 8 + i, across * 8 + j]
        assert layout.make_gemm_fragment_8x8_transposed().map_forward_thread([j, i]) == [lane]
        assert base.repeat([2, 3])(*at) == [(down * 3 + across) * 2 + j % 2]
        assert base.repeat([2, 3]).map_forward_thread(at) == [lane]
        warps = base.repeat([2, 3], repeat_on_thread=True, lower_dim_first=False)
        assert warps.map_forward_thread(at) == [(across * 2 + down) * 32 + lane]
        assert warps.replicate(2).map_forward_thread([1, *at]) == [
            192 + (across * 2 + down) * 32 + lane
        ]
        assert base.replicate(2).inverse()(j % 2, down * 32 + lane) == [i, j, down]
    assert base.repeat([2, 3], True).replicate(2).get_thread_size() == 384


def test_a_thread_keeps_its_elements_in_row_major_order_by_default():
    given = T.Fragment((8, 16), forward_thread_fn=lambda i, j: i % 4 * 4 + j // 2 % 4)
    assert given.get_output_shape() == [8]
    assert given(5, 9) == [4 + 2 + 1]


def test_copies_in_one_thread_condense():
    given = T.Fragment((8,), forward_thread_fn=lambda i, copy: i % 4 + copy // 2 * 4, replicate=8)
    expected = T.Fragment((8,), forward_thread_fn=lambda i, copy: i % 4 + copy * 4, replicate=4)
    assert given.condense_rep_var().is_equal(expected)


def test_every_thread_holds_a_replicated_fragment():
    given = made(layout.make_fully_replicated_layout_fragment, (3, 4), "int8", threads=64)
    assert (given.get_thread_size(), given(2, 1), given.map_forward_thread([7, 2, 1])) == (
        64,
        [9],
        [7],
    )
    partial = layout.make_fully_replicated_partial_fragment((3, 4), 64)
    assert partial.as_post_collective().is_equal(given)


def test_a_function_is_read_when_its_layout_is_made():
    layouts = [T.Layout((4,), lambda i: i * step) for step in (2, 3)]  # noqa: B023
    assert [each(3) for each in layouts] == [[6], [9]]


def test_a_kernel_can_evaluate_a_layout(target):
    owners = layout.make_gemm_fragment_8x8().repeat([2, 1], repeat_on_thread=True).inverse()

    @T.prim_func
    def main(Elements: T.Tensor((64, 2), "int32")):
        with T.Kernel(1, threads=64):
            for thread, register in T.Parallel(64, 2):
                row, column, _ = owners.map_forward_index([register, thread])
                Elements[thread, register] = row * 8 + column

    assert_equal(target.compile(main, 0)(), torch.arange(128).view(64, 2))
