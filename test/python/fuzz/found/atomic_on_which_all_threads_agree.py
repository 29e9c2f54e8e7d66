import tegula.language as T

SIZES = {}
PASS_CONFIGS = {}


@T.prim_func
def main(A: T.Tensor([4], "int32"), Sum: T.Tensor([4], "int32")):
    with T.Kernel(2, threads=64) as bx:
        T.atomic_add(Sum[1], A[bx] + 5)
