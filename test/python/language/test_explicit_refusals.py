"""What an author cannot ask of the asynchronous units."""

import pytest

import tegula
import tegula.language as T
from tegula import CompileError


def compiled(statement, target="sm_100a", cluster=2, threads=128):
    body = T.macro(statement) if statement.__name__ != "<lambda>" else statement

    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16")):
        with T.ClusterKernel(4, 2, cluster_dims=cluster, threads=threads):
            tile, four = T.alloc_shared((128, 64), "float16"), T.alloc_shared((4, 64), "float16")
            own, shared = T.alloc_barrier(1), T.alloc_cluster_barrier(1)
            body(A, tile, four, own, shared)

    return tegula.compile(main, target=target)


def load(kind, which="shared", **options):
    def statement(A, tile, four, own, shared):
        barrier = {"own": own, "shared": shared, "none": None}[which]
        if kind == "copy":
            T.tma_copy(A, tile, barrier=barrier, **options)
        else:
            T.tma_gather4(A, four, 0, [0, 1, 2, 3], barrier=barrier, **options)

    return statement


@pytest.mark.parametrize("kind", ["copy", "gather"])
@pytest.mark.parametrize(
    ("options", "place", "error", "reason"),
    [
        ({"barrier_rank": "0"}, {}, TypeError, "static int"),
        ({"barrier_rank": False}, {}, TypeError, "static int"),
        ({"barrier_rank": 1}, {}, ValueError, "only the first block"),
        ({"barrier_rank": 0, "annotations": {"barrier_rank": 1}}, {}, ValueError, "only the first"),
        ({"barrier_rank": 0, "which": "none"}, {}, CompileError, "needs a `barrier`"),
        ({"barrier_rank": 0, "which": "own"}, {}, CompileError, "not a cluster barrier"),
        ({"barrier_rank": 0}, {"cluster": 4}, CompileError, r"exactly \(2, 1, 1\)"),
        ({"barrier_rank": 0}, {"cluster": (1, 2)}, CompileError, r"exactly \(2, 1, 1\)"),
        ({"annotations": {"barrier_rank": 0}}, {"target": "sm_90a"}, CompileError, "sm_100a"),
    ],
)
def test_barrier_rank_is_refused_with_the_reason(kind, options, place, error, reason):
    with pytest.raises(error, match=reason) as caught:
        compiled(load(kind, **options), **place)
    assert __file__ in str(caught.value)


def test_barrier_rank_excludes_multicast():
    with pytest.raises(CompileError, match="cannot go with multicast"):
        compiled(load("copy", barrier_rank=0, annotations={"cluster_mask": 3}))


@pytest.mark.parametrize("kind", ["copy", "gather"])
def test_annotations_win_and_the_kind_of_barrier_implies_nothing(kind):
    def is_paired(**options):
        return "cta_group::2" in compiled(load(kind, **options)).asm["ptx"]

    assert is_paired(barrier_rank=1, annotations={"barrier_rank": 0})
    assert not is_paired(barrier_rank=0, annotations={"barrier_rank": None})
    assert not is_paired()


def uneven_issue(A, tile, four, own, shared):
    if T.get_warp_idx() % 2 == 0:
        T.tma_copy(A, tile, barrier=own)


def sliced_accumulator(A, tile, four, own, shared):
    acc = T.alloc_fragment((128, 256), "float32")
    T.wgmma_gemm(tile, tile, acc[:, 0:128], transpose_B=True)


def too_few_rows(A, tile, four, own, shared):
    T.wgmma_gemm(tile[0:32, :], tile, T.alloc_fragment((32, 128), "float32"), transpose_B=True)


def too_many_columns(A, tile, four, own, shared):
    for sums in (T.alloc_tmem((128, 384), "float32"), T.alloc_tmem((128, 256), "float32")):
        T.copy(tile, sums[:, 0:64])


def one_warp_reads_tensor_memory(A, tile, four, own, shared):
    sums = T.alloc_tmem((128, 64), "float32")
    if T.get_warp_idx() == 0:
        T.copy(sums, tile)


def slice_at_an_odd_column(A, tile, four, own, shared):
    T.copy(tile, T.alloc_tmem((128, 128), "float32")[:, 2:66])


def element_of_tensor_memory(A, tile, four, own, shared):
    A[0, 0] = T.alloc_tmem((128, 64), "float32")[0, 0]


def mixed_pairs(A, tile, four, own, shared):
    sums = T.alloc_tmem((128, 128), "float32")
    T.tcgen05_gemm(tile, tile[0:64, :], sums, transpose_B=True, mbar=None, use_2cta=True)
    T.tcgen05_gemm(tile, tile, sums, transpose_B=True, mbar=None)


def late_barrier(A, tile, four, own, shared):
    for _ in T.serial(2):
        T.alloc_barrier(1)


@pytest.mark.parametrize(
    ("statement", "place", "reason"),
    [
        (load("copy"), {"target": "sm_80", "cluster": 1}, "needs TMA, which sm_80"),
        (load("gather"), {"target": "sm_90a"}, "gather and scatter, which sm_90a"),
        (load("copy"), {"target": "sm_80"}, "needs clusters, which sm_80"),
        (load("copy", "none"), {}, "needs a `barrier`"),
        (lambda A, t, f, o, s: T.tma_copy(A[0, 1], f, barrier=o), {}, "16-byte aligned"),
        (lambda A, t, f, o, s: T.async_copy(A[0, 1], f), {}, "no run of 4 bytes"),
        (lambda A, t, f, o, s: T.barrier_arrive(o, 1), {}, "not a cluster barrier"),
        (lambda A, t, f, o, s: T.wait_wgmma(0), {}, "needs wgmma, which sm_100a"),
        (uneven_issue, {}, "T.shuffle_elect"),
        (sliced_accumulator, {"target": "sm_90a"}, "accumulator of its own"),
        (too_few_rows, {"target": "sm_90a"}, "cannot use wgmma, as M is no multiple of 64"),
        (too_many_columns, {}, "640 columns of tensor memory"),
        (one_warp_reads_tensor_memory, {}, "whole groups of 128"),
        (one_warp_reads_tensor_memory, {"target": "sm_90a"}, "needs tensor memory"),
        (slice_at_an_odd_column, {}, "start at a multiple of 4 elements"),
        (element_of_tensor_memory, {}, "one by one"),
        (mixed_pairs, {}, "must work in a pair"),
        (mixed_pairs, {"cluster": 4}, r"exactly \(2, 1, 1\)"),
        (late_barrier, {}, "move it out"),
    ],
)
def test_a_refusal_names_the_line_and_the_reason(statement, place, reason):
    with pytest.raises(CompileError, match=reason) as caught:
        compiled(statement, **place)
    assert __file__ in str(caught.value)
