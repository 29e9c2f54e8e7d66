"""Iterations of `T.Parallel` that meet in one element give what a serial loop does, or an error."""

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, has_remark, integers

ALLOCATE = {"fragment": T.alloc_fragment, "shared": T.alloc_shared}


def updating(
    rows, columns, size, place, combine, *, space="fragment", dtype="float32", threads=128
):
    """`y[place(i, j)] = combine(y[place(i, j)], X[i, j])`, with `y` starting as `Y`."""

    @T.prim_func
    def main(X: T.Tensor((rows, columns), dtype), Y: T.Tensor(size, dtype)):
        with T.Kernel(1, threads=threads):
            y = Y if space == "global" else ALLOCATE[space](size, dtype)
            if space != "global":
                T.copy(Y, y)
            for i, j in T.Parallel(rows, columns):
                y[place(i, j)] = combine(y[place(i, j)], X[i, j])
            if space != "global":
                T.copy(y, Y)

    return main


def serially(x, y, place, combine):
    values = y.tolist()
    for i, row in enumerate(x.tolist()):
        for j, value in enumerate(row):
            values[place(i, j)] = combine(values[place(i, j)], value)
    return torch.tensor(values, dtype=torch.float64 if y.is_floating_point() else torch.int64)


def check(target, x, y, place, combine, reference=None, **options):
    dtype = str(x.dtype).removeprefix("torch.")
    run = target.compile(updating(*x.shape, len(y), place, combine, dtype=dtype, **options))
    expected = serially(x, y, place, reference or combine)
    run(x, y)
    assert_equal(y, expected)
    return run.kernel


def add(old, x):
    return old + x


#: The size of the result, and whether registers can serve.
PLACES = {
    "rows": (lambda i, j: i, 12, True),
    "columns": (lambda i, j: j, 96, True),
    "all": (lambda i, j: 2, 3, True),
    "groups": (lambda i, j: i // 3 * 3 + j // 32, 12, True),
    "remainders": (lambda i, j: j % 24 + 1, 25, True),
    "diagonals": (lambda i, j: i + j, 107, False),
    "scattered": (lambda i, j: (i * 7 + j * j) % 10, 10, False),
}


@pytest.mark.parametrize("name", PLACES)
def test_each_iteration_counts_once(target, name):
    place, size, is_in_registers = PLACES[name]
    kernel = check(target, integers(12, 96, bound=999), integers(size), place, add)
    assert has_remark(kernel, "reduction-by-atomics") != is_in_registers


@pytest.mark.parametrize("space", ["shared", "global"])
@pytest.mark.parametrize("name", ["rows", "diagonals"])
def test_in_memory(target, space, name):
    place, size, _ = PLACES[name]
    check(target, integers(12, 96, bound=999), integers(size), place, add, space=space, threads=96)


COMBINERS = {
    "subtract": (lambda old, x: old - 2 * x + 1, None, torch.int32),
    "max": (T.max, max, torch.bfloat16),
    "min of bytes": (lambda old, x: T.min(x, old), min, torch.uint8),
    "sum of bytes": (add, None, torch.int8),
    "xor": (lambda old, x: old ^ x, None, torch.int64),
    "product": (lambda old, x: old * (x % 2 * 2 - 1), None, torch.float32),
    "choice": (
        lambda old, x: T.Select(x > 0, old + x, old),
        lambda old, x: old + max(x, 0),
        torch.float64,
    ),
    "comparison": (lambda old, x: T.Select(x > old, x, old), max, torch.float32),
}


@pytest.mark.parametrize("name", COMBINERS)
@pytest.mark.parametrize(("place", "space"), [("rows", "fragment"), ("scattered", "global")])
@pytest.mark.parametrize("target", ["cpu", "sm_90a", "gfx942"], indirect=True)
def test_combiners(target, name, place, space):
    (combine, reference, dtype), (place, size, _) = COMBINERS[name], PLACES[place]
    x, y = (torch.randint(-99, 100, shape).to(dtype) for shape in [(4, 40), (size,)])
    check(target, x, y, place, combine, reference, space=space)


@pytest.mark.parametrize("place", [lambda i, j: i, lambda i, j: (i + j) % 3])
def test_narrow_floats_are_summed_in_float32(target, place):
    check(target, torch.ones(3, 1024).bfloat16(), torch.zeros(3).bfloat16(), place, add)


def test_sums_stay_in_registers_across_a_serial_loop(target):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((16, n)), Sums: T.Tensor(16), Peak: T.Tensor(2)):
        with T.Kernel(2) as bx:
            sums, peak = T.alloc_fragment(8, "float32"), T.alloc_fragment(1, "float32")
            T.clear(sums)
            T.clear(peak)
            for k in range(T.ceildiv(n, 64)):
                for i, j in T.Parallel(8, 64):
                    x = X[bx * 8 + i, k * 64 + j]
                    if x > 0:
                        sums[i] += x
                    else:
                        sums[i] -= 2 * x
                    peak[0] = T.max(peak[0], T.abs(x))
            T.copy(sums, Sums[bx * 8])
            Peak[bx] = peak[0]

    x, run = integers(16, 229, bound=999), target.compile(main, [1, 2])
    sums, peak = run(x)
    assert_equal(sums, torch.where(x > 0, x, -2 * x).sum(1))
    assert_equal(peak, x.abs().view(2, -1).amax(1))
    assert not has_remark(run.kernel, "reduction-by-atomics")


