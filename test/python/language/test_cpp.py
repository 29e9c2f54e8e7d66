"""Each kernel is assembled and its PTX is read. Only a GPU can check its values."""

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, can_launch, has_remark, integers
from tegula._compiler.options import cpp_flags

CHIP = Target("sm_90a")


def inlined(func, **options):
    run = CHIP.compile(func, -1, **options)
    assert "call" not in run.kernel.asm["ptx"].replace("call_", "")
    assert ".local" not in run.kernel.asm["ptx"]
    return run


def launched(run, *args):
    if not can_launch(CHIP.name):
        pytest.skip("it has compiled, and its values need an H100")
    return run(*args)


def elementwise(source, name, dtype="float32", result="float32"):
    @T.prim_func
    def main(A: T.Tensor(200, dtype), B: T.Tensor(200, result)):
        with T.Kernel(1, prelude=source):
            for i in T.Parallel(200):
                B[i] = T.call_extern(result, name, A[i])

    return main


def test_a_function_with_branches_and_a_table():
    source = """
    __device__ const int kSteps[4] = {3, -1, 4, 7};
    TL_DEVICE int walk(int n) {
      if (n < 0) return -1;
      int total = 0;
      while (n) { total += kSteps[n & 3]; n >>= 2; }
      return total;
    }"""

    def walk(n):
        return 0 if n == 0 else [3, -1, 4, 7][n & 3] + walk(n >> 2)

    a = torch.randint(-50, 5000, (200,), dtype=torch.int32)
    actual = launched(inlined(elementwise(source, "walk", "int32", "int32")), a)
    assert actual.tolist() == [walk(n) if n >= 0 else -1 for n in a.tolist()]


def test_cudas_own_functions_need_no_source():
    a = torch.randn(200)
    actual = launched(inlined(elementwise(None, "__float2half_rz", result="float16")), a)
    nearest = a.half()
    smaller = (nearest.view(torch.int16) - 1).view(torch.float16)
    assert_equal(actual, torch.where(nearest.float().abs() > a.abs(), smaller, nearest))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "bfloat16", "float64", "bool"])
def test_each_width_passes_both_ways(dtype):
    source = "template <typename X> TL_DEVICE X same(X x) { return x; }"
    a = (torch.randn(200).double() * 2**40 * (torch.rand(200) < 0.7)).long()
    a = a.to(T.dtype(dtype).as_torch())
    assert launched(inlined(elementwise(source, "same", dtype, dtype)), a).tolist() == a.tolist()


UNPACK = """
template <typename Packed, typename Wide>
__device__ void unpack(const Packed *from, Wide *to, int count) {
  unsigned word = *reinterpret_cast<const unsigned *>(from);
  #pragma unroll
  for (int n = 0; n < count; ++n) {
    unsigned field;
    asm("bfe.u32 %0, %1, %2, 4;" : "=r"(field) : "r"(word), "r"(4 * n));
    to[n] = Wide(int(field));
  }
}"""


@pytest.mark.parametrize("loop", [T.serial, range, lambda n: list(range(n))])
def test_private_arrays_stay_in_registers(loop):
    @T.prim_func
    def main(A: T.Tensor((64, 8), "uint8"), B: T.Tensor((64, 16), "float16")):
        with T.Kernel(1, threads=64):
            T.import_source(UNPACK)
            thread = T.get_thread_binding()
            packed, wide = T.alloc_local(8, "uint8"), T.alloc_local(16, "float16")
            T.copy(A[thread, :], packed)
            for n in loop(2):
                pointers = T.access_ptr(packed[4 * n], "r"), T.address_of(wide[8 * n])
                T.call_extern("unpack", *pointers, 8, dtype="float16")
            T.copy(wide, B[thread, :])

    a = torch.randint(0, 256, (64, 8), dtype=torch.uint8)
    assert_equal(launched(inlined(main), a), torch.stack([a & 15, a >> 4], -1).flatten(1))


def test_two_pointers_into_one_array_and_one_to_a_fragments_element():
    source = """
    TL_DEVICE void swap(float *x, float *y) { float kept = *x; *x = *y; *y = kept; }
    TL_DEVICE void negate(float *x) { *x = -*x; }"""

    @T.prim_func
    def main(A: T.Tensor((32, 3)), B: T.Tensor((32, 3))):
        with T.Kernel(1, threads=32, prelude=source):
            thread, own = T.get_thread_binding(), T.alloc_local(3, "float32")
            T.copy(A[thread, :], own)
            T.call_extern("handle", "swap", T.address_of(own[0]), T.address_of(own[2]))
            T.copy(own, B[thread, :])
            tile = T.alloc_fragment((32, 3), "float32")
            T.copy(B, tile)
            for i, j in T.Parallel(32, 3):
                T.call_extern("void", "negate", T.address_of(tile[i, j]))
            T.copy(tile, B)

    a = integers(32, 3, bound=100)
    assert_equal(launched(inlined(main), a), -a.flip(1))


def test_pointers_reach_pipelined_tiles_and_tensors():
    source = """
    TL_DEVICE void add_row(const float *row, float *total) {
      for (int n = 0; n < 32; ++n) *total += row[n];
    }"""

    @T.prim_func
    def main(A: T.Tensor((128, 128))):
        B = T.zeros(128)
        with T.Kernel(1, prelude=source):
            tile, row = T.alloc_shared((128, 32), "float32"), T.get_thread_binding()
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, 32 * k], tile)
                T.call_extern("handle", "add_row", T.access_ptr(tile[row, 0]), T.address_of(B[row]))
        return B

    kernel, a = tegula.compile(main, target=CHIP.name), integers(128, 128)
    assert "ld.shared" in kernel.asm["ptx"]
    assert has_remark(kernel, "pipelined", stages=2)
    assert_equal(launched(lambda x: CHIP.run(kernel, x), a), a.sum(1))


