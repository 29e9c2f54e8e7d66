"""Between them, these need every part of a launch."""

import tegula.language as T

m, n, k = T.dynamic("m, n, k")


@T.prim_func
def gemm(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n))):
    with T.Kernel(T.ceildiv(n, 128), T.ceildiv(m, 128), threads=256) as (x, y):
        a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 128), "float16")
        c = T.alloc_fragment((128, 128), "float32")
        T.clear(c)
        for step in T.Pipelined(T.ceildiv(k, 64), num_stages=2):
            T.copy(A[128 * y, 64 * step], a)
            T.copy(B[64 * step, 128 * x], b)
            T.gemm(a, b, c)
        T.copy(c, C[128 * y, 128 * x])


pitch = T.dynamic("pitch")


@T.prim_func
def affine(
    X: T.StridedTensor((m, n), (pitch, 1)),
    Unused: T.Tensor(n),
    Y: T.Tensor((m, n)),
    factor: T.float32,
    offset: T.int8,
    is_negated: T.bool,
):
    with T.Kernel(T.ceildiv(n, 128), m) as (x, row):
        for j in T.Parallel(128):
            value = X[row, 128 * x + j] * factor + offset
            Y[row, 128 * x + j] = T.if_then_else(is_negated, -value, value)


@T.prim_func
def histogram(Codes: T.Tensor((m, 2 * n), "uint4")):
    Counts = T.zeros(16, "int32")
    with T.Kernel(m) as row:
        for j in T.Parallel(2 * n):
            T.atomic_add(Counts[T.cast(Codes[row, j], "int32")], 1)
    return Counts


@T.prim_func
def doubling(source: T.ptr, destination: T.ptr, rows: T.int32):
    A, B = (T.make_tensor(each, (rows, 64), "float32") for each in (source, destination))
    with T.Kernel(rows, threads=32) as row:
        for j in T.Parallel(64):
            B[row, j] = 2 * A[row, j]


@T.prim_func
def in_pairs(A: T.Tensor(n)):
    with T.ClusterKernel(n, threads=32, cluster_dims=2) as block:
        A[block] = T.block_rank_in_cluster()


@T.prim_func
def one_after_another(A: T.Tensor(128), B: T.Tensor(128)):
    with T.Kernel(1):
        T.pdl_sync()
        T.copy(A, B)


@T.prim_func
def patches(Image: T.Tensor((2, 9, 9, 64), "float16"), Rows: T.Tensor((64, 576), "float16")):
    with T.Kernel(1):
        tile = T.alloc_shared((64, 64), "float16")
        for step in T.Pipelined(9, num_stages=2):
            T.c2d_im2col(Image, tile, 0, step, 3, 2, 1, 1)
            T.copy(tile, Rows[0, 64 * step])
