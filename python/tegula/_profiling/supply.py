"""Made-up tensors for a kernel's parameters."""

import enum
from collections.abc import Mapping
from typing import Any

from tegula._ir.parameters import Parameter, pointer
from tegula._ir.sizes import stored_geometry, symbols_in


class TensorSupplyType(enum.Enum):
    """How the inputs of a kernel are made up."""

    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


def _elements(supply: TensorSupplyType, parameter: Parameter, count: int, device: Any) -> Any:
    import torch

    kind, is_packed = parameter.dtype, parameter.dtype.bits == 4
    if supply in (TensorSupplyType.Zero, TensorSupplyType.One):
        packed_ones = 0x22 if kind.kind == "float" else 0x11
        value = 0 if supply is TensorSupplyType.Zero else packed_ones if is_packed else 1
        return torch.full((count,), value, device=device)
    if is_packed or kind.kind == "bool":
        return torch.randint(256 if is_packed else 2, (count,), device=device)
    if kind.kind != "float" or supply is TensorSupplyType.Integer:
        return torch.randint(0 if kind.kind == "uint" else -2, 3, (count,), device=device)
    is_normal = supply in (TensorSupplyType.Normal, TensorSupplyType.Randn)
    values = torch.empty(count, device=device)
    # TileLang's examples choose their tolerances for its `Normal`, which is not centred.
    mean = -1.0 if supply is TensorSupplyType.Normal else 0.0
    return values.normal_(mean) if is_normal else values.uniform_(-1, 1)


def make_up(
    parameter: Parameter,
    supply: TensorSupplyType,
    device: Any,
    sizes: Mapping[str, int] | None = None,
) -> Any:
    """A torch tensor with the parameter's type, shape and strides. `sizes` has its dynamic ones."""
    import torch

    name, geometry = parameter.name, (parameter.shape or ()) + (parameter.strides or ())
    is_static = all(symbol.name in (sizes or {}) for symbol in symbols_in(geometry))
    if parameter.shape is None or parameter.dtype is pointer or not is_static:
        raise ValueError(
            f"no value can be made up for '{name}', which is not a tensor of numbers with static "
            "sizes; pass the inputs yourself, as input_tensors"
        )
    shape, strides = stored_geometry(parameter, sizes or {})
    count = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    storage = torch.uint8 if parameter.dtype.bits == 4 else parameter.dtype.as_torch()
    return _elements(supply, parameter, count, device).to(storage).as_strided(shape, strides)
