"""What an operation does to its arguments under `torch.autocast`."""

from collections.abc import Callable
from typing import Any

import torch

#: Takes the type of the device and the arguments by name, and gives those that it converts.
Rule = Callable[[str, dict[str, Any]], dict[str, Any]]

_CONVERTIBLE = (torch.float16, torch.bfloat16, torch.float32)


def _convert(named: dict[str, Any], names: tuple[str, ...], dtype: torch.dtype) -> dict[str, Any]:
    given: dict[str, Any] = {name: named.get(name) for name in names}
    return {
        name: x.to(dtype)
        for name, x in given.items()
        if torch.is_tensor(x) and x.dtype in _CONVERTIBLE
    }


def lower_precision(*names: str, widened: tuple[str, ...] = ()) -> Rule:
    """For products. Those that are `widened` are added to a float32 sum, and need not be cut."""

    def rule(device: str, named: dict[str, Any]) -> dict[str, Any]:
        dtype = torch.get_autocast_dtype(device)
        return _convert(named, names, dtype) | _convert(named, widened, torch.float32)

    return rule


def widens(function: str, device: str, input: torch.Tensor) -> bool:
    """Whether torch takes its own function of that name to float32, which depends on the device."""
    name, key = f"aten::{function}", f"Autocast{device.upper()}"
    return input.dtype in _CONVERTIBLE and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


def as_torch(function: str, *names: str) -> Rule:
    def rule(device: str, named: dict[str, Any]) -> dict[str, Any]:
        is_widened = widens(function, device, named[names[0]])
        return _convert(named, names, torch.float32) if is_widened else {}

    return rule