def test_it_sees_the_authors_threads_and_grid():
    source = """
    TL_DEVICE int where() {
      int block = blockIdx.y * gridDim.x + blockIdx.x;
      return (block * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    }"""

    @T.prim_func
    def main(B: T.Tensor((6, 5, 4, 16), "int32")):
        with T.Kernel(5, 6, threads=(16, 4), prelude=source) as (x, y):
            T.use_swizzle(4)
            B[y, x, T.get_thread_binding(1), T.get_thread_binding(0)] = T.call_extern(
                "int32", "where"
            )

    assert_equal(launched(inlined(main)), torch.arange(1920).view(6, 5, 4, 16))


def test_a_barrier_and_a_static_array_in_cpp():
    source = """
    TL_DEVICE float mirrored(float x) {
      __shared__ float slots[128];
      __syncthreads();
      slots[threadIdx.x] = x;
      __syncthreads();
      return slots[127 - threadIdx.x];
    }"""

    @T.prim_func
    def main(A: T.Tensor((2, 128)), B: T.Tensor((2, 128))):
        with T.Kernel(1, prelude=source):
            thread, tile = T.get_thread_binding(), T.alloc_shared(128, "float32")
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[k, :], tile)
                B[k, thread] = T.call_extern("float32", "mirrored", tile[thread])

    run, a = inlined(main), integers(2, 128, bound=100)
    assert not has_remark(run.kernel, "warp-specialized")
    assert_equal(launched(run, a), a.flip(1))


def test_the_math_library_can_be_on_both_sides():
    @T.prim_func
    def main(A: T.Tensor(64, "float64"), B: T.Tensor(64, "float64")):
        with T.Kernel(1):
            for i in T.Parallel(64):
                B[i] = T.sin(A[i]) + T.call_extern("float64", "cos", A[i])
                if A[i] != A[i]:
                    T.print(A[i])
                    T.call_extern("int32", "printf", 'a "NaN" $0 at %d\n', i)

    a = torch.randn(64, dtype=torch.float64) * 1e12
    torch.testing.assert_close(launched(CHIP.compile(main, -1), a), a.sin() + a.cos())


def test_flags_sources_and_included_files_are_in_the_caches_key(tmp_path):
    header = tmp_path / "scale.h"
    source = (
        '#include <stdint.h>\n#include "scale.h"\nTL_DEVICE int f(int x) { return x ^ A ^ B ^ %d; }'
    )
    for in_flag, in_file, in_source in [(1, 2, 4), (8, 2, 4), (8, 16, 4), (8, 16, 32)]:
        header.write_text(f"#define B {in_file}\n")
        func = elementwise(source % in_source, "f", "int32", "int32")
        run = inlined(func, compile_flags=["-O3", f"-DA={in_flag + 4096}", "-I", str(tmp_path)])
        assert f", {4096 + in_flag + in_file + in_source};" in run.kernel.asm["ptx"]


def test_an_error_shows_the_line_of_the_cpp():
    func = elementwise("TL_DEVICE float f(float x) {\n  return x + missing;\n}", "f")
    with pytest.raises(tegula.CompileError, match=r"imported at test_cpp.py:\d+\(2\).*missing"):
        CHIP.compile(func)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", r'test_cpp.py\(\d+\): error: identifier "f" is undefined'),
        ("TL_DEVICE void f(float) {}", "the kernel uses a result, and the function has none"),
        ("TL_DEVICE float f(float &x) { return ++x; }", "qualifiers dropped"),
        ("TL_DEVICE_NOINLINE float f(float x) { return x + blockIdx.x; }", "is not inlined"),
    ],
)
def test_calls_that_cannot_be_right_are_refused(source, message):
    with pytest.raises(tegula.CompileError, match=message) as caught:
        CHIP.compile(elementwise(source, "f"))
    assert "B[i] = T.call_extern" in str(caught.value)


@pytest.mark.parametrize(("chip", "who"), [("cpu", "the CPU"), ("gfx942", "gfx942")])
def test_other_targets_say_that_they_cannot_run_it(chip, who):
    with pytest.raises(tegula.CompileError, match=f"{who} cannot run CUDA C\\+\\+"):
        tegula.compile(elementwise(None, "sqrtf"), target=chip)


def test_the_simulator_says_so_too():
    with pytest.raises(tegula.CompileError, match=r"the simulator cannot run CUDA C\+\+"):
        inlined(elementwise(None, "fabsf")).kernel.simulate(torch.ones(200))


def test_a_source_that_nothing_calls_runs_anywhere():
    @T.prim_func
    def main(A: T.Tensor(4), B: T.Tensor(4)):
        with T.Kernel(1, prelude=UNPACK):
            T.copy(A, B)

    assert_equal(tegula.compile(main, -1, target="cpu")(torch.ones(4)), torch.ones(4))


def test_each_of_nvccs_spellings_of_a_flag_is_kept():
    given = ["-std c++17 --fmad false -O3", "--define-macro=X=1 --undefine-macro Y -D Z=2 -Iown"]
    assert cpp_flags(given) == ("-std=c++17", "--fmad=false", "-DX=1", "-UY", "-DZ=2", "-Iown")
