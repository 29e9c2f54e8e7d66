import tegula.language as T

SIZES = {}
PASS_CONFIGS = {}


@T.prim_func
def main(A: T.Tensor([2, 80], "float8_e4m3fn"), B: T.Tensor([80], "float8_e4m3fn")):
    with T.Kernel(1, threads=96) as _:
        rows = T.alloc_shared((2, 80), "float8_e4m3fn")
        most = T.alloc_shared((80,), "float8_e4m3fn")
        T.copy(A, rows)
        T.reduce_max(rows, most, dim=0, clear=True)
        T.copy(most, B)
