"""3x3 convolutions of NHWC images as implicit GEMMs, beside cuDNN's best algorithm."""

import functools
import statistics

import torch

import tegula
from benchmarks import programs, timing
from benchmarks.programs import Tiling

BATCH = 128
# The side of the image, its channels, the filters and the stride.
SHAPES = [(64, 128, 128, 1), (56, 64, 64, 1), (14, 256, 256, 1), (56, 128, 128, 2)]
TILINGS = [
    Tiling(256, 128, 64, 4, 256),
    Tiling(192, 128, 64, 4, 384),
    Tiling(128, 128, 64, 6, 256),
    Tiling(256, 64, 64, 4, 256),
    Tiling(192, 64, 64, 6, 384),
]


def run() -> None:
    torch.backends.cudnn.benchmark = True
    timing.print_header("fp16 convolution, TFLOP/s", "Tegula", "cuDNN", "Tegula / cuDNN", "Tile")
    ratios = []
    for side, channels, filters, stride in SHAPES:
        image = torch.randn(BATCH, side, side, channels, device="cuda", dtype=torch.float16)
        weights = torch.randn(3, 3, channels, filters, device="cuda", dtype=torch.float16)
        x = image.permute(0, 3, 1, 2)
        w = weights.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        convolve = functools.partial(torch.nn.functional.conv2d, stride=stride, padding=1)
        exact = convolve(x.double(), w.double()).permute(0, 2, 3, 1)
        out = image.new_empty(exact.shape)
        ours = {
            tiling: functools.partial(
                tegula.compile(
                    programs.convolution(BATCH, side, channels, filters, stride, tiling)
                ),
                image,
                weights,
                out,
            )
            for tiling in TILINGS
            if tiling.n <= filters
        }
        best = timing.best_checked(ours, out, exact)
        times = timing.compare({"tegula": ours[best], "cudnn": functools.partial(convolve, x, w)})
        ratios.append(times["cudnn"] / times["tegula"])
        rates = (
            f"{2 * out.numel() * 9 * channels / seconds / 1e12:.0f}" for seconds in times.values()
        )
        title = f"{side}x{side}, {channels} to {filters}, stride {stride}"
        timing.print_row([title, *rates, f"{ratios[-1]:.3f}", best])
    timing.print_row(["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.3f}", ""])
