"""Rows that start anywhere, or end anywhere, are still moved in wide accesses."""

import pytest
import torch

import tegula
import tegula.language as T
from compiler.ptx import access_bytes, ptx_of
from support import assert_equal, has_remark, integers

ROWS = T.dynamic("rows")


def whole_rows(width, dtype="float16", ends=lambda x, Y, r: None):
    @T.prim_func
    def main(
        X: T.Tensor((ROWS, width), dtype), W: T.Tensor(width, dtype), Y: T.Tensor((ROWS, width))
    ):
        with T.Kernel(ROWS, threads=256) as r:
            x, top = T.alloc_fragment(width, "float32"), T.alloc_fragment(1, "float32")
            T.copy(X[r, :], x)
            for j in T.Parallel(width):
                x[j] = x[j] * W[j] + j
            T.reduce_max(x, top)
            for j in T.Parallel(width):
                Y[r, j] = x[j] - top[0]
            ends(x, Y, r)

    return main


def shifted(shape, dtype, offset):
    """A tensor that starts so many elements after an aligned address."""
    return integers(offset + shape[0] * shape[1], dtype=dtype)[offset:].view(shape)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize(("width", "offset"), [(4099, 0), (4097, 3), (4096, 1)])
def test_a_row_that_starts_anywhere(target, dtype, width, offset):
    x, w = (
        shifted((9, width), getattr(torch, dtype), offset),
        integers(width).to(getattr(torch, dtype)),
    )
    expected = x.float() * w + torch.arange(width)
    result = target.compile(whole_rows(width, dtype), -1)(x, w)
    assert_equal(result, expected - expected.amax(1, keepdim=True))


def test_such_a_row_is_moved_in_vectors():
    kernel = tegula.compile(whole_rows(4099), target="sm_90a")
    assert has_remark(kernel, "edges-peeled", buffer="X")
    assert 8 in access_bytes(kernel.asm["ptx"], "ld.global")
    assert 16 in access_bytes(kernel.asm["ptx"], "st.global")
    plain = ptx_of(whole_rows(4099), pass_configs={"tegula.disable_edge_peeling": True})
    assert access_bytes(plain, "ld.global") == {2}


@T.macro
def scan(x, Y, r):
    T.cumsum(x, x)
    T.copy(x, Y[r, :])


@T.macro
def first_element(x, Y, r):
    for j in T.Parallel(x.shape[0]):
        Y[r, j] = x[0]


@pytest.mark.parametrize("ends", [scan, first_element])
def test_a_row_whose_order_matters_is_left_alone(ends):
    assert not has_remark(
        tegula.compile(whole_rows(4099, ends=ends), target="sm_90a"), "edges-peeled"
    )


def pieces(width):
    @T.prim_func
    def main(X: T.Tensor((ROWS, width), "float16"), Y: T.Tensor((ROWS, width), "float16")):
        with T.Kernel(T.ceildiv(width, 4096), ROWS) as (piece, r):
            for j in T.Parallel(4096):
                at = piece * 4096 + j
                Y[r, at] = X[r, at] + at % 5

    return main


@pytest.mark.parametrize(("width", "offset"), [(8195, 0), (4101, 1), (7, 0)])
def test_pieces_of_rows_that_need_not_start_alike(target, width, offset):
    x, room = shifted((8, width), torch.float16, offset), torch.zeros(8 * width + 16).half()
    run = target.compile(pieces(width))
    run(x, room[8:-8].view(8, width))
    assert_equal(room, torch.nn.functional.pad((x + torch.arange(width) % 5).flatten(), (8, 8)))
    assert has_remark(run.kernel, "edges-peeled") == target.is_nvidia


def test_a_loop_of_an_odd_length_keeps_its_bulk_wide(target):
    @T.prim_func
    def main(X: T.Tensor((ROWS, 2048), "float16"), Y: T.Tensor((ROWS, 2048), "float16")):
        with T.Kernel(ROWS) as r:
            for j in T.Parallel(2043):
                Y[r, j] = X[r, j] + 1

    x, y = integers(3, 2048).half(), torch.zeros(3, 2048).half()
    target.compile(main)(x, y)
    assert_equal(y, (x + 1) * (torch.arange(2048) < 2043))
    assert 16 in access_bytes(ptx_of(main), "st.global")
