import tegula.language as T

SIZES = {"n": 11}
PASS_CONFIGS = {}


@T.prim_func
def main(n: T.int32, A: T.Tensor([8, 16, 2], "int32"), B: T.Tensor([8, 16], "int8")):
    with T.Kernel(1, threads=32) as _:
        tile = T.alloc_shared((8, 16), "int4")
        T.clear(tile)
        for i, j in T.Parallel(8, T.min(n, 16)):
            total = 0
            for r in range(2):
                total += A[i, j, r]
            tile[i, j] = total
        T.copy(tile, B)
