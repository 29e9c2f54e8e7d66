"""A grid that is too long for one launch takes several, and each block still runs once."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, can_launch
from tegula._launch import limits, plan

LONG = 2 * 65535 + 6


def numbering(grid, cluster=None, panel_size=0):
    """Each block adds its number to its own element, of a tensor whose shape is the grid's."""

    @T.prim_func
    def number(Y: T.Tensor(grid[::-1], "int32")):
        launch = (
            T.ClusterKernel(*grid, cluster_dims=cluster, threads=64)
            if cluster
            else T.Kernel(*grid, threads=64)
        )
        with launch as (x, y, z):
            if panel_size:
                T.use_swizzle(panel_size)
            Y[z, y, x] += 1 + (z * grid[1] + y) * grid[0] + x

    return number


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(
    ("grid", "options"),
    [
        ((2, LONG, 3), {}),
        ((3, 2, LONG), {}),
        ((3, LONG, 1), {"panel_size": 2}),
        ((2, LONG, 2), {"cluster": (2, 2, 1)}),
    ],
)
def test_each_block_has_its_own_index(gpu_target, grid, options, is_static):
    if "cluster" in options and not gpu_target.has_tma:
        pytest.skip("needs clusters")
    func = numbering(grid if is_static else T.dynamic("X, Y, Z"), **options)
    kernel, y = tegula.compile(func, target=gpu_target.name), torch.zeros(grid[::-1]).int()
    expected = torch.arange(1, y.numel() + 1).view_as(y)
    if can_launch(gpu_target.name):
        for count in (1, 2):
            gpu_target.run(kernel, y)
            assert_equal(y, count * expected)
        return
    # These stand at the ends of the launches.
    places = (0, 65532, 65535, 2 * 65535, LONG - 1)
    blocks = [tuple(n if extent == LONG else extent - 1 for extent in grid) for n in places]
    kernel.simulate(y, blocks=blocks)
    assert y.count_nonzero() == len(blocks) * (4 if "cluster" in options else 1)
    assert_equal(y[y != 0], expected[y != 0])
    assert "panel_size" in options or all(y[block[::-1]] for block in blocks)


@pytest.mark.parametrize(
    ("grid", "cluster", "is_amd", "count"),
    [
        ((2**31 - 1, 65535, 65535), (1, 1, 1), False, 1),
        ((5, 65536, 3), (1, 1, 1), False, 6),
        ((4, 65536, 4), (2, 2, 2), False, 4),
        ((5, 7, 65536), (1, 1, 1), True, 2),
        ((2**25, 2, 1), (1, 1, 1), True, 4),
    ],
)
def test_the_parts_fit_the_hardware_and_follow_each_other(grid, cluster, is_amd, count):
    part = limits.largest_part({"threads": 128, "grid": grid, "cluster": cluster}, grid, is_amd)
    parts, expected = list(limits.parts_of(grid, part)), [0, 0, 0]
    for origin, extents in parts:
        assert extents[0] * (128 if is_amd else 2) < 2**32 and max(extents[1:]) <= 65535
        assert list(origin) == expected
        assert not any(extent % size for extent, size in zip(extents, cluster, strict=True))
        for dim in range(3):
            expected[dim] = (expected[dim] + extents[dim]) % grid[dim]
            if expected[dim]:
                break
    assert (len(parts), expected) == (count, [0, 0, 0])


def test_an_index_that_no_int32_holds_is_refused():
    with pytest.raises(ValueError, match="int32"):
        plan.grid_of({"grid": [1, ["scalar", 0], 1]}, [2**31])


def test_an_ordinary_kernel_pays_nothing():
    for grid in T.dynamic("X, Y, Z"), (70000, 65535, 65535):
        assert "origin" not in tegula.compile(numbering(grid), target="sm_80").get_host_source()
