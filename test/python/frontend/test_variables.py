"""Macros, references, and the storage that is private to a thread."""

import torch

import tegula.language as T
from frontend.harness import apply
from support import assert_equal, integers


def check(target, function, reference):
    a, b = integers(2, 70, dtype=torch.int32, bound=6)
    (actual,) = apply(target, function, [a, b], ["int32"])
    assert actual.tolist() == list(map(reference, a.tolist(), b.tolist()))


@T.macro
def add_to(place: T.Ref, amount):
    if amount > 0:
        place += amount


@T.macro
def doubled(x):
    x *= 2
    return x


def test_a_variable_starts_at_zero_and_converts_what_it_stores(target):
    def body(a, b):
        total = T.alloc_var("int32")
        small = T.alloc_var(T.int8, 100)
        for i in range(a):
            total += i + 0.75
        small = small + b * 10
        return [total * 1000 + small]

    check(target, body, lambda a, b: sum(range(a)) * 1000 + (228 + b * 10) % 256 - 128)


def test_reading_a_variable_takes_a_copy(target):
    def body(a, b):
        x, y = T.alloc_var("int32", init=a), T.alloc_var("int32", init=b)
        copy, pair, table, grown = x, (x, y), {"x": x}, []
        grown.append(x)
        x, y = y, x
        x += 50
        return [copy + pair[0] + table["x"] + grown[0] + 10 * x + 1000 * y]

    check(target, body, lambda a, b: 4 * a + 10 * (b + 50) + 1000 * a)


def test_operands_are_read_from_left_to_right(target):
    @T.macro
    def bump(place: T.Ref):
        place += 1
        return place

    def body(a, b):
        x = T.alloc_var("int32", init=a)
        first = (x - bump(x)) * 10 + (x < bump(x))
        x += bump(x)
        return [first + 100 * x + b]

    check(target, body, lambda a, b: -10 + 1 + 100 * (2 * a + 5) + b)


def test_a_list_of_variables(target):
    def body(a, b):
        cells = [T.alloc_var("int32", init=a + k) for k in range(2)]
        first = cells[0]
        first += 100
        for _ in range(3):
            add_to(cells[1], b)
        return [cells[0] + 10 * cells[1] + first]

    check(target, body, lambda a, b: a + 10 * (a + 1 + 3 * max(b, 0)) + a + 100)


def test_scalars_are_passed_by_value_and_refs_by_reference(target):
    def body(a, b):
        x = T.alloc_var("int32", init=a)
        cells = T.alloc_local(2, "int32")
        cells[1] = doubled(x)
        add_to(x, b)
        add_to(amount=x, place=cells[1])
        return [x * 100 + cells[1]]

    check(target, body, lambda a, b: (x := a + max(b, 0)) * 100 + 2 * a + max(x, 0))


def test_macros_recurse_and_stand_in_lazy_operands(target):
    @T.macro
    def triangle(x, depth):
        if depth == 0:
            return x
        return triangle(x + depth, depth - 1)

    @T.macro
    def counted(count: T.Ref, value):
        count += 1
        return value

    def body(a, b):
        calls = T.alloc_var("int32")
        x = a > 0 and counted(calls, b > 0)
        y = T.if_then_else(b > 2, counted(calls, triangle(a, 3)), 0)
        return [calls * 100 + x + 2 * y]

    def reference(a, b):
        return ((a > 0) + (b > 2)) * 100 + (a > 0 and b > 0) + 2 * (a + 6) * (b > 2)

    check(target, body, reference)


def test_a_local_array_takes_run_time_indices(target):
    def body(a, b):
        squares = T.alloc_local((2, 7), "int32")
        for i, j in T.grid(2, 7):
            squares[i, j] = i * a + j * j
        return [squares[1, abs(b)] + squares[-2, -1]]

    check(target, body, lambda a, b: a + b * b + 36)


def test_a_macro_takes_buffers_and_slices_and_returns_a_tile(target):
    @T.macro
    def load(rows):
        tile = T.alloc_shared(rows.shape, rows.dtype)
        T.copy(rows, tile)
        return tile

    @T.macro
    def add(tile: T.SharedBuffer, total: T.FragmentBuffer((4, 8), "float32")):
        for i, j in T.Parallel(*total.shape):
            total[i, j] += tile[i, j]

    @T.prim_func
    def fold(A: T.Tensor((12, 8)), B: T.Tensor((4, 8))):
        with T.Kernel(1, threads=32):
            total = T.alloc_fragment((4, 8), "float32")
            T.clear(total)
            for k in range(3):
                add(load(A[4 * k : 4 * k + 4, :]), total)
            T.copy(total, B)

    a = integers(12, 8)
    assert_equal(target.compile(fold, 1)(a), a.view(3, 4, 8).sum(0))


def test_names_are_free_again_in_the_next_kernel(target):
    @T.prim_func
    def twice(A: T.Tensor(8, "int32"), B: T.Tensor(8, "int32")):
        with T.Kernel(8, threads=32) as bx:
            x = T.alloc_var("int32", init=A[bx])
            y = x + 1
            B[bx] = y
        with T.Kernel(1, threads=32):
            for k in range(2):
                for bx in T.Parallel(8):
                    x = B[bx]
                    y = x * 2
                    B[bx] = y + k

    a = integers(8, dtype=torch.int32)
    assert_equal(target.compile(twice, 1)(a), (a + 1) * 4 + 1)


def test_a_slice_end_that_is_read_again_after_a_copy(target):
    @T.prim_func
    def window(Ends: T.Tensor(2, "int32"), A: T.Tensor(16), B: T.Tensor(16)):
        with T.Kernel(1, threads=32):
            end = T.alloc_shared(1, "int32")
            tile = T.alloc_shared(16, "float32")
            T.copy(Ends[0:1], end)
            start = end[0]
            T.copy(Ends[1:2], end)
            T.copy(A[start : end[0]], tile)
            T.copy(tile, B)

    a = torch.randn(16)
    actual = target.compile(window, 2)(torch.tensor([3, 9], dtype=torch.int32), a)
    assert_equal(actual, torch.cat([a[3:9], torch.zeros(10)]))


def test_annotations_in_brackets(target):
    @T.macro
    def total(pair: T.LocalBuffer[(2,), T.float32]):
        return pair[0] + pair[1]

    @T.prim_func
    def main(A: T.StridedTensor[(2, 5), (1, 2), T.float32], B: T.Tensor[(5,), T.float32]):
        with T.Kernel(5) as bx:
            pair = T.alloc_local(2, T.float32)
            pair[0], pair[1] = A[0, bx], A[1, bx]
            B[bx] = total(pair)

    a = torch.randn(5, 2).T
    assert_equal(target.compile(main, 1)(a), a.sum(0))
