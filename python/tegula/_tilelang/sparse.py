"""`tilelang.utils.sparse`, and the layout of the metadata."""

import functools
from collections.abc import Callable
from typing import Any

from tegula import sparse
from tegula._ir import dtypes
from tegula.language._sparse_gemm import group_of
from tegula.sparse import compress, get_e_factor

__all__ = [
    "GROUP_CONFIG",
    "compress",
    "get_e_factor",
    "get_e_replicate_factor",
    "randint_semi_sparse",
    "randn_semi_sparse",
]

#: For each dtype, the elements that are kept of a group, and the size of the group.
GROUP_CONFIG = {
    kind: (group_of(kind) // 2, group_of(kind))
    for names in ["float32 float16 bfloat16 int8 uint8 float8_e4m3fn float8_e5m2"]
    for kind in map(dtypes.dtype, names.split())
}


def get_e_replicate_factor(a_dtype: Any) -> int:
    """How many lanes of a sparse instruction could hold each word of the metadata."""
    return 1 if dtypes.dtype(a_dtype).bits <= 8 else 2


def _on_gpu(make: Callable[..., Any], position: int) -> Callable[..., Any]:
    """TileLang's default device is the GPU."""

    @functools.wraps(make)
    def made(*args: Any, **options: Any) -> Any:
        return make(*args, **(options if len(args) > position else {"device": "cuda", **options}))

    return made


randn_semi_sparse = _on_gpu(sparse.randn_semi_sparse, 3)
randint_semi_sparse = _on_gpu(sparse.randint_semi_sparse, 5)
