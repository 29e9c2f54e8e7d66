"""The layout solver as a plain library, on problems that no IR stands behind."""

import itertools
import math
import random

import pytest

from tegula._ir.core import native

Layout, Subscript = native.Layout, native.Subscript
i, j = Subscript.index(0), Subscript.index(1)
THREADS = 64


def loop(problem, extents, uses, streams=(), trips=1):
    """`streams` are its accesses of memory: bytes, the widest run, and whether each is a store."""
    widest = max((stream[1] for stream in streams), default=1)
    workload = native.Workload(list(streams), 1, False)
    problem.add_loop(extents, THREADS, trips, uses, len(extents) - 1, widest, workload)


def elements(layout, thread, shape):
    points = (layout.element_at(thread, r, len(shape)) for r in range(layout.num_registers))
    return {tuple(x) for x in points if all(map(int.__lt__, x, shape))}


def holds_what_it_uses(loop_layout, extents, tile_layout, index):
    return all(
        tile_layout.holds(thread, index(*iteration))
        for thread in range(THREADS)
        for iteration in elements(loop_layout, thread, extents)
    )


def test_a_given_layout_spreads_to_a_row_vector_and_a_reduction():
    problem = native.LayoutProblem()
    x, scale, top = (problem.add_tile(shape, 4, THREADS) for shape in ([32, 16], [32], [32, 1]))
    loop(problem, [32], [(scale, [i], True)])
    loop(problem, [32, 16], [(scale, [i], False), (x, [i, j], True)])
    problem.add_reduction(x, top, 1)
    given = Layout([(1, 2, 1), (0, 2, 8), (1, 2, 8)], [(1, 4, 2), (0, 8, 1), (0, 2, 16)])
    tiles, loops = problem.solve([given, None, None])
    assert tiles[x] == loops[1] == given
    assert tiles[scale] == tiles[top] == loops[0] == given.project([0, -1])


def test_a_small_loop_leads_where_that_saves_a_conversion():
    problem = native.LayoutProblem()
    x, total = problem.add_tile([4, 512], 4, THREADS), problem.add_tile([512], 4, THREADS)
    loop(problem, [4, 512], [(x, [i, j], True)], [(2, 8, False)])
    for row in range(4):
        loop(problem, [512], [(x, [Subscript.constant(row), i], False), (total, [i], True)])
    tiles, loops = problem.solve([None, None])
    for row in range(4):
        assert holds_what_it_uses(loops[1 + row], [512], tiles[x], lambda k, row=row: [row, k])
    # The first loop by itself would give different rows to different warps.
    alone = Layout.blocked([4, 512], THREADS, 8, 1)
    assert not holds_what_it_uses(loops[1], [512], alone, lambda k: [1, k])
    assert problem.cost(tiles, loops) < problem.cost(*problem.solve([alone, None]))


@pytest.mark.parametrize("loads, stores, run", [(1, 1, 4), (200, 1, 16)])
def test_the_run_suits_the_loops_that_run_most(loads, stores, run):
    problem = native.LayoutProblem()
    x = problem.add_tile([1, 4096], 4, THREADS)
    loop(problem, [1, 4096], [(x, [i, j], True)], [(1, 16, False)], trips=loads)
    loop(problem, [4096], [(x, [Subscript.constant(0), i], False)], [(4, 4, True)], trips=stores)
    tiles, _ = problem.solve([None])
    assert tiles[x].element_at(1, 0, 2) == [0, run]


@pytest.mark.parametrize("seed", range(40))
def test_every_tile_and_loop_gets_a_layout_that_covers_it(seed):
    chance, problem = random.Random(seed), native.LayoutProblem()
    rows, columns = chance.choice([1, 3, 8, 20]), chance.choice([16, 48, 256])
    forms = [
        ([rows, columns], [i, j]),
        ([columns, rows], [j, i]),
        ([rows], [i]),
        ([rows, columns // 2], [i, j // 2]),
        ([rows * columns], [i * columns + j]),
        ([rows, 4], [i, j % 4]),
        ([rows, columns], [i, None]),
    ]
    chosen = [chance.choice(forms) for _ in range(5)]
    tiles = [problem.add_tile(shape, chance.choice([1, 2, 4]), THREADS) for shape, _ in chosen]
    for _ in range(4):
        uses = [(tile, chosen[tile][1], False) for tile in chance.sample(tiles, 2)]
        loop(problem, [rows, columns], uses, [(2, chance.choice([1, 8]), chance.random() < 0.5)])
    layouts, loops = problem.solve([None] * len(tiles))
    shapes = [shape for shape, _ in chosen] + [[rows, columns]] * len(loops)
    for layout, shape in zip(layouts + loops, shapes, strict=True):
        held = set(itertools.chain(*(elements(layout, t, shape) for t in range(THREADS))))
        assert len(held) == math.prod(shape) and layout.num_threads == THREADS
