"""TileLang's questions about a dtype."""

from typing import Any

from tegula._ir.dtypes import dtype


def is_float4(value: Any) -> bool:
    """Whether it is a type of 4-bit floats."""
    return dtype(value).startswith("float4_")


def is_float4_e2m1fn(value: Any) -> bool:
    """Whether it is the packed type of 4-bit floats."""
    return dtype(value).startswith("float4_e2m1fn")


def is_f8f6f4_family(value: Any) -> bool:
    """Whether it is a type of floats that have 8 bits or fewer."""
    return dtype(value).startswith(("float4_", "float6_", "float8_"))
