"""Finds the tensors of a call that share memory, where the kernel writes one of them."""

import functools
import itertools
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from tegula._launch.arrays import Array, reach

#: The exact question is NP-hard. Past this many candidates, two tensors are taken to overlap.
_MOST_WORK = 10_000


class Neighbours(NamedTuple):
    """Two arguments. They may meet if `low < first's address - second's address < high`."""

    first: int
    second: int
    low: int
    high: int


def neighbours_among(arrays: Mapping[int, Array], written: frozenset[int]) -> list[Neighbours]:
    """The pairs whose overlap would matter. Only the addresses then decide."""
    reaches = {n: reach(array) for n, array in arrays.items() if 0 not in array.shape}
    return [
        Neighbours(a, b, reaches[b][0] - reaches[a][1], reaches[b][1] - reaches[a][0])
        for a, b in itertools.combinations(sorted(reaches), 2)
        if a in written or b in written
    ]


def _outline(address: int, array: Array) -> Any:
    """A NumPy array that covers the same bytes, and is never read."""
    import numpy as np

    size = array.dtype.itemsize
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{size}",
        "shape": tuple(array.shape),
        "strides": tuple(stride * size for stride in array.strides),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


@functools.lru_cache(maxsize=1024)
def share_bytes(first: Array, second: Array, distance: int) -> bool:
    """With the first that many bytes after the second. Views that only interleave share none."""
    import numpy as np

    anywhere = 1 << 62
    try:
        outlines = _outline(anywhere + distance, first), _outline(anywhere, second)
        return np.shares_memory(*outlines, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
