"""Ways of writing a kernel that TileLang has from TVM."""

import pytest
import torch

import tegula
import tegula.language as T
from support import GPU_TARGETS, Target, assert_equal, integers


def test_filling_a_variable_and_one_element(target):
    @T.prim_func
    def main(Y: T.Tensor((3, 40))):
        with T.Kernel(1, threads=32):
            v, s = T.alloc_var("float32", 5), T.alloc_shared(40, "float32")
            T.fill(s, v)
            T.clear(v)
            T.clear(s[7])
            for i in T.Parallel(40):
                T.fill(Y[0, i], s[i] + v)
            T.fill(v, 3)
            T.fill(Y[1, 2], v)

    y, expected = torch.ones(3, 40), torch.ones(3, 40)
    expected[0], expected[0, 7], expected[1, 2] = 5, 0, 3
    target.compile(main)(y)
    assert_equal(y, expected)


def test_a_loop_reuses_the_name_of_a_buffer_for_a_number(target):
    @T.prim_func
    def main(scale: T.Tensor((3, 40)), Y: T.Tensor((3, 40))):
        with T.Kernel(1, threads=32):
            x = T.alloc_fragment(40, "float32")
            for row in range(3):
                T.copy(scale[row, :], x)
                for i in T.Parallel(40):
                    if i < 40:
                        scale = x[i] * 2
                        Y[row, i] = scale

    x = integers(3, 40)
    assert_equal(target.compile(main, -1)(x), 2 * x)


def test_a_thread_binding_is_a_number_and_a_loop(target):
    @T.prim_func
    def main(Y: T.Tensor((2, 4, 16), "int32")):
        with T.Kernel(1, threads=(16, 4)):
            x = T.thread_binding(0, 16, thread="threadIdx.x")
            y = T.thread_binding(10, 14, thread="threadIdx.y")
            Y[0, y - 10, x] = y * 16 + x
            for again in y:
                Y[1, again - 10, x] = again * 16 + x

    assert_equal(
        target.compile(main, -1)(), torch.arange(160, 224).int().view(4, 16).repeat(2, 1, 1)
    )


def test_declared_variables_and_a_buffer_between_kernels(target):
    rows = T.int32()

    @T.prim_func
    def main(X: T.Tensor((rows, 8)), last: T.int32(), Y: T.Tensor((rows, 8))):
        between = T.alloc_buffer((rows, 8), "float32")
        with T.Kernel(rows, threads=32) as bx:
            row = T.int32()
            T.let(row, last - bx)
            T.copy(X[row, :], between[bx, :])
        with T.Kernel(rows, threads=32) as bx, T.attr(0, "async_scope", 1):
            T.copy(between[bx, :], Y[bx, :])

    x = integers(5, 8)
    assert_equal(target.compile(main, -1)(x, 4), x.flip(0))


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
def test_a_run_time_slice_meets_an_extent_of_one(target, scope):
    @T.prim_func
    def main(Ends: T.Tensor(4, "int32"), X: T.Tensor((9, 2, 16)), Y: T.Tensor((3, 2, 17))):
        with T.Kernel(3, threads=32) as b:
            one, row = (
                T.alloc_buffer(1, "float32", scope),
                T.alloc_buffer((1, 16), "float32", scope),
            )
            start, stop = Ends[b], Ends[b + 1]
            T.copy(X[start:stop, 0, 0], one)
            T.copy(X[start:stop, 1, :], row)
            T.copy(one, Y[b, 0, 16])
            T.copy(row, Y[b, 0 : stop - start, :16])

    x, y, expected = integers(9, 2, 16), torch.ones(3, 2, 17), torch.ones(3, 2, 17)
    target.compile(main)(torch.tensor([2, 3, 3, 5], dtype=torch.int32), x, y)
    expected[:, 0, 16] = torch.stack([x[2, 0, 0], torch.tensor(0.0), x[3, 0, 0]])
    expected[0, 0, :16], expected[2, 0, :16] = x[2, 1], x[3, 1]
    assert_equal(y, expected)


@pytest.mark.parametrize(
    "threads, axes",
    [
        ((32, 4), [0]),
        ((8, 3), [0]),
        ((96, 2), [0]),
        ((7, 5), [0]),
        ((16, 6), [1]),
        ((64, 2), [0, 1]),
    ],
    ids=str,
)
def test_a_reduction_across_threads(target, threads, axes):
    shape = threads[::-1]

    def sum_and_max(total, top, other_total, other_top):
        return total + other_total, T.max(top, other_top)

    @T.prim_func
    def main(X: T.Tensor(shape), Y: T.Tensor((2, *shape))):
        with T.Kernel(1, threads=threads):
            x, y, _ = indices = T.get_thread_bindings()
            value, results = X[y, x], T.alloc_local(2, "float32")
            nothing = T.reinterpret(T.uint64(0), dtype="handle")
            with T.attr(T.comm_reducer(sum_and_max, [0, -99]), "reduce_scope", nothing):
                across = [indices[axis] for axis in axes]
                T.tvm_thread_allreduce(
                    T.uint32(2), value, value, value != 1, results[0], results[1], *across
                )
            Y[0, y, x], Y[1, y, x] = results[0], results[1]

    x, dims = integers(*shape), [1 - axis for axis in axes]
    total, top = x.where(x != 1, 0).sum(dims, True), x.where(x != 1, -99).amax(dims, True)
    assert_equal(target.compile(main, -1)(x), torch.stack([total.expand(shape), top.expand(shape)]))


