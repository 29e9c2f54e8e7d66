"""The model of what accesses cost, and what `explain()` makes of it."""

import re

import pytest
import torch

import tegula
import tegula.language as T
from support import has_remark, remarks
from tegula._ir.core import native


@pytest.mark.parametrize(
    "start, stride, size, expected",
    [
        (0, 4, 4, (4, 4)),
        (4, 4, 4, (5, 4)),
        (0, 32, 16, (32, 16)),
        (0, 0, 2, (1, 1)),
        (0, 512, 2, (32, 2)),
    ],
)
def test_sectors(start, stride, size, expected):
    assert native.sectors_of([start + stride * lane for lane in range(32)], size) == expected


@pytest.mark.parametrize(
    "stride, size, expected",
    [
        (4, 4, (1, 1)),
        (0, 4, (1, 1)),
        (1, 1, (1, 1)),
        (128, 4, (32, 1)),
        (132, 4, (1, 1)),
        (16, 16, (4, 4)),
        (32, 16, (8, 4)),
    ],
)
def test_bank_cycles(stride, size, expected):
    assert native.bank_cycles_of([stride * lane for lane in range(32)], size, 32) == expected


def load(size):
    return size, 16 // size, False


def store(size):
    return size, 16 // size, True


@pytest.mark.parametrize(
    "elements, streams, instructions, is_reduced, run",
    [
        (8192, [load(2), store(2)], 2, False, 8),
        (8192, [load(1), store(1)], 2, False, 16),
        (8192, [load(1), store(2)], 2, False, 8),
        (8192, [load(1), store(4)], 2, False, 4),
        (8192, [load(4), store(1)], 2, False, 4),
        (8192, [load(2), store(1)], 2, True, 16),
        (3072, [load(2), store(1)], 40, True, 4),
        (512, [load(2), store(2)], 2, False, 2),
    ],
)
def test_the_cheapest_run(elements, streams, instructions, is_reduced, run):
    longest = max(widest for _, widest, _ in streams)
    workload = native.Workload(streams, instructions, is_reduced)
    layout = native.cheapest_blocked([elements], 256, 0, longest, workload)
    assert layout.covers([elements])
    assert layout.element_at(1, 0, 1) == [run]


@T.prim_func
def careless(X: T.Tensor((32, 4096)), Y: T.Tensor((32, 32))):
    with T.Kernel(1, threads=32):
        tx, tile = T.get_thread_binding(), T.alloc_shared((32, 32), "float32")
        T.annotate_layout({tile: tegula.layout.make_linear_layout(tile)})
        for i, j in T.Parallel(32, 32):
            tile[i, j] = 0
        for k in T.serial(512):
            tile[tx, k % 32] += X[tx, 8 * k]
        for i, j in T.Parallel(32, 32):
            Y[i, j] = 2 * tile[i, j]


def test_the_remarks_on_accesses_agree_with_the_simulator():
    kernel = tegula.compile(careless, -1, target="sm_90a")
    assert has_remark(kernel, "uncoalesced", buffer="X", sectors=32, least=4)
    assert {each.fields["ways"] for each in remarks(kernel, "bank-conflicts")} == {32}
    assert not has_remark(kernel, "uncoalesced", buffer="Y")
    counted = kernel.explain_accesses(torch.ones(32, 4096))
    assert f"{512 * 32} wavefronts where 512 would do" in counted
    assert f"{512 * 32} sectors where {512 * 4} would do" in counted


def test_every_loop_that_computes_is_described():
    kernel = tegula.compile(careless, target="sm_90a")
    assert len(remarks(kernel, "parallel-loop", threads=32, iterations=32)) == 2
    assert has_remark(kernel, "access", buffer="Y", operation="stores", bytes=16)


def test_the_explanation_opens_with_the_costliest_line_and_its_causes():
    opening = tegula.compile(careless, target="sm_90a").explain().partition("decided")[0]
    _, _, line, share, *causes, _ = opening.splitlines()
    assert line.endswith("tile[tx, k % 32] += X[tx, 8 * k]")
    assert int(re.search(r"(\d+)%", share)[1]) > 90
    assert [each.split(":")[0].strip() for each in causes] == ["'tile'", "'X'", "'tile'"]
