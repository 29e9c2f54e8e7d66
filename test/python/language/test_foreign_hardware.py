"""A request for what a chip lacks is refused at its line, and the process survives."""

import pytest

import tegula
import tegula.language as T
from frontend.harness import Cases, blames
from tegula import CompileError

case = Cases()


@case.raising(ValueError, "whole clusters")
def a_grid_that_splits_a_cluster(A: T.Tensor((64, 64))):
    with T.ClusterKernel(3, cluster_dims=2):  # here
        pass


@case.raising(ValueError, "cluster's 2 blocks")
def a_multicast_past_the_cluster(A: T.Tensor((64, 64))):
    with T.ClusterKernel(4, cluster_dims=2):
        T.copy_cluster(A, T.alloc_shared((64, 64), "float32"), cluster_mask=0b101)  # here


@case.raising(ValueError, "cluster's 1 blocks")
def a_cluster_that_belongs_to_the_previous_kernel(A: T.Tensor((64, 64))):
    with T.ClusterKernel(2, cluster_dims=2):
        T.cluster_sync()
    with T.Kernel(2):
        T.copy_cluster(A, T.alloc_shared((64, 64), "float32"), cluster_mask=0b11)  # here


@case.raising(ValueError, "cluster of 1 blocks")
def a_two_block_barrier_without_a_second_block(A: T.Tensor((64, 64))):
    with T.Kernel(2):
        T.mbarrier_arrive(T.alloc_cluster_barrier(2), cta_id=1)  # here


@pytest.mark.parametrize(("function", "error", "message"), case.params)
def test_a_cluster_of_the_wrong_shape(function, error, message):
    with blames(function, error, message):
        tegula.compile(T.prim_func(function), target="sm_90a")


@pytest.mark.parametrize("chip", ["sm_80", "sm_89"])
@pytest.mark.parametrize("spelling", ["keyword", "annotation"])
def test_a_multicast_on_a_chip_without_clusters(chip, spelling):
    mask = {"cluster_mask": 0b11}
    options = mask if spelling == "keyword" else {"annotations": mask}

    @T.prim_func
    def main(A: T.Tensor((64, 64)), B: T.Tensor((2, 64, 64))):
        with T.ClusterKernel(2, cluster_dims=2) as block:
            tile = T.alloc_shared((64, 64), "float32")
            T.copy_cluster(A, tile, **options)
            T.copy(tile, B[block, :, :])

    with pytest.raises(CompileError, match=rf"test_foreign_hardware.py:\d+: .*{chip}"):
        tegula.compile(main, target=chip)
