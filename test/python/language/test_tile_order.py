"""All that numbers tiles does so in one order, which is written out here as plain loops."""

import pytest
import torch

import tegula.language as T
from tegula.ops._tiles import locate_in_batch

SIZES = [(5, 3), (1, 4), (7, 1), (6, 2), (35, 2)]


def in_order(rows, columns, group):
    return [
        (row, column)
        for first in range(0, rows, group)
        for column in range(columns)
        for row in range(first, min(first + group, rows))
    ]


def numbers_of(target, func, shape, *scalars):
    numbers = torch.full(shape, -1, dtype=torch.int32)
    target.compile(func)(numbers, *scalars)
    return numbers


def assert_order(numbers, group):
    places = in_order(*numbers.shape, group)
    assert [numbers[place].item() for place in places] == list(range(len(places)))


def numbering(rows, columns):
    @T.prim_func
    def number(Numbers: T.Tensor((2, rows, columns), "int32")):
        with T.Kernel(2 * rows * columns, threads=64) as block:
            Numbers[locate_in_batch(block, rows, columns)] = block % (rows * columns)

    return number


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_librarys_order(target, is_dynamic):
    for sizes in SIZES:
        func = numbering(*((T.dynamic("rows"), T.dynamic("columns")) if is_dynamic else sizes))
        for matrix in numbers_of(target, func, (2, *sizes)):
            assert_order(matrix, 16)


@pytest.mark.parametrize("group", [1, 2, 9])
def test_a_persistent_loop_with_run_time_extents(target, group):
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def number(Numbers: T.Tensor((rows, columns), "int32"), width: T.int32):
        with T.Kernel(3, threads=64) as worker:
            turn = worker
            for point in T.Persistent((rows, columns), 3, worker, group_size=width):
                Numbers[point] = turn
                turn += 3

    for sizes in SIZES:
        assert_order(numbers_of(target, number, sizes[::-1], group).T, group)


@pytest.mark.parametrize("column_major", [False, True])
@pytest.mark.parametrize("group", [1, 2])
def test_the_scheduler(target, column_major, group):
    @T.prim_func
    def number(Numbers: T.Tensor((5, 3), "int32")):
        with T.Kernel(4, threads=64) as worker:
            tiles = T.PersistentTileScheduler(5, 3, 4, group, column_major)
            tiles.init(worker)
            while tiles.valid():
                Numbers[tiles.m_idx, tiles.n_idx] = 4 * tiles.current_iter + worker
                tiles.next_tile()

    numbers = numbers_of(target, number, (5, 3))
    assert_order(numbers.T if column_major else numbers, group)
