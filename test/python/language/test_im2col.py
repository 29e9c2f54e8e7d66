import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers


def unfolded(image, kernel, stride, dilation, pad):
    """torch orders a window by channel first."""
    batch, channels = image.shape[0], image.shape[3]
    columns = torch.nn.functional.unfold(
        image.permute(0, 3, 1, 2).float(), kernel, dilation, pad, stride
    )
    return (
        columns.view(batch, channels, kernel * kernel, -1)
        .permute(0, 3, 2, 1)
        .flatten(2)
        .flatten(0, 1)
    )


def gather(shape, window, tile, tiles, dtype="float16"):
    @T.prim_func
    def main(
        image: T.Tensor(shape, dtype),
        out: T.Tensor((tiles[0] * tile[0], tiles[1] * tile[1]), dtype),
    ):
        with T.Kernel(tiles[0]) as block:
            patch = T.alloc_shared(tile, dtype)
            for k in T.Pipelined(tiles[1], num_stages=2):
                T.c2d_im2col(image, patch, block, k, *window)
                T.copy(patch, out[block * tile[0], k * tile[1]])

    return main


@pytest.mark.parametrize(
    ("shape", "window", "engine"),
    [
        ((1, 8, 8, 64), (3, 1, 1, 0), "TMA"),
        ((3, 7, 9, 32), (3, 2, 1, 1), "TMA"),
        ((2, 9, 6, 32), (3, 1, 2, 2), "TMA"),
        ((2, 6, 11, 32), (2, 3, 1, 3), "TMA"),
        ((2, 5, 7, 96), (1, 1, 1, 0), "TMA"),
        ((2, 6, 5, 24), (3, 1, 1, 1), "cp.async"),
        ((1, 12, 12, 3), (7, 2, 1, 3), "plain accesses"),
    ],
)
@pytest.mark.parametrize("uses_tma", [True, False])
def test_the_matrix_equals_an_unfold(target, shape, window, engine, uses_tma):
    image, tile = torch.randn(shape).half(), (64, 32)
    matrix = unfolded(image, *window)
    # One tile more along each side shows that what lies past the matrix is zero.
    tiles = [extent // step + 1 for extent, step in zip(matrix.shape, tile, strict=True)]
    run = target.compile(
        gather(shape, window, tile, tiles), -1, pass_configs={"tl.disable_tma_lower": not uses_tma}
    )
    actual = run(image)
    expected = torch.zeros_like(actual)
    expected[: matrix.shape[0], : matrix.shape[1]] = matrix
    assert_equal(actual, expected)
    if target.is_nvidia and target.has("async_copy"):
        has_tma = uses_tma and target.has_tma
        wanted = "cp.async" if engine == "TMA" and not has_tma else engine
        assert has_remark(run.kernel, "transfer", source="image", dest="patch", engine=wanted)


@pytest.mark.parametrize(("channels", "depth"), [(64, 128), (64, 32), (40, 32)])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_of_images_of_any_size(target, channels, depth, stride):
    batch, height, width = T.dynamic("batch, height, width")
    rows, columns, filters = (height - 1) // stride + 1, (width - 1) // stride + 1, 32

    @T.prim_func
    def main(
        image: T.Tensor((batch, height, width, channels), "float16"),
        weights: T.Tensor((3, 3, channels, filters), "float16"),
        out: T.Tensor((batch, rows, columns, filters)),
    ):
        with T.Kernel(T.ceildiv(batch * rows * columns, 64)) as block:
            patch, taps = (
                T.alloc_shared((64, depth), "float16"),
                T.alloc_shared((depth, filters), "float16"),
            )
            acc = T.alloc_fragment((64, filters), "float32")
            flat_weights = T.Tensor((9 * channels, filters), "float16", weights.data)
            flat_out = T.Tensor((batch * rows * columns, filters), "float32", out.data)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(9 * channels, depth), num_stages=3):
                T.im2col(image, patch, block, k, 3, stride, 1, 1)
                T.copy(flat_weights[k * depth, 0], taps)
                T.gemm(patch, taps, acc)
            T.copy(acc, flat_out[block * 64, 0])

    run = target.compile(main, -1)
    weights = integers(3, 3, channels, filters, dtype=torch.float16)
    for shape in [(2, 7, 6), (1, 1, 3)]:
        image = integers(*shape, channels, dtype=torch.float16)
        expected = torch.nn.functional.conv2d(
            image.permute(0, 3, 1, 2).double(),
            weights.permute(3, 2, 0, 1).double(),
            None,
            stride,
            1,
        )
        assert_equal(run(image, weights), expected.permute(0, 2, 3, 1))
    target.assert_pipelined(run.kernel, 3, "patch")
    assert not has_remark(run.kernel, "load-not-pipelined")


def test_a_malformed_window_is_refused():
    with pytest.raises(ValueError, match=r"test_im2col.py:\d+: T.im2col needs static ints"):
        tegula.compile(gather((1, 8, 8, 64), (3, 0, 1, 0), (64, 32), (1, 1)))
