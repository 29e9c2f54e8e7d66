import tegula.language as T

SIZES = {"n": 1}
PASS_CONFIGS = {}


@T.prim_func
def main(
    A: T.Tensor([1, 32, 64], "float8_e4m3fn"), B: T.Tensor([2, 32, 64], "float16"), n: T.int32
):
    with T.Kernel(1, threads=64) as _:
        tile = T.alloc_fragment((2, 32, 64), "float8_e4m3fn")
        T.copy(A[2 * n - 8 : 2 * n - 6, 0:32, 0:64], tile)
        T.atomic_min(B[0:2, 0:32, 0:64], tile)