def test_an_attribute_that_could_matter_is_refused():
    with pytest.raises(tegula.CompileError, match="'volatile_scope' could change the result"):

        @T.prim_func
        def main(X: T.Tensor(8)):
            with T.Kernel(1), T.attr(X, "volatile_scope", 1):
                X[0] = 1


@pytest.mark.parametrize(
    "compute", [lambda x: x * 2, lambda x: 1 - x[:4], lambda x: x[0] + x, lambda x: T.exp(x)]
)
def test_arithmetic_on_a_whole_tile_points_to_a_parallel_loop(compute):
    with pytest.raises(TypeError, match=r"'acc'.*T\.Parallel"):

        @T.prim_func
        def main(X: T.Tensor(8)):
            with T.Kernel(1):
                acc = T.alloc_fragment(8, "float32")
                acc *= compute(acc)


def test_a_safe_value_ends_with_its_block_or_kernel(target):
    @T.prim_func
    def main(X: T.Tensor(5), Y: T.Tensor((4, 8))):
        T.annotate_safe_value({X: 7})
        with T.Kernel(1, threads=32):
            T.annotate_safe_value({X: 8})
            with T.sblock("inner"):
                T.annotate_safe_value({X: 9})
                for i in T.Parallel(8):
                    Y[0, i] = X[i]
            for i in T.Parallel(8):
                Y[1, i] = X[i]
        with T.Kernel(1, threads=32):
            for row, i in T.Parallel(2, 8):
                Y[2 + row, i] = X[i]

    x = integers(5)
    rows = [torch.nn.functional.pad(x, (0, 3), value=value) for value in (9, 8, 7, 7)]
    assert_equal(target.compile(main, -1)(x), torch.stack(rows))


def test_a_macro_takes_a_var_by_reference_and_a_ref_may_be_a_slice(target):
    @T.macro
    def increase(place: T.Var, amount: T.Var):
        place += amount

    @T.macro
    def fetch(row: T.Ref, X):
        T.copy(X, row)

    @T.prim_func
    def main(X: T.Tensor(40), Y: T.Tensor((2, 40))):
        with T.Kernel(1, threads=32):
            fetch(Y[0, :], X)
            for i in T.Parallel(40):
                total = T.alloc_var("float32", 1)
                increase(total, X[i] * 2)
                increase(Y[0, i], 3)
                Y[1, i] = total

    x = integers(40)
    assert_equal(target.compile(main, -1)(x), torch.stack([x + 3, 2 * x + 1]))


