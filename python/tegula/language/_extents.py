"""The extents of the launch, and the block's place among its clusters."""

import math

from tegula._ir.buffer import Size
from tegula._ir.expr import Expr
from tegula._ir.trace import kernel_trace
from tegula.language._math import ceildiv
from tegula.language._threads import checked_axis, get_block_binding


def get_thread_extents() -> list[int]:
    """The block's threads along all three dimensions."""
    return list(kernel_trace("the extent of a block").threads)


def get_thread_extent(dim: int = 0) -> int:
    """The block's threads along one dimension."""
    return get_thread_extents()[checked_axis(dim)]


def get_block_extents() -> list[Size]:
    """The grid's blocks along all three dimensions."""
    return [*kernel_trace("the extent of a grid").grid, 1, 1][:3]


def get_block_extent(dim: int = 0) -> Size:
    """The grid's blocks along one dimension."""
    return get_block_extents()[checked_axis(dim)]


def get_cluster_dims() -> list[int]:
    """A cluster's blocks along all three dimensions."""
    return list(kernel_trace("the extent of a cluster").cluster)


def get_cluster_size() -> int:
    """How many blocks a cluster has."""
    return math.prod(get_cluster_dims())


def get_cluster_extents() -> list[Size]:
    """The grid's clusters along all three dimensions."""
    return list(map(ceildiv, get_block_extents(), get_cluster_dims()))


def get_cluster_extent(dim: int = 0) -> Size:
    """The grid's clusters along one dimension."""
    return get_cluster_extents()[checked_axis(dim)]


def get_cluster_id(dim: int = 0) -> Expr:
    """The index of the block's cluster along one dimension of the grid."""
    block, blocks = get_block_binding(dim), get_cluster_dims()[dim]
    return block // blocks if blocks > 1 else block


def get_cluster_ids() -> list[Expr]:
    """The index of the block's cluster along each dimension that the grid was given."""
    return [get_cluster_id(dim) for dim in range(len(kernel_trace("T.get_cluster_ids").grid))]
