"""The blocks of a transpose start in the order of their stores."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, has_remark, integers


def transpose(rows, columns, x_takes_columns=True):
    @T.prim_func
    def main(A: T.Tensor((2, rows, columns)), B: T.Tensor((2, columns, rows))):
        grid = T.ceildiv(columns, 32), T.ceildiv(rows, 32)
        with T.Kernel(*grid[:: 1 if x_takes_columns else -1], 2) as (bx, by, bz):
            c, r = (bx, by) if x_takes_columns else (by, bx)
            tile = T.alloc_shared((32, 32), "float32")
            T.copy(A[bz, r * 32, c * 32], tile)
            for i, j in T.Parallel(32, 32):
                B[bz, c * 32 + i, r * 32 + j] = tile[j, i]

    return main


@pytest.mark.parametrize("columns", [140, T.dynamic("n")], ids=["static", "dynamic"])
def test_every_tile_is_still_visited(target, columns):
    a = integers(2, 68, 140)
    assert_equal(target.compile(transpose(68, columns), -1)(a), a.mT)


def test_only_an_order_that_scatters_the_stores_is_changed():
    def is_reordered(program, **options):
        return has_remark(tegula.compile(program, target="sm_90a", **options), "along-stores")

    assert is_reordered(transpose(68, 140))
    assert not is_reordered(transpose(68, 140, x_takes_columns=False))
    assert not is_reordered(
        transpose(68, 140), pass_configs={"tegula.disable_block_reordering": True}
    )


def test_a_block_that_is_simulated_alone_has_the_indices_that_were_asked_for():
    a, b = integers(2, 96, 128), torch.zeros(2, 128, 96)
    tegula.compile(transpose(96, 128), target="sm_80").simulate(a, b, blocks=[(3, 1, 0)])
    expected = torch.zeros_like(b)
    expected[0, 96:, 32:64] = a[0, 32:64, 96:].T
    assert_equal(b, expected)


@pytest.mark.parametrize("after", ["tile-infer-layouts", "tile-plan-launch"])
def test_a_block_of_ir_that_is_lowered_in_part_can_be_simulated_alone(after):
    source = tegula.compile(transpose(96, 128, x_takes_columns=False), target="sm_80").asm["tile"]
    tool = Path(sys.executable).with_name("tile-opt")
    command = [tool, f"--tile-compile=target=sm_80 stop-after={after}"]
    lowered = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    a, b = integers(2, 96, 128), torch.zeros(2, 128, 96)
    tegula.compile(lowered.stdout, target="sm_80").simulate(a, b, blocks=[(1, 3, 0)])
    expected = torch.zeros_like(b)
    expected[0, 96:, 32:64] = a[0, 32:64, 96:].T
    assert_equal(b, expected)
