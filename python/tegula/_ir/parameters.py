"""The kinds of parameter that a traced function has."""

from __future__ import annotations

import dataclasses
from typing import Any

from tegula._ir.buffer import Size
from tegula._ir.dtypes import Packing, dtype, int64
from tegula._ir.expr import is_scalar
from tegula._ir.intervals import Condition


class _PointerType(dtype):
    """It is int64 in all but identity, so that an address can be computed with and stored."""

    def __call__(  # type: ignore[override]
        self, dtype: Any = None, storage_scope: str = "global", *, is_size_var: bool = False
    ) -> Any:
        """`T.ptr()` and `T.ptr(dtype)` are annotations too. Given a number, it is that address."""
        if storage_scope != "global":
            raise ValueError(f"a T.ptr is an address in global memory, not {storage_scope!r}")
        return int64(dtype) if is_scalar(dtype) else self

    def __repr__(self) -> str:
        return "T.ptr"


pointer = str.__new__(_PointerType, int64)
vars(pointer).update(vars(int64))
# TVM's name for the type of an address.
dtype._known["handle"] = pointer


@dataclasses.dataclass(frozen=True, eq=False)
class Parameter:
    """A tensor, or with no shape a scalar or a pointer."""

    name: str
    dtype: dtype
    shape: tuple[Size, ...] | None = None
    #: In elements. None means contiguous and row-major.
    strides: tuple[Size, ...] | None = None
    #: What the function's views and index arithmetic need of the sizes that this one gives.
    _conditions: tuple[Condition, ...] = dataclasses.field(default=(), kw_only=True, repr=False)

    def torch_dtype(self) -> Any:
        return self.dtype.as_torch()

    def tilelang_dtype(self) -> Any:
        return self.dtype

    def is_scalar(self) -> bool:
        return not self.shape

    def is_unsigned(self) -> bool:
        return self.dtype.kind == "uint"

    def is_boolean(self) -> bool:
        return self.dtype.kind == "bool"

    def is_float8(self) -> bool:
        return self.dtype.startswith("float8")

    def is_float4(self) -> bool:
        return self.dtype.startswith("float4")

    @property
    def _is_pointer(self) -> bool:
        return self.shape is None and self.dtype is pointer

    @property
    def _packing(self) -> Packing:
        return self.dtype._packing


@dataclasses.dataclass(frozen=True, eq=False)
class ZeroedOutput(Parameter):
    """A result that each call fills with zeros before the launch."""


@dataclasses.dataclass(frozen=True, eq=False)
class Scratch(Parameter):
    """A tensor that each call allocates, and that the caller never sees."""

    is_zeroed: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Pointee(Parameter):
    """A tensor that each call makes of the address in another parameter."""

    pointer_position: int = 0
