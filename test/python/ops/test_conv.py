import pytest
import torch
from torch.nn import functional

from ops.harness import assert_within, kernels_of, run
from ops.products import pretend_one_processor, random, sum_error
from support import has_remark
from tegula import ops
from tegula.ops import _conv


def check(target, x, w, bias=None, **options):
    actual = run(target, ops.conv2d, x, w, bias, **options)
    wide = [None if tensor is None else tensor.double() for tensor in (x, w, bias)]
    magnitudes = functional.conv2d(*(t if t is None else t.abs() for t in wide), **options)
    error = sum_error(magnitudes, w[0].numel() + 1, x.dtype)
    assert_within(actual, functional.conv2d(*wide, **options), error)
    return actual


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "image, weight, options",
    [
        ((2, 8, 7, 5), (24, 8, 3, 3), {"padding": 1}),
        ((1, 16, 9, 11), (8, 16, 2, 2), {"stride": 2, "dilation": 2, "padding": 2}),
        ((3, 24, 3, 3), (70, 24, 1, 1), {"padding": "valid"}),
        ((3, 9, 10), (5, 3, 5, 5), {"stride": 2, "padding": 2}),
        ((2, 16, 6, 7), (6, 8, 3, 2), {"stride": (2, 1), "padding": (0, 1), "groups": 2}),
        ((1, 2, 5, 6), (2, 1, 2, 4), {"padding": "same", "dilation": (1, 3), "groups": 2}),
        ((0, 8, 4, 4), (8, 8, 3, 3), {}),
    ],
)
def test_geometry(target, image, weight, options):
    assert check(
        target, random(*image), random(*weight), random(weight[0]), **options
    ).is_contiguous()


def test_full_precision(target):
    check(target, torch.randn(2, 4, 5, 5), torch.randn(6, 4, 2, 2))


def test_channels_last_with_large_tiles(target, monkeypatch):
    pretend_one_processor(monkeypatch, _conv)
    x, w = (random(n, side, side, 64).permute(0, 3, 1, 2) for n, side in ((2, 5), (72, 2)))
    assert check(target, x, w, padding=1).is_contiguous(memory_format=torch.channels_last)


def test_new_images_do_not_compile():
    w = random(64, 64, 3, 3)
    (first,), (second,) = (
        kernels_of("sm_90a", ops.conv2d, random(*shape), w, padding=1)
        for shape in ((1, 64, 5, 5), (3, 64, 9, 12))
    )
    assert first is second
    assert has_remark(first, "transfer", source="Images", dest="patches", engine="TMA")


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"input": random(1, 5, 4, 4)}, ValueError, r"\[batch, 4, height, width\]"),
        ({"input": random(1, 4, 2, 4)}, ValueError, "does not fit"),
        ({"groups": 4}, ValueError, "a multiple of 4 filters"),
        ({"stride": 0}, ValueError, "'stride' must be at least 1"),
        ({"dilation": (1, 1, 1)}, ValueError, "'dilation' must be an int or two"),
        ({"padding": 0.5}, TypeError, "'padding' must be an int"),
        ({"padding": "same", "stride": 2}, ValueError, "with a stride of 2"),
        ({"bias": random(4)}, ValueError, r"'bias' must have the shape \[6\]"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        ops.conv2d(**{"input": random(1, 4, 4, 4), "weight": random(6, 4, 3, 3), **changes})
