"""TileLang's other ways to say things: options in a function, decorators, loops and keywords."""

import pickle

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, run_explicit


def exponential(configs, **attrs):
    @T.prim_func
    def main(A: T.Tensor(128)):
        T.annotate_pass_configs(configs)
        T.annotate_compile_flags("-O3")
        T.func_attr(attrs)
        with T.Kernel(1):
            for i in T.Parallel(128):
                A[i] = T.exp(A[i])

    return main


def test_a_functions_own_options_count_unless_the_compile_names_them():
    def ptx(func, **options):
        return tegula.compile(func, target="sm_90a", **options).get_kernel_source()

    on, off = ({tegula.PassConfigKey.TL_ENABLE_FAST_MATH: x} for x in (True, False))
    fast, plain = ptx(exponential({}), pass_configs=on), ptx(exponential({}))
    assert ptx(exponential(on)) == fast != plain == ptx(exponential(on), pass_configs=off)
    assert ptx(pickle.loads(pickle.dumps(exponential(on)))) == fast
    with pytest.raises(ValueError, match="did you mean"):
        ptx(exponential({"tl.enable_fast_mth": True}))


def test_attributes_name_a_function_or_are_noted():
    func = exponential({}, global_symbol="grow", **{"tir.noalias": True})
    assert func.attrs["tir.noalias"] and func.attrs["tilelang_compile_flags"] == ["-O3"]
    assert "grow" in tegula.compile(func, target="sm_90a").get_kernel_source()
    with pytest.raises(tegula.CompileError, match="has no counterpart"):
        exponential({}, tilelang_out_idx=[0])


@T.meta_class
class Tally:
    def __init__(self):
        self.sums = T.alloc_local(2, "float32")

    def add(self, x):
        if T.likely(x > 0):
            self.sums[0] += x

    @T.inline
    def add_negative(self, x):
        if x < 0:
            T.buffer_store(self.sums, self.sums[1] + x, [1])


def test_a_class_of_macros(target):
    @T.macro()
    def difference(tally):
        return tally.sums[0] - 2 * tally.sums[1]

    @T.prim_func
    def main(A: T.Tensor(20), B: T.Tensor(1)):
        with T.Kernel(1):
            tally = T.meta_var(Tally())
            for i in range(20):
                with T.sblock("step"):
                    T.reads(A[i])
                    T.writes()
                    tally.add(A[T.meta_var(19 - i)])
                    tally.add_negative(A[i])
            B[0] = difference(tally)

    a = integers(20)
    assert target.compile(main, -1)(a) == a.clamp(min=0).sum() - 2 * a.clamp(max=0).sum()


def test_meta_var_refuses_what_tilelang_would_read_again():
    with pytest.raises(tegula.CompileError, match="plain `=`"):

        @T.prim_func
        def main(A: T.Tensor(4)):
            with T.Kernel(1):
                T.meta_var(A[0] + 1)


@pytest.mark.parametrize("name", ["sum", "absmax", "min"])
def test_loops_reductions_and_parameters_under_tilelangs_names(target, name):
    @T.prim_func
    def main(A: T.Tensor((8, 40)), B: T.Tensor(8)):
        with T.Kernel(1):
            tile, out = T.alloc_fragment((8, 40), "float32"), T.alloc_fragment(8, "float32")
            T.clear(buffer=tile)
            T.fill(buffer=out, value=-1)
            for i in T.parallel(8):
                for j in T.parallel(3, 37):
                    tile[i, j] = T.clamp(dst=A[i, j], min_val=-30, max_val=30)
            T.reduce(tile, out, name, 1, False)
            T.copy(out, B)

    a = integers(8, 40, bound=31)
    terms = torch.cat([a[:, 3:37].clamp(-30, 30), torch.tensor([[0, -1]] * 8)], 1)
    expected = {"sum": terms.sum(1), "absmax": terms.abs().amax(1), "min": terms.amin(1)}
    assert_equal(target.compile(main, -1)(a), expected[name])


def test_a_persistent_loop_is_pipelined(target):
    @T.prim_func
    def main(A: T.Tensor((10, 64, 64), "float16"), B: T.Tensor((10, 64, 64))):
        with T.Kernel(2) as bx:
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for n in T.Persistent([10], 2, bx, num_stages=2):
                T.copy(A[n, :, :], tile)
                T.gemm_v1(tile, tile, total, clear_accum=True)
                T.copy(total, B[n, :, :])

    a, run = integers(10, 64, 64), target.compile(main, -1)
    assert_equal(run(a.half()), a @ a)
    target.assert_pipelined(run.kernel, 2, "tile")


def test_a_scheduler_without_state_gives_coordinates(target):
    @T.prim_func
    def main(Order: T.Tensor((3, 4), "int32")):
        with T.Kernel(12) as bx:
            tiles = T.PersistentTileScheduler(3, 4, swizzle_size=2, stateful=False, name="tiles")
            Order[tiles.coord(bx)] = bx

    assert target.compile(main, -1)().tolist() == [[0, 1, 6, 7], [2, 3, 8, 9], [4, 5, 10, 11]]


def test_fences_around_an_asynchronous_gemm():
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64))):
        with T.Kernel(1):
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, tile)
            with T.WarpSpecialize(0):
                T.warpgroup_fence_operand(total, num_regs=32)
                T.warpgroup_arrive()
                T.wgmma_mma(tile, tile, total, clear_accum=True)
                T.warpgroup_wait(num_mma=0)
                T.copy(total, B)

    a = integers(64, 64)
    assert_equal(run_explicit("sm_90a", main, a.half()), a @ a)


def test_importing_a_missing_name_gives_its_way_forward():
    with pytest.raises(ImportError, match="in Python, outside the kernel"):
        from tegula.language import tvm_stack_alloca  # noqa: F401
    assert not hasattr(T, "tvm_stack_alloca")