@pytest.mark.parametrize("width", [T.dynamic("n"), 5000])
def test_a_long_or_run_time_extent(target, width):
    @T.prim_func
    def main(X: T.Tensor((5, width)), Y: T.Tensor(5)):
        with T.Kernel(1):
            for i, j in T.Parallel(5, width):
                Y[i] += X[i, j]

    x, y, run = integers(5, 5000, bound=99), integers(5), target.compile(main)
    expected = y + x.sum(1)
    run(x, y)
    assert_equal(y, expected)
    assert not has_remark(run.kernel, "reduction-by-atomics")


def test_an_index_from_data(target):
    @T.prim_func
    def main(X: T.Tensor((50, 32)), Bins: T.Tensor(50, "int32"), Y: T.Tensor(7), N: T.Tensor(7)):
        with T.Kernel(1):
            y, counts = T.alloc_fragment(7, "float32"), T.alloc_shared(7, "float32")
            T.clear(y)
            T.clear(counts)
            for i, j in T.Parallel(50, 32):
                y[Bins[i]] += X[i, j]
                if j == 0:
                    counts[Bins[i]] += 1
            T.copy(y, Y)
            T.copy(counts, N)

    x, bins = integers(50, 32, bound=999), torch.randint(0, 7, (50,))
    y, counts = target.compile(main, [2, 3])(x, bins.int())
    assert_equal(y, torch.zeros(7).index_add(0, bins, x.sum(1)))
    assert_equal(counts, bins.bincount(minlength=7))


def test_a_counter_hands_out_each_place_once(target):
    @T.prim_func
    def main(Bins: T.Tensor(100, "int32"), Places: T.Tensor(100, "int32")):
        with T.Kernel(1):
            counts = T.alloc_shared(4, "int32")
            T.clear(counts)
            for i in T.Parallel(100):
                place = counts[Bins[i]]
                counts[Bins[i]] = place + 1
                Places[i] = place

    bins = torch.randint(0, 4, (100,))
    expected = torch.tensor([(bins[:i] == bins[i]).sum() for i in range(100)])
    assert_equal(target.compile(main, 1)(bins.int()), expected)


