"""Prepares the operands of `T.gemm_sp`, from torch tensors."""

from typing import Any

from tegula._ir import dtypes
from tegula.language._sparse_gemm import get_e_factor, group_of

__all__ = ["compress", "get_e_factor", "randint_semi_sparse", "randn_semi_sparse"]


def compress(A: Any, meta_dtype: Any = None) -> tuple[Any, Any]:
    """The half of each row that is kept, and the metadata. That is int32 for int8, else int16.

    Each four elements along the last dimension may have two that are not zero. For float32 it is
    one of each two.
    """
    import torch

    kind = dtypes.dtype(A.dtype)
    meta = dtypes.dtype(meta_dtype or ("int32" if kind == "int8" else "int16"))
    group, factor = group_of(kind), get_e_factor(kind, meta)
    if not meta._is_integer or meta.bits not in (8, 16, 32):
        raise TypeError(f"metadata has integers of 8, 16 or 32 bits, not {meta}")
    if A.dim() == 0 or A.shape[-1] % factor:
        raise ValueError(f"with {meta} metadata, rows are a multiple of {factor}, not {A.shape}")
    # Bits can be gathered whatever their type, which 8-bit floats cannot.
    groups = A.contiguous().view(getattr(torch, f"int{kind.bits}")).unflatten(-1, (-1, group))
    is_zero = (A.float() == 0).unflatten(-1, (-1, group))
    if (is_full := (~is_zero).sum(-1) > group // 2).any():
        *row, number = is_full.nonzero()[0].tolist()
        raise ValueError(
            f"the {group} elements from {(*row, number * group)} have more than {group // 2} that "
            "are not zero; prune the matrix first"
        )
    # Zeros make up the number, and the hardware wants the positions in order.
    kept = is_zero.to(torch.uint8).argsort(dim=-1, stable=True)[..., : group // 2].sort(-1).values
    quarters = kept if group == 4 else torch.cat([2 * kept, 2 * kept + 1], dim=-1)
    fields = quarters.flatten(-2).unflatten(-1, (-1, meta.bits // 2))
    packed = (fields << 2 * torch.arange(meta.bits // 2, device=A.device)).sum(-1)
    return groups.gather(-1, kept).flatten(-2).view(A.dtype), packed.to(meta.as_torch())


def _pruned(dense: Any, dtype: Any, transposed: bool) -> Any:
    import torch

    kind = dtypes.dtype(dtype)
    groups = dense.unflatten(-1, (-1, group_of(kind)))
    order = torch.rand(groups.shape, device=dense.device).argsort(-1)
    sparse = groups.masked_fill(order >= groups.shape[-1] // 2, 0).flatten(-2)
    return (sparse.t().contiguous() if transposed else sparse).to(kind.as_torch())


def randn_semi_sparse(
    M: int, K: int, dtype: Any = "float16", device: Any = None, transposed: bool = False
) -> Any:
    """A random normal matrix that `compress` takes, or with `transposed` its transpose."""
    import torch

    return _pruned(torch.randn(M, K, device=device), dtype, transposed)


def randint_semi_sparse(
    M: int,
    K: int,
    low: int,
    high: int,
    dtype: Any = "int8",
    device: Any = None,
    transposed: bool = False,
) -> Any:
    """The same with whole numbers from `low` up to, but not including, `high`."""
    import torch

    return _pruned(torch.randint(low, high, (M, K), device=device), dtype, transposed)
