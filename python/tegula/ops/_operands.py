"""Brings tensors into the forms that kernels read fastest, copying only where it must."""

from collections.abc import Sequence

import torch

from tegula.math import cdiv

ALIGNMENT = 16


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Contiguous, at an address that allows the widest accesses."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def aligned_elements(tensor: torch.Tensor) -> torch.Tensor:
    """Weights that are mapped from a file may start at any byte."""
    return tensor.clone() if tensor.data_ptr() % tensor.element_size() else tensor


def optional_vector(tensor: torch.Tensor | None, like: torch.Tensor) -> torch.Tensor:
    """The tensor flattened. None becomes one element of `like`, never to be read."""
    if tensor is None:
        return like.as_strided((1,), (1,)) if like.numel() else like.new_empty(1)
    return dense(tensor if tensor.dim() == 1 else tensor.flatten())


def unbroadcast(tensor: torch.Tensor, dims: int) -> torch.Tensor:
    """Keeps one entry along each of the first `dims` dimensions that only repeats it."""
    for dim in range(dims):
        if tensor.stride(dim) == 0 and tensor.shape[dim] > 1:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def empty_padded(like: torch.Tensor, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A new tensor with as many more columns as align its rows."""
    padding = -shape[-1] % (ALIGNMENT // dtype.itemsize)
    return like.new_empty((*shape[:-1], shape[-1] + padding), dtype=dtype)


def aligned_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Copies rows that are not aligned, which costs far less than multiplying them in place."""
    unit = ALIGNMENT // tensor.element_size()
    # The stride of a dimension with one entry can be anything.
    usable = [cdiv(tensor.shape[-1], unit) * unit] * (tensor.dim() - 1) + [1]
    *pitches, step = (
        free if size == 1 else stride
        for size, stride, free in zip(tensor.shape, tensor.stride(), usable, strict=True)
    )
    are_aligned = all(pitch > 0 and pitch % unit == 0 for pitch in pitches)
    if are_aligned and step == 1 and tensor.data_ptr() % ALIGNMENT == 0:
        return tensor.as_strided(tensor.shape, (*pitches, step))
    return empty_padded(tensor, tensor.shape, tensor.dtype)[..., : tensor.shape[-1]].copy_(tensor)


def aligned_matrices(matrices: torch.Tensor) -> torch.Tensor:
    """For a parameter of the type `broadcast`."""
    return aligned_rows(unbroadcast(matrices, matrices.dim() - 2))


def as_stored(matrices: torch.Tensor) -> tuple[torch.Tensor, bool]:
    """`aligned_matrices` as they lie in memory, and whether that is transposed."""
    is_transposed = matrices.stride(-2) == 1 and matrices.stride(-1) != 1
    return aligned_matrices(matrices.mT if is_transposed else matrices), is_transposed