def test_partial_sums_of_a_gemm_at_a_computed_index(target):
    def place(i, j):
        return i // 16 * 32 + i % 8 * 4 + j % 8 // 2

    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), Y: T.Tensor(128)):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            parts = T.alloc_fragment(128, "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.clear(parts)
            for i, j in T.Parallel(64, 64):
                parts[place(i, j)] += c[i, j]
            T.copy(parts, Y)

    a, run = integers(64, 64).half(), target.compile(main, 1)
    assert_equal(run(a), serially(a.float() @ a.float(), torch.zeros(128), place, add))
    assert not has_remark(run.kernel, "through-shared-memory", buffer="c")


def test_a_running_best_and_its_position(target):
    @T.prim_func
    def main(X: T.Tensor((8, 50)), Positions: T.Tensor(8, "int32")):
        with T.Kernel(1):
            best, position = T.alloc_fragment(8, "float32"), T.alloc_fragment(8, "int32")
            T.fill(best, -T.infinity("float32"))
            T.clear(position)
            for i, j in T.Parallel(8, 50):
                if X[i, j] > best[i]:
                    best[i] = X[i, j]
                    position[i] = j
            T.copy(position, Positions)

    x = torch.randn(8, 50)
    assert_equal(target.compile(main, 1)(x), x.argmax(1))


def test_collisions_that_have_one_answer(target):
    @T.prim_func
    def main(X: T.Tensor((8, 64)), Y: T.Tensor((5, 8)), Z: T.Tensor((2, 8, 64))):
        with T.Kernel(1) as bx:
            row, spare = T.alloc_shared(64, "float32"), T.alloc_fragment(1, "float32")
            for i, j in T.Parallel(8, 64):
                Y[0, i] = X[i, 0]
                Y[1, j // 8] = X[0, (bx * 64 + j) // 8]
                if j == 3:
                    Y[2, i] = X[i, j]
                if X[i, j] == X[i, 5]:
                    Y[3, i] = j
                for k in range(2):
                    Y[4, i] = k
            T.copy(X[0, :], row)
            for j in T.Parallel(64):
                row[j] -= row[63]
            for i, j in T.Parallel(8, 64):
                spare[0] = X[i, j] * 2
                Z[0, i, j] = spare[0]
                Z[1, i, j] = row[j]

    x = torch.randn(8, 64)
    y, z = target.compile(main, [1, 2])(x)
    assert_equal(y, torch.stack([x[:, 0], x[0, :8], x[:, 3], torch.full((8,), 5), torch.ones(8)]))
    assert_equal(z, torch.stack([x * 2, (x[0] - x[0, 63]).expand(8, 64)]))


@pytest.mark.parametrize("space", ALLOCATE)
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_stores_that_meet_do_not_race(target, dtype, space):
    @T.prim_func
    def main(X: T.Tensor((8, 64)), Marks: T.Tensor((2, 71), dtype), At: T.Tensor(8, "int32")):
        with T.Kernel(1):
            marks = ALLOCATE[space](71, dtype)
            T.clear(marks)
            T.clear(Marks)
            for i, j in T.Parallel(8, 64):
                if X[i, j] > 1:
                    marks[i + j] = 1
                    Marks[0, i + j] = 1
                    At[i] = j
            T.copy(marks, Marks[1, :])

    x = torch.randn(8, 64)
    x[:, 9] = 2
    marks, at = target.compile(main, [1, 2])(x)
    expected = torch.zeros(71).index_fill(0, (x > 1).nonzero().sum(1), 1)
    assert_equal(marks, expected.expand(2, 71))
    assert (x[torch.arange(8), at] > 1).all()


def test_iterations_that_keep_apart_are_left_alone():
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((8, 64)), Y: T.Tensor(n)):
        with T.Kernel(4) as bx:
            for i, j in T.Parallel(8, 32):
                first, second = X[i, j], X[i, j + 32]
                X[i, j], X[i, j + 32] = second, first + second
            for i, j in T.Parallel(n // 512, 64):
                for k in range(2):
                    Y[bx * n + i * 128 + 2 * j + k] += 1
            for i in T.Parallel(512):
                X[i // 64, i % 64] *= 2
            for i, j in T.Parallel(8, 64):
                if j == 7:
                    Y[i] += X[i, j]

    kernel = Target("sm_90a").compile(main).kernel
    for name in "reduction-in-registers", "reduction-by-atomics", "serialized":
        assert not has_remark(kernel, name)


@pytest.mark.parametrize(
    ("place", "combine", "message"),
    [
        (lambda i, j: i, lambda old, x: x, r"iterations \(_, 0\) and \(_, 1\) .* different values"),
        (lambda i, j: i + j, lambda old, x: x * 2, r"\(0, 1\) and \(1, 0\) .* element of 'y'"),
        (lambda i, j: i, lambda old, x: old / 2 + x, r"reads the element of 'y' that iteration"),
    ],
)
@pytest.mark.parametrize("chip", ["cpu", "sm_90a"])
def test_different_values_that_certainly_meet_are_refused(chip, place, combine, message):
    with pytest.raises(tegula.CompileError, match=message):
        tegula.compile(updating(8, 64, 71, place, combine), target=chip)
