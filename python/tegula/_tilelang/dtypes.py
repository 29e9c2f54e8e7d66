"""What `tilelang.language.dtypes` has beside the names of the language."""

from typing import Any

import torch

from tegula import language

__all__ = ["_TORCH_DTYPE_TO_STR", "_all_dtypes", "resolve_torch_storage_dtype"]

_all_dtypes = [x for x in language.__all__ if isinstance(getattr(language, x), language.dtype)]
_TORCH_DTYPE_TO_STR = {
    getattr(torch, kind): str(kind)
    for kind in (language.dtype(getattr(language, name)) for name in _all_dtypes)
    if kind.lanes == 1 and kind.bits != 4
}


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    return language.fp8.determine_fp8_type(fp8_format).as_torch()


def resolve_torch_storage_dtype(value: Any) -> language.dtype:
    """The type of the torch tensor that holds such elements."""
    return language.dtype(language.dtype(value).as_torch())
