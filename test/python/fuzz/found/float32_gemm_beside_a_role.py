import tegula.language as T

SIZES = {"n": 2}
PASS_CONFIGS = {}


@T.prim_func
def main(
    A: T.Tensor([32, 64], "float32"),
    B: T.Tensor([32, 16], "float32"),
    C: T.Tensor([64, 16], "float32"),
    n: T.int32,
):
    with T.Kernel(1, threads=128) as _:
        a = T.alloc_shared((32, 64), "float32")
        b = T.alloc_shared((32, 16), "float32")
        c = T.alloc_fragment((64, 16), "float32")
        tx = T.get_thread_binding()
        T.copy(A, a)
        T.copy(B, b)
        T.clear(c)
        for _k in range(n):
            T.gemm(a, b, c, transpose_A=True)
            if tx >= 64:
                for i, j in T.Parallel(64, 16):
                    c[i, j] += 1
        T.copy(c, C)