def test_a_short_slice_is_assigned_to_another(target):
    @T.prim_func
    def main(X: T.Tensor((40, 8)), Y: T.Tensor((4, 40), "float16")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(40):
                X[i, 1:7] = X[i, 0:6]
                odd = X[i, 1::2]
                Y[:, i] = odd

    x = integers(40, 8)
    shifted = x[:, [0, 0, 1, 2, 3, 4, 5, 7]]
    assert_equal(target.compile(main, -1)(x), shifted[:, 1::2].T)
    assert_equal(x, shifted)


def test_a_slice_that_may_have_changed_is_not_assigned():
    with pytest.raises(tegula.CompileError, match="was taken before a store"):

        @T.prim_func
        def main(X: T.Tensor(8)):
            with T.Kernel(1):
                first = X[0:4]
                X[0:4] = X[4:8]
                X[4:8] = first


def test_dp4a_takes_buffers_and_slices(target):
    @T.prim_func
    def main(A: T.Tensor((32, 4), "int8"), B: T.Tensor(4, "int8"), C: T.Tensor(32, "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                total = T.alloc_local(1, "int32")
                total[0] = 7
                T.dp4a(A[i, :], B, total)
                C[i] = total[0]

    a, b = (integers(*shape, dtype=torch.int8, bound=127) for shape in ((32, 4), (4,)))
    assert_equal(target.compile(main, -1)(a, b), a.int() @ b.int() + 7)


def test_a_tensor_type_stands_for_a_tensor_when_compiling(target):
    @tegula.jit(target=target.name)
    def doubled(X):
        M, N, pitch = T.const("M, N, pitch")
        X: T.StridedTensor((M, N), (pitch, 1), X.dtype)
        Y = T.empty((M, N), X.dtype)
        with T.Kernel(1):
            for i, j in T.Parallel(M, N):
                Y[i, j] = X[i, j] * 2
        return Y

    x = integers(5, 9, dtype=torch.int16)
    assert doubled.get_tir(x).attrs["tilelang_out_idx"] == [-1]
    kinds = T.Tensor((5, 9), "int16"), T.StridedTensor((5, 6), (9, 1), "int16")
    for given, kind in zip((x, x[:, :6]), kinds, strict=True):
        assert_equal(target.run(doubled.compile(kind), given), 2 * given)


def test_a_while_block_carries_names_and_has_its_own_break(target):
    @T.prim_func()
    def main(X: T.Tensor(40, "int32"), Steps: T.Tensor((2, 40), "int32")):
        T.annotate_l2_hit_ratio({X: 0.5})
        with T.Kernel(1, threads=32):
            for row, limit in enumerate((3, 100)):
                for i in T.Parallel(40):
                    left, steps = T.alloc_var("int32", X[i]), 0
                    first = T.bind(left)
                    with T.While(left > 0):
                        if steps == limit:
                            break
                        left >>= 1
                        steps += 1
                    Steps[row, i] = 10 * first + steps

    x = torch.randint(1000, (40,), dtype=torch.int32)
    bits = torch.tensor([each.bit_length() for each in x.tolist()])
    assert_equal(target.compile(main, -1)(x), 10 * x + torch.stack([bits.clamp(max=3), bits]))


def test_an_assert_block_is_checked_as_the_kernel_runs():
    @T.prim_func
    def main(p: T.ptr(dtype="float32"), n: T.int32):
        T.Assert(n >= 0, ["n is ", "negative"])
        X = T.Tensor.from_ptr(p, 4)
        with T.Kernel(1):
            if n > 3:
                T.Assert(False, "n is large")
            with T.Assert(n != 2, "n is two"):
                X[n] = 1

    kernel, x = tegula.compile(main, target="cpu"), torch.zeros(4)
    kernel(x, 1)
    assert x.tolist() == [0, 1, 0, 0]
    for n, text in ((-1, "n is negative"), (4, "n is large"), (2, "n is two")):
        with pytest.raises(RuntimeError, match=text):
            kernel(x, n)


def test_arithmetic_on_typed_constants_is_a_static_size(target):
    @T.prim_func
    def main(X: T.Tensor((4, 24)), Y: T.Tensor((4, 24))):
        with T.Kernel(1, threads=32):
            rows = T.max(T.int32(9) // 2, 3)
            tile = T.alloc_shared((rows, T.int64(rows) * 6), "float32")
            assert tile.shape == (4, 24)
            T.copy(X, tile)
            for i, j in T.Parallel(4, 24):
                Y[i, j] = tile[i, j] * X.shape[1].astype("float32")

    x = integers(4, 24)
    assert_equal(target.compile(main, -1)(x), 24 * x)


@pytest.mark.parametrize("chip", GPU_TARGETS)
def test_a_buffer_has_tvms_members(chip):
    pitch = T.dynamic("pitch")

    @T.prim_func
    def main(X: T.Tensor((8, 16)), Wide: T.StridedTensor((2, 4), (pitch, 1)), Y: T.Tensor((8, 16))):
        with T.Kernel(1, threads=32):
            tile, tx = T.alloc_shared((8, 16), "float32"), T.get_thread_binding()
            assert (X.scope(), tile.scope(), tile.strides) == ("global", "shared.dyn", (16, 1))
            source = X.access_ptr("r", content_lanes=4, offset=31 - tx)
            T.ptx_cp_async(tile.access_ptr("w", offset=4 * tx), source, 16 // X.dtype.itemsize)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.sync_threads()
            for i, j in T.Parallel(8, 16):
                Y[i, j] = tile[i, j] + Wide.strides[0]

    x = integers(8, 16)
    y = Target(chip).compile(main, -1)(x, integers(2, 7)[:, :4])
    assert_equal(y, x.view(32, 4).flip(0).view(8, 16) + 7)


def test_an_atomic_load_or_store_takes_the_start_of_a_buffer(target):
    @T.prim_func
    def main(X: T.Tensor(4, "int32"), Y: T.Tensor(4, "int32")):
        with T.Kernel(1, threads=1):
            T.atomic_store(Y[2:4], T.atomic_load(X, "acquire") + 1, "release")

    x, y = integers(4, dtype=torch.int32), torch.zeros(4, dtype=torch.int32)
    target.compile(main)(x, y)
    assert y.tolist() == [0, 0, x[0] + 1, 0]
